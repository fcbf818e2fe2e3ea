//! Streaming keys out in their stored encoding, for backups and exports.
//!
//! A stream ends without an error only if it is whole.

use bitshard_proto::{
    Error,
    internal::{Batch, DumpRequest, DumpResponse, KeyName, dump_request::Of, refusal::Reason},
    net::{Lane, cause},
    shards::Backoff,
    slot::{Slot, SlotSet},
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Dispatcher, check, cut_off, survey::nothing_covered};

type Sink = mpsc::Sender<Result<Batch, Error>>;

impl Dispatcher {
    /// Every key of every database, each shard as of one instant.
    pub fn dump(&self) -> BoxStream<'static, Result<Batch, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            this.find_cluster().await?;
            let mut remaining = SlotSet::full();
            let mut backoff = Backoff::lasting(this.0.patience);
            loop {
                for shard in 0..this.0.shards.map().map_or(0, |map| map.shards.len() as u32) {
                    let covered = this.dump_slots(shard, &remaining, &sink).await?;
                    remaining.subtract(&covered);
                    if !covered.is_empty() {
                        backoff = Backoff::lasting(this.0.patience);
                    }
                }
                let Some(slot) = remaining.first() else { return Ok(()) };
                let owner = this.0.shards.owners().of(slot);
                this.prepare_retry(Reason::Frozen(Default::default()), owner, &mut backoff).await?;
            }
        })
    }

    /// One key. There are no fragments if it is missing.
    pub fn dump_key(&self, db: u32, key: Bytes) -> BoxStream<'static, Result<Batch, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            check::keys(db, [&key])?;
            this.find_cluster().await?;
            let slot = Slot::of(&key);
            let request = &DumpRequest { of: Some(Of::Key(KeyName { db, key })) };
            let (shard, dump) =
                this.call_owner(slot, |mut client| async move { client.dump(request.clone()).await }).await?;
            relay(shard, dump.into_inner(), &sink).await.map(drop)
        })
    }

    async fn dump_slots(&self, shard: u32, slots: &SlotSet, sink: &Sink) -> Result<SlotSet, Error> {
        let request = &DumpRequest { of: Some(Of::Slots(slots.to_bytes())) };
        let call = |mut client: super::ShardClient<_>| async move { client.dump(request.clone()).await };
        match self.0.shards.call(shard, Lane::Bulk, self.deadline(), call).await {
            Ok(dump) => relay(shard, dump.into_inner(), sink).await,
            Err(reason) => nothing_covered(reason, shard).map(|(_, none)| none),
        }
    }
}

/// Passes a shard's batches on, and tells which slots they covered.
async fn relay(shard: u32, mut dump: Streaming<DumpResponse>, sink: &Sink) -> Result<SlotSet, Error> {
    loop {
        let response = dump.message().await.and_then(|response| response.ok_or_else(cut_off));
        let response = response.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })?;
        if let Some(batch) = response.batch {
            let _ = sink.send(Ok(batch)).await;
        }
        if let Some(end) = response.end {
            return Ok(SlotSet::from_bytes(&end.slots));
        }
    }
}

/// The stream of what `work` sends, and then of its error. The work runs only while the stream is polled.
fn produce<F>(work: impl FnOnce(Sink) -> F) -> BoxStream<'static, Result<Batch, Error>>
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sink, batches) = mpsc::channel(1);
    let work = work(sink.clone());
    let driver = async move {
        if let Err(error) = work.await {
            let _ = sink.send(Err(error)).await;
        }
    };
    let silent = driver.into_stream().filter_map(|()| async { None });
    futures_util::stream::select(ReceiverStream::new(batches), silent).boxed()
}
