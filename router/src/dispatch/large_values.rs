//! Values that are too large for a shard batch. They travel on the bulk connection, where they hold up no small
//! command.
//!
//! A large value that is written is staged first, and its command names the stage. One that is read comes as a handle,
//! with which the router fetches it. Its sparse parts stay compressed until the client reads them.

use std::{mem, ops::Range, sync::Arc, time::Duration};

use bitshard_bitmap::Bitmap;
use bitshard_cluster::{
    Route,
    peers::{ShardConnection, Traffic, cause, next_message},
};
use bitshard_core::{
    Error, Refusal, ShardId, ValueHandle, Wire,
    block::{Block, StreamedBlock},
    command::Command,
    fragment::{StageContent, StageRequest},
    limits,
    request::{Outcome, Reply},
    shard_batch::ShardReply,
    source::{Encoded, Source, Staged},
};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use futures_util::{future::join_all, stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use tonic::{Code, Response, Status};

use super::Dispatcher;
use super::link::STAGES_AT_ONCE;

/// How long all the values of one shard batch may wait for the budget: usually, and while their transaction has locks.
const BUDGET_PATIENCE: Duration = Duration::from_secs(2);
const BUDGET_PATIENCE_WITH_LOCKS: Duration = Duration::from_millis(100);

/// The most that a router holds of large values that its clients have yet to read.
pub struct ValueBudget {
    /// One permit for each KiB.
    permits: Arc<Semaphore>,
    kib: u32,
}

impl ValueBudget {
    pub fn new(bytes: u64) -> Self {
        let kib = u32::try_from(bytes >> 10).unwrap_or(u32::MAX).max(1);
        Self { permits: Arc::new(Semaphore::new(kib as usize)), kib }
    }

    /// Takes room for a value that the router puts together itself.
    pub async fn reserve(&self, bytes: u64, has_locks: bool) -> Result<OwnedSemaphorePermit, Error> {
        self.take(bytes, &mut Taken::new(has_locks)).await
    }

    /// Waits a while for room. A value that is larger than the budget takes all of it.
    async fn take(&self, bytes: u64, taken: &mut Taken) -> Result<OwnedSemaphorePermit, Error> {
        let kib = (bytes >> 10).min(self.kib.into()) as u32;
        // A batch would wait in vain for its own values to be read.
        if kib > self.kib - taken.kib {
            let what = "the size of the large values that are read together, in bytes,";
            return Err(Error::OverLimit { what, limit: (self.kib as usize) << 10 });
        }
        let deadline = *taken.deadline.get_or_insert_with(|| Instant::now() + taken.patience);
        let permits = timeout_at(deadline, self.permits.clone().acquire_many_owned(kib)).await;
        let permits = permits.ok().and_then(Result::ok).ok_or(Error::Busy("large values being read"))?;
        taken.kib += kib;
        Ok(permits)
    }
}

/// What one shard batch has taken of the budget, and how long it waits for more.
struct Taken {
    kib: u32,
    patience: Duration,
    deadline: Option<Instant>,
}

impl Taken {
    fn new(has_locks: bool) -> Self {
        Self { kib: 0, patience: if has_locks { BUDGET_PATIENCE_WITH_LOCKS } else { BUDGET_PATIENCE }, deadline: None }
    }
}

/// A block of a value, which returns its permits to the budget when the client has read it.
struct Budgeted {
    block: Bytes,
    _permits: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Budgeted {
    fn as_ref(&self) -> &[u8] {
        &self.block
    }
}

/// Has a block keep its part of the permits.
pub fn budgeted(mut block: Block, permits: &mut Option<OwnedSemaphorePermit>) -> Block {
    let held = block.held_mut();
    let kib = permits.as_ref().map_or(0, OwnedSemaphorePermit::num_permits).min(held.len().div_ceil(1024));
    let _permits = permits.as_mut().and_then(|permits| permits.split(kib));
    *held = Bytes::from_owner(Budgeted { block: mem::take(held), _permits });
    block
}

pub fn has_large_source(command: &Command) -> bool {
    command.op.sources().any(is_large)
}

/// Returns the commands before the first large value that follows a heavy command. The shard may stop after the heavy
/// one, and the value would then have been staged for nothing.
pub fn before_idle_stage(commands: &[Command]) -> &[Command] {
    let light = commands.iter().position(Command::is_heavy).map_or(commands.len(), |heavy| heavy + 1);
    &commands[..light + commands[light..].iter().take_while(|command| !has_large_source(command)).count()]
}

fn is_large(source: &Source) -> bool {
    source.inline_bytes() > limits::INLINE_VALUE_BYTES
}

/// The stages of one shard batch. Dropping them discards those that were not installed, which would otherwise count
/// against the shard's memory until they expire.
pub struct Stages<'a> {
    dispatcher: &'a Dispatcher,
    shard: ShardId,
    unused: Vec<Staged>,
}

impl Stages<'_> {
    /// A shard drops a batch's stages when it runs the batch.
    pub fn were_used(mut self) {
        self.unused.clear();
    }
}

