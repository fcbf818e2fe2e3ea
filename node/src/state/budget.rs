//! How much one log entry may add to a shard.
//!
//! The leader measures its own memory, and puts what is left into the entry. Each command is then charged *nominal*
//! bytes, which depend only on the values that it makes and removes. So every replica runs out at the same command,
//! however its memory is laid out.

use bitshard_core::{Fault, wire_struct};
use bitshard_proto::internal as pb;

/// What a leader with a memory limit lets one entry add. It needs feature level 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub bytes: u64,
    /// How many receipts the commands that add no data may leave once those bytes are used up.
    pub receipts: u64,
}
wire_struct!(Allowance = pb::Allowance { bytes, receipts });

impl Allowance {
    /// A full shard keeps this share of its limit for receipts, so that a client with request ids can still make room.
    const RECEIPT_SHARE: u64 = 16;
    const LEAST_RECEIPTS: u64 = 1024;
    /// About what a receipt takes in memory.
    const RECEIPT_BYTES: u64 = 256;

    /// Returns the allowance of a shard that holds `memory_bytes`, with `receipts` receipts among them.
    pub fn under(max_memory_bytes: u64, memory_bytes: u64, receipts: u64) -> Self {
        let most_receipts = (max_memory_bytes / Self::RECEIPT_SHARE / Self::RECEIPT_BYTES).max(Self::LEAST_RECEIPTS);
        Self { bytes: max_memory_bytes.saturating_sub(memory_bytes), receipts: most_receipts.saturating_sub(receipts) }
    }
}

/// An entry's allowance, and what its commands have used of it so far.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Why the leader had no room at all.
    full: Option<Fault>,
    allowance: Option<Allowance>,
    spent_bytes: u64,
    new_receipts: u64,
}

impl Budget {
    pub fn new(full: Option<Fault>, allowance: Option<Allowance>) -> Self {
        Self { full, allowance, spent_bytes: 0, new_receipts: 0 }
    }

    pub fn has_allowance(&self) -> bool {
        self.allowance.is_some()
    }

    /// Returns why a command that adds data must fail, if it must.
    pub fn shortage(&self) -> Option<Fault> {
        self.full.or_else(|| (self.spent_bytes >= self.allowance?.bytes).then_some(Fault::OutOfMemory))
    }

    /// Returns whether a command may leave a receipt in spite of a shortage.
    pub fn has_spare_receipt(&self) -> bool {
        self.allowance.is_none_or(|allowance| self.new_receipts < allowance.receipts)
    }

    /// What a command frees pays back only what this entry has spent. A nominal size can be far above the real one, so
    /// any more room must wait for the leader's next measurement.
    pub fn charge(&mut self, added_bytes: u64, freed_bytes: u64, receipts: u64) {
        self.spent_bytes = (self.spent_bytes + added_bytes).saturating_sub(freed_bytes);
        self.new_receipts += receipts;
    }
}
