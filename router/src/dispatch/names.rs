//! FORGET, ATTACH and looking up a list's names: the steps that span a dictionary and its bitmaps.
//!
//! A name is forgotten only after its bits are cleared. That makes the steps safe to repeat even without a transaction.

use std::collections::BTreeMap;

use bitshard_core::{
    Error, IdSpace, Key, Kind, Offset, Offsets,
    command::{
        ChangeIdSpace, Command, DeleteNumbers, FindNames, ForgetNames, GetBits, GetNumbers, Inspect, NumbersRead,
        ResolveOffsets, SetBits,
    },
    request::{Clear, Forgotten, Reply},
};
use bytes::Bytes;

use super::{
    bitmap_walk::{BitmapWalk, Owner},
    marks::known_offsets,
    receipt::RequestId,
    scope::Scope,
    transaction::Halt,
};

/// How many offsets one command resolves. With names of the greatest length, that is a reply of 16 MiB.
const RESOLVE_STEP: usize = 16_384;

impl Scope<'_, '_> {
    pub async fn forget_names(
        &mut self,
        dictionary: Key,
        names: Vec<Bytes>,
        clear: Clear,
        is_dry_run: bool,
        id: RequestId,
    ) -> Result<Reply, Halt> {
        let lookup = Command::new(dictionary.clone(), FindNames { names: names.clone() });
        let mut done = Forgotten { offsets: known_offsets(self.one(lookup).await?).0, ..Forgotten::default() };
        done.offsets.sort_unstable();
        done.offsets.dedup();
        if clear != Clear::Nowhere && !done.offsets.is_empty() {
            self.clear_bits(&dictionary, &clear, is_dry_run, &mut done).await?;
        }
        done.names = match is_dry_run {
            true => done.offsets.len() as u64,
            false => self.one(id.sign(Command::new(dictionary, ForgetNames { names }), 0)).await?,
        };
        Ok(Reply::Forgotten(done.into()))
    }

    pub async fn attach(&mut self, dictionary: Key, pattern: Bytes, detach: bool) -> Result<Reply, Halt> {
        // A mistyped name would otherwise go unnoticed.
        if !detach {
            let kind: Option<Kind> = self.one(Command::new(dictionary.clone(), Inspect::Kind)).await?;
            if kind.ok_or(Error::NoSuchKey)? != Kind::Dictionary {
                return Err(Error::WrongType.into());
            }
        }
        let (mut walk, mut changed) = (BitmapWalk::new(dictionary.db(), Some(pattern), Offsets::default()), 0);
        let own = IdSpace::from_iter([dictionary.name()]);
        while let Some(page) = walk.next_page(self).await? {
            // Bitmaps that remember the same dictionaries get the same change.
            let mut chosen = BTreeMap::<IdSpace, Vec<Key>>::new();
            for (key, ids) in page {
                if walk.owner(self, &ids, &dictionary).await? == if detach { Owner::This } else { Owner::Unknown } {
                    chosen.entry(ids).or_default().push(key);
                }
            }
            for (ids, keys) in chosen {
                let (remove, add) = if detach { (own.clone(), IdSpace::RAW) } else { (ids, own.clone()) };
                let bytes = remove.dictionaries().iter().chain(add.dictionaries()).map(Bytes::len).sum();
                changed +=
                    self.on_each::<i64>(&keys, ChangeIdSpace { remove, add }.into(), bytes).await?.iter().sum::<i64>();
            }
        }
        Ok(Reply::Integer(changed))
    }

    /// Returns the name at each offset, or nothing at all without a dictionary.
    pub async fn resolve(&mut self, dictionary: Option<&Key>, offsets: &[u64]) -> Result<Vec<Option<Bytes>>, Halt> {
        let Some(dictionary) = dictionary else { return Ok(Vec::new()) };
        let mut names = Vec::with_capacity(offsets.len());
        for step in offsets.chunks(RESOLVE_STEP) {
            // The offsets ascend, and those from 2^32 on, which only a BITFIELD can set, have no name.
            let offsets = step.iter().copied().map_while(Offset::new).collect();
            names.extend(self.one::<Vec<_>>(Command::new(dictionary.clone(), ResolveOffsets { offsets })).await?);
        }
        names.resize(offsets.len(), None);
        Ok(names)
    }

    /// Clears the offsets of `done` in the bitmaps that `clear` chooses, and records which keys had any of them.
    async fn clear_bits(
        &mut self,
        dictionary: &Key,
        clear: &Clear,
        is_dry_run: bool,
        done: &mut Forgotten,
    ) -> Result<(), Halt> {
        // These are the bitmaps that stay as they are, though the user may have meant them.
        let doubtful = if *clear == Clear::Everywhere { Owner::Unknown } else { Owner::Another };
        let mut walk = BitmapWalk::new(dictionary.db(), clear.pattern().cloned(), Offsets(done.offsets.clone()));
        while let Some(page) = walk.next_page(self).await? {
            let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
            for (key, ids) in page {
                match walk.owner(self, &ids, dictionary).await? {
                    owner if owner == doubtful => passed_over.push(key),
                    Owner::This | Owner::Unknown => chosen.push(key),
                    Owner::Another => {}
                }
            }
            for (keys, clears, list) in
                [(chosen, !is_dry_run, &mut done.cleared), (passed_over, false, &mut done.passed_over)]
            {
                let kinds: Vec<Option<Kind>> = self.on_each(&keys, Inspect::Kind.into(), 0).await?;
                for are_numbers in [false, true] {
                    let of_kind =
                        keys.iter().zip(&kinds).filter(|(_, kind)| (**kind == Some(Kind::Numbers)) == are_numbers);
                    let keys = Vec::from_iter(of_kind.map(|(key, _)| key.clone()));
                    let had_any = self.clear_or_look(&keys, Offsets(done.offsets.clone()), clears, are_numbers).await?;
                    keys.iter().zip(had_any).filter(|(_, had)| *had).for_each(|(key, _)| list.push(key.name()));
                }
            }
        }
        Ok(())
    }

    /// Returns whether each key had a bit, or a value, at any of the offsets.
    async fn clear_or_look(
        &mut self,
        keys: &[Key],
        offsets: Offsets,
        clears: bool,
        are_numbers: bool,
    ) -> Result<Vec<bool>, Halt> {
        let bytes = size_of_val(&offsets.0[..]);
        Ok(match (clears, are_numbers) {
            (true, false) => {
                self.on_each(keys, SetBits { existing_only: true, ..SetBits::new(offsets, false) }.into(), bytes)
                    .await?
            }
            (true, true) => self.on_each(keys, DeleteNumbers { offsets }.into(), bytes).await?,
            (false, false) => {
                let bits: Vec<Vec<u64>> = self.on_each(keys, GetBits { offsets }.into(), bytes).await?;
                bits.iter().map(|bits| bits.contains(&1)).collect()
            }
            (false, true) => {
                let values: Vec<NumbersRead> = self.on_each(keys, GetNumbers { offsets }.into(), bytes).await?;
                values.iter().map(|values| values.units.iter().any(Option::is_some)).collect()
            }
        })
    }
}