impl Drop for Stages<'_> {
    fn drop(&mut self) {
        for staged in self.unused.drain(..) {
            let (directory, shard, deadline) =
                (self.dispatcher.0.directory.clone(), self.shard, self.dispatcher.deadline());
            let discard = move |mut client: ShardConnection| async move {
                // A node of the first release lacks this call.
                client.discard_stage(staged.to_message()).await.or_else(|status| match status.code() {
                    Code::Unimplemented => Ok(Response::new(pb::Empty {})),
                    _ => Err(status),
                })
            };
            tokio::spawn(async move { directory.call(shard, Traffic::Small, deadline, discard).await });
        }
    }
}

impl Dispatcher {
    /// Returns the same commands, with each large value staged at the shard and replaced by a reference to its stage.
    pub(super) async fn stage_large_sources(
        &self,
        shard: ShardId,
        commands: &[Command],
    ) -> Result<(Vec<Command>, Stages<'_>), Refusal> {
        let (mut commands, mut stages) = (commands.to_vec(), Stages { dispatcher: self, shard, unused: Vec::new() });
        let all = commands.iter_mut().flat_map(|command| command.op.sources_mut());
        let mut sources: Vec<&mut Source> = all.filter(|source| is_large(source)).collect();
        for sources in sources.chunks_mut(STAGES_AT_ONCE) {
            let calls: Vec<_> = sources.iter().map(|source| self.stage(shard, stage_requests(source))).collect();
            let results = join_all(calls).await;
            stages.unused.extend(results.iter().flatten());
            for (source, staged) in sources.iter_mut().zip(results) {
                **source = Source::Staged(staged?);
            }
        }
        Ok((commands, stages))
    }

    async fn stage(&self, shard: ShardId, requests: Vec<pb::StageRequest>) -> Result<Staged, Refusal> {
        let link = self.link(shard);
        let _turn = link.staging.acquire().await.expect("nothing closes the semaphore");
        let staged = self.0.directory.call(shard, Traffic::Bulk, self.deadline(), |mut client| {
            let requests = stream::iter(requests.clone());
            async move { client.stage(requests).await }
        });
        Ok(Wire::from_message(staged.await?)?)
    }

    /// Takes room for a reply that a routine has made, while its transaction still has its locks.
    pub async fn reserve_for_reply(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        self.0.value_budget.reserve(bytes as u64, true).await
    }

    /// Returns some bytes of a value as a reply, which keeps the permits until the client has read it.
    pub(super) async fn reply_with(
        &self,
        value: Bitmap,
        bytes: Range<u64>,
        mut permits: Option<OwnedSemaphorePermit>,
    ) -> Reply {
        if bytes.end - bytes.start <= limits::INLINE_VALUE_BYTES as u64 {
            return Reply::value(value.to_bytes(bytes).into());
        }
        let (end, step) = (bytes.end, limits::PIECE_BYTES);
        let block =
            move |start: u64| budgeted(Block::of(&value, start..end.min(start + step as u64), true), &mut permits);
        Reply::Value(self.environment().threads.compute(true, move || bytes.step_by(step).map(block).collect()).await)
    }

