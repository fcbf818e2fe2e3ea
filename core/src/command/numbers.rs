//! Operations on a key of numbers. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;

use super::{Access, Cost, Effects, Growth, Keys, Operation, ReplySize, Spec, Work, check_items};
use crate::{
    Decimal, Error, Fault, FeatureLevel, IdSpace, Malformed, Offsets, Scale, ShardId, Wire,
    request::{FromReply, Reply},
    wire::check,
    wire_struct,
};

/// A value is in many slices, so it takes about as long as this many bits do.
const BITS_PER_VALUE: usize = 16;

fn effects(offsets: &Offsets, growth: Growth, has_values_in_reply: bool) -> Effects<'static> {
    let work = Work::Items((offsets.0.len() * BITS_PER_VALUE) as u64);
    let reply = ReplySize::large_if(has_values_in_reply && offsets.0.len() as u64 > Work::LIGHT_ITEMS);
    Effects { keys: Keys::Own, growth, cost: Cost { work, reply } }
}

/// One number for each offset. The key's own scale may be another.
#[derive(Clone, Debug, PartialEq)]
pub struct NumberList {
    pub offsets: Offsets,
    /// As many as there are offsets.
    pub units: Vec<i64>,
    pub scale: Scale,
    /// The dictionary that gave the offsets, which the key then remembers.
    pub ids: IdSpace,
}

impl NumberList {
    /// Takes one number for each offset.
    pub fn new(offsets: Offsets, numbers: &[Decimal]) -> Result<Self, Error> {
        let scale = numbers.iter().map(|number| number.scale).max().unwrap_or_default();
        let units = numbers.iter().map(|number| number.units_at(scale)).collect::<Result<_, _>>();
        let units = units.map_err(|fault| Error::from_fault(fault, ShardId::FIRST))?;
        Ok(Self { offsets, units, scale, ids: IdSpace::RAW })
    }

    /// Returns the numbers as a key of this scale stores them.
    pub fn units_at(&self, scale: Scale) -> Result<Vec<i64>, Fault> {
        if scale == self.scale {
            return Ok(self.units.clone());
        }
        self.units.iter().map(|&units| Decimal::new(units, self.scale).units_at(scale)).collect()
    }
}

impl Wire for NumberList {
    type Message = pb::NumberList;

    fn from_message(pb::NumberList { offsets, units, scale, ids }: pb::NumberList) -> Result<Self, Malformed> {
        check(offsets.len() == units.len(), "the number of values")?;
        Ok(Self { offsets: Offsets(offsets), units, scale: Wire::from_message(scale)?, ids: Wire::from_message(ids)? })
    }

    fn to_message(&self) -> pb::NumberList {
        let (offsets, units) = (self.offsets.to_message(), self.units.clone());
        pb::NumberList { offsets, units, scale: self.scale.digits(), ids: self.ids.to_message() }
    }
}

/// The reply that has numbers: `Integers` with the key's scale, and then the units at each offset.
pub struct NumbersRead {
    pub scale: Scale,
    pub units: Vec<Option<i64>>,
}

impl NumbersRead {
    pub fn into_integers(self) -> Vec<Option<i64>> {
        [Some(self.scale.digits().into())].into_iter().chain(self.units).collect()
    }
}

impl FromReply for NumbersRead {
    fn from_reply(reply: Reply) -> Option<Self> {
        let mut integers = Vec::<Option<i64>>::from_reply(reply)?.into_iter();
        Some(Self { scale: Scale::new(integers.next()??)?, units: integers.collect() })
    }
}

/// BITNUM GET. [`NumbersRead`].
#[derive(Clone, Debug, PartialEq)]
pub struct GetNumbers {
    pub offsets: Offsets,
}
wire_struct!(GetNumbers = pb::GetBits { offsets });

impl Operation for GetNumbers {
    const SPEC: Spec = Spec { name: "get_numbers", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        effects(&self.offsets, Growth::Nothing, true)
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.offsets.0.len())
    }
}

/// BITNUM SET. `Integer`: how many of the offsets had no value.
#[derive(Clone, Debug, PartialEq)]
pub struct SetNumbers(pub NumberList);

impl Operation for SetNumbers {
    const SPEC: Spec = Spec { name: "set_numbers", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        effects(&self.0.offsets, Growth::Data, false)
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.0.units.len())
    }
}

/// BITNUM INCRBY. [`NumbersRead`], with each offset's value after its addition.
#[derive(Clone, Debug, PartialEq)]
pub struct AddNumbers(pub NumberList);

impl Operation for AddNumbers {
    const SPEC: Spec = Spec { name: "add_numbers", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        effects(&self.0.offsets, Growth::Data, true)
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.0.units.len())
    }
}

macro_rules! wire_list {
    ($($type:ident),*) => {$(
        impl Wire for $type {
            type Message = pb::NumberList;

            fn from_message(message: pb::NumberList) -> Result<Self, Malformed> {
                NumberList::from_message(message).map(Self)
            }

            fn to_message(&self) -> pb::NumberList {
                self.0.to_message()
            }
        }
    )*};
}
wire_list!(SetNumbers, AddNumbers);

/// BITNUM DEL. `Integer`: how many of the offsets had a value. The key stays, with its scale.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteNumbers {
    pub offsets: Offsets,
}
wire_struct!(DeleteNumbers = pb::GetBits { offsets });

impl Operation for DeleteNumbers {
    const SPEC: Spec = Spec { name: "delete_numbers", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        effects(&self.offsets, Growth::Nothing, false)
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.offsets.0.len())
    }
}

/// BITNUM CREATE. `Ok`, also if the key exists and has this scale.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateNumbers {
    pub scale: Scale,
}
wire_struct!(CreateNumbers = pb::CreateNumbers { scale });

impl Operation for CreateNumbers {
    const SPEC: Spec = Spec { name: "create_numbers", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::MissingKey, cost: Cost::SMALL }
    }
}
