//! Streams keys out in their stored encoding, for backups and exports.
//!
//! A stream ends without an error only if it is whole.

use std::time::Duration;

use bitshard_cluster::peers::{ShardConnection, Traffic, in_time};
use bitshard_core::{
    Error, Key, ShardId, Wire,
    fragment::{DumpOf, DumpRequest, Fragments},
    request::reply_does_not_fit,
    slot::SlotSet,
};
use bitshard_proto::internal as pb;
use futures_util::{FutureExt, StreamExt, future::try_join_all, stream::BoxStream};
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Streaming};

use super::{
    Dispatcher,
    spread::{SpreadDump, join_dumps},
    transaction::{Footprint, Halt, Transaction, Tries, slots_by_owner},
};

/// How long a shard may take to clone its keys, while every key of the cluster is locked.
const CLONE_PATIENCE: Duration = Duration::from_secs(2);

pub type Sink = mpsc::Sender<Result<Fragments, Error>>;
type Dump = Streaming<pb::DumpResponse>;

impl Dispatcher {
    /// Streams every key of every database, as of one instant. The keys are locked only until each shard has cloned them.
    pub fn dump(&self) -> BoxStream<'static, Result<Fragments, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            this.find_cluster().await?;
            if !this.has_transactions() {
                return this.dump_each_shard(&sink).await;
            }
            let everything = Footprint { databases: [None].into(), ..Footprint::default() };
            let mut tries = Tries::new(&this, &everything, false);
            let dumps = loop {
                match open_dumps(tries.begin().await?).await {
                    Ok(dumps) => break dumps,
                    Err(halt) => tries.after(halt).await?,
                }
            };
            let mut dumps: Vec<SpreadDump> =
                dumps.into_iter().map(|(shard, dump)| SpreadDump::new(shard, dump)).collect();
            join_dumps(&mut dumps, &sink).await?;
            let mut remaining = SlotSet::full();
            dumps.iter().flat_map(|dump| &dump.covered).for_each(|slots| remaining.subtract(slots));
            if remaining.is_empty() { Ok(()) } else { Err(reply_does_not_fit()) }
        })
    }

    /// Streams one key. There are no fragments if it is missing.
    pub fn dump_key(&self, key: Key) -> BoxStream<'static, Result<Fragments, Error>> {
        let this = self.clone();
        produce(|sink| async move {
            Key::check_length(key.name())?;
            this.find_cluster().await?;
            let (slot, request) = (key.slot(), &DumpRequest { of: DumpOf::Key(key.clone()), within: None });
            let call = |mut client: ShardConnection| async move { client.dump(request.to_message()).await };
            loop {
                match this.call_owner(slot, call).await {
                    Ok((shard, dump)) => return relay(shard, dump, &sink).await.map(drop),
                    // The key is spread, or was a moment ago.
                    Err(Error::KeyChanged) if this.dump_through_head(&key, &sink).await? => return Ok(()),
                    Err(Error::KeyChanged) => {}
                    Err(error) => return Err(error),
                }
            }
        })
    }
}

/// Each shard clones its keys before it responds, and only while the transaction still has them locked.
async fn open_dumps(mut transaction: Transaction<'_>) -> Result<Vec<(ShardId, Dump)>, Halt> {
    let (within, directory) = (Some(transaction.within(true).await?), &transaction.dispatcher.0.directory);
    let open = |(shard, slots)| async move {
        let request = &DumpRequest { of: DumpOf::Slots(slots), within };
        let call = |mut client: ShardConnection| async move {
            in_time(CLONE_PATIENCE, client.dump(request.to_message())).await.map(Response::new)
        };
        let dump = directory.call(shard, Traffic::Bulk, Instant::now(), call).await;
        dump.map(|dump| (shard, dump)).map_err(|refusal| Halt::Refused(shard, refusal))
    };
    let dumps = try_join_all(slots_by_owner(&transaction.owners, &SlotSet::full()).into_iter().map(open)).await?;
    transaction.release();
    Ok(dumps)
}

/// Passes on a dump that has no spread key, and returns the slots that it covered.
pub async fn relay(shard: ShardId, dump: Dump, sink: &Sink) -> Result<SlotSet, Error> {
    let mut dump = SpreadDump::new(shard, dump);
    dump.next_key(sink).await?;
    dump.covered.ok_or_else(reply_does_not_fit)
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
