//! Which of the 16,384 slots a key belongs to, and sets of slots.
//!
//! The function is Redis Cluster's, hash tags included. Stored data depends on it, so it never changes.

use bytes::Bytes;
use crc::{CRC_16_XMODEM, Crc, Table};

use crate::{Malformed, Wire};

pub const SLOTS: usize = 16_384;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// A slot's number, always below [`SLOTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

impl Slot {
    pub const FIRST: Self = Self(0);

    pub fn of(key: &[u8]) -> Self {
        Self(CRC16.checksum(hash_tag(key).unwrap_or(key)) % SLOTS as u16)
    }

    pub fn new(number: u32) -> Option<Self> {
        (number < SLOTS as u32).then_some(Self(number as u16))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..SLOTS as u16).map(Self)
    }

    pub fn number(self) -> u32 {
        self.0.into()
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Wire for Slot {
    type Message = u32;

    fn from_message(number: u32) -> Result<Self, Malformed> {
        Self::new(number).ok_or(Malformed::Invalid("a slot's number"))
    }

    fn to_message(&self) -> u32 {
        self.number()
    }
}

/// Returns the bytes between the first `{` and the next `}`, unless there are none.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let length = rest.iter().position(|&byte| byte == b'}')?;
    (length > 0).then(|| &rest[..length])
}

/// A set of slots, as one bit for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotSet(Box<[u8; SLOTS / 8]>);

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; SLOTS / 8]))
    }
}

impl SlotSet {
    pub fn full() -> Self {
        Self(Box::new([u8::MAX; SLOTS / 8]))
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.index() / 8] & (1 << (slot.0 % 8)) != 0
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0[slot.index() / 8] |= 1 << (slot.0 % 8);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(mine, theirs)| *mine |= theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(mine, theirs)| *mine &= !theirs);
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(mine, theirs)| *mine &= theirs);
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).any(|(mine, theirs)| mine & theirs != 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    pub fn first(&self) -> Option<Slot> {
        self.iter().next()
    }

    /// Returns the slots in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        let used = (0..).step_by(8).zip(self.0.iter()).filter(|(_, byte)| **byte != 0);
        used.flat_map(|(first, _)| (first..first + 8).map(Slot)).filter(|&slot| self.contains(slot))
    }
}

impl Wire for SlotSet {
    type Message = Bytes;

    /// Missing bytes are clear, and extra ones are ignored.
    fn from_message(bytes: Bytes) -> Result<Self, Malformed> {
        let mut set = Self::default();
        set.0.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        Ok(set)
    }

    fn to_message(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0[..])
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(Slot::of(b"123456789").number(), 0x31C3);
        assert_eq!(Slot::of(b"foo").number(), 12_182);
        assert_eq!(Slot::of(b"").number(), 0);
    }

    #[test]
    fn only_the_first_tag_counts_and_an_empty_one_is_none() {
        assert_eq!(Slot::of(b"a{foo}b{bar}"), Slot::of(b"foo"));
        assert_eq!(Slot::of(b"a{{foo}}"), Slot::of(b"{foo"));
        assert_eq!(hash_tag(b"a{}{foo}"), None);
        assert_eq!(hash_tag(b"a}foo{"), None);
    }

    #[test]
    fn a_set_survives_its_wire_form() {
        let set: SlotSet = [0, 9, 16_383].into_iter().filter_map(Slot::new).collect();
        assert_eq!(set.to_message()[..2], [1, 2]);
        let numbers: Vec<u32> = SlotSet::from_message(set.to_message()).unwrap().iter().map(Slot::number).collect();
        assert_eq!(numbers, [0, 9, 16_383]);
    }
}
