//! Values too large for a part. They travel on the bulk connection, so that they hold up no small command.

use std::{sync::Arc, time::Duration};

use bitshard_proto::{
    Error,
    internal::{
        self, Command, Empty, Encoded, Kind, Source, StageRequest, Ticket, refusal::Reason, reply, source,
        stage_request::Content,
    },
    limits,
    net::{Lane, cause},
    shards::Route,
};
use bytes::Bytes;
use futures_util::stream;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tonic::Status;

use super::{Dispatcher, Outcome, Reply, cut_off};

/// The most that a router holds of large values that its clients have yet to read.
const BUDGET_KIB: usize = 4 << 20;
const BUDGET_PATIENCE: Duration = Duration::from_secs(2);

pub struct ValueBudget(Arc<Semaphore>);

impl Default for ValueBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_KIB)))
    }
}

/// A block that gives its share of the budget back when the client has read it.
struct Charged {
    block: Bytes,
    _share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.block
    }
}

pub fn has_large_source(command: &Command) -> bool {
    command.sources().into_iter().any(is_large)
}

fn is_large(source: &Source) -> bool {
    source.inline_bytes() > limits::INLINE_VALUE_BYTES
}

impl Dispatcher {
    /// The same commands, with each large value staged at the shard and named by its id.
    pub(super) async fn stage_large_sources(&self, shard: u32, commands: &[Command]) -> Result<Vec<Command>, Reason> {
        let mut commands = commands.to_vec();
        for command in &mut commands {
            for source in command.sources_mut().into_iter().filter(|source| is_large(source)) {
                let requests = stage_requests(source);
                let staged = self.0.shards.call(shard, Lane::Bulk, self.deadline(), |mut client| {
                    let requests = stream::iter(requests.clone());
                    async move { client.stage(requests).await }
                });
                *source = source::From::Staged(staged.await?.into_inner()).into();
            }
        }
        Ok(commands)
    }

    /// Turns a node's replies into outcomes, fetching the values that came as tickets. Fails if that node did.
    pub(super) async fn read_replies(
        &self,
        route: &Route,
        replies: Vec<internal::Reply>,
        wrote: bool,
    ) -> Result<Vec<Outcome>, String> {
        let mut outcomes = Vec::with_capacity(replies.len());
        for reply in replies {
            outcomes.push(match reply.kind {
                None => Ok(Reply::Nil),
                Some(reply::Kind::Integer(integer)) => Ok(Reply::Integer(integer)),
                Some(reply::Kind::Ok(_)) => Ok(Reply::Ok),
                Some(reply::Kind::Integers(integers)) => Ok(Reply::Integers(integers.unpack())),
                Some(reply::Kind::Value(bytes) | reply::Kind::Slots(bytes)) => Ok(Reply::Value(vec![bytes])),
                Some(reply::Kind::Names(names)) => Ok(Reply::Names(names.unpack())),
                Some(reply::Kind::ValueKind(kind)) => Ok(Reply::Kind(Kind::try_from(kind).unwrap_or_default())),
                Some(reply::Kind::Fault(fault)) => Err(Error::from_fault(fault, route.shard)),
                Some(reply::Kind::Ticket(id)) => {
                    Box::pin(self.redeem(route, id, wrote)).await.map_err(|status| cause(&status))?
                }
            });
        }
        Ok(outcomes)
    }

    async fn redeem(&self, route: &Route, id: u64, wrote: bool) -> Result<Outcome, Status> {
        let mut client = self.0.shards.peers().shard(&route.address, Lane::Bulk, route.target)?;
        let mut stream = client.read_value(Ticket { id }).await?.into_inner();
        let mut block = stream.message().await?.ok_or_else(cut_off)?;
        let total = usize::try_from(block.total).unwrap_or(usize::MAX);

        let kib = (total >> 10).min(BUDGET_KIB) as u32;
        let share = timeout(BUDGET_PATIENCE, self.0.value_budget.0.clone().acquire_many_owned(kib)).await;
        let mut share = share.ok().and_then(Result::ok);
        // An error would tell the client that nothing changed, so a write's reply goes over the budget.
        if share.is_none() && !wrote {
            return Ok(Err(Error::Busy("large values being read")));
        }
        let (mut blocks, mut received) = (Vec::new(), 0);
        loop {
            received += block.data.len();
            let _share = share.as_mut().and_then(|share| share.split(block.data.len() >> 10));
            blocks.push(Bytes::from_owner(Charged { block: block.data, _share }));
            if received >= total {
                return Ok(Ok(Reply::Value(blocks)));
            }
            block = stream.message().await?.ok_or_else(cut_off)?;
        }
    }
}

fn stage_requests(source: &Source) -> Vec<StageRequest> {
    let mut contents: Vec<Content> = match &source.from {
        Some(source::From::Raw(bytes)) => {
            bytes.chunks(limits::PIECE_BYTES).map(|block| Content::Raw(bytes.slice_ref(block))).collect()
        }
        Some(source::From::Encoded(Encoded { kind, pieces })) => {
            pieces.iter().map(|piece| Content::Encoded(Encoded { kind: *kind, pieces: vec![piece.clone()] })).collect()
        }
        _ => Vec::new(),
    };
    contents.push(Content::End(Empty {}));
    contents.into_iter().map(|content| StageRequest { content: Some(content), urgent: false }).collect()
}
