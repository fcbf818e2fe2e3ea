//! Raft's calls to the other replicas of a shard.
//!
//! A membership holds only ids. The address is looked up for each call, so a node can change its address.

use std::{iter, mem, sync::Arc, time::Duration};

use bitshard_cluster::{
    Directory,
    environment::{Effort, Threads},
    peers::{Connection, Target, Traffic, cause, in_time},
};
use bitshard_core::{NodeId, limits};
use bitshard_proto::internal::{SnapshotBlock, raft_client::RaftClient};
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

use super::{FullPeers, RaftTypes, Sender, Witness, convert::RaftValue, messages};
use crate::state::{State, stored::Encoding};

/// Ends a call to a peer that answers pings, but whose disk has stalled.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// The way to one replica. openraft makes one for each peer from the one whose target is this node itself.
#[derive(Clone)]
pub struct Network {
    pub directory: Arc<Directory>,
    pub threads: Threads,
    pub witness: Arc<Witness>,
    pub full_peers: Arc<FullPeers>,
    pub target: Target,
}

type Called<T> = Result<T, RPCError<RaftTypes>>;

fn unreachable(status: impl Into<Status>) -> Unreachable<RaftTypes> {
    Unreachable::new(&AnyError::error(cause(&status.into())))
}

impl Network {
    fn client(&self, traffic: Traffic) -> Result<RaftClient<Connection>, Status> {
        self.witness.check()?;
        let address = self.directory.address(self.target.node);
        let address = address.ok_or_else(|| Status::not_found("it is not on the map"))?;
        self.directory.peers().raft(&address, traffic, self.target)
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        traffic: Traffic,
        call: impl FnOnce(RaftClient<Connection>) -> F,
    ) -> Result<T, Unreachable<RaftTypes>> {
        in_time(CALL_TIMEOUT, call(self.client(traffic).map_err(unreachable)?)).await.map_err(unreachable)
    }

    async fn ask_vote(&self, request: VoteRequest<RaftTypes>, pre_vote: bool) -> Called<VoteResponse<RaftTypes>> {
        let request = messages::candidacy_to_message(&request, pre_vote, self.witness.counts());
        let mut response = self.call(Traffic::Small, async |mut client| client.request_vote(request).await).await?;
        let counts = mem::take(&mut response.held);
        let ballot = messages::ballot_from_message(response).map_err(unreachable)?;
        let voter = Sender::Voter { last_log: RaftValue::from_raft(&ballot.last_log_id) };
        self.witness.hear(&counts, voter).map_err(unreachable)?;
        Ok(ballot)
    }
}

impl RaftNetworkFactory<RaftTypes> for Network {
    type Network = Self;

    async fn new_client(&mut self, node: NodeId, _: &EmptyNode) -> Self {
        Self { target: Target { node, ..self.target }, ..self.clone() }
    }
}

impl RaftNetworkV2<RaftTypes> for Network {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<RaftTypes>,
        _: RPCOption,
    ) -> Called<AppendEntriesResponse<RaftTypes>> {
        let request = messages::append_to_message(&request, self.witness.counts());
        let traffic = if request.encoded_len() > limits::INLINE_VALUE_BYTES { Traffic::Bulk } else { Traffic::Small };
        let response = self.call(traffic, async |mut client| client.append(request).await).await?;
        self.full_peers.note(self.target.node, response.disk_full);
        Ok(messages::appended_from_message(response).map_err(unreachable)?)
    }

    async fn vote(&mut self, request: VoteRequest<RaftTypes>, _: RPCOption) -> Called<VoteResponse<RaftTypes>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<RaftTypes>, _: RPCOption) -> Called<VoteResponse<RaftTypes>> {
        self.ask_vote(request, true).await
    }

    /// This call has no timeout, since a snapshot may be of any size. Pings notice a peer that has gone.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<RaftTypes>,
        snapshot: SnapshotOf<RaftTypes, State>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftTypes>, StreamingError<RaftTypes>> {
        let (state, empty) = (snapshot.snapshot, SnapshotBlock::default);
        let (vote, sizes) = (Some(messages::vote_to_message(&vote)), state.sizes());
        let first = SnapshotBlock { vote, header: Some(state.header()), disk_bytes: sizes.on_disk(), ..empty() };
        let records = state.into_records(Encoding::Pieces);
        let records = records.map(move |record| record.map(|record| SnapshotBlock { record: Some(record), ..empty() }));
        // Damage cuts the stream off, so the peer takes none of it.
        let blocks = iter::once(Ok(first)).chain(records).chain([Ok(SnapshotBlock { end: true, ..empty() })]);
        let blocks = self.threads.each(Effort::of(true, sizes.stored > 0), blocks.map_while(Result::ok));
        let mut client = self.client(Traffic::Bulk).map_err(unreachable)?;
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = client.install_snapshot(blocks) => {
                let vote = messages::vote_from_message(Some(vote.map_err(unreachable)?.into_inner()));
                Ok(SnapshotResponse::new(vote.map_err(unreachable)?))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<RaftTypes>,
        _: RPCOption,
    ) -> Called<TransferLeaderResponse<RaftTypes>> {
        let request = messages::transfer_to_message(&request);
        self.call(Traffic::Small, async |mut client| client.transfer_leader(request).await).await?;
        Ok(Ok(()))
    }
}
