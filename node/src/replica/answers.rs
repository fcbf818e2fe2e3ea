//! Turning verdicts into answers. A large value becomes a ticket, so that it holds up no small reply.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use bitshard_bitmap::Bitmap;
use bitshard_proto::{
    internal::{Answer, Block, Part, Reply, refusal::Reason, reply},
    limits::{INLINE_VALUE_BYTES, PIECE_BYTES},
};

use super::Replica;
use crate::state::{Verdict, commands::Outcome};

/// The most that the values in one answer may take.
const INLINE_BYTES: u64 = 8 << 20;
const TICKET_LIFETIME: Duration = Duration::from_secs(60);
/// Past this many, all are dropped. A router that finds its ticket gone asks again.
const TICKETS: usize = 1 << 20;

/// A ticket holds a clone, which costs nothing until the key changes.
#[derive(Default)]
pub struct Tickets(Mutex<HashMap<u64, Ticket>>);

struct Ticket {
    value: Bitmap,
    bytes: Range<u64>,
    issued: Instant,
}

impl Tickets {
    fn issue(&self, value: &Bitmap, bytes: &Range<u64>) -> u64 {
        let (id, mut tickets) = (fastrand::u64(..), self.lock());
        if tickets.len() >= TICKETS {
            tickets.clear();
        }
        tickets.insert(id, Ticket { value: value.clone(), bytes: bytes.clone(), issued: Instant::now() });
        id
    }

    pub fn expire(&self) {
        let mut tickets = self.lock();
        tickets.retain(|_, ticket| ticket.issued.elapsed() < TICKET_LIFETIME);
        tickets.shrink_to_fit();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Ticket>> {
        self.0.lock().expect("no holder panics")
    }
}

pub fn refused(number: u64, reason: Reason, settled: bool) -> Answer {
    Answer { number, replies: Vec::new(), refusal: Some(reason.into()), settled }
}

impl Replica {
    pub(super) fn answer(&self, part: &Part, verdict: &Verdict, is_logged: bool) -> Answer {
        let outcomes = match verdict {
            Ok(outcomes) => outcomes,
            Err(reason) => return refused(part.number, reason.clone(), is_logged),
        };
        self.host.metrics.count(&part.commands, outcomes);
        let mut room = INLINE_BYTES;
        let replies = outcomes.iter().map(|outcome| Reply {
            kind: match outcome {
                Outcome::Reply(kind) => kind.clone(),
                Outcome::Value(value, bytes) => Some(match bytes.end.saturating_sub(bytes.start) {
                    len if len <= room.min(INLINE_VALUE_BYTES as u64) => {
                        room -= len;
                        reply::Kind::Value(value.to_bytes(bytes.clone()).into())
                    }
                    _ => reply::Kind::Ticket(self.tickets.issue(value, bytes)),
                }),
            },
        });
        Answer { number: part.number, replies: replies.collect(), refusal: None, settled: is_logged }
    }

    /// The value's bytes, unpacked one block at a time.
    pub fn redeem(&self, id: u64) -> Option<impl Iterator<Item = Block> + Send + use<>> {
        let Ticket { value, bytes, .. } = self.tickets.lock().remove(&id)?;
        let (end, total) = (bytes.end, bytes.end - bytes.start);
        let block = move |start: u64| value.to_bytes(start..end.min(start + PIECE_BYTES as u64));
        Some(bytes.step_by(PIECE_BYTES).map(move |start| Block { data: block(start).into(), total }))
    }
}
