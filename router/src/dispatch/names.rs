//! FORGET, ATTACH and looking up a list's names: the steps that span a dictionary and its bitmaps.
//!
//! A name is forgotten only after its bits are cleared. That makes the steps safe to repeat even without a transaction.

use std::collections::BTreeMap;

use bitshard_core::{
    Error, IdSpace, Key, Kind, Offset, Offsets,
    command::{ChangeIdSpace, Command, FindNames, ForgetNames, GetBits, Inspect, ResolveOffsets, SetBits},
    request::{Clear, Forgotten, FromReply, Reply},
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
                let (offsets, bytes) = (Offsets(done.offsets.clone()), size_of_val(&done.offsets[..]));
                let op = match clears {
                    true => SetBits { existing_only: true, ..SetBits::new(offsets, false) }.into(),
                    false => GetBits { offsets }.into(),
                };
                let had_bits: Vec<HadBits> = self.on_each(&keys, op, bytes).await?;
                keys.iter().zip(had_bits).filter(|(_, had)| had.0).for_each(|(key, _)| list.push(key.name()));
            }
        }
        Ok(())
    }
}

/// Whether a SETBITS cleared any bit, or a GETBITS found one set.
struct HadBits(bool);

impl FromReply for HadBits {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Integer(changed) => Some(Self(changed > 0)),
            Reply::Integers(bits) => Some(Self(bits.contains(&Some(1)))),
            _ => None,
        }
    }
}
