//! What each router's writes came to, so that a repeated part is answered and not applied again.
//!
//! A verdict is kept until its router confirms it. A part below the confirmed floor is a late copy, and is ignored.

use std::{collections::BTreeMap, sync::Arc};

use bitshard_proto::internal::{Part, SessionInfo};

use super::Verdict;

const LIFETIME_MS: u64 = 600_000;
/// Past this many, the longest unused is closed.
const SESSIONS: usize = 4096;

#[derive(Clone, Default)]
pub struct Sessions(BTreeMap<u64, Session>);

#[derive(Clone)]
struct Session {
    confirmed: u64,
    used_ms: u64,
    kept: BTreeMap<u64, Arc<Verdict>>,
}

pub enum Seen {
    UnknownSession,
    /// Nobody waits for its answer.
    Confirmed,
    Kept(Arc<Verdict>),
    New,
}

impl Sessions {
    pub fn open(&mut self, SessionInfo { id, confirmed, used_ms }: SessionInfo) {
        if self.0.len() >= SESSIONS {
            let oldest = self.0.iter().min_by_key(|(_, session)| session.used_ms).map(|(&id, _)| id);
            self.0.retain(|&id, _| Some(id) != oldest);
        }
        self.0.entry(id).or_insert(Session { confirmed, used_ms, kept: BTreeMap::new() });
    }

    /// Takes the part's confirmation, and looks the part up.
    pub fn visit(&mut self, part: &Part, clock_ms: u64) -> Seen {
        let Some(session) = self.0.get_mut(&part.session) else { return Seen::UnknownSession };
        session.used_ms = clock_ms;
        session.confirmed = session.confirmed.max(part.confirmed);
        while let Some(first) = session.kept.first_entry().filter(|first| *first.key() < session.confirmed) {
            first.remove();
        }
        if part.number < session.confirmed {
            return Seen::Confirmed;
        }
        session.kept.get(&part.number).cloned().map_or(Seen::New, Seen::Kept)
    }

    pub fn has_kept(&self, part: &Part) -> bool {
        self.0.get(&part.session).is_some_and(|session| session.kept.contains_key(&part.number))
    }

    pub fn keep(&mut self, session: u64, number: u64, verdict: Arc<Verdict>) {
        if let Some(session) = self.0.get_mut(&session) {
            session.kept.insert(number, verdict);
        }
    }

    pub fn expire(&mut self, clock_ms: u64) {
        self.0.retain(|_, session| session.used_ms.saturating_add(LIFETIME_MS) > clock_ms);
    }

    pub fn earliest_expiry_ms(&self) -> u64 {
        self.0.values().map(|session| session.used_ms.saturating_add(LIFETIME_MS)).min().unwrap_or(u64::MAX)
    }

    pub fn infos(&self) -> impl Iterator<Item = SessionInfo> {
        self.0.iter().map(|(&id, session)| SessionInfo { id, confirmed: session.confirmed, used_ms: session.used_ms })
    }

    /// Every kept verdict, with its session and number.
    pub fn kept(&self) -> impl Iterator<Item = (u64, u64, Arc<Verdict>)> {
        self.0.iter().flat_map(|(&id, session)| session.kept.iter().map(move |(&at, kept)| (id, at, kept.clone())))
    }
}
