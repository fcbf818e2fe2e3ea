//! `bitshard restore`, and what it shares with `bitshard backup`. Before a restore changes anything, it verifies the
//! whole backup and, unless a flag allows existing keys, checks that the cluster is empty.

mod format;
mod place;
mod s3;
mod series;
mod source;
mod take;

use std::{io::BufReader, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bitshard_client::{
    Client,
    v1::{RestoreRequest, RestoreResponse},
};
use bitshard_core::limits::DATABASES;
use bitshard_query::printable;
use indicatif::HumanBytes;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub use self::take::{BackupArgs, backup};
use self::{
    format::{Contents, Reader},
    place::{Location, Place},
    source::Source,
};
use super::{counted, output::Summary};
use crate::client::{ClientArgs, progress_bar};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file, `-` for standard input, or s3://BUCKET/KEY. Of a FOLDER/ or s3://BUCKET/PREFIX/, the newest backup
    place: PathBuf,
    /// Only list the backups in the folder or under the prefix, the newest last
    #[arg(long, conflicts_with_all = ["verify_only", "replace", "keep_existing"])]
    list: bool,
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

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let client = &args.client;
    ensure!(client.db == 0, "a backup has every database; leave out --db");
    let (location, was_chosen) = match Place::of(args.place).await? {
        Place::Series(series) if args.list => {
            let all: Vec<_> = series.list().await?.into_iter().map(|time| series.location(time).to_string()).collect();
            let text = if all.is_empty() { format!("{series} has no backup.") } else { all.join("\n") };
            Summary { text, json: json!({ "backups": all }) }.print(client.json);
            return Ok(());
        }
        Place::Series(series) => (series.newest().await?, true),
        Place::One(_) if args.list => bail!("--list needs a folder or an S3 prefix, which ends in a slash"),
        Place::One(location) => (location, false),
    };
    let summary = |opening, contents: &_| summary(opening, contents, &location, was_chosen);
    let unusable = || format!("cannot use {location}, and nothing was changed");
    let source = Source::open(&location).await.with_context(unusable)?;
    if args.verify_only {
        summary("The backup is whole:", &source.verify().await.with_context(unusable)?).print(client.json);
        return Ok(());
    }

    let cluster = client.connect().await?;
    let source = source.repeatable().with_context(unusable)?;
    let contents = source.verify().await.with_context(unusable)?;
    if !args.replace && !args.keep_existing {
        let keys = count_keys(&cluster).await?;
        ensure!(
            keys == 0,
            "the cluster has {}, and nothing was changed; use --replace to overwrite those that the backup has too, \
             or --keep-existing to leave them",
            counted(keys, "key")
        );
    }
    let stopped = "the restore stopped partway; to finish it, run it again with --replace or --keep-existing";
    let done = load(cluster, &source, &contents, args.replace).await.context(stopped)?;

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
        eprintln!("warning: new names may get offsets that are set in {bitmaps} with very high bits");
    }
    summary.json["restarted_dictionaries"] = done.restarted_dictionaries.clone().into();
    for name in &done.restarted_dictionaries {
        eprintln!(
            "warning: the cluster's dictionary {} was kept, but its bitmaps use offsets that it never gave out. If it was \
             lost and begun anew, its names have older users' bits: rename it, and restore again",
            printable(name)
        );
    }
    summary.print(client.json);
    Ok(())
}

async fn load(cluster: Client, source: &Source, contents: &Contents, replace: bool) -> Result<RestoreResponse> {
    let progress = progress_bar("restoring", Some(contents.file_bytes), "bytes");
    let (requests, queue) = mpsc::channel(2);
    let file = BufReader::new(progress.wrap_read(source.reader()?));
    let reading = tokio::task::spawn_blocking(move || {
        let mut reader = Reader::new(file)?;
        while let Some(records) = reader.next_records()? {
            if requests.blocking_send(RestoreRequest { records, replace }).is_err() {
                break;
            }
        }
        anyhow::Ok(())
    });
    let done = cluster.restore(ReceiverStream::new(queue)).await.map_err(anyhow::Error::from);
    // A read that fails cuts a key short, and the router's refusal of that key would hide the cause.
    let done = match done {
        Err(refusal) if !reading.is_finished() => return Err(refusal),
        done => reading.await?.and(done)?,
    };
    progress.finish_and_clear();
    let handled = done.restored.saturating_add(done.skipped);
    ensure!(handled == contents.keys, "the router took {handled} of {}", counted(contents.keys, "key"));
    Ok(done)
}

async fn count_keys(cluster: &Client) -> Result<u64> {
    let mut keys = 0u64;
    for database in 0..DATABASES {
        keys = keys.saturating_add(cluster.with_database(database).db_size().await?);
    }
    Ok(keys)
}

/// The text names the location only if the program, and not the user, has chosen it.
fn summary(opening: &str, contents: &Contents, location: &Location, was_chosen: bool) -> Summary {
    let Contents { started, keys, dictionaries, file_bytes } = *contents;
    let (started, location) = (format!("{started:.0}"), location.to_string());
    let name = if was_chosen { format!(" It is {location}.") } else { String::new() };
    Summary {
        text: format!("{opening} {} in {}, from {started}.{name}", counted(keys, "key"), HumanBytes(file_bytes)),
        json: json!({
            "keys": keys, "dictionaries": dictionaries, "bytes": file_bytes, "started": started, "location": location,
        }),
    }
}
