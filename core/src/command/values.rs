//! Operations on a value as bytes. Each struct's comment ends with its reply.

use bitshard_bitmap::Bitmap;
use bitshard_proto::internal as pb;
use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{Access, Cost, Effects, Expire, Growth, Keys, Operation, ReplySize, Spec, Work};
use crate::{Expiry, Fault, FeatureLevel, Malformed, Wire, limits, source::Source, wire_struct};

/// GET. `Value`, or nil for a missing key.
#[derive(Clone, Debug, PartialEq)]
pub struct Get;
wire_struct!(Get = pb::Empty {});

impl Operation for Get {
    const SPEC: Spec = Spec { name: "get", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost { work: Work::Light, reply: ReplySize::Large } }
    }
}

/// GETRANGE. Both ends are included, and a negative one counts from the end. `Value`, which is empty for a missing key.
#[derive(Clone, Debug, PartialEq)]
pub struct GetRange {
    pub start: i64,
    pub end: i64,
}
wire_struct!(GetRange = pb::GetRange { start, end });

impl GetRange {
    const SHORT_BYTES: u64 = 4096;
}

impl Operation for GetRange {
    const SPEC: Spec = Spec { name: "get_range", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let is_short = (self.start < 0) == (self.end < 0) && self.end.abs_diff(self.start) <= Self::SHORT_BYTES;
        let reply = if is_short { ReplySize::ShortRange } else { ReplySize::Large };
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost { work: Work::Light, reply } }
    }
}

/// SET: replaces a key's value and deadline. `Ok`, or nil if the condition failed. With `get`, the old value or nil.
#[derive(Clone, Debug, PartialEq)]
pub struct Put {
    pub source: Source,
    pub expiry: Expiry,
    pub get: bool,
    pub condition: Condition,
}
wire_struct!(Put = pb::Put { expiry, get, condition; source });

/// What must hold for a [`Put`] to write.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Always,
    IfMissing,
    IfPresent,
    IfEqual(Source),
    IfNotEqual(Source),
    /// The digest should be the value's XXH3, as 16 hexadecimal digits. As in Redis, another length is an error only if
    /// the key exists.
    IfDigestEqual(Bytes),
    IfDigestNotEqual(Bytes),
}

impl Condition {
    pub fn reads_value(&self) -> bool {
        !matches!(self, Self::Always | Self::IfMissing | Self::IfPresent)
    }

    /// `current` is the key's value, or `None` if it is missing. The value matters only if the condition reads it.
    pub fn holds(
        &self,
        current: Option<Result<&Bitmap, Fault>>,
        decode: impl Fn(&Source) -> Result<Bitmap, Fault>,
    ) -> Result<bool, Fault> {
        let equals = |source| current.map_or(Ok(false), |current| Ok::<_, Fault>(*current? == decode(source)?));
        let digests_to = |digest| current.map_or(Ok(false), |current| has_digest(current?, digest));
        Ok(match self {
            Self::Always => true,
            Self::IfMissing => current.is_none(),
            Self::IfPresent => current.is_some(),
            Self::IfEqual(source) => equals(source)?,
            Self::IfNotEqual(source) => !equals(source)?,
            Self::IfDigestEqual(digest) => digests_to(digest)?,
            Self::IfDigestNotEqual(digest) => !digests_to(digest)?,
        })
    }
}

fn has_digest(value: &Bitmap, digest: &Bytes) -> Result<bool, Fault> {
    if digest.len() == 16 { Ok(digest.eq_ignore_ascii_case(&Digest::of(value))) } else { Err(Fault::BadDigest) }
}

impl Put {
    /// Returns a plain SET, to which options can be added.
    pub fn new(source: Source) -> Self {
        Self { source, expiry: Expiry::Never, get: false, condition: Condition::Always }
    }
}

impl Operation for Put {
    const SPEC: Spec = Spec { name: "put", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let cost =
            Cost { work: Work::whole_value_if(self.condition.reads_value()), reply: ReplySize::large_if(self.get) };
        Effects { keys: Keys::Own, growth: Growth::Data, cost }
    }

    fn sources(&self) -> [Option<&Source>; 2] {
        match &self.condition {
            Condition::IfEqual(other) | Condition::IfNotEqual(other) => [Some(&self.source), Some(other)],
            _ => [Some(&self.source), None],
        }
    }

    fn sources_mut(&mut self) -> [Option<&mut Source>; 2] {
        match &mut self.condition {
            Condition::IfEqual(other) | Condition::IfNotEqual(other) => [Some(&mut self.source), Some(other)],
            _ => [Some(&mut self.source), None],
        }
    }
}

