//! The `Shard` service, which a shard's leader answers. Each rpc converts its message and calls a part of the replica.

use std::{iter, sync::Arc};

use bitshard_bitmap::stored::Damage;
use bitshard_cluster::{
    TraceId,
    map::{ClusterMap, PutMap},
};
use bitshard_core::{
    FeatureLevel, Malformed, Refusal, SessionId, ValueHandle, Wire,
    limits::PIECE_BYTES,
    shard_batch::{Answer, ShardBatch},
};
use bitshard_proto::internal::{self as pb, shard_server::Shard};
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    replica::{AnswerSink, Mover, Replica, refused},
    state::proposal::Action,
};

/// How many of one router's messages may be unanswered. Then the node stops reading that router's stream.
const UNANSWERED_MESSAGES: usize = 4096;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn reply<T: Wire>(value: T) -> Reply<T::Message> {
    Ok(Response::new(value.to_message()))
}

fn replies<T: Wire + 'static>(
    values: impl Stream<Item = Result<T, Damage>> + Send + 'static,
) -> Reply<Replies<T::Message>> {
    Ok(Response::new(values.map(|value| Ok(value.map_err(Refusal::from)?.to_message())).boxed()))
}

fn done() -> Reply<pb::Empty> {
    Ok(Response::new(pb::Empty {}))
}

impl Service {
    /// Returns the replica that a call is meant for, if that replica serves.
    fn leader<T>(&self, request: &Request<T>) -> Result<Arc<Replica>, Status> {
        let replica = self.replica(request)?;
        replica.leadership.check_serving()?;
        Ok(replica)
    }

    /// As [`Self::leader`], with the call's message converted.
    fn leader_and<T: Wire>(&self, request: Request<T::Message>) -> Result<(Arc<Replica>, T), Status> {
        Ok((self.leader(&request)?, T::from_message(request.into_inner())?))
    }

    /// For the controller's calls, which bring the map that they act on. The node takes that map even if it does not
    /// lead.
    fn leader_under_map(&self, request: Request<pb::ClusterMap>) -> Result<(Arc<Replica>, ClusterMap), Status> {
        let (replica, map) = (self.replica(&request)?, ClusterMap::from_message(request.into_inner())?);
        self.0.directory.offer(&map);
        replica.leadership.check_serving()?;
        Ok((replica, map))
    }
}

/// Converts a router's message and passes it on. A malformed batch is refused alone, since the others are other
/// clients'.
async fn accept(replica: &Replica, request: pb::ForwardRequest, sink: &AnswerSink) -> Option<()> {
    let (mut batches, mut refusals, mut write_bytes) = (Vec::with_capacity(request.batches.len()), Vec::new(), 0);
    request.alive.into_iter().flat_map(Wire::from_message).for_each(|id| replica.settler.note_alive(id));
    for message in request.batches {
        let number = message.number;
        write_bytes += if message.session == 0 { 0 } else { message.encoded_len() };
        match ShardBatch::from_message(message) {
            Ok(batch) => batches.push(batch),
            Err(malformed) => refusals.push(refused(number, malformed.into())),
        }
    }
    if !refusals.is_empty() {
        sink.send(refusals).await.ok()?;
    }
    replica.forwarding.accept(batches, write_bytes, sink).await
}

/// Packs answers into messages of a bounded size.
fn pack(answers: Vec<Vec<Answer>>) -> impl Iterator<Item = Result<pb::ForwardResponse, Status>> {
    let mut rest = answers.into_iter().flatten().map(|answer| answer.to_message());
    iter::from_fn(move || {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some(answer) = rest.next()
        {
            bytes += answer.encoded_len();
            answers.push(answer);
        }
        (!answers.is_empty()).then_some(Ok(pb::ForwardResponse { answers }))
    })
}

#[tonic::async_trait]
impl Shard for Service {
    type ForwardStream = Replies<pb::ForwardResponse>;
    type ReadValueStream = Replies<pb::Block>;
    type EvaluateStream = Replies<pb::EvaluateResponse>;
    type FetchStream = Replies<pb::FetchResponse>;
    type DumpStream = Replies<pb::DumpResponse>;

    async fn open_session(&self, request: Request<pb::Empty>) -> Reply<pb::SessionInfo> {
        let (replica, id): (_, SessionId) = (self.leader(&request)?, self.0.config.environment.random.id());
        replica.proposer.propose(&Action::OpenSession(id)).await?;
        Ok(Response::new(pb::SessionInfo { id: id.0, ..Default::default() }))
    }

    /// Polling the response stream also reads the requests, so a read that needs no barrier never leaves this task.
    async fn forward(&self, request: Request<Streaming<pb::ForwardRequest>>) -> Reply<Self::ForwardStream> {
        let (replica, mut requests) = (self.leader(&request)?, request.into_inner());
        let (sink, answers) = mpsc::channel(UNANSWERED_MESSAGES);
        let ended = async move {
            let accept_all = async {
                loop {
                    accept(&replica, requests.message().await.ok()??, &sink).await?;
                }
            };
            let deposed = replica.leadership.wait_until(|status| !status.is_serving);
            tokio::select! {
                status = deposed => Err(status.refusal().into()),
                None::<()> = accept_all => Err(Status::cancelled("the router's stream has ended")),
            }
        };
        let responses = ReceiverStream::new(answers).ready_chunks(256).flat_map(|answers| stream::iter(pack(answers)));
        Ok(Response::new(stream::select(stream::once(ended), responses).boxed()))
    }

