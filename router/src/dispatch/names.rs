//! Commands that span a dictionary and bitmaps, which are usually on different shards.
//!
//! They take several steps, in an order that makes repeating them safe: a name's offset never changes, and a name is
//! forgotten only after its bits are cleared.

use std::collections::BTreeMap;

use bitshard_core::{
    Error, IdSpace, Key, Kind, Offset, Offsets,
    command::{
        AssignNames, ChangeIdSpace, Command, FindNames, ForgetNames, GetBits, Inspect, Op, ResolveOffsets, SetBits,
    },
    request::{Clear, Forgotten, FromReply, Outcome, Reply},
};
use bytes::Bytes;

use super::{
    Dispatcher,
    bitmap_walk::{BitmapWalk, Owner},
    receipt::RequestId,
};

/// How many offsets one command resolves. With names of the greatest length, that is a reply of 16 MiB.
const RESOLVE_STEP: usize = 16_384;

impl Dispatcher {
    pub(super) async fn mark_names(
        &self,
        dictionary: Key,
        key: Key,
        names: Vec<Bytes>,
        value: bool,
        id: RequestId,
    ) -> Outcome {
        let lookup: Op = if value { AssignNames { names }.into() } else { FindNames { names }.into() };
        let offsets = self.known_offsets(Command::new(dictionary.clone(), lookup)).await?;
        // The receipt must not depend on the dictionary, since a router of the first release names none.
        let mut set = SetBits::new(offsets, value);
        let receipt = id.is_given().then(|| id.sign(Command::new(key.clone(), set.clone()), 0).receipt).flatten();
        if value && self.has_id_spaces() {
            set.ids.add(dictionary.name());
        }
        self.forward_one(Command { key, receipt, op: set.into() }).await
    }

    pub(super) async fn forget_names(
        &self,
        dictionary: Key,
        names: Vec<Bytes>,
        clear: Clear,
        is_dry_run: bool,
        id: RequestId,
    ) -> Outcome {
        let lookup = Command::new(dictionary.clone(), FindNames { names: names.clone() });
        let mut done = Forgotten { offsets: self.known_offsets(lookup).await?.0, ..Forgotten::default() };
        done.offsets.sort_unstable();
        done.offsets.dedup();
        if clear != Clear::Nowhere && !done.offsets.is_empty() {
            self.clear_bits(&dictionary, &clear, is_dry_run, &mut done).await?;
        }
        done.names = match is_dry_run {
            true => done.offsets.len() as u64,
            false => self.forward_one(id.sign(Command::new(dictionary, ForgetNames { names }), 0)).await?.expect()?,
        };
        Ok(Reply::Forgotten(done.into()))
    }

    pub(super) async fn attach(&self, dictionary: Key, pattern: Bytes, detach: bool) -> Outcome {
        // A mistyped name would otherwise go unnoticed.
        if !detach {
            let kind = self.forward_one(Command::new(dictionary.clone(), Inspect::Kind)).await?;
            if kind.expect::<Option<Kind>>()?.ok_or(Error::NoSuchKey)? != Kind::Dictionary {
                return Err(Error::WrongType);
            }
        }
        let (mut walk, mut changed) = (BitmapWalk::new(self, dictionary.db(), Some(pattern)), 0);
        let own = IdSpace::from_iter([dictionary.name()]);
        while let Some(page) = walk.next_page().await? {
            // Bitmaps that remember the same dictionaries get the same change.
            let mut chosen = BTreeMap::<IdSpace, Vec<Key>>::new();
            for (key, ids) in page {
                if walk.owner(&ids, &dictionary).await? == if detach { Owner::This } else { Owner::Unknown } {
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
    pub(super) async fn resolve(&self, dictionary: Option<&Key>, offsets: &[u64]) -> Result<Vec<Option<Bytes>>, Error> {
        let Some(dictionary) = dictionary else { return Ok(Vec::new()) };
        let mut names = Vec::with_capacity(offsets.len());
        for step in offsets.chunks(RESOLVE_STEP) {
            // The offsets ascend, and those from 2^32 on, which only a BITFIELD can set, have no name.
            let offsets = step.iter().copied().map_while(Offset::new).collect();
            let found = self.forward_one(Command::new(dictionary.clone(), ResolveOffsets { offsets })).await?;
            names.extend(found.expect::<Vec<Option<Bytes>>>()?);
        }
        names.resize(offsets.len(), None);
        Ok(names)
    }

    /// Runs a command that looks up names, and returns the offsets of those that have one.
    async fn known_offsets(&self, lookup: Command) -> Result<Offsets, Error> {
        let offsets: Vec<Option<i64>> = self.forward_one(lookup).await?.expect()?;
        Ok(offsets.into_iter().flatten().filter_map(Offset::new).collect())
    }

    /// Clears the offsets of `done` in the bitmaps that `clear` chooses, and records which keys had any of them.
    async fn clear_bits(
        &self,
        dictionary: &Key,
        clear: &Clear,
        is_dry_run: bool,
        done: &mut Forgotten,
    ) -> Result<(), Error> {
        // These are the bitmaps that stay as they are, though the user may have meant them.
        let doubtful = if *clear == Clear::Everywhere { Owner::Unknown } else { Owner::Another };
        let mut walk = BitmapWalk::new(self, dictionary.db(), clear.pattern().cloned());
        while let Some(page) = walk.next_page().await? {
            let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
            for (key, ids) in page {
                match walk.owner(&ids, dictionary).await? {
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
