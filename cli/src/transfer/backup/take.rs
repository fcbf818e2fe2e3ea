//! `bitshard backup`. Its steps keep this order: it writes the whole backup, records its time in the cluster, and only
//! then deletes older ones. So a backup that fails or is interrupted is neither recorded nor counted.

use std::{
    io::{self, IsTerminal, Write},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use bitshard_client::{Client, Code, v1::RecordBackupRequest};
use jiff::Timestamp;
use serde_json::json;

use super::{
    count_keys,
    format::{Contents, Writer},
    place::{Location, Place},
    s3::{self, Upload},
    summary,
};
use crate::{
    client::{ClientArgs, progress_bar},
    transfer::{
        counted,
        output::{Output, PRIVATE, unless_stopped},
    },
};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A file, `-` for standard output, or s3://BUCKET/KEY. In a FOLDER/ or under s3://BUCKET/PREFIX/, the backup is
    /// named after its time
    place: PathBuf,
    /// Once the backup is complete, delete all but the newest N in the folder or under the prefix
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// The size of an S3 upload's parts. A backup can have 10,000 parts, and three are in memory at once
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = s3::part_size)]
    part_size: u64,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn backup(BackupArgs { place, keep, part_size, client }: BackupArgs) -> Result<()> {
    ensure!(client.db == 0, "a backup has every database; leave out --db");
    // Names and files hold whole milliseconds.
    let started = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
    let (location, series) = match Place::of(place).await? {
        Place::Series(series) => (series.location(started), Some(series)),
        Place::One(_) if keep.is_some() => bail!("--keep needs a folder or an S3 prefix, which ends in a slash"),
        Place::One(location) => (location, None),
    };
    ensure!(
        !(location.is_standard_stream() && io::stdout().is_terminal()),
        "a backup is binary; name a file, or use a pipe"
    );
    let cluster = client.connect().await?;
    series.iter().try_for_each(|series| series.prepare())?;
    let contents = write(&cluster, &location, started, part_size).await?;

    let mut summary = summary("Backed up", &contents, &location, series.is_some());
    let afterwards = async {
        summary.json["recorded"] = record(cluster, started).await.into();
        if let Some((series, keep)) = series.zip(keep) {
            let deleted = series.prune(keep.get(), started).await?;
            summary.json["deleted"] = json!(deleted.iter().map(Location::to_string).collect::<Vec<_>>());
            if !deleted.is_empty() {
                summary.text += &format!(" Deleted {}.", counted(deleted.len() as u64, "older backup"));
            }
        }
        Ok(())
    };
    let finished = unless_stopped(afterwards, "it may not be recorded, and older ones may be left").await;
    finished.with_context(|| format!("the backup {location} is complete, but a later step failed"))?;
    match &location {
        Location::File(path) => summary.print_beside(path, client.json),
        Location::Object(_) => summary.print(client.json),
    }
    Ok(())
}

async fn write(cluster: &Client, location: &Location, started: Timestamp, part_size: u64) -> Result<Contents> {
    let keys = count_keys(cluster).await?;
    match location {
        Location::File(path) => {
            let work = async |file: &mut Output| copy(cluster, keys, started, file, async |_| Ok(())).await;
            Output::create(path, PRIVATE)?.fill(work).await
        }
        Location::Object(url) => {
            let work = async |upload: &mut Upload| copy(cluster, keys, started, upload, Upload::make_room).await;
            Upload::create(url, part_size).await.with_context(|| format!("cannot write {url}"))?.fill(work).await
        }
    }
    .context("the backup failed")
}

/// Streams the cluster's keys to `sink`, and waits for `make_room` after each message.
async fn copy<W: Write>(
    cluster: &Client,
    keys: u64,
    started: Timestamp,
    sink: &mut W,
    make_room: impl AsyncFn(&mut W) -> Result<()>,
) -> Result<Contents> {
    let progress = progress_bar("backing up", Some(keys), "keys");
    let mut writer = Writer::new(sink, started)?;
    let mut stream = cluster.backup().await?;
    while let Some(response) = stream.message().await? {
        response.records.into_iter().try_for_each(|record| writer.add(record))?;
        progress.set_position(writer.contents().keys);
        make_room(writer.file()).await?;
    }
    writer.finish()
}

/// Returns whether the cluster has recorded the backup. If it has not, the backup is good all the same, and the worst
/// that follows is a needless alert.
async fn record(cluster: Client, started: Timestamp) -> bool {
    let request = RecordBackupRequest { started_ms: started.as_millisecond().try_into().unwrap_or_default() };
    match cluster.call(request).await {
        Ok(response) => response.recorded,
        // A router of release 0.1.
        Err(error) if error.code() == Code::Unimplemented => false,
        Err(error) => {
            eprintln!("warning: the cluster has not recorded the backup's time: {error}");
            false
        }
    }
}
