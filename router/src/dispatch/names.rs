//! Commands that span a dictionary and bitmaps, which are usually on different shards.
//!
//! They take several steps, in an order that makes repeating them safe: a name's offset never changes, and a name is
//! forgotten only after its bits are cleared.

use bitshard_proto::{
    Error,
    internal::{Command, GetBits, Kind, NameList, SetBits, command::Op},
    limits,
};
use bytes::Bytes;

use super::{Dispatcher, Outcome, Reply, receipt::RequestId, survey::WALK_STEP, unexpected_reply};

/// How many offsets one command resolves: with names of the greatest length, a reply of 16 MiB.
const RESOLVE_STEP: usize = 16_384;

impl Dispatcher {
    pub(super) async fn mark_names(
        &self,
        db: u32,
        dictionary: Bytes,
        key: Bytes,
        names: Vec<Bytes>,
        value: bool,
        id: RequestId,
    ) -> Outcome {
        let lookup = if value { Op::AssignNames } else { Op::FindNames };
        let offsets = self.offsets(Command::new(db, dictionary, lookup(NameList { names }))).await?;
        let mark = Op::SetBits(SetBits { offsets, value, existing_only: false });
        self.forward_one(id.sign(Command::new(db, key, mark), 0)).await
    }

    pub(super) async fn forget_names(
        &self,
        db: u32,
        dictionary: Bytes,
        names: Vec<Bytes>,
        clear: Option<Bytes>,
        id: RequestId,
    ) -> Outcome {
        let names = NameList { names };
        if let Some(pattern) = clear {
            let offsets = self.offsets(Command::new(db, dictionary.clone(), Op::FindNames(names.clone()))).await?;
            if !offsets.is_empty() {
                self.clear_everywhere(db, pattern, offsets).await?;
            }
        }
        self.forward_one(id.sign(Command::new(db, dictionary, Op::ForgetNames(names)), 0)).await
    }

    /// The name at each offset; nothing at all without a dictionary.
    pub(super) async fn resolve(
        &self,
        db: u32,
        dictionary: Option<&Bytes>,
        offsets: &[u64],
    ) -> Result<Vec<Option<Bytes>>, Error> {
        let Some(dictionary) = dictionary else { return Ok(Vec::new()) };
        let mut names = Vec::with_capacity(offsets.len());
        for step in offsets.chunks(RESOLVE_STEP) {
            // Offsets ascend, and those past 2^32, which only a BITFIELD can set, have no name.
            let offsets = step.iter().map_while(|&offset| u32::try_from(offset).ok()).collect();
            let command = Command::new(db, dictionary.clone(), Op::ResolveOffsets(GetBits { offsets }));
            let Reply::Names(found) = self.forward_one(command).await? else { return Err(unexpected_reply()) };
            names.extend(found);
        }
        names.resize(offsets.len(), None);
        Ok(names)
    }

    async fn offsets(&self, lookup: Command) -> Result<Vec<u32>, Error> {
        Ok(self.forward_one(lookup).await?.naturals()?.into_iter().map(|offset| offset as u32).collect())
    }

    async fn clear_everywhere(&self, db: u32, pattern: Bytes, offsets: Vec<u32>) -> Result<(), Error> {
        let keys_per_wave = (limits::PIECE_BYTES / size_of_val(&offsets[..])).clamp(1, 256);
        let clear = Op::SetBits(SetBits { offsets, value: false, existing_only: true });
        let mut cursor = 0;
        loop {
            let keys;
            (cursor, keys) = self.scan(db, cursor, WALK_STEP, Some(pattern.clone()), Some(Kind::Bitmap)).await?;
            for wave in keys.chunks(keys_per_wave) {
                let commands = wave.iter().map(|key| Command::new(db, key.clone(), clear.clone())).collect();
                self.forward(commands, false).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}
