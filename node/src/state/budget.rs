//! How much one log entry may add to a shard.
//!
//! The leader measures its own data, memory and disk, and puts what is left into the entry. Each command is then charged
//! *nominal* bytes, which depend only on the values that it makes and removes. So every replica runs out at the same
//! command, however its memory is laid out.

use bitshard_core::{Fault, wire_struct};
use bitshard_proto::internal as pb;

use super::{keyspace::Keyspace, sizes::Sizes};

/// What a leader with a limit lets one entry add. It needs feature level 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// How much data, and why no more.
    pub bytes: u64,
    pub fault: Fault,
    /// How much that cannot leave memory.
    pub fixed_bytes: u64,
    /// How many receipts the commands that add no data may leave once either is used up.
    pub receipts: u64,
}
wire_struct!(Allowance = pb::Allowance { bytes, fault, fixed_bytes, receipts });

impl Allowance {
    /// Returns how many more receipts a full shard takes, so that a client with request ids can still make room.
    pub fn spare_receipts(limit_bytes: u64, receipts: u64) -> u64 {
        /// A receipt takes about 256 bytes, and they may take a sixteenth of the limit.
        const LIMIT_BYTES_PER_RECEIPT: u64 = 16 * 256;
        const LEAST_RECEIPTS: u64 = 1024;
        (limit_bytes / LIMIT_BYTES_PER_RECEIPT).max(LEAST_RECEIPTS).saturating_sub(receipts)
    }
}

/// Is shown the keys after each command, and may move some of their chunks to segments. So an entry may add far more
/// than fits in memory.
pub type Relief<'a> = &'a dyn Fn(&mut Keyspace);

/// An entry's allowance, and what its commands have used of it so far.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    /// Why the leader had no room at all.
    full: Option<Fault>,
    allowance: Option<Allowance>,
    spent: Sizes,
    new_receipts: u64,
    pub relief: Relief<'a>,
}

impl<'a> Budget<'a> {
    pub fn new(full: Option<Fault>, allowance: Option<Allowance>, relief: Relief<'a>) -> Self {
        Self { full, allowance, spent: Sizes::default(), new_receipts: 0, relief }
    }

    pub fn has_allowance(&self) -> bool {
        self.allowance.is_some()
    }

    /// Returns why a command that adds data must fail, if it must.
    pub fn shortage(&self) -> Option<Fault> {
        self.full.or_else(|| match self.allowance? {
            Allowance { bytes, fault, .. } if self.spent.nominal >= bytes => Some(fault),
            Allowance { fixed_bytes, .. } => (self.spent.nominal_fixed >= fixed_bytes).then_some(Fault::OutOfMemory),
        })
    }

    /// Returns whether a command may leave a receipt in spite of a shortage.
    pub fn has_spare_receipt(&self) -> bool {
        self.allowance.is_none_or(|allowance| self.new_receipts < allowance.receipts)
    }

    /// What a command frees pays back only what this entry has spent. A nominal size can be far above the real one, so
    /// any more room must wait for the leader's next measurement.
    pub fn charge(&mut self, added: Sizes, freed: Sizes, receipts: u64) {
        self.spent = (self.spent + added).growth_since(freed);
        self.new_receipts += receipts;
    }
}
