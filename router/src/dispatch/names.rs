//! Commands that span a dictionary and bitmaps, which are usually on different shards.
//!
//! They take several steps, in an order that makes repeating them safe: a name's offset never changes, and a name is
//! forgotten only after its bits are cleared.

use bitshard_core::{
    Db, Error, Key, Kind, Offset, Offsets,
    command::{AssignNames, Command, FindNames, ForgetNames, Op, ResolveOffsets, SetBits},
    limits,
    request::Outcome,
    scan::Scan,
};
use bytes::Bytes;

use super::{Dispatcher, all_slots::WALK_STEP, receipt::RequestId};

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
        let offsets = self.known_offsets(Command::new(dictionary, lookup)).await?;
        self.forward_one(id.sign(Command::new(key, SetBits { offsets, value, existing_only: false }), 0)).await
    }

    pub(super) async fn forget_names(
        &self,
        dictionary: Key,
        names: Vec<Bytes>,
        clear: Option<Bytes>,
        id: RequestId,
    ) -> Outcome {
        if let Some(pattern) = clear {
            let lookup = Command::new(dictionary.clone(), FindNames { names: names.clone() });
            let offsets = self.known_offsets(lookup).await?;
            if !offsets.0.is_empty() {
                self.clear_everywhere(dictionary.db(), pattern, offsets).await?;
            }
        }
        self.forward_one(id.sign(Command::new(dictionary, ForgetNames { names }), 0)).await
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

    async fn clear_everywhere(&self, db: Db, pattern: Bytes, offsets: Offsets) -> Result<(), Error> {
        let keys_at_once = (limits::PIECE_BYTES / size_of_val(&offsets.0[..])).clamp(1, 256);
        let clear = SetBits { offsets, value: false, existing_only: true };
        let mut scan = Scan { cursor: 0, count: WALK_STEP, pattern: Some(pattern), kind: Some(Kind::Bitmap) };
        loop {
            let page = self.scan(db, scan.clone()).await?;
            for names in page.keys.chunks(keys_at_once) {
                let commands = names.iter().map(|name| Command::new(Key::new(db, name.clone()), clear.clone()));
                self.forward(commands.collect(), false).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
            }
            scan.cursor = page.cursor;
            if scan.cursor == 0 {
                return Ok(());
            }
        }
    }
}
