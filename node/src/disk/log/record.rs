//! The records of the log, and their bytes. `docs/formats.md` has the layout.
//!
//! The layout is that of the `raft-log` crate, version 0.4, with which the first release wrote its log. It is the same
//! at every feature level, because an entry's proposal is opaque here.

use bitshard_cluster::node_status::{LogId, Membership};
use bitshard_core::{Malformed, NodeId, Wire, wire_struct};
use bitshard_proto::internal as pb;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;

const VOTE: u32 = 0;
const APPEND: u32 = 1;
const COMMIT: u32 = 2;
const TRUNCATE_AFTER: u32 = 3;
const PURGE: u32 = 4;
const CHECKPOINT: u32 = 5;

const CHECKPOINT_VERSION: u8 = 1;
const PAYLOAD_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Vote(Vote),
    Append(LogId, Payload),
    Commit(LogId),
    /// Removes the entries after this one, or all of them.
    TruncateAfter(Option<LogId>),
    /// Removes the entries up to this one, which a snapshot covers.
    Purge(LogId),
    /// Begins each file, so that the files before it can be removed.
    Checkpoint(LogState),
}

/// The candidate or leader that this node has accepted for a term. Votes only rise, in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vote {
    pub term: u64,
    pub node: NodeId,
    /// Whether a majority has granted the vote, so that the node leads.
    pub committed: bool,
}
wire_struct!(Vote = pb::Vote { term, node, committed });

/// The content of a log entry.
#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    /// A new leader's first entry.
    Blank,
    /// An encoded `Proposal`. Only the state machine decodes it.
    Proposal(Bytes),
    Membership(Membership),
}

/// What the log knows besides its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    pub vote: Option<Vote>,
    /// The last entry, or the last that was purged if none is left.
    pub last: Option<LogId>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
}

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRecord {
    /// The bytes are right as far as they go, as after a write that was cut off.
    #[error("a record is cut short")]
    Incomplete,
    #[error("{0}")]
    Damaged(&'static str),
}

impl From<bytes::TryGetError> for BadRecord {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Incomplete
    }
}

impl Record {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        match self {
            Self::Vote(vote) => {
                out.put_u32(VOTE);
                put_vote(out, vote);
            }
            Self::Append(id, payload) => {
                out.put_u32(APPEND);
                put_id(out, id);
                put_payload(out, payload);
            }
            Self::Commit(id) => {
                out.put_u32(COMMIT);
                put_id(out, id);
            }
            Self::TruncateAfter(id) => {
                out.put_u32(TRUNCATE_AFTER);
                put_optional(out, id, put_id);
            }
            Self::Purge(id) => {
                out.put_u32(PURGE);
                put_id(out, id);
            }
            Self::Checkpoint(state) => {
                out.put_u32(CHECKPOINT);
                out.put_u8(CHECKPOINT_VERSION);
                put_optional(out, &state.vote, put_vote);
                [state.last, state.committed, state.purged].iter().for_each(|id| put_optional(out, id, put_id));
                // The layout has room for an application's own value, which bitshard has never used.
                out.put_u8(0);
            }
        }
        out.put_u64(crc32fast::hash(&out[start..]).into());
    }

    /// Takes a record from the front of `bytes`. After an error, `bytes` is as it was.
    pub fn decode(bytes: &mut Bytes) -> Result<Self, BadRecord> {
        let rest = &mut bytes.clone();
        let record = match rest.try_get_u32()? {
            VOTE => Self::Vote(get_vote(rest)?),
            APPEND => Self::Append(get_id(rest)?, get_payload(rest)?),
            COMMIT => Self::Commit(get_id(rest)?),
            TRUNCATE_AFTER => Self::TruncateAfter(get_optional(rest, get_id)?),
            PURGE => Self::Purge(get_id(rest)?),
            CHECKPOINT => Self::Checkpoint(get_state(rest)?),
            _ => return Err(BadRecord::Damaged("a record's type is unknown")),
        };
        let checksum = crc32fast::hash(&bytes[..bytes.len() - rest.len()]);
        if rest.try_get_u64()? != u64::from(checksum) {
            return Err(BadRecord::Damaged("a record's checksum does not match"));
        }
        bytes.advance(bytes.len() - rest.len());
        Ok(record)
    }
}

fn put_id(out: &mut Vec<u8>, id: &LogId) {
    [id.term, id.leader.0, id.index].into_iter().for_each(|number| out.put_u64(number));
}

