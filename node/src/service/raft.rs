//! Raft's calls from the other replicas of the shard.

use bitshard_proto::internal::{
    self as wire, AppendRequest, AppendResponse, Empty, Fault, Matched, SnapshotBlock, TransferRequest, Vote,
    append_response, raft_server::Raft,
};
use openraft::{
    Snapshot,
    raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest},
};
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    hooks,
    raft::convert::{Twin, snapshot_meta},
    replica::DISK_RESERVE_BYTES,
    state::State,
    work,
};

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

/// openraft asserts these, and a failed assertion would end the process.
fn is_well_formed(request: &AppendRequest) -> bool {
    let mut previous = request.previous;
    let follows = |entry: &wire::Entry| {
        let next_index = previous.map_or(Some(0), |previous| previous.index.checked_add(1));
        let order = |id: wire::LogId| (id.term, id.leader);
        let is_next = entry.id.is_some_and(|id| Some(id.index) == next_index && previous.map(order) <= Some(order(id)));
        previous = entry.id;
        is_next
    };
    request.vote.is_some_and(|vote| vote.committed) && request.entries.iter().all(follows)
}

#[tonic::async_trait]
impl Raft for Service {
    async fn append(&self, request: Request<AppendRequest>) -> Result<Response<AppendResponse>, Status> {
        let replica = self.replica(&request)?;
        let AppendRequest { vote, previous, entries, committed } =
            Some(request.into_inner()).filter(is_well_formed).ok_or(Fault::Malformed)?;
        let request = AppendEntriesRequest {
            vote: vote.unwrap_or_default().into_raft(),
            prev_log_id: previous.into_raft(),
            entries: entries.into_iter().map(Twin::into_raft).collect(),
            leader_commit: committed.into_raft(),
        };
        let result = match replica.raft.append_entries(request).await.map_err(stopped)? {
            AppendEntriesResponse::Success => {
                replica.hear_leader(committed.map_or(0, |committed| committed.index));
                append_response::Result::Success(Empty {})
            }
            AppendEntriesResponse::PartialSuccess(id) => {
                append_response::Result::Partial(Matched { id: Twin::of(&id) })
            }
            AppendEntriesResponse::Conflict => append_response::Result::Conflict(Empty {}),
            AppendEntriesResponse::HigherVote(vote) => append_response::Result::HigherVote(Twin::of(&vote)),
        };
        Ok(Response::new(AppendResponse { result: Some(result) }))
    }

    async fn request_vote(&self, request: Request<wire::VoteRequest>) -> Result<Response<wire::VoteResponse>, Status> {
        let raft = &self.replica(&request)?.raft;
        let wire::VoteRequest { vote, last_log, pre_vote, transfer } = request.into_inner();
        let vote = vote.filter(|vote| !vote.committed).ok_or(Fault::Malformed)?.into_raft();
        let request = VoteRequest { vote, last_log_id: last_log.into_raft(), leadership_transfer: transfer };
        let answer = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(stopped)?;
        let (vote, last_log) = (Some(Twin::of(&answer.vote)), Twin::of(&answer.last_log_id));
        Ok(Response::new(wire::VoteResponse { vote, granted: answer.vote_granted, last_log }))
    }

    async fn transfer_leader(&self, request: Request<TransferRequest>) -> Result<Response<Empty>, Status> {
        let raft = &self.replica(&request)?.raft;
        let TransferRequest { from, to, last_log } = request.into_inner();
        let request = TransferLeaderRequest::new(from.ok_or(Fault::Malformed)?.into_raft(), to, last_log.into_raft());
        raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(Empty {}))
    }

    /// The state is built beside the current one, and replaces it only when it is whole.
    async fn install_snapshot(&self, request: Request<Streaming<SnapshotBlock>>) -> Result<Response<Vote>, Status> {
        let (replica, mut blocks) = (self.replica(&request)?, request.into_inner());
        let mut next = async || blocks.message().await?.ok_or_else(|| Status::aborted("the snapshot was cut off"));
        let mut block = next().await?;
        let vote = block.vote.filter(|vote| vote.committed).ok_or(Fault::Malformed)?;
        let mut state =
            State::from_header(block.header.filter(|header| header.applied.is_some()).ok_or(Fault::Malformed)?);
        while !block.end {
            block = next().await?;
            let record = block.record.unwrap_or_default();
            state = work::compute(true, move || state.absorb(record).map(|()| state)).await?;
            if self.0.folder.free_bytes() < state.memory_bytes() + DISK_RESERVE_BYTES / 16 {
                return Err(Fault::DiskFull.into());
            }
            hooks::step("receiving-snapshot").await;
        }
        tracing::info!(keys = state.keys.keys(), bytes = state.memory_bytes(), "installing a snapshot from the leader");
        let snapshot = Snapshot { meta: snapshot_meta(&state), snapshot: state };
        let answer = replica.raft.install_full_snapshot(vote.into_raft(), snapshot).await.map_err(stopped)?;
        Ok(Response::new(Twin::of(&answer.vote)))
    }
}
