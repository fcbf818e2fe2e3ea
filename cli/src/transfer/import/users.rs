//! Takes what a row does for its user to where it goes: bits to the batcher, and facts to be reduced for each user.
//!
//! If a row goes into one key, its name travels with it, and the router looks the name up. Otherwise rows wait here until
//! there are enough to ask the dictionary for their offsets, once for all their keys.

use std::{collections::HashMap, mem};

use anyhow::{Result, ensure};

use super::{
    batch::Batcher,
    per_user::{Fact, Facts},
    targets::Effect,
};

/// Rows wait until they have this many names, bytes of names or effects.
const NAMES: usize = 200_000;
const NAME_BYTES: usize = 8 << 20;
const EFFECTS: usize = 1 << 20;

/// Returns each name's offset in the dictionary.
pub type Assign = Box<dyn FnMut(Vec<String>) -> Result<Vec<u32>>>;

pub struct Users {
    pub batcher: Batcher,
    /// `None` in a dry run, which has no offsets for names.
    facts: Option<Facts>,
    /// `None` if names travel with their rows.
    assign: Option<Assign>,
    /// The names that wait, each with its number.
    names: HashMap<String, u32>,
    name_bytes: usize,
    waiting: Vec<(u32, Effect)>,
}

impl Users {
    pub fn new(batcher: Batcher, facts: Option<Facts>, assign: Option<Assign>) -> Self {
        Self { batcher, facts, assign, names: HashMap::new(), name_bytes: 0, waiting: Vec::new() }
    }

    #[inline]
    pub fn add_offset(&mut self, offset: u32, effects: &[Effect]) -> Result<()> {
        effects.iter().try_for_each(|effect| match (*effect, &mut self.facts) {
            (Effect::Bit(key), _) => self.batcher.add_offset(key, offset),
            (Effect::Fact(fact), Some(facts)) => facts.add(Fact { offset, ..fact }),
            (Effect::Fact(_), None) => Ok(()),
        })
    }

    pub fn add_name(&mut self, name: &str, effects: &[Effect]) -> Result<()> {
        if self.assign.is_none() {
            let mut keys =
                effects.iter().filter_map(|effect| if let Effect::Bit(key) = effect { Some(*key) } else { None });
            return keys.try_for_each(|key| self.batcher.add_name(key, name));
        }
        if effects.is_empty() {
            return Ok(());
        }
        let number = self.names.get(name).copied().unwrap_or_else(|| {
            self.name_bytes += name.len();
            self.names.insert(name.to_owned(), self.names.len() as u32);
            self.names.len() as u32 - 1
        });
        self.waiting.extend(effects.iter().map(|&effect| (number, effect)));
        let is_full = self.names.len() >= NAMES || self.name_bytes >= NAME_BYTES || self.waiting.len() >= EFFECTS;
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(assign) = self.assign.as_mut().filter(|_| !self.names.is_empty()) else { return Ok(()) };
        let (count, mut names) = (self.names.len(), vec![String::new(); self.names.len()]);
        self.names.drain().for_each(|(name, number)| names[number as usize] = name);
        let (offsets, mut waiting) = (assign(names)?, mem::take(&mut self.waiting));
        ensure!(offsets.len() == count, "the router sent an unexpected answer");
        waiting.drain(..).try_for_each(|(number, effect)| self.add_offset(offsets[number as usize], &[effect]))?;
        (self.waiting, self.name_bytes) = (waiting, 0);
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Batcher, Facts)> {
        self.flush().map(|()| (self.batcher, self.facts.unwrap_or_default()))
    }
}
