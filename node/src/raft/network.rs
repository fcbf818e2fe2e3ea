//! Raft's calls to the other replicas of a shard.
//!
//! Membership holds ids alone. An address is looked up for each call, so a node can change its own.

use std::{iter, sync::Arc, time::Duration};

use bitshard_proto::{
    internal::{self as wire, SnapshotBlock, append_response, raft_client::RaftClient},
    limits,
    net::{Connection, Lane, Target, cause, within},
    shards::Shards,
};
use openraft::{
    AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    alias::{SnapshotOf, VoteOf},
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
};
use prost::Message;
use tonic::{Response, Status};

use super::{Shard, convert::Twin};
use crate::{state::State, work};

/// For a peer that answers pings, but whose disk has stalled.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// As a factory, it has this node's own target.
#[derive(Clone)]
pub struct Network {
    pub shards: Arc<Shards>,
    pub target: Target,
}

fn unreachable(status: Status) -> Unreachable<Shard> {
    Unreachable::new(&AnyError::error(cause(&status)))
}

impl Network {
    fn client(&self, lane: Lane) -> Result<RaftClient<Connection>, Status> {
        let address = self.shards.address(self.target.node).ok_or_else(|| Status::not_found("it is not on the map"))?;
        self.shards.peers().raft(&address, lane, self.target)
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        lane: Lane,
        call: impl FnOnce(RaftClient<Connection>) -> F,
    ) -> Result<T, Unreachable<Shard>> {
        within(CALL_TIMEOUT, call(self.client(lane).map_err(unreachable)?)).await.map_err(unreachable)
    }

    async fn ask_vote(&self, rpc: VoteRequest<Shard>, pre_vote: bool) -> Result<VoteResponse<Shard>, RPCError<Shard>> {
        let request = wire::VoteRequest {
            vote: Some(Twin::of(&rpc.vote)),
            last_log: Twin::of(&rpc.last_log_id),
            pre_vote,
            transfer: rpc.leadership_transfer,
        };
        let answer = self.call(Lane::Quick, async |mut client| client.request_vote(request).await).await?;
        Ok(VoteResponse::new(answer.vote.unwrap_or_default().into_raft(), answer.last_log.into_raft(), answer.granted))
    }
}

impl RaftNetworkFactory<Shard> for Network {
    type Network = Self;

    async fn new_client(&mut self, node: u64, _: &EmptyNode) -> Self {
        Self { shards: self.shards.clone(), target: Target { node, ..self.target } }
    }
}

impl RaftNetworkV2<Shard> for Network {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Shard>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Shard>, RPCError<Shard>> {
        let request = wire::AppendRequest {
            vote: Some(Twin::of(&rpc.vote)),
            previous: Twin::of(&rpc.prev_log_id),
            entries: rpc.entries.iter().map(Twin::of).collect(),
            committed: Twin::of(&rpc.leader_commit),
        };
        let lane = if request.encoded_len() > limits::INLINE_VALUE_BYTES { Lane::Bulk } else { Lane::Quick };
        Ok(match self.call(lane, async |mut client| client.append(request).await).await?.result {
            Some(append_response::Result::Success(_)) => AppendEntriesResponse::Success,
            Some(append_response::Result::Partial(up_to)) => {
                AppendEntriesResponse::PartialSuccess(up_to.id.into_raft())
            }
            Some(append_response::Result::Conflict(_)) => AppendEntriesResponse::Conflict,
            Some(append_response::Result::HigherVote(vote)) => AppendEntriesResponse::HigherVote(vote.into_raft()),
            None => return Err(unreachable(Status::internal("its answer is empty")).into()),
        })
    }

    async fn vote(&mut self, rpc: VoteRequest<Shard>, _: RPCOption) -> Result<VoteResponse<Shard>, RPCError<Shard>> {
        self.ask_vote(rpc, false).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Shard>,
        _: RPCOption,
    ) -> Result<VoteResponse<Shard>, RPCError<Shard>> {
        self.ask_vote(rpc, true).await
    }

    /// It takes as long as it takes. Pings notice a peer that has gone.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Shard>,
        snapshot: SnapshotOf<Shard, State>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Shard>, StreamingError<Shard>> {
        let (state, empty) = (snapshot.snapshot, SnapshotBlock::default);
        let first = SnapshotBlock { vote: Some(Twin::of(&vote)), header: Some(state.header()), ..empty() };
        let records = state.into_records().map(move |record| SnapshotBlock { record: Some(record), ..empty() });
        let blocks = iter::once(first).chain(records).chain([SnapshotBlock { end: true, ..empty() }]);
        let mut client = self.client(Lane::Bulk).map_err(unreachable)?;
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = client.install_snapshot(work::compute_each(true, blocks)) => {
                Ok(SnapshotResponse::new(vote.map_err(unreachable)?.into_inner().into_raft()))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Shard>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Shard>, RPCError<Shard>> {
        let (from, last_log) = (Some(Twin::of(rpc.from_leader())), rpc.last_log_id().map(Twin::of));
        let request = wire::TransferRequest { from, to: *rpc.to_node_id(), last_log };
        self.call(Lane::Quick, async |mut client| client.transfer_leader(request).await).await?;
        Ok(Ok(()))
    }
}
