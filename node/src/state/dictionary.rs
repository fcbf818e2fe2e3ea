//! A dictionary: names with dense, stable offsets.
//!
//! Offsets are given out in order, and never twice. Each name is stored once, in the section of its offset, and the
//! hash index holds only offsets. Clones share the sections and the index's tables, so a write after a clone copies
//! little.

use std::sync::Arc;

use bitshard_core::{
    Malformed, limits,
    shard_batch::{names_from_message, names_to_message},
    wire::check,
};
use bitshard_proto::internal::DictionaryPiece;
use bytes::Bytes;
use hashbrown::HashTable;
use prost::Message;

use super::name::NameHasher;

/// How many consecutive offsets a section has. The stored format depends on this.
const SECTION_NAMES: usize = 1024;
const INDEX_TABLES: usize = 256;
const MAX_OFFSETS: u64 = 1 << 32;

#[derive(Clone)]
pub struct Dictionary {
    /// Every section but the last is full. One whose offsets were all skipped is `None`, which the last never is.
    sections: Vec<Option<Arc<Section>>>,
    index: Vec<Arc<HashTable<u32>>>,
    len: u64,
    /// The length of all the names together.
    name_bytes: u64,
    /// The memory that the sections and the index's tables take.
    table_bytes: usize,
    hasher: NameHasher,
}

#[derive(Clone, Default)]
struct Section {
    text: Vec<u8>,
    ends: Vec<u32>,
    forgotten: [u64; SECTION_NAMES / 64],
}

impl Section {
    fn span(&self, place: usize) -> std::ops::Range<usize> {
        place.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[place] as usize
    }

    fn name(&self, place: usize) -> Option<&[u8]> {
        let is_known = place < self.ends.len() && self.forgotten[place / 64] & (1 << (place % 64)) == 0;
        is_known.then(|| &self.text[self.span(place)])
    }

    fn push(&mut self, name: Option<&[u8]>) {
        let place = self.ends.len();
        self.text.extend_from_slice(name.unwrap_or_default());
        self.ends.push(self.text.len() as u32);
        self.forgotten[place / 64] |= u64::from(name.is_none()) << (place % 64);
        if self.ends.len() == SECTION_NAMES {
            self.text.shrink_to_fit();
        }
    }

    /// A name may be personal data, so its bytes do not stay behind.
    fn erase(&mut self, place: usize) {
        let span = self.span(place);
        self.text[span].fill(0);
        self.forgotten[place / 64] |= 1 << (place % 64);
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.capacity() + size_of::<u32>() * self.ends.capacity()
    }
}

fn name_at(sections: &[Option<Arc<Section>>], offset: u32) -> Option<&[u8]> {
    sections.get(offset as usize / SECTION_NAMES)?.as_ref()?.name(offset as usize % SECTION_NAMES)
}

fn offsets_of(section: usize) -> std::ops::RangeInclusive<u32> {
    let first = (section * SECTION_NAMES) as u32;
    first..=first + (SECTION_NAMES as u32 - 1)
}

/// Chooses one of the index's tables by the middle bits of a hash, since a table uses the lowest and highest itself.
fn index_table(hash: u64) -> usize {
    (hash >> 40) as usize % INDEX_TABLES
}

impl Dictionary {
    pub fn new(hasher: NameHasher) -> Self {
        let empty = Arc::<HashTable<u32>>::default();
        Self { sections: Vec::new(), index: vec![empty; INDEX_TABLES], len: 0, name_bytes: 0, table_bytes: 0, hasher }
    }

    /// Returns how many names the dictionary knows.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns how many offsets the dictionary has given out, including those of forgotten names and those that it skipped.
    pub fn offsets(&self) -> u64 {
        let last = self.sections.last().and_then(Option::as_ref);
        last.map_or(0, |last| (self.sections.len() - 1) * SECTION_NAMES + last.ends.len()) as u64
    }

    pub fn heap_bytes(&self) -> usize {
        self.table_bytes + size_of::<usize>() * (INDEX_TABLES + self.sections.capacity())
    }

    pub fn nominal_bytes(&self) -> u64 {
        const EMPTY_BYTES: u64 = 2048;
        const BYTES_PER_NAME: u64 = 16;
        EMPTY_BYTES + self.name_bytes + BYTES_PER_NAME * self.len
    }

    pub fn name(&self, offset: u32) -> Option<&[u8]> {
        name_at(&self.sections, offset)
    }