    async fn read_value(&self, request: Request<pb::ValueHandle>) -> Reply<Self::ReadValueStream> {
        let pb::ValueHandle { id, may_compress } = *request.get_ref();
        let blocks = self.replica(&request)?.forwarding.large_value(ValueHandle(id), may_compress);
        replies(blocks.ok_or_else(|| Status::not_found("the value's handle has expired"))?)
    }

    async fn stage(&self, request: Request<Streaming<pb::StageRequest>>) -> Reply<pb::Staged> {
        let replica = self.leader(&request)?;
        let convert = |message: Result<_, Status>| Ok(Wire::from_message(message.map_err(|_| Refusal::StageLost)?)?);
        reply(replica.stager.receive(request.into_inner().map(convert).boxed()).await?)
    }

    async fn discard_stage(&self, request: Request<pb::Staged>) -> Reply<pb::Empty> {
        let (replica, staged) = self.leader_and(request)?;
        replica.stager.discard(staged).await?;
        done()
    }

    async fn evaluate(&self, request: Request<pb::EvaluateRequest>) -> Reply<Self::EvaluateStream> {
        let (trace, (replica, request)) = (TraceId::of(&request), self.leader_and(request)?);
        let (tell_cloned, cloned) = oneshot::channel();
        let mut evaluation = Box::pin(async move {
            let responses = replica.gatherer.evaluate(request, tell_cloned, trace).await?;
            replies(responses.map(Ok)).map(Response::into_inner)
        });
        tokio::select! {
            biased;
            responses = &mut evaluation => responses.map(Response::new),
            Ok(()) = cloned => Ok(Response::new(stream::once(evaluation).try_flatten().boxed())),
        }
    }

    async fn fetch(&self, request: Request<pb::FetchRequest>) -> Reply<Self::FetchStream> {
        let (trace, (replica, request)) = (TraceId::of(&request), self.leader_and(request)?);
        replies(replica.gatherer.serve_operands(request, trace).await?)
    }

    async fn pull(&self, request: Request<pb::PullRequest>) -> Reply<pb::Pulled> {
        let (replica, request) = self.leader_and(request)?;
        reply(replica.keys.pull(request).await?)
    }

    async fn dump(&self, request: Request<pb::DumpRequest>) -> Reply<Self::DumpStream> {
        let (replica, request) = self.leader_and(request)?;
        replies(replica.keys.dump(request).await?)
    }

    async fn survey(&self, request: Request<pb::SlotScanRequest>) -> Reply<pb::SlotScanResponse> {
        let (replica, request) = self.leader_and(request)?;
        reply(replica.keys.scan(request).await?)
    }

    async fn settle(&self, request: Request<pb::SettleRequest>) -> Reply<pb::SettleResponse> {
        let (replica, request) = self.leader_and(request)?;
        reply(replica.settler.answer(request).await?)
    }

    async fn take_census(&self, request: Request<pb::CensusRequest>) -> Reply<pb::Census> {
        let (replica, request) = self.leader_and(request)?;
        reply(replica.keys.take_census(request).await?)
    }

    async fn replace_map(&self, request: Request<pb::PutMap>) -> Reply<pb::ClusterMap> {
        let (replica, mut put) = self.leader_and::<PutMap>(request)?;
        let current = async || replica.barrier.state().await?.map.clone().ok_or(Refusal::WrongNode);
        let before = current().await?;
        if put.map.cluster != before.cluster {
            return Err(Refusal::WrongNode.into());
        }
        put.map.keep_later_fields_of(&before);
        replica.proposer.propose(&Action::PutMap(put.into())).await?;
        Ok(Response::new(current().await?.to_message()))
    }

    async fn set_voters(&self, request: Request<pb::ClusterMap>) -> Reply<pb::Membership> {
        reply(self.leader_under_map(request)?.0.voters.step_toward_wanted().await?)
    }

    async fn send_slots(&self, request: Request<pb::ClusterMap>) -> Reply<pb::Empty> {
        let calls_off = request.metadata().contains_key(Mover::CALL_OFF_HEADER);
        let (replica, map) = self.leader_under_map(request)?;
        let step = map.moving.ok_or(Malformed::Missing("the map's move"))?;
        if calls_off {
            replica.mover.call_off(&step).await?;
        }
        replica.mover.send_slots(&step).await?;
        done()
    }

    async fn adopt_slots(&self, request: Request<pb::Adopt>) -> Reply<pb::Empty> {
        let (replica, adopt) = self.leader_and(request)?;
        replica.mover.adopt_slots(adopt).await?;
        done()
    }

    async fn drain(&self, request: Request<pb::Empty>) -> Reply<pb::Empty> {
        self.leader(&request)?.forwarding.drain().await;
        done()
    }

    async fn raise_level(&self, request: Request<pb::RaiseLevelRequest>) -> Reply<pb::Empty> {
        self.leader(&request)?.proposer.raise_level(FeatureLevel::new(request.get_ref().feature_level)).await?;
        done()
    }
}
