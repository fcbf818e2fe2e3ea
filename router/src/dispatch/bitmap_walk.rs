//! Walking over a database's bitmaps, with the dictionaries that each remembers. Keys of numbers count as bitmaps here, and
//! the offsets that hold a value as their bits.

use std::collections::BTreeMap;

use bitshard_core::{
    Db, Error, FeatureLevel, IdSpace, Key, Kind, Offsets,
    command::{Command, GetIdSpace, Inspect, Op},
    limits,
    request::{FromReply, Reply},
    scan::Scan,
};
use bytes::Bytes;

use super::{Dispatcher, all_slots::WALK_STEP, scope::Scope, transaction::Halt};

/// The most keys that get a command at once.
const KEYS_AT_ONCE: usize = 1024;

pub struct BitmapWalk {
    db: Db,
    /// The next step, or `None` after the last.
    scan: Option<Scan>,
    /// Whether each dictionary that has been looked up exists.
    exists: BTreeMap<Bytes, bool>,
}

/// Which dictionary a bitmap is of, as seen from one of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    This,
    Another,
    /// The bitmap remembers no dictionary that exists. Its own may have been renamed.
    Unknown,
}

impl BitmapWalk {
    /// If there are any offsets, the walk may leave out the bitmaps that have none of them.
    pub fn new(db: Db, pattern: Option<Bytes>, having_any: Offsets) -> Self {
        let scan = Some(Scan {
            cursor: 0,
            count: WALK_STEP,
            pattern,
            kind: Some(Kind::Bitmap),
            having_any,
            with_numbers: true,
            sorted_from: None,
        });
        Self { db, scan, exists: BTreeMap::new() }
    }

    /// Returns some more bitmaps, or `None` at the end.
    pub async fn next_page(&mut self, scope: &mut Scope<'_, '_>) -> Result<Option<Vec<(Key, IdSpace)>>, Halt> {
        let Some(scan) = self.scan.take() else { return Ok(None) };
        let page = scope.scan(self.db, scan.clone()).await?;
        self.scan = (page.cursor != 0).then_some(Scan { cursor: page.cursor, ..scan });
        let keys: Vec<Key> = page.keys.into_iter().map(|name| Key::new(self.db, name)).collect();
        let spaces = scope.id_spaces(&keys).await?;
        Ok(Some(keys.into_iter().zip(spaces.into_iter().map(Option::unwrap_or_default)).collect()))
    }

    pub async fn owner(&mut self, scope: &mut Scope<'_, '_>, ids: &IdSpace, dictionary: &Key) -> Result<Owner, Halt> {
        if ids.has(dictionary.name()) {
            return Ok(Owner::This);
        }
        for other in ids.dictionaries() {
            if !self.exists.contains_key(other) {
                let kind = Command::new(Key::new(self.db, other.clone()), Inspect::Kind);
                let kind: Option<Kind> = scope.one(kind).await?;
                self.exists.insert(other.clone(), kind == Some(Kind::Dictionary));
            }
            if self.exists[other] {
                return Ok(Owner::Another);
            }
        }
        Ok(Owner::Unknown)
    }
}

impl Dispatcher {
    /// Returns whether keys can remember their dictionaries.
    pub fn has_id_spaces(&self) -> bool {
        self.0.directory.level() >= FeatureLevel::TWO
    }

    /// Returns each key's id space. It is `None` if the key has no bits to tell of, and below feature level 2.
    pub async fn id_spaces(&self, keys: &[Key]) -> Result<Vec<Option<IdSpace>>, Error> {
        Ok(Scope::Direct(self).id_spaces(keys).await?)
    }
}

impl Scope<'_, '_> {
    async fn id_spaces(&mut self, keys: &[Key]) -> Result<Vec<Option<IdSpace>>, Halt> {
        if !self.dispatcher().has_id_spaces() {
            return Ok(vec![None; keys.len()]);
        }
        self.on_each(keys, GetIdSpace.into(), 0).await
    }

    /// Runs one operation on each key. The operation has about `op_bytes`, which limits how many are sent at once.
    pub async fn on_each<T: FromReply>(&mut self, keys: &[Key], op: Op, op_bytes: usize) -> Result<Vec<T>, Halt> {
        let longest_key = keys.iter().map(|key| key.name().len()).max().unwrap_or(0);
        let mut replies = Vec::with_capacity(keys.len());
        for keys in keys.chunks((limits::PIECE_BYTES / (op_bytes + longest_key).max(1)).clamp(1, KEYS_AT_ONCE)) {
            let commands = keys.iter().map(|key| Command::new(key.clone(), op.clone())).collect();
            for outcome in self.run(commands).await? {
                // Other keys may have changed already, so the request cannot fail alone.
                replies.push(outcome.and_then(Reply::expect).map_err(Halt::Fatal)?);
            }
        }
        Ok(replies)
    }
}