    pub fn find(&self, name: &[u8]) -> Option<u32> {
        let hash = self.hasher.hash(name);
        // Restored pieces could hold a name twice. Taking the lowest offset keeps replicas in agreement even then.
        self.index[index_table(hash)].iter_hash(hash).copied().filter(|&offset| self.name(offset) == Some(name)).min()
    }

    /// Returns whether enough offsets are left for those of the names that are new.
    pub fn has_room_for(&self, names: &[Bytes]) -> bool {
        let room = MAX_OFFSETS - self.offsets();
        names.len() as u64 <= room || names.iter().filter(|name| self.find(name).is_none()).count() as u64 <= room
    }

    /// Returns the name's offset, which is the next free one if the name is new. See [`Self::has_room_for`].
    pub fn assign(&mut self, name: &[u8]) -> u32 {
        if let Some(offset) = self.find(name) {
            return offset;
        }
        let offset = u32::try_from(self.offsets()).expect("the caller has checked that there is room");
        self.edit_section(offset as usize / SECTION_NAMES, |section| section.push(Some(name)));
        self.add_to_index(offset);
        offset
    }

    /// Returns whether the name was known.
    pub fn forget(&mut self, name: &[u8]) -> bool {
        let Some(offset) = self.find(name) else { return false };
        self.remove_from_index(offset);
        self.edit_section(offset as usize / SECTION_NAMES, |section| section.erase(offset as usize % SECTION_NAMES));
        true
    }

    /// Makes `to` the next offset to give out. It must be above the present one, and below 2^32.
    pub fn skip_to(&mut self, to: u64) {
        let (last, (target, place)) =
            (self.sections.len().saturating_sub(1), (to as usize / SECTION_NAMES, to as usize % SECTION_NAMES));
        let pad_to =
            |len: usize| move |section: &mut Section| (section.ends.len()..len).for_each(|_| section.push(None));
        if last < target {
            self.edit_section(last, pad_to(SECTION_NAMES));
        }
        self.edit_section(target, pad_to(place));
    }

    /// Returns one piece for each section that is not shared with `old`, and always one for the last section.
    pub fn pieces_since(&self, old: Option<&Self>) -> impl Iterator<Item = Bytes> + Send + use<> {
        let last = self.sections.len().saturating_sub(1);
        let is_shared = |at: usize| {
            let old = old.and_then(|old| old.sections.get(at)?.as_ref());
            old.zip(self.sections[at].as_ref()).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
        };
        let changed = (0..last).filter(|&at| self.sections[at].is_some() && !is_shared(at)).chain([last]);
        let with_gap = |at: usize| {
            let skipped = self.sections[..at].iter().rev().take_while(|before| before.is_none()).count();
            (at, skipped as u32, self.sections.get(at).cloned().flatten().unwrap_or_default())
        };
        let sections: Vec<_> = changed.map(with_gap).collect();
        sections.into_iter().map(|(at, skipped_sections, section)| {
            let names = (0..section.ends.len()).map(|place| section.name(place).map(Bytes::copy_from_slice));
            DictionaryPiece { section: at as u32, names: Some(names_to_message(names)), skipped_sections }
                .encode_to_vec()
                .into()
        })
    }

    pub fn apply(&mut self, piece: Bytes) -> Result<(), Malformed> {
        let piece = DictionaryPiece::decode(piece).map_err(|_| Malformed::Invalid("a dictionary's piece"))?;
        let (at, names) = (piece.section as usize, names_from_message(piece.names.unwrap_or_default()));
        let first = (at * SECTION_NAMES) as u64;
        let gap = at.saturating_sub(piece.skipped_sections as usize)..at;
        let follows_on = (gap.start * SECTION_NAMES) as u64 <= self.offsets();
        let leaves_no_gap = follows_on && (names.len() == SECTION_NAMES || at + 1 >= self.sections.len());
        let fits = names.len() <= SECTION_NAMES && names.iter().flatten().all(|name| name.len() <= limits::NAME_BYTES);
        check(leaves_no_gap && fits && first < MAX_OFFSETS, "a dictionary's piece")?;
        (gap.start..self.sections.len().min(at + 1)).for_each(|replaced| self.remove_section(replaced));
        self.edit_section(at, |section| names.iter().for_each(|name| section.push(name.as_deref())));
        offsets_of(at).for_each(|offset| self.add_to_index(offset));
        Ok(())
    }

