//! The `Raft` service, which answers the other replicas of the shard.
//!
//! The replica's [`Witness`](crate::raft::Witness) sees each call before Raft does.

use std::mem;

use bitshard_core::{Fault, Malformed};
use bitshard_proto::internal::{self as pb, raft_server::Raft};
use openraft::{Snapshot, raft::AppendEntriesResponse};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    hooks,
    raft::{
        Sender,
        convert::{RaftValue, snapshot_meta},
        messages,
    },
    state::{State, stored::SegmentsById},
};

/// A snapshot that is arriving goes to segments whenever it has this many dirty bytes, or sooner if memory is short.
const SPILL_BYTES: u64 = 32 << 20;

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Raft for Service {
    async fn append(&self, request: Request<pb::AppendRequest>) -> Result<Response<pb::AppendResponse>, Status> {
        let (replica, mut request) = (self.replica(&request)?, request.into_inner());
        // Heartbeats take no room, and reads depend on them.
        if !request.entries.is_empty() {
            replica.room.take_for_append(request.encoded_len() as u64)?;
        }
        let counts = mem::take(&mut request.held);
        let request = messages::append_from_message(request)?;
        let (committed, is_heartbeat) = (request.leader_commit.map(|id| id.index), request.entries.is_empty());
        let committed_entries = committed.map_or(0, |index| index.saturating_add(1));
        replica.witness.hear(&counts, Sender::Leader { committed_entries })?;
        let response = replica.raft.append_entries(request).await.map_err(stopped)?;
        match response {
            AppendEntriesResponse::Success => replica.leadership.heard_from_leader(committed.unwrap_or(0)),
            // A call without entries names the last one that this replica has acknowledged to that leader. From a
            // leader of the first release, which sends no counts, this is the only sign.
            AppendEntriesResponse::Conflict if is_heartbeat => replica.witness.note_reverted(),
            _ => {}
        }
        replica.witness.check()?;
        let disk_full = replica.room.is_disk_full();
        Ok(Response::new(pb::AppendResponse { disk_full, ..messages::appended_to_message(&response) }))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Result<Response<pb::VoteResponse>, Status> {
        let (replica, mut request) = (self.replica(&request)?, request.into_inner());
        let (raft, pre_vote, counts) = (&replica.raft, request.pre_vote, mem::take(&mut request.held));
        let request = messages::candidacy_from_message(request)?;
        replica.witness.hear(&counts, Sender::Voter { last_log: RaftValue::from_raft(&request.last_log_id) })?;
        let response = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        Ok(Response::new(messages::ballot_to_message(&response.map_err(stopped)?, replica.witness.counts())))
    }

    async fn transfer_leader(&self, request: Request<pb::TransferRequest>) -> Result<Response<pb::Empty>, Status> {
        let replica = self.replica(&request)?;
        replica.witness.check()?;
        let request = messages::transfer_from_message(request.into_inner())?;
        replica.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(pb::Empty {}))
    }

    /// The new state is built beside the current one, and replaces it only when it is whole.
    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotBlock>>,
    ) -> Result<Response<pb::Vote>, Status> {
        let (replica, mut blocks, env) = (self.replica(&request)?, request.into_inner(), &self.0.config.environment);
        replica.witness.check()?;
        let mut next = async || blocks.message().await?.ok_or_else(|| Status::aborted("the snapshot was cut off"));
        let mut block = next().await?;
        let vote = messages::leaders_vote(block.vote)?;
        let header = block.header.filter(|header| header.applied.is_some()).ok_or(Malformed::Missing("the header"))?;
        replica.room.admit_snapshot(block.disk_bytes)?;
        let mut state = State::from_header(header, env.random.id())?;
        while !block.end {
            block = next().await?;
            let record = block.record.unwrap_or_default();
            let absorb = move || state.absorb(record, &SegmentsById::new()).map(|()| state);
            state = env.threads.compute(true, absorb).await?;
            let (sizes, snapshots) = (state.sizes(), replica.stored.snapshots.clone());
            if sizes.heap > replica.room.for_snapshot() {
                return Err(Fault::DiskFull.into());
            }
            if sizes.dirty
                >= replica.room.limits.most_dirty(sizes).map_or(SPILL_BYTES, |most| SPILL_BYTES.min(most / 2))
            {
                let spill = move || snapshots.segments.spill(&mut state).map(|()| state);
                state = env.threads.blocking(spill).await.map_err(stopped)?;
            }
            hooks::step("receiving-snapshot").await;
        }
        tracing::info!(keys = state.keys.keys(), bytes = state.sizes().data, "installing a snapshot from the leader");
        let snapshot = Snapshot { meta: snapshot_meta(&state), snapshot: state };
        replica.witness.check()?;
        let response = replica.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(messages::vote_to_message(&response.vote)))
    }
}