fn get_id(bytes: &mut Bytes) -> Result<LogId, BadRecord> {
    Ok(LogId { term: bytes.try_get_u64()?, leader: NodeId(bytes.try_get_u64()?), index: bytes.try_get_u64()? })
}

fn put_vote(out: &mut Vec<u8>, vote: &Vote) {
    out.put_u64(vote.term);
    out.put_u64(vote.node.0);
    out.put_u8(vote.committed.into());
}

fn get_vote(bytes: &mut Bytes) -> Result<Vote, BadRecord> {
    Ok(Vote { term: bytes.try_get_u64()?, node: NodeId(bytes.try_get_u64()?), committed: get_flag(bytes)? })
}

fn put_optional<T>(out: &mut Vec<u8>, value: &Option<T>, put: fn(&mut Vec<u8>, &T)) {
    out.put_u8(value.is_some().into());
    value.iter().for_each(|value| put(out, value));
}

fn get_optional<T>(bytes: &mut Bytes, get: fn(&mut Bytes) -> Result<T, BadRecord>) -> Result<Option<T>, BadRecord> {
    get_flag(bytes)?.then(|| get(bytes)).transpose()
}

fn get_flag(bytes: &mut Bytes) -> Result<bool, BadRecord> {
    match bytes.try_get_u8()? {
        flag @ (0 | 1) => Ok(flag == 1),
        _ => Err(BadRecord::Damaged("a flag is neither 0 nor 1")),
    }
}

fn get_state(bytes: &mut Bytes) -> Result<LogState, BadRecord> {
    let unknown = BadRecord::Damaged("a checkpoint has an unknown layout");
    if bytes.try_get_u8()? != CHECKPOINT_VERSION {
        return Err(unknown);
    }
    let state = LogState {
        vote: get_optional(bytes, get_vote)?,
        last: get_optional(bytes, get_id)?,
        committed: get_optional(bytes, get_id)?,
        purged: get_optional(bytes, get_id)?,
    };
    if get_flag(bytes)? { Err(unknown) } else { Ok(state) }
}

/// The length has a checksum of its own. Otherwise a damaged length would pass for a write that was cut off.
fn length_checksum(version: u32, length: u32) -> u32 {
    crc32fast::hash([version.to_le_bytes(), length.to_le_bytes()].as_flattened())
}

fn put_payload(out: &mut Vec<u8>, payload: &Payload) {
    let message = payload.to_message();
    let length = u32::try_from(message.encoded_len()).expect("the limit on messages keeps an entry far below 4 GiB");
    out.reserve(length as usize + 32);
    [PAYLOAD_VERSION, length, length_checksum(PAYLOAD_VERSION, length)].into_iter().for_each(|n| out.put_u32_le(n));
    message.encode(out).expect("a vector grows as needed");
}

fn get_payload(bytes: &mut Bytes) -> Result<Payload, BadRecord> {
    let (version, length) = (bytes.try_get_u32_le()?, bytes.try_get_u32_le()?);
    if bytes.try_get_u32_le()? != length_checksum(version, length) {
        return Err(BadRecord::Damaged("the checksum of an entry's length does not match"));
    }
    if version != PAYLOAD_VERSION {
        return Err(BadRecord::Damaged("an entry has an unknown format version"));
    }
    if bytes.len() < length as usize {
        return Err(BadRecord::Incomplete);
    }
    let message = pb::Payload::decode(bytes.split_to(length as usize)).ok();
    message.and_then(|message| Payload::from_message(message).ok()).ok_or(BadRecord::Damaged("an entry is malformed"))
}

impl Wire for Payload {
    type Message = pb::Payload;

    fn from_message(message: pb::Payload) -> Result<Self, Malformed> {
        Ok(match (message.proposal, message.membership) {
            (None, None) => Self::Blank,
            (Some(proposal), None) => Self::Proposal(proposal),
            (None, Some(membership)) => Self::Membership(Wire::from_message(membership)?),
            (Some(_), Some(_)) => return Err(Malformed::Invalid("an entry's payload")),
        })
    }

    fn to_message(&self) -> pb::Payload {
        match self {
            Self::Blank => pb::Payload::default(),
            Self::Proposal(proposal) => pb::Payload { proposal: Some(proposal.clone()), membership: None },
            Self::Membership(membership) => pb::Payload { proposal: None, membership: Some(membership.to_message()) },
        }
    }
}
