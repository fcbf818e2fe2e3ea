//! Operations on a dictionary, which gives each name a dense, stable offset. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use super::{Access, Cost, Effects, Growth, Keys, Operation, ReplySize, Spec, check_items};
use crate::{Error, FeatureLevel, Offsets, limits, wire_struct, within};

/// BITDICT ASSIGN. `Integers`: each name's offset, which is a new one if the name had none.
#[derive(Clone, Debug, PartialEq)]
pub struct AssignNames {
    pub names: Vec<Bytes>,
}
wire_struct!(AssignNames = pb::NameList { names });

impl Operation for AssignNames {
    const SPEC: Spec = Spec { name: "assign_names", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Data, cost: Cost::of_items(self.names.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_names(&self.names)
    }
}

/// BITDICT LOOKUP. `Integers`: each name's offset, or nil if it has none.
#[derive(Clone, Debug, PartialEq)]
pub struct FindNames {
    pub names: Vec<Bytes>,
}
wire_struct!(FindNames = pb::NameList { names });

impl Operation for FindNames {
    const SPEC: Spec = Spec { name: "find_names", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::of_items(self.names.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_names(&self.names)
    }
}

/// BITDICT RESOLVE. `Names`: the name at each offset, or nil if there is none.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolveOffsets {
    pub offsets: Offsets,
}
wire_struct!(ResolveOffsets = pb::GetBits { offsets });

impl ResolveOffsets {
    /// A reply with more names than this may be large, since a name may have a kilobyte.
    const SMALL_COUNT: usize = 10;
}

impl Operation for ResolveOffsets {
    const SPEC: Spec = Spec { name: "resolve_offsets", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let count = self.offsets.0.len();
        let cost = Cost { reply: ReplySize::large_if(count > Self::SMALL_COUNT), ..Cost::of_items(count) };
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.offsets.0.len())
    }
}

/// The last step of BITDICT FORGET. `Integer`: how many of the names were known.
#[derive(Clone, Debug, PartialEq)]
pub struct ForgetNames {
    pub names: Vec<Bytes>,
}
wire_struct!(ForgetNames = pb::NameList { names });

impl Operation for ForgetNames {
    const SPEC: Spec = Spec { name: "forget_names", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::of_items(self.names.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_names(&self.names)
    }
}

/// Refuses too many names, or a name that is too long.
pub fn check_names(names: &[Bytes]) -> Result<(), Error> {
    check_items(names.len())?;
    names.iter().try_for_each(|name| within("a name's length", name.len(), limits::NAME_BYTES))
}
