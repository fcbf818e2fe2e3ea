//! The keys that a client watches, with the version that each had then.

use std::mem;

use bitshard_core::{Error, Key, within};
use bytes::Bytes;

use super::limits::WATCHED_BYTES;
use crate::dispatch::Terms;

/// About what a watched key takes beyond its name.
const KEY_OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Watched {
    terms: Terms,
    bytes: usize,
    /// A WATCH has failed. A client that has not noticed must not have its transaction run unguarded.
    has_failed: bool,
}

impl Watched {
    /// Refuses keys that would be over the limit.
    pub fn check_room(&self, keys: &[Key]) -> Result<(), Error> {
        let new = keys.iter().filter(|key| !self.terms.watched.contains_key(key));
        within("the size of the watched keys, in bytes,", self.bytes + new.map(size).sum::<usize>(), WATCHED_BYTES)
    }

    /// A key that is watched already keeps its first version.
    pub fn add(&mut self, keys: Vec<Key>, versions: Result<Vec<Bytes>, Error>) -> Result<(), Error> {
        for (key, version) in keys.into_iter().zip(versions.inspect_err(|_| self.has_failed = true)?) {
            if !self.terms.watched.contains_key(&key) {
                self.bytes += size(&key);
                self.terms.watched.insert(key, version);
            }
        }
        Ok(())
    }

    /// Stops watching. Returns what a transaction depends on, or `None` if it must not run.
    pub fn take(&mut self) -> Option<Terms> {
        let Self { terms, has_failed, .. } = mem::take(self);
        (!has_failed).then_some(terms)
    }
}

fn size(key: &Key) -> usize {
    key.name().len() + KEY_OVERHEAD
}
