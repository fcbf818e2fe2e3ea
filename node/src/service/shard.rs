//! What a shard's leader answers.

use std::{iter, sync::Arc};

use bitshard_proto::{
    internal::{
        Adopt, Answer, Block, ClusterMap, DumpRequest, DumpResponse, Empty, EvaluateRequest, EvaluateResponse, Fault,
        FetchRequest, FetchResponse, ForwardRequest, ForwardResponse, KeyName, Membership, Pulled, PutMap, SessionInfo,
        StageRequest, Staged, SurveyRequest, SurveyResponse, Ticket, proposal::Action, shard_server::Shard,
    },
    limits::PIECE_BYTES,
    net::TraceId,
};
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    gather,
    hooks::{self, Sabotage},
    replica::Replica,
};

/// How many of one router's messages may be unanswered. Then its stream is not read.
const UNANSWERED_MESSAGES: usize = 4096;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn replies<T: 'static>(stream: impl Stream<Item = T> + Send + 'static) -> Reply<Replies<T>> {
    Ok(Response::new(stream.map(Ok).boxed()))
}

impl Service {
    fn leader<T>(&self, request: Request<T>) -> Result<(Arc<Replica>, T), Status> {
        let replica = self.replica(&request)?;
        replica.check_serving()?;
        Ok((replica, request.into_inner()))
    }

    /// For the controller's calls, which bring the map that they act on.
    fn leader_under(&self, request: Request<ClusterMap>) -> Result<(Arc<Replica>, ClusterMap), Status> {
        self.replica(&request)?;
        self.0.shards.offer(request.get_ref().clone());
        self.leader(request)
    }
}

/// Messages of a bounded size.
fn pack(answers: Vec<Vec<Answer>>) -> impl Iterator<Item = Result<ForwardResponse, Status>> {
    let mut rest = answers.into_iter().flatten();
    iter::from_fn(move || {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some(answer) = rest.next()
        {
            bytes += answer.encoded_len();
            answers.push(answer);
        }
        (!answers.is_empty()).then_some(Ok(ForwardResponse { answers }))
    })
}

#[tonic::async_trait]
impl Shard for Service {
    type ForwardStream = Replies<ForwardResponse>;
    type ReadValueStream = Replies<Block>;
    type EvaluateStream = Replies<EvaluateResponse>;
    type FetchStream = Replies<FetchResponse>;
    type DumpStream = Replies<DumpResponse>;

    async fn open_session(&self, request: Request<Empty>) -> Reply<SessionInfo> {
        let id = fastrand::u64(1..);
        self.leader(request)?.0.propose(Action::OpenSession(id)).await?;
        Ok(Response::new(SessionInfo { id, ..SessionInfo::default() }))
    }

    /// The response stream also drives the intake, so a read that needs no barrier never leaves this task.
    async fn forward(&self, request: Request<Streaming<ForwardRequest>>) -> Reply<Self::ForwardStream> {
        let (replica, mut requests) = self.leader(request)?;
        let (sink, answers) = mpsc::channel(UNANSWERED_MESSAGES);
        let ended = async move {
            let intake = async {
                loop {
                    replica.accept(requests.message().await.ok()??.parts, &sink).await?;
                }
            };
            let deposed = replica.stands(|standing| !standing.is_serving && !hooks::is_sabotaged(Sabotage::StaleReads));
            tokio::select! {
                standing = deposed => Err(standing.refusal().into()),
                None::<()> = intake => Err(Status::cancelled("the router's stream has ended")),
            }
        };
        let responses = ReceiverStream::new(answers).ready_chunks(256).flat_map(|answers| stream::iter(pack(answers)));
        Ok(Response::new(stream::select(stream::once(ended), responses).boxed()))
    }

    async fn read_value(&self, request: Request<Ticket>) -> Reply<Self::ReadValueStream> {
        let blocks = self.replica(&request)?.redeem(request.get_ref().id);
        replies(stream::iter(blocks.ok_or_else(|| Status::not_found("the value's ticket has expired"))?))
    }

    async fn stage(&self, request: Request<Streaming<StageRequest>>) -> Reply<Staged> {
        let (replica, requests) = self.leader(request)?;
        Ok(Response::new(replica.receive_stage(requests).await?))
    }

    async fn evaluate(&self, request: Request<EvaluateRequest>) -> Reply<Self::EvaluateStream> {
        let (trace, (replica, request)) = (TraceId::of(&request), self.leader(request)?);
        replies(gather::evaluate(&replica, request, trace).await?)
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<Self::FetchStream> {
        let (trace, (replica, request)) = (TraceId::of(&request), self.leader(request)?);
        replies(gather::fetch(&replica, request, trace).await?)
    }

    async fn pull(&self, request: Request<KeyName>) -> Reply<Pulled> {
        let (replica, name) = self.leader(request)?;
        Ok(Response::new(replica.pull(name).await?))
    }

    async fn dump(&self, request: Request<DumpRequest>) -> Reply<Self::DumpStream> {
        let (replica, request) = self.leader(request)?;
        replies(replica.dump(request).await?)
    }

    async fn survey(&self, request: Request<SurveyRequest>) -> Reply<SurveyResponse> {
        let (replica, request) = self.leader(request)?;
        Ok(Response::new(replica.survey(request).await?))
    }

    async fn replace_map(&self, request: Request<PutMap>) -> Reply<ClusterMap> {
        let (replica, put) = self.leader(request)?;
        if put.map.as_ref().is_none_or(|map| map.cluster != replica.target.cluster || !map.is_valid()) {
            return Err(Fault::Malformed.into());
        }
        replica.propose(Action::PutMap(put)).await?;
        Ok(Response::new(replica.state.read().await.map.as_deref().cloned().ok_or(Fault::Malformed)?))
    }

    async fn set_voters(&self, request: Request<ClusterMap>) -> Reply<Membership> {
        Ok(Response::new(self.leader_under(request)?.0.step_toward_voters().await?))
    }

    async fn send_slots(&self, request: Request<ClusterMap>) -> Reply<Empty> {
        let (replica, map) = self.leader_under(request)?;
        replica.send_slots(&map.moving.ok_or(Fault::Malformed)?).await?;
        Ok(Response::new(Empty {}))
    }

    async fn adopt_slots(&self, request: Request<Adopt>) -> Reply<Empty> {
        let (replica, adopt) = self.leader(request)?;
        replica.adopt_slots(adopt).await?;
        Ok(Response::new(Empty {}))
    }

    async fn drain(&self, request: Request<Empty>) -> Reply<Empty> {
        self.leader(request)?.0.drain().await;
        Ok(Response::new(Empty {}))
    }
}
