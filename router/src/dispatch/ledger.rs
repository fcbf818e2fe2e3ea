//! Numbering a router's parts for one shard, so that the shard can apply each of them once.
//!
//! A number stays open while its part may still be retried. The lowest open number is the floor: the shard forgets
//! its replies below it, and ignores any late copy of a part below it.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
};

#[derive(Default)]
pub struct Ledger(Mutex<Book>);

#[derive(Default)]
struct Book {
    /// Zero while there is none.
    session: u64,
    last_number: u64,
    last_write: u64,
    /// The numbers of unfinished writes, ascending.
    open: VecDeque<u64>,
    /// The highest floor that has been sent.
    told: u64,
}

impl Book {
    fn floor(&self) -> u64 {
        self.open.front().copied().unwrap_or(self.last_number + 1)
    }
}

/// A write's number, open until it is dropped.
pub struct OpenNumber<'a> {
    ledger: &'a Ledger,
    pub session: u64,
    pub number: u64,
}

impl Ledger {
    /// A read is never looked up, so its number only pairs it with its answer.
    pub fn number_read(&self) -> u64 {
        let mut book = self.book();
        book.last_number += 1;
        book.last_number
    }

    /// `None` without a session.
    pub fn number_write(&self) -> Option<OpenNumber<'_>> {
        let mut book = self.book();
        if book.session == 0 {
            return None;
        }
        let number = book.last_number + 1;
        (book.last_number, book.last_write) = (number, number);
        book.open.push_back(number);
        Some(OpenNumber { ledger: self, session: book.session, number })
    }

    /// The floor, to be sent with a write.
    pub fn tell_floor(&self) -> u64 {
        let mut book = self.book();
        book.told = book.floor();
        book.told
    }

    /// The session and its floor, if the shard keeps replies that no further write is about to confirm.
    pub fn tell_floor_if_idle(&self) -> Option<(u64, u64)> {
        let mut book = self.book();
        let due = book.session != 0 && book.open.is_empty() && book.told <= book.last_write && book.last_write > 0;
        due.then(|| {
            book.told = book.floor();
            (book.session, book.told)
        })
    }

    pub fn begin_session(&self, session: u64) {
        self.book().session = session;
    }

    /// Forgets a session that the shard no longer knows, unless another has replaced it already.
    pub fn end_session(&self, session: u64) {
        let mut book = self.book();
        if book.session == session {
            book.session = 0;
        }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.lock().expect("no holder panics")
    }
}

impl Drop for OpenNumber<'_> {
    fn drop(&mut self) {
        let mut book = self.ledger.book();
        if let Ok(place) = book.open.binary_search(&self.number) {
            book.open.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_waits_for_the_oldest_open_write() {
        let ledger = Ledger::default();
        assert!(ledger.number_write().is_none());
        ledger.begin_session(7);
        let first = ledger.number_write().unwrap();
        ledger.number_read();
        drop(ledger.number_write());
        assert_eq!(ledger.tell_floor(), first.number);
        assert_eq!(ledger.tell_floor_if_idle(), None);
        drop(first);
        assert_eq!(ledger.tell_floor_if_idle(), Some((7, 4)));
        ledger.number_read();
        assert_eq!(ledger.tell_floor_if_idle(), None);
    }
}
