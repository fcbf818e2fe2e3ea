//! The results of each router's writes, so that a repeated shard batch is answered and not applied again.
//!
//! A result is kept until its router confirms it. A batch whose number has been confirmed is a late copy, and is
//! ignored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bitshard_core::{SessionId, UnixMs, shard_batch::ShardBatch};
use bitshard_proto::internal as pb;

use super::{
    BatchResult,
    commands::LazyReply,
    sizes::Sizes,
    stored::{Exchange, HoldsBitmaps},
};

/// A session that has not been used for this long is closed.
const LIFETIME: Duration = Duration::from_secs(600);
/// When there are this many sessions, opening another closes the one that has been unused the longest.
const SESSIONS: usize = 4096;

#[derive(Clone, Default)]
pub struct Sessions(BTreeMap<SessionId, Session>);

#[derive(Clone)]
struct Session {
    /// The router has confirmed every number below this one.
    confirmed: u64,
    /// No transaction with a serial up to this one may commit any more.
    fenced: u64,
    used_at: UnixMs,
    kept: BTreeMap<u64, Arc<BatchResult>>,
    kept_sizes: Sizes,
}

/// What a shard knows about a batch that has just come out of its log.
pub enum Seen {
    UnknownSession,
    /// The batch is a late copy, and nobody waits for its answer.
    Confirmed,
    /// The batch was applied before, with this result.
    Kept(SessionId, Arc<BatchResult>),
    New(SessionId),
}

impl Sessions {
    pub fn open(&mut self, id: SessionId, clock: UnixMs) {
        if self.0.len() >= SESSIONS {
            let oldest = self.0.iter().min_by_key(|(_, session)| session.used_at).map(|(&id, _)| id);
            self.0.retain(|&id, _| Some(id) != oldest);
        }
        self.0.entry(id).or_insert(Session {
            confirmed: 1,
            fenced: 0,
            used_at: clock,
            kept: BTreeMap::new(),
            kept_sizes: Sizes::default(),
        });
    }

    /// Forgets the results that the batch confirms, and then looks the batch up.
    pub fn look_up(&mut self, batch: &ShardBatch, clock: UnixMs) -> Seen {
        let Some((id, session)) = batch.session.and_then(|id| Some((id, self.0.get_mut(&id)?))) else {
            return Seen::UnknownSession;
        };
        session.used_at = clock;
        session.confirmed = session.confirmed.max(batch.confirmed);
        while let Some(first) = session.kept.first_entry().filter(|first| *first.key() < session.confirmed) {
            session.kept_sizes -= sizes_of(&first.remove());
        }
        if batch.number < session.confirmed {
            return Seen::Confirmed;
        }
        session.kept.get(&batch.number).map_or(Seen::New(id), |result| Seen::Kept(id, result.clone()))
    }

    pub fn has_kept(&self, batch: &ShardBatch) -> bool {
        batch.session.and_then(|id| self.0.get(&id)).is_some_and(|session| session.kept.contains_key(&batch.number))
    }

    /// Keeps a transaction from committing. So that one number is enough, this also fences the session's earlier ones,
    /// which have taken even longer. Their router starts them again.
    pub fn fence(&mut self, id: SessionId, serial: u64) {
        self.0.entry(id).and_modify(|session| session.fenced = session.fenced.max(serial));
    }

    pub fn has_fenced(&self, id: SessionId, serial: u64) -> bool {
        self.0.get(&id).is_none_or(|session| serial <= session.fenced)
    }

    pub fn keep(&mut self, session: SessionId, number: u64, result: Arc<BatchResult>) {
        if let Some(session) = self.0.get_mut(&session) {
            session.kept_sizes += sizes_of(&result);
            session.kept_sizes -= session.kept.insert(number, result).map(|old| sizes_of(&old)).unwrap_or_default();
        }
    }

    /// Returns the sizes of the kept results.
    pub fn sizes(&self) -> Sizes {
        self.0.values().map(|session| session.kept_sizes).sum()
    }

    pub fn expire(&mut self, clock: UnixMs) {
        self.0.retain(|_, session| session.used_at.after(LIFETIME) > clock);
    }

    pub fn earliest_expiry(&self) -> UnixMs {
        self.0.values().map(|session| session.used_at.after(LIFETIME)).min().unwrap_or(UnixMs::NEVER)
    }

    /// Returns every kept result, with its session and number.
    pub fn kept(&self) -> impl Iterator<Item = (SessionId, u64, Arc<BatchResult>)> {
        self.0.iter().flat_map(|(&id, session)| session.kept.iter().map(move |(&at, kept)| (id, at, kept.clone())))
    }

    /// Describes the sessions for a snapshot's header. Their kept results follow as records.
    pub fn to_header(&self) -> Vec<pb::SessionInfo> {
        let describe = |(id, session): (&SessionId, &Session)| pb::SessionInfo {
            id: id.0,
            confirmed: session.confirmed,
            used_ms: session.used_at.0,
            fenced: session.fenced,
        };
        self.0.iter().map(describe).collect()
    }

    pub fn from_header(infos: Vec<pb::SessionInfo>) -> Self {
        let session = |pb::SessionInfo { id, confirmed, used_ms, fenced }| {
            (
                SessionId(id),
                Session {
                    confirmed,
                    fenced,
                    used_at: UnixMs(used_ms),
                    kept: BTreeMap::new(),
                    kept_sizes: Sizes::default(),
                },
            )
        };
        Self(infos.into_iter().map(session).collect())
    }
}

impl HoldsBitmaps for Sessions {
    fn exchange_bitmaps(&mut self, exchange: Exchange) {
        for result in self.0.values_mut().flat_map(|session| session.kept.values_mut()) {
            let exchanged = result.iter().flatten().enumerate().filter_map(|(at, reply)| match reply {
                LazyReply::Value(value, bytes) => Some((at, LazyReply::Value(exchange(value)?, bytes.clone()))),
                LazyReply::Reply(_) => None,
            });
            for (at, reply) in exchanged.collect::<Vec<_>>() {
                Arc::make_mut(result).as_mut().expect("the result has replies")[at] = reply;
            }
        }
    }
}

fn sizes_of(result: &BatchResult) -> Sizes {
    result.iter().flatten().map(LazyReply::sizes).sum()
}