    /// Turns a node's replies into outcomes, and fetches the values that came as handles. If the node fails meanwhile,
    /// this returns the cause.
    pub(super) async fn read_replies(
        &self,
        route: &Route,
        commands: &[Command],
        replies: Vec<ShardReply>,
        has_locks: bool,
    ) -> Result<Vec<Outcome>, String> {
        let mut outcomes = Vec::with_capacity(replies.len());
        let mut taken = Taken::new(has_locks);
        for (command, reply) in commands.iter().zip(replies) {
            outcomes.push(match reply {
                ShardReply::Nil => Ok(Reply::Nil),
                ShardReply::Ok => Ok(Reply::Ok),
                ShardReply::Integer(integer) => Ok(Reply::Integer(integer)),
                ShardReply::Integers(integers) => Ok(Reply::Integers(integers)),
                ShardReply::Value(bytes) => Ok(Reply::Value(vec![Block::Raw(bytes)])),
                ShardReply::Names(names) => Ok(Reply::Names(names)),
                ShardReply::Kind(kind) => Ok(Reply::Kind(kind)),
                ShardReply::Slots(slots) => Ok(Reply::Slots(slots)),
                ShardReply::Fault(fault) => Err(Error::from_fault(fault, route.shard)),
                ShardReply::Handle(handle) => {
                    let fetched = Box::pin(self.fetch_value(route, handle, command.writes(), &mut taken));
                    fetched.await.or_else(|status| match Refusal::of(&status) {
                        Some(damage) if !command.writes() && self.is_lasting_damage(&damage) => {
                            Ok(Err(damage.into_error(route.shard)))
                        }
                        _ => Err(cause(&status)),
                    })?
                }
            });
        }
        Ok(outcomes)
    }

    async fn fetch_value(
        &self,
        route: &Route,
        handle: ValueHandle,
        wrote: bool,
        taken: &mut Taken,
    ) -> Result<Outcome, Status> {
        let mut client = self.0.directory.peers().shard(&route.address, Traffic::Bulk, route.target)?;
        let mut stream = client.read_value(pb::ValueHandle { id: handle.0, may_compress: true }).await?.into_inner();
        let StreamedBlock { mut block, total, total_sent } = next_message(&mut stream).await?;
        let mut permits = match self.0.value_budget.take(total_sent, taken).await {
            Ok(permits) => Some(permits),
            // An error would tell the client that nothing changed, so a write's reply goes over the budget instead.
            Err(_) if wrote => None,
            Err(error) => return Ok(Err(error)),
        };
        let (mut blocks, mut received) = (Vec::new(), 0);
        loop {
            received += block.len() as u64;
            blocks.push(budgeted(block, &mut permits));
            if received >= total {
                return Ok(Ok(Reply::Value(blocks)));
            }
            block = next_message::<StreamedBlock>(&mut stream).await?.block;
        }
    }
}

fn stage_requests(source: &Source) -> Vec<pb::StageRequest> {
    let mut contents: Vec<StageContent> = match source {
        Source::Raw(bytes) => {
            bytes.chunks(limits::PIECE_BYTES).map(|block| StageContent::Raw(bytes.slice_ref(block))).collect()
        }
        Source::Encoded(Encoded { kind, pieces, ids }) => {
            let alone = |piece: &Bytes| Encoded { kind: *kind, pieces: vec![piece.clone()], ids: ids.clone() };
            pieces.iter().map(alone).map(StageContent::Encoded).collect()
        }
        Source::Staged(_) => Vec::new(),
    };
    contents.push(StageContent::End);
    contents.into_iter().map(|content| StageRequest { content, urgent: false }.to_message()).collect()
}