impl Wire for Condition {
    type Message = Option<pb::put::Condition>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        use pb::put::Condition::*;
        Ok(match message {
            None => Self::Always,
            Some(IfMissing(_)) => Self::IfMissing,
            Some(IfPresent(_)) => Self::IfPresent,
            Some(IfEqual(other)) => Self::IfEqual(Wire::from_message(other)?),
            Some(IfNotEqual(other)) => Self::IfNotEqual(Wire::from_message(other)?),
            Some(IfDigestEqual(digest)) => Self::IfDigestEqual(digest),
            Some(IfDigestNotEqual(digest)) => Self::IfDigestNotEqual(digest),
        })
    }

    fn to_message(&self) -> Self::Message {
        use pb::put::Condition::*;
        match self {
            Self::Always => None,
            Self::IfMissing => Some(IfMissing(pb::Empty {})),
            Self::IfPresent => Some(IfPresent(pb::Empty {})),
            Self::IfEqual(other) => Some(IfEqual(other.to_message())),
            Self::IfNotEqual(other) => Some(IfNotEqual(other.to_message())),
            Self::IfDigestEqual(digest) => Some(IfDigestEqual(digest.clone())),
            Self::IfDigestNotEqual(digest) => Some(IfDigestNotEqual(digest.clone())),
        }
    }
}

/// SETRANGE or APPEND. `Integer`: the value's new length.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteRange {
    /// `None` appends.
    pub at_byte: Option<u64>,
    pub source: Source,
}
wire_struct!(WriteRange = pb::WriteRange { at_byte; source });

impl Operation for WriteRange {
    const SPEC: Spec = Spec { name: "write_range", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        // Only a large value is staged.
        let cost =
            Cost { work: Work::whole_value_if(matches!(self.source, Source::Staged(_))), reply: ReplySize::Small };
        Effects { keys: Keys::Own, growth: Growth::Data, cost }
    }

    fn sources(&self) -> [Option<&Source>; 2] {
        [Some(&self.source), None]
    }

    fn sources_mut(&mut self) -> [Option<&mut Source>; 2] {
        [Some(&mut self.source), None]
    }
}

/// GETEX, and GETDEL with a deadline that has passed. `Value`, or nil for a missing key.
#[derive(Clone, Debug, PartialEq)]
pub struct GetAndExpire {
    pub expiry: Expiry,
}
wire_struct!(GetAndExpire = pb::GetAndExpire { expiry });

impl GetAndExpire {
    pub const DELETE: Self = Self { expiry: Expiry::AtUnixMs(0) };

    /// Returns what the operation does to the deadline.
    pub fn expire(&self) -> Expire {
        Expire { expiry: self.expiry, if_some: self.expiry == Expiry::Never, ..Expire::default() }
    }
}

impl Operation for GetAndExpire {
    const SPEC: Spec = Spec { name: "get_and_expire", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Get.effects()
    }
}

/// DELEX with a condition. `Integer`: 1 if the key was removed.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteIf {
    /// What the key's value is compared with. Without it, the value's digest is compared with `digest`.
    pub value: Option<Source>,
    pub digest: Bytes,
    pub if_differs: bool,
}
wire_struct!(DeleteIf = pb::DeleteIf { value, digest, if_differs });

impl DeleteIf {
    pub fn value(value: Bytes, if_differs: bool) -> Self {
        Self { value: Some(Source::Raw(value)), digest: Bytes::new(), if_differs }
    }

    pub fn digest(digest: Bytes, if_differs: bool) -> Self {
        Self { value: None, digest, if_differs }
    }

    pub fn holds(&self, current: &Bitmap, decode: impl Fn(&Source) -> Result<Bitmap, Fault>) -> Result<bool, Fault> {
        let is_same = match &self.value {
            Some(value) => *current == decode(value)?,
            None => has_digest(current, &self.digest)?,
        };
        Ok(is_same != self.if_differs)
    }
}

impl Operation for DeleteIf {
    const SPEC: Spec = Spec { name: "delete_if", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Digest.effects()
    }

    fn sources(&self) -> [Option<&Source>; 2] {
        [self.value.as_ref(), None]
    }

    fn sources_mut(&mut self) -> [Option<&mut Source>; 2] {
        [self.value.as_mut(), None]
    }
}

/// DIGEST. `Value`: the value's XXH3 as 16 hexadecimal digits, or nil for a missing key.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest;
wire_struct!(Digest = pb::Empty {});

impl Digest {
    pub fn of(value: &Bitmap) -> Bytes {
        let mut hasher = Xxh3::new();
        for start in (0..value.len()).step_by(limits::PIECE_BYTES) {
            hasher.update(&value.to_bytes(start..start + limits::PIECE_BYTES as u64));
        }
        format!("{:016x}", hasher.digest()).into()
    }
}

impl Operation for Digest {
    const SPEC: Spec = Spec { name: "digest", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        let cost = Cost { work: Work::Values { passes: 1 }, reply: ReplySize::Small };
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost }
    }
}
