//! Points in time, and the deadlines of keys. All are Unix milliseconds.

use std::{num::NonZeroU64, time::Duration};

use bitshard_proto::internal::{self as pb, expiry::When};

use crate::{Malformed, Wire};

/// A reading of a wall clock, or of a shard's replicated clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMs(pub u64);

impl UnixMs {
    /// Later than every time that a clock shows.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_millis() as u64))
    }
}

impl Wire for UnixMs {
    type Message = u64;

    fn from_message(ms: u64) -> Result<Self, Malformed> {
        Ok(Self(ms))
    }

    fn to_message(&self) -> u64 {
        self.0
    }
}

/// The time at which a key expires. It is never zero, because messages use zero for "no deadline".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(NonZeroU64);

impl Deadline {
    /// Time zero becomes the first millisecond, which has passed too.
    pub fn at(time: UnixMs) -> Self {
        Self(NonZeroU64::new(time.0).unwrap_or(NonZeroU64::MIN))
    }

    pub fn time(self) -> UnixMs {
        UnixMs(self.0.get())
    }

    pub fn has_passed(self, now: UnixMs) -> bool {
        self.time() <= now
    }

    /// Reads a field in which zero means "no deadline".
    pub fn unless_zero(ms: u64) -> Option<Self> {
        NonZeroU64::new(ms).map(Self)
    }

    /// Writes a field in which zero means "no deadline".
    pub fn or_zero(deadline: Option<Self>) -> u64 {
        deadline.map_or(0, |deadline| deadline.0.get())
    }
}

/// The deadline that a command asks for. The shard turns it into a [`Deadline`] by its own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    #[default]
    Never,
    /// Leaves the key's deadline as it is.
    Keep,
    AfterMs(i64),
    AtUnixMs(i64),
}

impl Expiry {
    /// Returns the deadline of a key that is written at `now`. `current` tells the deadline that the key had before.
    pub fn deadline(self, now: UnixMs, current: impl FnOnce() -> Option<Deadline>) -> Option<Deadline> {
        let at = |ms: i64| Some(Deadline::at(UnixMs(ms.max(0) as u64)));
        match self {
            Self::Never => None,
            Self::Keep => current(),
            Self::AfterMs(delay) => at((now.0 as i64).saturating_add(delay)),
            Self::AtUnixMs(time) => at(time),
        }
    }
}

impl From<Option<Deadline>> for Expiry {
    fn from(deadline: Option<Deadline>) -> Self {
        deadline.map_or(Self::Never, |deadline| Self::AtUnixMs(deadline.time().0 as i64))
    }
}

impl Wire for Expiry {
    type Message = Option<pb::Expiry>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        Ok(match message.and_then(|expiry| expiry.when) {
            None => Self::Never,
            Some(When::Keep(_)) => Self::Keep,
            Some(When::AfterMs(delay)) => Self::AfterMs(delay),
            Some(When::AtUnixMs(time)) => Self::AtUnixMs(time),
        })
    }

    fn to_message(&self) -> Self::Message {
        let when = match *self {
            Self::Never => return None,
            Self::Keep => When::Keep(pb::Empty {}),
            Self::AfterMs(delay) => When::AfterMs(delay),
            Self::AtUnixMs(time) => When::AtUnixMs(time),
        };
        Some(pb::Expiry { when: Some(when) })
    }
}
