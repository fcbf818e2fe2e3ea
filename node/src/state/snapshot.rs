//! The whole state as a header and a stream of records, for a file or for a replica that has fallen behind.

use std::sync::Arc;

use bitshard_bitmap::Piece;
use bitshard_proto::{
    internal::{
        Encoded, Fault, KeptPart, KeptReply, KeptValue, Kind, Reply, SnapshotHeader, SnapshotRecord, kept_reply,
    },
    limits::PIECE_BYTES,
};

use super::{
    State, Verdict,
    commands::Outcome,
    fragments::batches,
    keyspace::Keyspace,
    stages::{Stage, Stages},
    value::Value,
};

impl State {
    pub fn header(&self) -> SnapshotHeader {
        SnapshotHeader {
            applied: self.applied,
            membership_id: self.membership_id,
            membership: Some(self.membership.clone()),
            feature_level: self.feature_level,
            clock_ms: self.clock_ms,
            ownership: Some((&self.ownership).into()),
            map: self.map.as_deref().cloned(),
            sessions: self.sessions.infos().collect(),
            stages: self.stages.infos().collect(),
            incarnation: self.incarnation,
        }
    }

    pub fn into_records(self) -> impl Iterator<Item = SnapshotRecord> + Send {
        let kept: Vec<_> = self.sessions.kept().collect();
        let kept = kept.into_iter().map(|(session, number, verdict)| SnapshotRecord {
            kept: Some(encode_verdict(session, number, &verdict)),
            ..SnapshotRecord::default()
        });
        let stages = self.stages.0.into_iter().map(|(id, stage)| (Some(id), stage.keys));
        let keys = stages.chain([(None, self.keys)]).flat_map(|(stage, keys)| {
            batches(keys.into_fragments(|_| true)).map(move |batch| SnapshotRecord {
                stage,
                batch: Some(batch),
                kept: None,
            })
        });
        kept.chain(keys)
    }

    /// A state that has yet to absorb its records.
    pub fn from_header(header: SnapshotHeader) -> Self {
        let stages = header
            .stages
            .into_iter()
            .map(|info| (info.id, Stage { batches: info.batches, used_ms: info.used_ms, keys: Keyspace::default() }));
        let mut state = Self {
            applied: header.applied,
            membership_id: header.membership_id,
            membership: header.membership.unwrap_or_default(),
            feature_level: header.feature_level,
            incarnation: header.incarnation,
            clock_ms: header.clock_ms,
            ownership: header.ownership.unwrap_or_default().into(),
            map: header.map.map(Arc::new),
            stages: Stages(stages.collect()),
            ..Self::default()
        };
        header.sessions.into_iter().for_each(|session| state.sessions.open(session));
        state
    }

    pub fn absorb(&mut self, record: SnapshotRecord) -> Result<(), Fault> {
        if let Some(kept) = record.kept {
            self.sessions.keep(kept.session, kept.number, Arc::new(decode_verdict(kept)?));
        }
        let keys = match record.stage {
            Some(id) => &mut self.stages.0.get_mut(&id).ok_or(Fault::Malformed)?.keys,
            None => &mut self.keys,
        };
        record.batch.unwrap_or_default().fragments.into_iter().try_for_each(|fragment| keys.absorb(fragment, None))
    }
}

fn encode_verdict(session: u64, number: u64, verdict: &Verdict) -> KeptPart {
    let encode = |outcome: &Outcome| KeptReply {
        kind: Some(match outcome {
            Outcome::Reply(kind) => kept_reply::Kind::Reply(Reply { kind: kind.clone() }),
            Outcome::Value(value, range) => kept_reply::Kind::Value(KeptValue {
                pieces: value.pieces(PIECE_BYTES).map(Piece::into_bytes).collect(),
                start: range.start,
                end: range.end,
            }),
        }),
    };
    let replies = verdict.iter().flatten().map(encode).collect();
    KeptPart { session, number, replies, refusal: verdict.as_ref().err().map(|reason| reason.clone().into()) }
}

fn decode_verdict(kept: KeptPart) -> Result<Verdict, Fault> {
    if let Some(refusal) = kept.refusal {
        return Ok(Err(refusal.reason.ok_or(Fault::Malformed)?));
    }
    let decode = |reply: KeptReply| match reply.kind.ok_or(Fault::Malformed)? {
        kept_reply::Kind::Reply(reply) => Ok(Outcome::Reply(reply.kind)),
        kept_reply::Kind::Value(KeptValue { pieces, start, end }) => {
            let value = Value::decode(&Encoded { kind: Kind::Bitmap.into(), pieces })?;
            Ok(Outcome::Value(value.bitmap()?.clone(), start..end))
        }
    };
    Ok(Ok(kept.replies.into_iter().map(decode).collect::<Result<_, Fault>>()?))
}
