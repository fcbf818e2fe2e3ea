//! Numbers a router's batches for one shard, so that the shard can apply each of them once.
//!
//! A write's number stays open while its batch may still be repeated. The lowest open number is the *floor*: the shard
//! forgets its replies below the floor, and ignores any late copy of a batch below it.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
};

use bitshard_core::SessionId;

#[derive(Default)]
pub struct Sequencer(Mutex<Numbers>);

#[derive(Default)]
struct Numbers {
    session: Option<SessionId>,
    last: u64,
    last_write: u64,
    /// The numbers of unfinished writes, ascending.
    open: VecDeque<u64>,
    /// The highest floor that has been sent.
    sent_floor: u64,
}

impl Numbers {
    fn floor_to_send(&mut self) -> u64 {
        self.sent_floor = self.open.front().copied().unwrap_or(self.last + 1);
        self.sent_floor
    }
}

/// A write's number, which is open until this is dropped.
pub struct OpenNumber<'a> {
    sequencer: &'a Sequencer,
    pub session: SessionId,
    pub number: u64,
}

impl Sequencer {
    /// A shard keeps no record of a read, so a read's number only pairs it with its answer.
    pub fn number_read(&self) -> u64 {
        let mut numbers = self.numbers();
        numbers.last += 1;
        numbers.last
    }

    /// Returns `None` if there is no session.
    pub fn number_write(&self) -> Option<OpenNumber<'_>> {
        let mut numbers = self.numbers();
        let (session, number) = (numbers.session?, numbers.last + 1);
        (numbers.last, numbers.last_write) = (number, number);
        numbers.open.push_back(number);
        Some(OpenNumber { sequencer: self, session, number })
    }

    /// Returns the floor, which the caller sends with a write.
    pub fn floor_to_send(&self) -> u64 {
        self.numbers().floor_to_send()
    }

    /// Returns the session and its floor, if the shard keeps replies that no further write is about to confirm.
    pub fn floor_to_send_if_idle(&self) -> Option<(SessionId, u64)> {
        let mut numbers = self.numbers();
        let session = numbers.session?;
        let shard_keeps_replies = numbers.last_write > 0 && numbers.sent_floor <= numbers.last_write;
        (shard_keeps_replies && numbers.open.is_empty()).then(|| (session, numbers.floor_to_send()))
    }

    pub fn begin_session(&self, session: SessionId) {
        self.numbers().session = Some(session);
    }

    /// Forgets a session that the shard no longer knows, unless another has replaced it already.
    pub fn end_session(&self, session: Option<SessionId>) {
        self.numbers().session.take_if(|current| Some(*current) == session);
    }

    fn numbers(&self) -> MutexGuard<'_, Numbers> {
        self.0.lock().expect("no holder panics")
    }
}

impl Drop for OpenNumber<'_> {
    fn drop(&mut self) {
        let mut numbers = self.sequencer.numbers();
        if let Ok(index) = numbers.open.binary_search(&self.number) {
            numbers.open.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_waits_for_the_oldest_open_write() {
        let sequencer = Sequencer::default();
        assert!(sequencer.number_write().is_none());
        sequencer.begin_session(SessionId(7));
        let first = sequencer.number_write().unwrap();
        sequencer.number_read();
        drop(sequencer.number_write());
        assert_eq!(sequencer.floor_to_send(), first.number);
        assert_eq!(sequencer.floor_to_send_if_idle(), None);
        drop(first);
        assert_eq!(sequencer.floor_to_send_if_idle(), Some((SessionId(7), 4)));
        sequencer.number_read();
        assert_eq!(sequencer.floor_to_send_if_idle(), None);
    }
}
