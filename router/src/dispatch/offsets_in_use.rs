//! Finding how far the bitmaps of each dictionary reach.

use std::collections::BTreeMap;

use bitshard_core::{Db, Error, Offsets, command::LastBit};
use bytes::Bytes;

use super::{Dispatcher, bitmap_walk::BitmapWalk, scope::Scope};

/// A bitmap with a bit from here on is taken for one of hashes, such as a Bloom filter. A dictionary that continued above
/// it would have few offsets left, or none.
const HASHED_FROM: u64 = 0xF000_0000;

/// The offset after the last set bit of a database's bitmaps.
#[derive(Default)]
pub struct OffsetsInUse {
    by_dictionary: BTreeMap<Bytes, u64>,
    pub without_dictionary: u64,
    /// How many bitmaps were left out for reaching [`HASHED_FROM`].
    pub uncounted: u64,
}

impl OffsetsInUse {
    pub fn by(&self, dictionary: &[u8]) -> u64 {
        self.by_dictionary.get(dictionary).copied().unwrap_or(0)
    }
}

impl Dispatcher {
    /// Needs [`Self::has_id_spaces`].
    pub async fn offsets_in_use(&self, db: Db) -> Result<OffsetsInUse, Error> {
        let (mut walk, mut in_use) = (BitmapWalk::new(db, None, Offsets::default()), OffsetsInUse::default());
        let scope = &mut Scope::Direct(self);
        while let Some(page) = walk.next_page(scope).await? {
            let (keys, spaces): (Vec<_>, Vec<_>) = page.into_iter().unzip();
            let last_bits: Vec<Option<u64>> = scope.on_each(&keys, LastBit.into(), 0).await?;
            for (ids, end) in spaces.iter().zip(last_bits).filter_map(|(ids, last)| Some((ids, last? + 1))) {
                if end > HASHED_FROM {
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
