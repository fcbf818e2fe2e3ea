//! Moving data in and out of a cluster, all through a router's public gRPC API.

mod backup;
mod export;
mod export_numbers;
mod import;
mod migrate;
mod output;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum Command {
    /// Load events (CSV, TSV, JSON Lines, Parquet), id lists or Roaring files
    Import(import::Args),
    /// Write a key or a query as ids, names, Roaring or Redis bytes, or a key of numbers as CSV
    Export(export::Args),
    /// Copy the string keys of a Redis or a Redis Cluster, and verify them
    Migrate(migrate::Args),
    /// Write a checksummed copy of a serving cluster to a file, a folder or S3
    Backup(backup::BackupArgs),
    /// Verify a backup, then load it into a cluster of any size
    Restore(backup::RestoreArgs),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Import(args) => import::run(args).await,
        Command::Export(args) => export::run(args).await,
        Command::Migrate(args) => migrate::run(args).await,
        Command::Backup(args) => backup::backup(args).await,
        Command::Restore(args) => backup::restore(args).await,
    }
}

/// Formats a value from the user's data for a message: quoted, escaped and truncated.
fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 60;
    let value = value.as_ref();
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if value.len() > SHOWN_BYTES { "…" } else { "" })
}

/// Formats a count with its noun: "1 key", "2 keys".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
