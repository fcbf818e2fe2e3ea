//! The model: one machine that keeps byte strings, and runs one command at a time. It shares no code with the product.

use std::collections::BTreeMap;

use super::command::{Blob, Command, KEYS, Key, NAMES, Operator, PAGE};
use crate::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Store {
    keys: [Option<Entry>; KEYS.len()],
    /// Each name's offset in the dictionary, and how many offsets it has given out.
    offsets: [Option<usize>; NAMES.len()],
    given_offsets: usize,
    watches: BTreeMap<WatchId, Watch>,
}

/// Names the `WATCH`es before one `EXEC`.
pub type WatchId = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Entry {
    value: Blob,
    deadline: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Watch {
    keys: Vec<Key>,
    is_broken: bool,
}

impl Store {
    pub fn run(&mut self, command: &Command) -> Value {
        let flag = |is_set: bool| Value::Int(is_set.into());
        match command {
            Command::SetBit(key, offset, bit) => flag(self.set_bit(*key, *offset, *bit)),
            Command::Increment(key) => {
                let sum = self.change_byte(*key, 1, |byte| byte.wrapping_add(1)).wrapping_add(1);
                Value::Array(vec![Value::Int(sum.into())])
            }
            Command::Set(key, value) => {
                self.put(*key, Some(Entry { value: value.clone(), deadline: None }));
                Value::ok()
            }
            Command::Get(key) => self.get(*key),
            Command::ExpireAt(key, time) => {
                self.put(*key, self.keys[*key].clone().map(|entry| Entry { deadline: Some(*time), ..entry }));
                flag(self.has(*key))
            }
            Command::Delete(keys) => {
                let count = self.run(&Command::Exists(keys.clone()));
                keys.iter().for_each(|&key| self.remove(key));
                count
            }
            Command::Exists(keys) => Value::Int(keys.iter().filter(|&&key| self.has(key)).count() as i64),
            Command::GetMany(keys) => Value::Array(keys.iter().map(|&key| self.get(key)).collect()),
            Command::SetMany { pairs, if_all_missing } => {
                if *if_all_missing && pairs.iter().any(|(key, _)| self.has(*key)) {
                    return flag(false);
                }
                pairs.iter().for_each(|(key, value)| _ = self.run(&Command::Set(*key, value.clone())));
                if *if_all_missing { flag(true) } else { Value::ok() }
            }
            Command::Rename { from, .. } if !self.has(*from) => Value::Error("ERR no such key".into()),
            &Command::Rename { from, to, replace } => {
                let is_done = self.run(&Command::Copy { from, to, replace }) == flag(true);
                if is_done {
                    self.remove(from);
                }
                if replace { Value::ok() } else { flag(is_done) }
            }
            &Command::Copy { from, to, replace } => {
                let may_copy = self.has(from) && (replace || !self.has(to));
                if may_copy {
                    self.put(to, self.keys[from].clone());
                }
                flag(may_copy)
            }
            Command::BitOp(operator, to, keys) => {
                let bytes = self.combine(*operator, keys);
                let length = bytes.len();
                self.put(*to, (length > 0).then(|| Entry { value: Blob::new(bytes), deadline: None }));
                Value::Int(length as i64)
            }
            Command::List(keys) => {
                let bytes = self.combine(Operator::Xor, keys);
                let offsets = (0..bytes.len() * 8).filter(|&offset| bytes[offset / 8] & mask(offset) != 0);
                let mut page: Vec<Value> = offsets.take(PAGE + 1).map(|offset| Value::Int(offset as i64)).collect();
                let next = page.split_off(page.len().min(PAGE)).pop();
                Value::Array(vec![next.unwrap_or(Value::Nil), Value::Array(page)])
            }
            Command::Count(keys) => {
                Value::Int(self.combine(Operator::Or, keys).iter().map(|byte| i64::from(byte.count_ones())).sum())
            }
            Command::Mark(key, name) => {
                let offset = *self.offsets[*name].get_or_insert(self.given_offsets);
                self.given_offsets = self.given_offsets.max(offset + 1);
                flag(!self.set_bit(*key, offset, true))
            }
            Command::Forget(name) => {
                let Some(offset) = self.offsets[*name].take() else { return flag(false) };
                for key in 0..KEYS.len() {
                    if offset / 8 < self.bytes(key).len() {
                        self.set_bit(key, offset, false);
                    }
                }
                flag(true)
            }
            Command::LookUpNames => {
                Value::Array(self.offsets.map(|offset| offset.map_or(Value::Nil, |at| Value::Int(at as i64))).into())
            }
            Command::Flush => {
                (0..KEYS.len()).for_each(|key| self.remove(key));
                (self.offsets, self.given_offsets) = Default::default();
                Value::ok()
            }
        }
    }

    pub fn deadline(&self, key: Key) -> Option<i64> {
        self.keys[key].as_ref()?.deadline
    }

    pub fn remove(&mut self, key: Key) {
        self.put(key, None);
    }

    pub fn watch(&mut self, id: WatchId, key: Key) {
        self.watches.entry(id).or_default().keys.push(key);
    }

    pub fn watched_keys(&self, id: WatchId) -> Vec<Key> {
        self.watches.get(&id).map(|watch| watch.keys.clone()).unwrap_or_default()
    }

    /// Returns whether the watched keys have all stayed as they were.
    pub fn unwatch(&mut self, id: WatchId) -> bool {
        self.watches.remove(&id).is_none_or(|watch| !watch.is_broken)
    }

    fn has(&self, key: Key) -> bool {
        self.keys[key].is_some()
    }

    fn get(&self, key: Key) -> Value {
        self.keys[key].as_ref().map_or(Value::Nil, |entry| Value::Bulk(entry.value.bytes.clone()))
    }

    fn bytes(&self, key: Key) -> &[u8] {
        self.keys[key].as_ref().map_or(&[], |entry| &entry.value.bytes)
    }

    fn put(&mut self, key: Key, entry: Option<Entry>) {
        if self.keys[key] != entry {
            self.watches.values_mut().for_each(|watch| watch.is_broken |= watch.keys.contains(&key));
        }
        self.keys[key] = entry;
    }

    /// Returns the byte as it was.
    fn change_byte(&mut self, key: Key, index: usize, change: impl Fn(u8) -> u8) -> u8 {
        let mut bytes = self.bytes(key).to_vec();
        bytes.resize(bytes.len().max(index + 1), 0);
        let before = bytes[index];
        bytes[index] = change(before);
        self.put(key, Some(Entry { value: Blob::new(bytes), deadline: self.deadline(key) }));
        before
    }

    /// Returns the bit as it was.
    fn set_bit(&mut self, key: Key, offset: usize, bit: bool) -> bool {
        let mask = mask(offset);
        self.change_byte(key, offset / 8, |byte| if bit { byte | mask } else { byte & !mask }) & mask != 0
    }

    fn combine(&self, operator: Operator, keys: &[Key]) -> Vec<u8> {
        let mut result = self.bytes(keys[0]).to_vec();
        for bytes in keys[1..].iter().map(|&key| self.bytes(key)) {
            result.resize(result.len().max(bytes.len()), 0);
            let (shared, rest) = result.split_at_mut(bytes.len());
            let pairs = shared.iter_mut().zip(bytes);
            match operator {
                Operator::Or => pairs.for_each(|(sum, byte)| *sum |= byte),
                Operator::Xor => pairs.for_each(|(sum, byte)| *sum ^= byte),
                Operator::And => {
                    pairs.for_each(|(sum, byte)| *sum &= byte);
                    rest.fill(0);
                }
            }
        }
        result
    }
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}
