//! The whole state as a header and a stream of records, for a file or for a replica that has fallen behind.

use std::sync::Arc;

use bitshard_bitmap::stored::Damage;
use bitshard_cluster::map::ClusterMap;
use bitshard_core::source::decode_bitmap;
use bitshard_core::{Incarnation, Malformed, SessionId, StageId, Wire, fragment::Fragments, wire::required};
use bitshard_proto::internal::{self as pb, kept_reply::Kind as Kept};

use super::{
    BatchResult, State,
    commands::LazyReply,
    fragments::in_groups_for,
    name::NameHasher,
    sessions::Sessions,
    stages::Stages,
    stored::{Encoding, SegmentsById, decode_layout},
    transactions::Transactions,
    value::pieces_of,
};

impl State {
    pub fn header(&self) -> pb::SnapshotHeader {
        let (workspaces, commits) = self.transactions.to_header();
        pb::SnapshotHeader {
            applied: self.applied.to_message(),
            membership_id: self.membership_id.to_message(),
            membership: Some(self.membership.to_message()),
            feature_level: self.level.number(),
            clock_ms: self.clock.0,
            ownership: Some(self.ownership.to_message()),
            map: self.map.as_deref().map(ClusterMap::to_message),
            sessions: self.sessions.to_header(),
            stages: self.stages.to_header(),
            incarnation: Incarnation::or_zero(self.incarnation),
            workspaces,
            commits,
            creations: self.creations.to_message(),
            manifest: None,
        }
    }

    pub fn into_records(self, encoding: Encoding) -> impl Iterator<Item = Result<pb::SnapshotRecord, Damage>> + Send {
        let kept: Vec<_> = self.sessions.kept().collect();
        let kept = kept.into_iter().map(move |(session, number, result)| {
            Ok(pb::SnapshotRecord {
                kept: Some(encode_result(session, number, &result, encoding)?),
                ..Default::default()
            })
        });
        let stages = self.stages.into_keys().map(|(id, keys)| (Some(id.0), keys));
        let keys = stages.chain([(None, self.keys)]).flat_map(move |(stage, keys)| {
            let record = move |group: Fragments| pb::SnapshotRecord {
                stage,
                fragments: Some(group.to_message()),
                ..Default::default()
            };
            in_groups_for(encoding, keys.into_fragments(encoding, |_| true)).map(move |group| group.map(record))
        });
        kept.chain(self.transactions.into_records(encoding)).chain(keys)
    }

    /// Returns a state that has yet to absorb its records. Its feature level may be above this release's.
    pub fn from_header(header: pb::SnapshotHeader, hasher: NameHasher) -> Result<Self, Malformed> {
        Ok(Self {
            applied: Wire::from_message(header.applied)?,
            membership_id: Wire::from_message(header.membership_id)?,
            membership: required(header.membership, "the membership")?,
            level: Wire::from_message(header.feature_level)?,
            incarnation: Incarnation::unless_zero(header.incarnation),
            clock: Wire::from_message(header.clock_ms)?,
            ownership: required(header.ownership, "the ownership")?,
            map: header.map.map(ClusterMap::from_message).transpose()?.map(Arc::new),
            sessions: Sessions::from_header(header.sessions),
            stages: Stages::from_header(header.stages, hasher),
            transactions: Transactions::from_header(header.workspaces, header.commits)?,
            creations: Wire::from_message(header.creations)?,
            ..Self::new(hasher)
        })
    }

    pub fn absorb(&mut self, record: pb::SnapshotRecord, segments: &SegmentsById) -> Result<(), Malformed> {
        if let Some(kept) = record.kept {
            self.sessions.keep(SessionId(kept.session), kept.number, Arc::new(decode_result(kept, segments)?));
        }
        let group = Fragments::from_message(record.fragments.unwrap_or_default())?;
        if let Some(locked) = record.locked {
            return self.transactions.absorb(locked, group, self.keys.hasher(), segments);
        }
        let keys = match record.stage {
            Some(id) => self.stages.keys_mut(StageId(id)).ok_or(Malformed::Missing("a record's stage"))?,
            None => &mut self.keys,
        };
        group.fragments.into_iter().try_for_each(|fragment| keys.absorb(fragment, segments))
    }
}

fn encode_result(
    session: SessionId,
    number: u64,
    result: &BatchResult,
    encoding: Encoding,
) -> Result<pb::KeptResult, Damage> {
    let encode = |lazy_reply: &LazyReply| {
        let kind = match lazy_reply {
            LazyReply::Reply(reply) => Kept::Reply(reply.to_message()),
            LazyReply::Value(value, range) => {
                let stored = encoding.layout_of(value);
                let pieces = if stored.is_some() { Vec::new() } else { pieces_of(value).collect::<Result<_, _>>()? };
                Kept::Value(pb::KeptValue { pieces, start: range.start, end: range.end, stored })
            }
        };
        Ok(pb::KeptReply { kind: Some(kind) })
    };
    let replies = result.iter().flatten().map(encode).collect::<Result<_, _>>()?;
    Ok(pb::KeptResult { session: session.0, number, replies, refusal: result.as_ref().err().map(Wire::to_message) })
}

fn decode_result(kept: pb::KeptResult, segments: &SegmentsById) -> Result<BatchResult, Malformed> {
    if let Some(refusal) = kept.refusal {
        return Ok(Err(Wire::from_message(refusal)?));
    }
    let decode = |reply: pb::KeptReply| match reply.kind.ok_or(Malformed::Missing("a kept reply"))? {
        Kept::Reply(reply) => Wire::from_message(reply).map(LazyReply::Reply),
        Kept::Value(pb::KeptValue { pieces, start, end, stored }) => {
            let value = stored.map_or_else(|| decode_bitmap(pieces), |layout| decode_layout(layout, segments))?;
            Ok(LazyReply::Value(value, start..end))
        }
    };
    Ok(Ok(kept.replies.into_iter().map(decode).collect::<Result<_, _>>()?))
}
