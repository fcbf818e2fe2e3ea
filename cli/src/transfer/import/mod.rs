//! `bitshard import`: sets bits from files of events or ids.
//!
//! One thread reads the files and builds requests, which pass through a bounded queue to the router's `Ingest` stream.
//! An import only sets bits and adds names, so it is safe to run again, whether or not it failed.

mod array;
mod batch;
mod cells;
mod id;
mod input;
mod json;
mod key_pattern;
mod lines;
mod list;
mod list_header;
mod loader;
mod margins;
mod mixing;
mod options;
mod quoting;
mod roaring_file;
mod table;
#[cfg(test)]
mod tests;
mod time;

use std::thread;

use anyhow::{Context, Result, bail, ensure};
use bitshard_proto::v1::{IngestRequest, bitmaps_client::BitmapsClient};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

pub use self::options::Args;
use self::{
    key_pattern::KeyPattern,
    loader::{Loader, Passed, PassedLines, Totals},
    mixing::Mixing,
    options::Options,
};
use super::{counted, output::Summary};
use crate::client::{Connection, progress_bar, refused};

/// The most requests that may wait to be sent, in addition to those that the router is working on.
const QUEUED_REQUESTS: usize = 2;

pub async fn run(Args { options, client }: Args) -> Result<()> {
    let (dry_run, mut mixing) = (options.dry_run, Mixing::new(options.dictionary.as_deref()));
    let total_bytes = input::total_bytes(&options)?;
    if let Some(flaw) = options.key_pattern.as_ref().and_then(KeyPattern::flaw) {
        eprintln!("warning: {flaw}");
    }
    let connection = if dry_run { None } else { Some(client.connect().await?) };
    let progress = progress_bar("importing", total_bytes, "bytes");

    let (requests, mut queue) = mpsc::channel(QUEUED_REQUESTS);
    let (finished, reading) = oneshot::channel();
    let bar = progress.clone();
    // Use a plain thread: at exit, the Tokio runtime would wait for a thread of its own that is blocked on stdin.
    thread::spawn(move || {
        let send = move |request| requests.blocking_send(request).ok().context("the router ended the import early");
        finished.send(read(&options, client.db, &bar, Box::new(send)))
    });

    let written = match connection {
        Some(connection) => {
            let written = ingest(connection, queue, &mut mixing).await;
            progress.suspend(|| mixing.warn());
            Some(written.context("the import stopped; it is safe to run again")?)
        }
        None => {
            while queue.recv().await.is_some() {}
            None
        }
    };
    let totals = reading.await?;
    progress.finish_and_clear();
    let totals = totals.map_err(|error| match &written {
        Some(written) if written.requests > 0 => error.context("the import stopped partway; it is safe to run again"),
        Some(_) => error.context("nothing was imported"),
        None => error,
    })?;
    if let Some(written) = &written {
        ensure!(written.requests == totals.requests, "the router ended the import early; it is safe to run again");
    }
    summary(&totals, written.map(|written| written.new_bits)).print(client.json);
    if totals.rows() == 0 && totals.rejected > 0 {
        bail!("every row was rejected");
    }
    Ok(())
}

fn read(options: &Options, database: u32, progress: &ProgressBar, send: batch::Outlet) -> Result<Totals> {
    let mut loader = Loader::new(options, database, progress.clone(), send)?;
    for path in &options.files {
        loader.start_file(path)?;
        input::read(path, options, progress, &mut loader).with_context(|| input::name(path))?;
    }
    loader.finish()
}

#[derive(Default)]
struct Written {
    requests: u64,
    new_bits: u64,
}

async fn ingest(
    connection: Connection,
    mut queue: mpsc::Receiver<IngestRequest>,
    mixing: &mut Mixing,
) -> Result<Written> {
    let (mut router, (checked, requests)) = (BitmapsClient::new(connection), mpsc::channel(1));
    let mut asker = router.clone();
    let check = async move {
        while let Some(request) = queue.recv().await {
            mixing.look_at(&mut asker, &request).await;
            if checked.send(request).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let send = async {
        let mut responses = router.ingest(ReceiverStream::new(requests)).await.map_err(refused)?.into_inner();
        let mut written = Written::default();
        while let Some(response) = responses.message().await.map_err(refused)? {
            written.requests += 1;
            written.new_bits = written.new_bits.saturating_add(response.changed);
        }
        anyhow::Ok(written)
    };
    tokio::try_join!(check, send).map(|((), written)| written)
}

/// `new_bits` is absent in a dry run.
fn summary(totals: &Totals, new_bits: Option<u64>) -> Summary {
    let rows = counted(totals.rows(), "row");
    let keys = match (totals.keys.keys().next(), totals.keys.keys().next_back()) {
        (Some(first), Some(last)) if first != last => format!("{} keys, {first} to {last}", totals.keys.len()),
        (Some(only), _) => only.clone(),
        _ => "no key".to_owned(),
    };
    let mut text = match new_bits {
        Some(new_bits) => format!("Imported {rows} into {keys}: {}.", counted(new_bits, "new bit")),
        None => format!("Would import {rows} into {keys}."),
    };
    if totals.rejected > 0 {
        text += &format!(" Rejected {}.", counted(totals.rejected, "bad row"));
    }
    for (kind, PassedLines { count, example }) in &totals.passed {
        let what = match kind {
            Passed::Title => format!("{} above the header", counted(*count, "line")),
            Passed::Header => format!("{} ({example})", counted(*count, "header line")),
            Passed::Frame => format!("{} around the data ({example})", counted(*count, "line")),
            Passed::Total => format!("{} of totals ({example})", counted(*count, "row")),
        };
        text += &format!(" Passed over {what}.");
    }
    let passed = |kind| totals.passed.get(&kind).map_or(0, |lines| lines.count);
    let json = json!({
        "rows": totals.rows(),
        "new_bits": new_bits,
        "rejected": totals.rejected,
        "title_lines": passed(Passed::Title),
        "header_lines": passed(Passed::Header),
        "frame_lines": passed(Passed::Frame),
        "total_rows": passed(Passed::Total),
        "keys": totals.keys,
    });
    Summary { json, text }
}
