//! `bitshard import`: sets bits, properties and numbers from files of events or ids, which it reads once.
//!
//! One thread reads the files and builds requests, which pass through a bounded queue to the router's `Ingest` stream. It
//! also collects *facts*: what each row says of its user's properties and numbers. Those are stored in the end. No step adds
//! to what an earlier run has added, so an import is safe to run again, whether or not it failed.

mod amount;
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
mod number;
mod options;
mod parquet_file;
mod per_user;
mod properties;
mod quoting;
mod roaring_file;
mod store;
mod summary;
mod table;
mod targets;
mod template;
#[cfg(test)]
mod tests;
mod time;
mod users;

use std::{sync::Arc, thread};

use anyhow::{Context, Result, bail, ensure};
use bitshard_client::{Client, v1::IngestRequest};
use indicatif::ProgressBar;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};
use tokio_stream::wrappers::ReceiverStream;

pub use self::options::Args;
use self::{
    key_pattern::KeyPattern,
    loader::{Cluster, Loader, Totals},
    mixing::Mixing,
    options::Options,
    per_user::Facts,
    store::{Store, Stored},
    summary::summary,
    users::Assign,
};
use crate::client::progress_bar;

/// The most requests that may wait to be sent, in addition to those that the router is working on.
const QUEUED_REQUESTS: usize = 2;
const STOPPED: &str = "the import stopped partway; it is safe to run again";

pub async fn run(Args { options, client: flags }: Args) -> Result<()> {
    options.check()?;
    let options = Arc::new(options);
    let (mut mixing, total_bytes) = (Mixing::new(options.dictionary.as_deref()), input::total_bytes(&options)?);
    options.key_pattern.iter().filter_map(KeyPattern::flaw).for_each(|flaw| eprintln!("warning: {flaw}"));
    let client = if options.dry_run { None } else { Some(flags.connect().await?) };
    let scales = if let Some(client) = &client { store::scales(client, &options).await? } else { Default::default() };
    let progress = progress_bar("importing", total_bytes, "bytes");

    let (requests, mut queue) = mpsc::channel(QUEUED_REQUESTS);
    let (finished, reading) = oneshot::channel();
    let (bar, reader_options, assigning, runtime) =
        (progress.clone(), options.clone(), client.clone(), Handle::current());
    // Use a plain thread: at exit, the Tokio runtime would wait for a thread of its own that is blocked on stdin.
    thread::spawn(move || {
        let send = move |request| requests.blocking_send(request).ok().context("the router ended the import early");
        let assign =
            assigning.zip(reader_options.dictionary.clone()).map(|(client, name)| assigner(client, name, runtime));
        let cluster = Cluster { outlet: Box::new(send), assign, scales };
        finished.send(read(&reader_options, cluster, &bar)).ok()
    });

    let written = match &client {
        Some(client) => {
            let written = ingest(client, queue, &mut mixing).await;
            Some(
                written
                    .inspect_err(|_| progress.suspend(|| mixing.warn()))
                    .context("the import stopped; it is safe to run again")?,
            )
        }
        None => {
            while queue.recv().await.is_some() {}
            None
        }
    };
    let read = reading.await?;
    progress.finish_and_clear();
    let (totals, facts) = read.inspect_err(|_| mixing.warn()).map_err(|error| match &written {
        Some(written) if written.requests > 0 => error.context(STOPPED),
        Some(_) => error.context("nothing was imported"),
        None => error,
    })?;
    let mut stored = None;
    if let Some((client, Written { requests, new_bits })) = client.zip(written) {
        ensure!(requests == totals.requests, "the router ended the import early; it is safe to run again");
        let numbers = options.numbers().map(|(number, _)| &number.key);
        mixing.look_at(&client, totals.property_keys.iter().chain(numbers)).await;
        mixing.warn();
        let _progress = options.has_facts().then(|| progress_bar("storing properties and numbers", None, "steps"));
        let store = Store {
            // Every step is safe to repeat, and a receipt would keep each sum for ten minutes.
            client: client.without_request_ids(),
            options: &options,
            totals: &totals,
            stored: Stored { new_bits, ..Stored::default() },
            created: None,
        };
        stored = Some(store.write(facts).await.context(STOPPED)?);
    }
    summary(&totals, stored.as_ref()).print(flags.json);
    if totals.rows == 0 && totals.rejected > 0 {
        bail!("every row was rejected");
    }
    Ok(())
}

fn read(options: &Options, cluster: Cluster, progress: &ProgressBar) -> Result<(Totals, Facts)> {
    let mut loader = Loader::new(options, cluster, progress.clone())?;
    for path in &options.files {
        loader.start_file(path)?;
        input::read(path, options, progress, &mut loader).with_context(|| input::name(path))?;
    }
    loader.finish()
}

/// Returns what the reading thread calls to get offsets for names.
fn assigner(client: Client, dictionary: String, runtime: Handle) -> Assign {
    Box::new(move |names| {
        let offsets = runtime.block_on(client.assign_names(&dictionary, names).into_future())?;
        offsets.into_iter().map(|offset| Ok(offset.try_into()?)).collect()
    })
}

#[derive(Default)]
struct Written {
    requests: u64,
    new_bits: u64,
}

async fn ingest(client: &Client, mut queue: mpsc::Receiver<IngestRequest>, mixing: &mut Mixing) -> Result<Written> {
    let (checked, requests) = mpsc::channel(1);
    let check = async move {
        while let Some(request) = queue.recv().await {
            mixing.look_at(client, request.batches.iter().map(|batch| &batch.key)).await;
            if checked.send(request).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let send = async {
        let mut responses = client.ingest(ReceiverStream::new(requests)).await?;
        let mut written = Written::default();
        while let Some(response) = responses.message().await? {
            written.requests += 1;
            written.new_bits = written.new_bits.saturating_add(response.changed);
        }
        anyhow::Ok(written)
    };
    tokio::try_join!(check, send).map(|((), written)| written)
}
