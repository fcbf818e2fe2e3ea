//! Finding how far the bitmaps of each dictionary reach.

use std::collections::BTreeMap;

use bitshard_core::{
    Db, Error, Key, Kind, Offsets,
    command::{Inspect, LastBit},
};
use bytes::Bytes;

use super::{Dispatcher, bitmap_walk::BitmapWalk, scope::Scope};

/// A bitmap with a bit from here on is taken for one of hashes, such as a Bloom filter. A dictionary that continued above
/// it would have few offsets left, or none.
const HASHED_FROM: u64 = 0xF000_0000;
/// The same, for a bitmap that may have nothing to do with any dictionary. None has given out a billion offsets.
const RAW_HASHED_FROM: u64 = 1 << 30;

/// The offset after the last set bit of a database's bitmaps.
#[derive(Default)]
pub struct OffsetsInUse {
    by_dictionary: BTreeMap<Bytes, u64>,
    pub without_dictionary: u64,
    /// How many bitmaps were left out for reaching too far.
    pub uncounted: u64,
}

impl OffsetsInUse {
    pub fn by(&self, dictionary: &[u8]) -> u64 {
        self.by_dictionary.get(dictionary).copied().unwrap_or(0)
    }
}

impl Dispatcher {
    /// Returns the offset after the last set bit of the bitmaps whose dictionary is gone. It may have been renamed.
    pub async fn offsets_of_lost_dictionaries(&self, db: Db, in_use: &OffsetsInUse) -> Result<u64, Error> {
        let names: Vec<Key> = in_use.by_dictionary.keys().map(|name| Key::new(db, name.clone())).collect();
        let kinds: Vec<Option<Kind>> = Scope::Direct(self).on_each(&names, Inspect::Kind.into(), 0).await?;
        let lost = in_use.by_dictionary.values().zip(kinds).filter(|(_, kind)| *kind != Some(Kind::Dictionary));
        Ok(lost.map(|(&end, _)| end).max().unwrap_or(0))
    }

    /// Needs [`Self::has_id_spaces`].
    pub async fn offsets_in_use(&self, db: Db) -> Result<OffsetsInUse, Error> {
        let (mut walk, mut in_use) = (BitmapWalk::new(db, None, Offsets::default()), OffsetsInUse::default());
        let scope = &mut Scope::Direct(self);
        while let Some(page) = walk.next_page(scope).await? {
            let (keys, spaces): (Vec<_>, Vec<_>) = page.into_iter().unzip();
            let last_bits: Vec<Option<u64>> = scope.on_each(&keys, LastBit.into(), 0).await?;
            for (ids, end) in spaces.iter().zip(last_bits).filter_map(|(ids, last)| Some((ids, last? + 1))) {
                if end > if ids.dictionaries().is_empty() { RAW_HASHED_FROM } else { HASHED_FROM } {
                    in_use.uncounted += 1;
                    continue;
                }
                if ids.is_raw() {
                    in_use.without_dictionary = in_use.without_dictionary.max(end);
                }
                for dictionary in ids.dictionaries() {
                    let highest = in_use.by_dictionary.entry(dictionary.clone()).or_default();
                    *highest = end.max(*highest);
                }
            }
        }
        Ok(in_use)
    }
}
