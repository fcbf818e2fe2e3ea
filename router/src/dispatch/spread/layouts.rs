//! What a translator knows of the keys that its commands name, and how it keeps that current.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use bitshard_core::{
    Key,
    command::{Command, GetLayout, Inspect},
    spread::{LaneSet, Layout},
};

use super::translator::{NEEDS_LOCKS, Translator};
use crate::dispatch::{scope::Scope, transaction::Halt};

/// A transaction keeps this from one list of commands to the next.
#[derive(Default)]
pub struct Layouts {
    known: BTreeMap<Key, Known>,
    /// The lanes, of any keys, whose bits the transaction has written.
    written_lanes: LaneSet,
    /// The keys that it has written without giving their heads a new version.
    unrenewed: BTreeSet<Key>,
}

struct Known {
    layout: Layout,
    /// Whether the key's own shard has run a write since. That never changes the lanes, but may change the rest.
    is_stale: bool,
    /// A spread key's length, if it has been measured and the key has not been written since.
    len: Option<u64>,
}

impl Layouts {
    pub(super) fn has(&self, key: &Key) -> bool {
        self.known.contains_key(key)
    }

    pub(super) fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Notes a write to some bits in these lanes of a key.
    pub(super) fn note_write(&mut self, key: &Key, lanes: LaneSet) {
        self.known.get_mut(key).into_iter().for_each(|known| known.len = None);
        self.written_lanes |= lanes;
        self.unrenewed.insert(key.clone());
    }
}

impl Translator<'_, '_> {
    /// Returns the layout of a key that has been looked up. Only its lanes are sure to be current.
    pub(super) fn layout(&self, key: &Key) -> &Layout {
        &self.layouts.known[key].layout
    }

    /// Notes what a key's layout is once the commands so far have run.
    pub(super) fn set_layout(&mut self, key: &Key, layout: Layout) {
        self.scope.dispatcher().0.hints.note(key, layout.lanes);
        self.layouts.known.insert(key.clone(), Known { layout, is_stale: false, len: None });
    }

    pub(super) fn mark_stale(&mut self, key: &Key) {
        self.layouts.known.get_mut(key).into_iter().for_each(|known| known.is_stale = true);
    }

    pub(super) async fn current_layout(&mut self, key: &Key) -> Result<Layout, Halt> {
        self.look_up(std::slice::from_ref(key)).await?;
        Ok(self.layout(key).clone())
    }

    /// Makes the keys' layouts current. It removes a spread key that has expired.
    pub(super) async fn look_up(&mut self, keys: &[Key]) -> Result<(), Halt> {
        let mut keys: Vec<&Key> =
            keys.iter().filter(|key| self.layouts.known.get(key).is_none_or(|known| known.is_stale)).collect();
        keys.sort_unstable();
        keys.dedup();
        let places = self.push_all(keys.iter().map(|&key| Command::new(key.clone(), GetLayout)));
        if places.is_empty() {
            return Ok(());
        }
        for (key, layout) in keys.into_iter().zip(self.replies::<Layout>(places).await?) {
            let has_expired = layout.is_spread() && layout.has_passed(layout.deadline);
            self.set_layout(key, layout);
            match self.scope {
                Scope::Direct(_) if has_expired => return Err(NEEDS_LOCKS),
                Scope::Within(_) if has_expired => {
                    tracing::debug!("removing a spread key that has expired");
                    self.remove(key);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the length of each key, whose layout must be current. In a transaction this locks all their lanes.
    pub(super) async fn lens(&mut self, keys: &[Key]) -> Result<Vec<u64>, Halt> {
        let mut asked = Vec::new();
        for key in keys {
            if let Known { layout: Layout { lanes, .. }, len: None, .. } = self.layouts.known[key] {
                asked.push((key, self.push_on_lanes(key, lanes, Inspect::Length)));
            }
        }
        for (key, places) in asked.into_iter().filter(|(_, places)| !places.is_empty()) {
            let len = self.replies::<u64>(places).await?.into_iter().max();
            self.layouts.known.get_mut(key).into_iter().for_each(|known| known.len = len);
        }
        Ok(keys.iter().map(|key| self.layouts.known[key].len.unwrap_or(self.layout(key).whole_len)).collect())
    }

    pub(super) async fn len(&mut self, key: &Key) -> Result<u64, Halt> {
        self.current_layout(key).await?;
        Ok(self.lens(std::slice::from_ref(key)).await?[0])
    }

    /// Gives the written keys' heads new versions, once the transaction has written in more than one lane. A read without
    /// locks could otherwise see one lane before the commit and another after it, and not notice.
    pub(super) async fn renew_heads(&mut self) -> Result<(), Halt> {
        if self.layouts.written_lanes.len() <= 1 {
            return Ok(());
        }
        let keys = Vec::from_iter(mem::take(&mut self.layouts.unrenewed));
        self.look_up(&keys).await?;
        for key in keys {
            if self.layout(&key).is_spread() {
                self.put_head(&key, self.layout(&key).head());
            }
        }
        Ok(())
    }

    /// Refuses what has been read without locks, if a head or a length that it rests on has changed.
    pub(super) async fn check_unchanged(&mut self) -> Result<(), Halt> {
        // The first round reads the heads. If there was no other, no lane has been read.
        if self.rounds <= 1 {
            return Ok(());
        }
        let mut asked = Vec::new();
        for (key, Known { layout, len, .. }) in mem::take(&mut self.layouts.known) {
            let lens =
                self.push_on_lanes(&key, if len.is_some() { layout.lanes } else { LaneSet::NONE }, Inspect::Length);
            asked.push((self.push_all([Command::new(key, GetLayout)]), layout.version, lens, len));
        }
        for (head, version, lens, len) in asked {
            let is_same_head = self.replies::<Layout>(head).await?[0].version == version;
            if !is_same_head || self.replies::<u64>(lens).await?.into_iter().max() != len {
                tracing::debug!("a head has changed while its lanes were read");
                return Err(NEEDS_LOCKS);
            }
        }
        Ok(())
    }
}
