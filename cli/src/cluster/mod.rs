//! `bitshard cluster`. It talks to nodes, not routers, so it works on a cluster that serves nothing.

mod apply;
pub mod spread;
mod status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, grow, shrink or repair the cluster so that it has these shards; safe to repeat
    Apply(apply::Args),
    /// Show each shard's leader, replicas, slots, keys, memory and feature level, and the moves in progress
    Status(status::Args),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Apply(args) => apply::run(args).await,
        Command::Status(args) => status::run(args).await,
    }
}
