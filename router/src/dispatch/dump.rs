//! Streams keys out in their stored encoding, for backups and exports.
//!
//! A stream ends without an error only if it is whole.

use bitshard_cluster::{
    Backoff,
    peers::{ShardConnection, Traffic, cause, next_message},
};
use bitshard_core::{
    Error, Key, Refusal, ShardId, Wire,
    fragment::{DumpRequest, DumpResponse, Fragments},
    slot::SlotSet,
};
use bitshard_proto::internal as pb;
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Dispatcher, all_slots::nothing_if_gone};

type Sink = mpsc::Sender<Result<Fragments, Error>>;

impl Dispatcher {
    /// Streams every key of every database. Each shard's keys are as of one instant.
    pub fn dump(&self) -> BoxStream<'static, Result<Fragments, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            this.find_cluster().await?;
            let mut remaining = SlotSet::full();
            let mut backoff = Backoff::lasting(this.0.patience);
            loop {
                for shard in this.0.directory.shards() {
                    let covered = this.dump_slots(shard, &remaining, &sink).await?;
                    remaining.subtract(&covered);
                    if !covered.is_empty() {
                        backoff = Backoff::lasting(this.0.patience);
                    }
                }
                // A slot that no shard has covered is on its way from one to another.
                let Some(slot) = remaining.first() else { return Ok(()) };
                this.prepare_retry(Refusal::Frozen, this.0.directory.owners().of(slot), &mut backoff).await?;
            }
        })
    }

    /// Streams one key. There are no fragments if it is missing.
    pub fn dump_key(&self, key: Key) -> BoxStream<'static, Result<Fragments, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            Key::check_length(key.name())?;
            this.find_cluster().await?;
            let (slot, request) = (key.slot(), &DumpRequest::Key(key));
            let call = |mut client: ShardConnection| async move { client.dump(request.to_message()).await };
            let (shard, dump) = this.call_owner(slot, call).await?;
            relay(shard, dump, &sink).await.map(drop)
        })
    }

    async fn dump_slots(&self, shard: ShardId, slots: &SlotSet, sink: &Sink) -> Result<SlotSet, Error> {
        let request = &DumpRequest::Slots(slots.clone());
        let call = |mut client: ShardConnection| async move { client.dump(request.to_message()).await };
        match self.0.directory.call(shard, Traffic::Bulk, self.deadline(), call).await {
            Ok(dump) => relay(shard, dump, sink).await,
            Err(refusal) => nothing_if_gone(refusal, shard),
        }
    }
}

/// Passes a shard's fragments on, and returns the slots that they covered.
async fn relay(shard: ShardId, mut dump: Streaming<pb::DumpResponse>, sink: &Sink) -> Result<SlotSet, Error> {
    loop {
        match next_message(&mut dump).await.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })? {
            DumpResponse::Fragments(fragments) => drop(sink.send(Ok(fragments)).await),
            DumpResponse::End(end) => return Ok(end.slots),
        }
    }
}

/// Returns the stream of what `work` sends, and then of its error. The work runs only while the stream is polled.
fn produce<F>(work: impl FnOnce(Sink) -> F) -> BoxStream<'static, Result<Fragments, Error>>
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sink, sent) = mpsc::channel(1);
    let work = work(sink.clone());
    let driver = async move {
        if let Err(error) = work.await {
            let _ = sink.send(Err(error)).await;
        }
    };
    let silent = driver.into_stream().filter_map(|()| async { None });
    futures_util::stream::select(ReceiverStream::new(sent), silent).boxed()
}
