//! The model: one machine that keeps byte strings, and runs one command at a time. It shares no code with the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{
    blob::Blob,
    command::{Command, KEYS, Key, NAMES, Operator, PAGE},
};
use crate::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Store {
    keys: [Option<Entry>; KEYS.len()],
    /// Each name's offset in the dictionary, and how many offsets it has given out.
    offsets: [Option<usize>; NAMES.len()],
    given_offsets: usize,
    watches: BTreeMap<WatchId, Watch>,
    /// The other database, if it has ever been swapped in. It has no watches.
    other: Option<Box<Store>>,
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
            Command::Increment(key, offset) => {
                let sum = (*offset..offset + 8)
                    .fold(0, |byte, at| byte << 1 | u8::from(self.value(*key).get(at)))
                    .wrapping_add(1);
                self.write(*key, *offset, &[7, 6, 5, 4, 3, 2, 1, 0].map(|place| sum >> place & 1 == 1));
                Value::Array(vec![Value::Int(sum.into())])
            }
            Command::Set(key, value) => {
                self.put(*key, Some(Entry { value: value.clone(), deadline: None }));
                Value::ok()
            }
            Command::Get(key) => self.get(*key),
            Command::GetAndDelete(key) => {
                let value = self.get(*key);
                self.remove(*key);
                value
            }
            &Command::Script { from, to, .. } => {
                let sum = self.run(&Command::Increment(from, 8));
                let is_odd = sum.ints()[0] % 2 == 1;
                let second =
                    if is_odd { Command::Increment(to, 8) } else { Command::BitOp(Operator::Xor, to, vec![from, to]) };
                Value::Array(vec![sum, self.run(&second)])
            }
            Command::Swap => {
                self.swap();
                Value::ok()
            }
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
                let value = self.combine(*operator, keys);
                let length = value.len;
                self.put(*to, (length > 0).then_some(Entry { value, deadline: None }));
                Value::Int(length as i64)
            }
            Command::List(keys) => {
                let offsets = self.combine(Operator::Xor, keys).ones;
                let mut page: Vec<Value> = offsets.iter().take(PAGE + 1).map(|&at| Value::Int(at as i64)).collect();
                let next = page.split_off(page.len().min(PAGE)).pop();
                Value::Array(vec![next.unwrap_or(Value::Nil), Value::Array(page)])
            }
            Command::Count(keys) => Value::Int(self.combine(Operator::Or, keys).ones.len() as i64),
            Command::Mark(key, name) => {
                let offset = *self.offsets[*name].get_or_insert(self.given_offsets);
                self.given_offsets = self.given_offsets.max(offset + 1);
                flag(!self.set_bit(*key, offset, true))
            }
            Command::Forget(name) => {
                let Some(offset) = self.offsets[*name].take() else { return flag(false) };
                for key in 0..KEYS.len() {
                    if offset / 8 < self.value(key).len {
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
                (self.offsets, self.given_offsets, self.other) = Default::default();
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

    fn swap(&mut self) {
        let mut other = self.other.take().unwrap_or_default();
        for key in 0..KEYS.len() {
            let incoming = mem::replace(&mut other.keys[key], self.keys[key].clone());
            // A key with a deadline may have gone already, and then its coming or going breaks no watch.
            if [&incoming, &self.keys[key]].into_iter().flatten().all(|entry| entry.deadline.is_some()) {
                self.keys[key] = incoming;
            } else {
                self.put(key, incoming);
            }
        }
        mem::swap(&mut self.offsets, &mut other.offsets);
        mem::swap(&mut self.given_offsets, &mut other.given_offsets);
        self.other = Some(other);
    }

    fn has(&self, key: Key) -> bool {
        self.keys[key].is_some()
    }

    fn get(&self, key: Key) -> Value {
        self.keys[key].as_ref().map_or(Value::Nil, |entry| entry.value.to_reply())
    }

    fn value(&self, key: Key) -> Blob {
        self.keys[key].as_ref().map(|entry| entry.value.clone()).unwrap_or_default()
    }

    fn put(&mut self, key: Key, entry: Option<Entry>) {
        if self.keys[key] != entry {
            self.watches.values_mut().for_each(|watch| watch.is_broken |= watch.keys.contains(&key));
        }
        self.keys[key] = entry;
    }

    fn write(&mut self, key: Key, offset: usize, bits: &[bool]) {
        self.put(key, Some(Entry { value: self.value(key).with(offset, bits), deadline: self.deadline(key) }));
    }

    /// Returns the bit as it was.
    fn set_bit(&mut self, key: Key, offset: usize, bit: bool) -> bool {
        let before = self.value(key).get(offset);
        self.write(key, offset, &[bit]);
        before
    }

    fn combine(&self, operator: Operator, keys: &[Key]) -> Blob {
        let values: Vec<Blob> = keys.iter().map(|&key| self.value(key)).collect();
        let mut ones: BTreeSet<usize> = values.iter().flat_map(|value| value.ones.iter().copied()).collect();
        ones.retain(|&offset| match (operator, values.iter().filter(|value| value.get(offset)).count()) {
            (Operator::Or, _) => true,
            (Operator::Xor, count) => count % 2 == 1,
            (Operator::And, count) => count == values.len(),
        });
        Blob { len: values.iter().map(|value| value.len).max().unwrap_or(0), ones: ones.into_iter().collect() }
    }
}
