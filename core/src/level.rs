//! Feature levels, which let a cluster upgrade node by node.
//!
//! Each release has a level. A shard uses the commands, log entries and file format of the level that its log has
//! reached, whatever its nodes' programs know. Levels only rise.

use std::fmt;

use crate::{Malformed, Wire};

/// A feature level, from 1 up. One that was read from a message may be above [`Self::LATEST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(u32);

impl FeatureLevel {
    /// The first release, 0.1.
    pub const ONE: Self = Self(1);
    /// The second release, 0.2.
    pub const TWO: Self = Self(2);
    /// The level of this release.
    pub const LATEST: Self = Self::TWO;

    /// Zero stands for level 1, which is how the first release's messages read.
    pub fn new(number: u32) -> Self {
        Self(number.max(1))
    }

    pub fn number(self) -> u32 {
        self.0
    }

    /// Writes a field that format 1 does not have. At level 1 the field is left out, so the message stays in format 1.
    pub fn zero_if_first(self) -> u32 {
        if self == Self::ONE { 0 } else { self.0 }
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Wire for FeatureLevel {
    type Message = u32;

    fn from_message(number: u32) -> Result<Self, Malformed> {
        Ok(Self::new(number))
    }

    fn to_message(&self) -> u32 {
        self.0
    }
}