    fn remove_section(&mut self, at: usize) {
        if let Some(bytes) = self.sections[at].as_deref().map(Section::bytes) {
            offsets_of(at).for_each(|offset| self.remove_from_index(offset));
            (self.sections[at], self.table_bytes) = (None, self.table_bytes - bytes);
        }
    }

    fn edit_section(&mut self, at: usize, edit: impl FnOnce(&mut Section)) {
        self.sections.resize(self.sections.len().max(at + 1), None);
        self.table_bytes -= self.sections[at].as_deref().map_or(0, Section::bytes);
        let section = Arc::make_mut(self.sections[at].get_or_insert_default());
        edit(section);
        self.table_bytes += section.bytes();
    }

    fn add_to_index(&mut self, offset: u32) {
        let hash = |name: &[u8]| self.hasher.hash(name);
        let Some((own_hash, bytes)) = self.name(offset).map(|name| (hash(name), name.len())) else { return };
        let table = &mut self.index[index_table(own_hash)];
        self.table_bytes -= table.allocation_size();
        let rehash = |&other: &u32| name_at(&self.sections, other).map_or(0, hash);
        Arc::make_mut(table).insert_unique(own_hash, offset, rehash);
        self.table_bytes += table.allocation_size();
        self.len += 1;
        self.name_bytes += bytes as u64;
    }

    fn remove_from_index(&mut self, offset: u32) {
        let Some((hash, bytes)) = self.name(offset).map(|name| (self.hasher.hash(name), name.len())) else { return };
        let table = Arc::make_mut(&mut self.index[index_table(hash)]);
        if let Ok(entry) = table.find_entry(hash, |&other| other == offset) {
            entry.remove();
            self.len -= 1;
            self.name_bytes -= bytes as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: u32) -> Vec<u8> {
        format!("user-{number}").into_bytes()
    }

    #[test]
    fn pieces_carry_only_the_changed_sections() {
        let mut dictionary = Dictionary::new(1.into());
        assert!((0..5000).all(|number| dictionary.assign(&name(number)) == number));
        let mut copy = Dictionary::new(1.into());
        dictionary.pieces_since(None).for_each(|piece| copy.apply(piece).unwrap());

        let before = dictionary.clone();
        assert!(dictionary.forget(&name(1500)));
        assert_eq!(dictionary.assign(&name(1500)), 5000);
        let changes: Vec<_> = dictionary.pieces_since(Some(&before)).collect();
        assert_eq!(changes.len(), 2);
        changes.into_iter().for_each(|piece| copy.apply(piece).unwrap());

        assert_eq!((copy.len(), copy.offsets()), (5000, 5001));
        assert_eq!((copy.find(&name(1500)), copy.name(1500), copy.find(&name(1501))), (Some(5000), None, Some(1501)));
        assert_eq!(before.find(&name(1500)), Some(1500));
    }

    #[test]
    fn skipped_offsets_take_next_to_no_room_and_stay_skipped_in_a_copy() {
        for to in [3, 1024, 1025, 5000, 100 << 20] {
            let mut dictionary = Dictionary::new(1.into());
            dictionary.assign(b"ann");
            // The other copy had names where this one has skipped.
            let mut other = Dictionary::new(2.into());
            (0..to.min(3000) as u32).for_each(|number| _ = other.assign(&name(number)));
            dictionary.skip_to(to);
            let mut copy = Dictionary::new(3.into());
            dictionary.pieces_since(None).for_each(|piece| copy.apply(piece).unwrap());
            dictionary.pieces_since(Some(&other.clone())).for_each(|piece| other.apply(piece).unwrap());
            assert!(dictionary.pieces_since(None).count() <= 2);
            for mut each in [dictionary, copy, other] {
                assert_eq!((each.len(), each.find(b"ann"), each.name(to as u32 - 1)), (1, Some(0), None));
                assert_eq!((each.assign(b"bob"), each.name(to as u32)), (to as u32, Some(&b"bob"[..])));
                assert!(each.heap_bytes() < 1 << 20);
            }
        }
    }

    #[test]
    fn a_piece_that_would_leave_a_gap_is_refused() {
        let piece = |section| {
            DictionaryPiece {
                section,
                names: Some(names_to_message([Some("ann".into())].into_iter())),
                skipped_sections: 0,
            }
            .encode_to_vec()
            .into()
        };
        let mut dictionary = Dictionary::new(1.into());
        dictionary.apply(piece(0)).unwrap();
        assert!(dictionary.apply(piece(1)).is_err());
        assert!(dictionary.apply(piece(u32::MAX)).is_err());
    }
}
