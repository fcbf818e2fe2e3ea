//! Operations that keep bitmaps and their dictionaries in step. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;

use super::{Access, Cost, Effects, Growth, Keys, Operation, Spec, Work};
use crate::{Error, FeatureLevel, IdSpace, wire_struct, within};

/// BITDICT OF. `Names`: the dictionaries that a bitmap remembers. Nil if the key is no bitmap, or has neither a
/// dictionary nor a set bit.
#[derive(Clone, Debug, PartialEq)]
pub struct GetIdSpace;
wire_struct!(GetIdSpace = pb::Empty {});

impl Operation for GetIdSpace {
    const SPEC: Spec = Spec { name: "get_id_space", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// One key's part of BITDICT ATTACH or DETACH. `Integer`: 1 if the key is a bitmap and its id space has changed.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangeIdSpace {
    pub remove: IdSpace,
    pub add: IdSpace,
}
wire_struct!(ChangeIdSpace = pb::ChangeIdSpace { remove, add });

impl Operation for ChangeIdSpace {
    const SPEC: Spec = Spec { name: "change_id_space", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        let growth = if self.add.is_raw() { Growth::Nothing } else { Growth::Data };
        Effects { keys: Keys::Own, growth, cost: Cost::SMALL }
    }
}

/// `Integer`: the offset of the last set bit. Nil if the key is no bitmap, or has no set bit.
#[derive(Clone, Debug, PartialEq)]
pub struct LastBit;
wire_struct!(LastBit = pb::Empty {});

impl Operation for LastBit {
    const SPEC: Spec = Spec { name: "last_bit", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// Makes a dictionary give out no further offset below `to`. `Integer`: the offset that it would have given next, or 0
/// if the key is no dictionary, which then stays as it is.
#[derive(Clone, Debug, PartialEq)]
pub struct SkipOffsets {
    pub to: u64,
}
wire_struct!(SkipOffsets = pb::SkipOffsets { to });

impl Operation for SkipOffsets {
    const SPEC: Spec = Spec { name: "skip_offsets", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        // A dictionary keeps a word for each 1,024 offsets that it skips.
        let cost = Cost { work: Work::Items(self.to >> 10), ..Cost::SMALL };
        Effects { keys: Keys::Own, growth: if self.to == 0 { Growth::Nothing } else { Growth::Data }, cost }
    }

    fn check_limits(&self) -> Result<(), Error> {
        within("a dictionary's next offset", self.to.try_into().unwrap_or(usize::MAX), u32::MAX as usize)
    }
}
