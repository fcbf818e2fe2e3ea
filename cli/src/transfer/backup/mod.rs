//! `bitshard backup` and `bitshard restore`. Before a restore changes anything, it verifies the whole file and, unless
//! a flag allows existing keys, checks that the cluster is empty.

mod format;

use std::{
    fs::File,
    io::{self, BufReader, IsTerminal, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bitshard_core::limits::DATABASES;
use bitshard_proto::v1::{
    BackupRequest, DbSizeRequest, RestoreRequest, RestoreResponse, admin_client::AdminClient,
    bitmaps_client::BitmapsClient,
};
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::format::{Contents, Reader, Writer};
use super::{
    counted,
    output::{Output, PRIVATE, Summary, is_standard_stream},
};
use crate::client::{ClientArgs, Connection, progress_bar, refused};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write; `-` is standard output
    file: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup to read; `-` is standard input
    file: PathBuf,
    /// Only check the backup, which needs no cluster
    #[arg(long, conflicts_with_all = ["replace", "keep_existing"])]
    verify_only: bool,
    /// Restore into a cluster that has keys, and overwrite those that the backup has too
    #[arg(long, conflicts_with = "keep_existing")]
    replace: bool,
    /// Restore into a cluster that has keys, and leave them all as they are
    #[arg(long)]
    keep_existing: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn backup(BackupArgs { file, client }: BackupArgs) -> Result<()> {
    ensure!(client.db == 0, "a backup has every database; leave out --db");
    ensure!(
        !(is_standard_stream(&file) && io::stdout().is_terminal()),
        "a backup is binary; name a file, or use a pipe"
    );
    let connection = client.connect().await?;
    let progress = progress_bar("backing up", Some(count_keys(&connection).await?), "keys");
    let write = async |output: &mut Output| {
        let mut writer = Writer::new(output, Timestamp::now())?;
        let mut stream = AdminClient::new(connection).backup(BackupRequest {}).await.map_err(refused)?.into_inner();
        while let Some(response) = stream.message().await.map_err(refused)? {
            response.records.into_iter().try_for_each(|record| writer.add(record))?;
            progress.set_position(writer.contents().keys);
        }
        writer.finish()
    };
    let contents = Output::create(&file, PRIVATE)?.fill(write).await.context("the backup failed")?;
    progress.finish_and_clear();
    summary("Backed up", &contents).print_beside(&file, client.json);
    Ok(())
}

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let RestoreArgs { file: path, client, .. } = &args;
    ensure!(client.db == 0, "a backup has every database; leave out --db");
    let unusable = || format!("cannot use {}, and nothing was changed", path.display());
    if args.verify_only {
        let contents = open(path).and_then(|(stream, size)| verify(stream, size)).with_context(unusable)?;
        summary("The backup is whole:", &contents).print(client.json);
        return Ok(());
    }

    let connection = client.connect().await?;
    let (file, contents) = verified_file(path).with_context(unusable)?;
    if !args.replace && !args.keep_existing {
        let keys = count_keys(&connection).await?;
        ensure!(
            keys == 0,
            "the cluster has {}, and nothing was changed; use --replace to overwrite those that the backup has too, \
             or --keep-existing to leave them",
            counted(keys, "key")
        );
    }
    let stopped = "the restore stopped partway; to finish it, run it again with --replace or --keep-existing";
    let done = load(connection, file, &contents, args.replace).await.context(stopped)?;

    let mut summary = summary("Restored a backup of", &contents);
    summary.json["restored"] = done.restored.into();
    summary.json["kept"] = done.skipped.into();
    if done.skipped > 0 {
        summary.text += &format!(" Kept {} that the cluster had already.", counted(done.skipped, "key"));
    }
    summary.json["continued_dictionaries"] = done.continued_dictionaries.into();
    if done.continued_dictionaries > 0 {
        summary.text += &format!(" Bitmaps use offsets that {} of its dictionaries had", done.continued_dictionaries);
        summary.text += " not given out; new names go above those.";
    }
    if done.uncounted_bitmaps > 0 {
        let bitmaps = counted(done.uncounted_bitmaps, "bitmap");
        eprintln!("warning: new names may get offsets that are set in {bitmaps} with bits near the greatest offset");
    }
    summary.print(client.json);
    Ok(())
}

/// Opens the backup, and also returns its size if it is a regular file.
fn open(path: &Path) -> Result<(File, Option<u64>)> {
    if is_standard_stream(path) {
        return Ok((io::stdin().as_fd().try_clone_to_owned()?.into(), None));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((file, metadata.is_file().then_some(metadata.len())))
}

/// Verifies the backup, and rewinds it to be read again. Input from a pipe is first copied to a temporary file.
fn verified_file(path: &Path) -> Result<(File, Contents)> {
    let (mut file, mut size) = open(path)?;
    if size.is_none() {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        size = Some(io::copy(&mut file, &mut copy).context("cannot copy it to a temporary file")?);
        copy.rewind()?;
        file = copy;
    }
    let contents = verify(&file, size)?;
    file.rewind()?;
    Ok((file, contents))
}

fn verify(stream: impl Read, size: Option<u64>) -> Result<Contents> {
    let progress = progress_bar("verifying", size, "bytes");
    let mut reader = Reader::new(BufReader::new(progress.wrap_read(stream)))?;
    while reader.next_records()?.is_some() {}
    progress.finish_and_clear();
    Ok(reader.contents().clone())
}

async fn load(connection: Connection, file: File, contents: &Contents, replace: bool) -> Result<RestoreResponse> {
    let progress = progress_bar("restoring", Some(contents.file_bytes), "bytes");
    let (requests, queue) = mpsc::channel(2);
    let file = BufReader::new(progress.wrap_read(file));
    let reading = tokio::task::spawn_blocking(move || {
        let mut reader = Reader::new(file)?;
        while let Some(records) = reader.next_records()? {
            if requests.blocking_send(RestoreRequest { records, replace }).is_err() {
                break;
            }
        }
        anyhow::Ok(())
    });
    let done = AdminClient::new(connection).restore(ReceiverStream::new(queue)).await.map_err(refused)?.into_inner();
    reading.await??;
    progress.finish_and_clear();
    let handled = done.restored.saturating_add(done.skipped);
    ensure!(handled == contents.keys, "the router took {handled} of {}", counted(contents.keys, "key"));
    Ok(done)
}

async fn count_keys(connection: &Connection) -> Result<u64> {
    let mut router = BitmapsClient::new(connection.clone());
    let mut keys = 0u64;
    for database in 0..DATABASES {
        keys =
            keys.saturating_add(router.db_size(DbSizeRequest { database }).await.map_err(refused)?.into_inner().keys);
    }
    Ok(keys)
}

fn summary(opening: &str, contents: &Contents) -> Summary {
    let Contents { started, keys, dictionaries, file_bytes } = *contents;
    let started = format!("{started:.0}");
    Summary {
        text: format!("{opening} {} in {}, from {started}.", counted(keys, "key"), HumanBytes(file_bytes)),
        json: json!({ "keys": keys, "dictionaries": dictionaries, "bytes": file_bytes, "started": started }),
    }
}
