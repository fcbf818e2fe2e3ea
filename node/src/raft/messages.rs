//! Conversion between Raft's messages and openraft's requests and responses.
//!
//! openraft asserts that a request is well formed, and a failed assertion ends the process. So each is checked here.

use bitshard_cluster::node_status::LogId;
use bitshard_core::{
    Malformed, NodeId, Wire,
    wire::{check, required},
};
use bitshard_proto::internal::{self as pb, append_response::Result as Appended};
use openraft::{
    alias::{LogIdOf, VoteOf},
    raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse},
};

use super::{RaftTypes, convert::RaftValue};
use crate::disk::log::{Payload, Vote};

pub fn vote_to_message(vote: &VoteOf<RaftTypes>) -> pb::Vote {
    Vote::from_raft(vote).to_message()
}

pub fn vote_from_message(vote: Option<pb::Vote>) -> Result<VoteOf<RaftTypes>, Malformed> {
    required(vote, "the vote").map(Vote::into_raft)
}

/// Converts the vote of a call that only a leader makes.
pub fn leaders_vote(vote: Option<pb::Vote>) -> Result<VoteOf<RaftTypes>, Malformed> {
    let vote = vote_from_message(vote)?;
    check(vote.committed, "a leader's vote").map(|()| vote)
}

fn id_to_message(id: Option<&LogIdOf<RaftTypes>>) -> Option<pb::LogId> {
    id.map(LogId::from_raft).to_message()
}

fn id_from_message(id: Option<pb::LogId>) -> Result<Option<LogIdOf<RaftTypes>>, Malformed> {
    Option::<LogId>::from_message(id).map(RaftValue::into_raft)
}

pub fn append_to_message(request: &AppendEntriesRequest<RaftTypes>, held: Vec<pb::Held>) -> pb::AppendRequest {
    let entry =
        |(id, payload): (LogId, Payload)| pb::Entry { id: Some(id.to_message()), payload: Some(payload.to_message()) };
    pb::AppendRequest {
        vote: Some(vote_to_message(&request.vote)),
        previous: id_to_message(request.prev_log_id.as_ref()),
        entries: request.entries.iter().map(RaftValue::from_raft).map(entry).collect(),
        committed: id_to_message(request.leader_commit.as_ref()),
        held,
    }
}

pub fn append_from_message(message: pb::AppendRequest) -> Result<AppendEntriesRequest<RaftTypes>, Malformed> {
    let first_previous: Option<LogId> = Wire::from_message(message.previous)?;
    let mut previous = first_previous;
    let entry = |entry: pb::Entry| {
        let id: LogId = required(entry.id, "an entry's id")?;
        check(id.index == LogId::index_after(previous) && Some(id) > previous, "the order of the entries")?;
        previous = Some(id);
        Ok((id, required::<Payload>(entry.payload, "an entry's payload")?).into_raft())
    };
    Ok(AppendEntriesRequest {
        entries: message.entries.into_iter().map(entry).collect::<Result<_, _>>()?,
        vote: leaders_vote(message.vote)?,
        prev_log_id: first_previous.into_raft(),
        leader_commit: id_from_message(message.committed)?,
    })
}

pub fn appended_to_message(response: &AppendEntriesResponse<RaftTypes>) -> pb::AppendResponse {
    let result = match response {
        AppendEntriesResponse::Success => Appended::Success(pb::Empty {}),
        AppendEntriesResponse::PartialSuccess(id) => Appended::Partial(pb::Matched { id: id_to_message(id.as_ref()) }),
        AppendEntriesResponse::Conflict => Appended::Conflict(pb::Empty {}),
        AppendEntriesResponse::HigherVote(vote) => Appended::HigherVote(vote_to_message(vote)),
    };
    pb::AppendResponse { result: Some(result), ..Default::default() }
}

pub fn appended_from_message(message: pb::AppendResponse) -> Result<AppendEntriesResponse<RaftTypes>, Malformed> {
    Ok(match message.result.ok_or(Malformed::Missing("the result"))? {
        Appended::Success(_) => AppendEntriesResponse::Success,
        Appended::Partial(matched) => AppendEntriesResponse::PartialSuccess(id_from_message(matched.id)?),
        Appended::Conflict(_) => AppendEntriesResponse::Conflict,
        Appended::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote_from_message(Some(vote))?),
    })
}

pub fn candidacy_to_message(request: &VoteRequest<RaftTypes>, pre_vote: bool, held: Vec<pb::Held>) -> pb::VoteRequest {
    let (vote, last_log) = (Some(vote_to_message(&request.vote)), id_to_message(request.last_log_id.as_ref()));
    pb::VoteRequest { vote, last_log, pre_vote, transfer: request.leadership_transfer, held }
}

pub fn candidacy_from_message(message: pb::VoteRequest) -> Result<VoteRequest<RaftTypes>, Malformed> {
    let vote = vote_from_message(message.vote)?;
    check(!vote.committed, "a candidate's vote")?;
    Ok(VoteRequest { vote, last_log_id: id_from_message(message.last_log)?, leadership_transfer: message.transfer })
}

pub fn ballot_to_message(response: &VoteResponse<RaftTypes>, held: Vec<pb::Held>) -> pb::VoteResponse {
    let (vote, last_log) = (Some(vote_to_message(&response.vote)), id_to_message(response.last_log_id.as_ref()));
    pb::VoteResponse { vote, granted: response.vote_granted, last_log, held }
}

pub fn ballot_from_message(message: pb::VoteResponse) -> Result<VoteResponse<RaftTypes>, Malformed> {
    Ok(VoteResponse::new(vote_from_message(message.vote)?, id_from_message(message.last_log)?, message.granted))
}

pub fn transfer_to_message(request: &TransferLeaderRequest<RaftTypes>) -> pb::TransferRequest {
    let (from, last_log) = (Some(vote_to_message(request.from_leader())), id_to_message(request.last_log_id()));
    pb::TransferRequest { from, to: request.to_node_id().0, last_log }
}

pub fn transfer_from_message(message: pb::TransferRequest) -> Result<TransferLeaderRequest<RaftTypes>, Malformed> {
    let (from, last_log) = (vote_from_message(message.from)?, id_from_message(message.last_log)?);
    Ok(TransferLeaderRequest::new(from, NodeId(message.to), last_log))
}
