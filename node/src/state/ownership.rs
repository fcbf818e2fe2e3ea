//! Which slots this shard owns. This is the authority, and the cluster map is only a hint.
//!
//! Each step of a move carries the move's epoch, so a late or repeated step changes nothing.

use std::collections::BTreeMap;

use bitshard_cluster::map::Move;
use bitshard_core::{
    Malformed, Moved, Refusal, ShardId, Wire,
    slot::{Slot, SlotSet},
};
use bitshard_proto::internal as pb;

use super::proposal::Found;

#[derive(Clone, Default)]
pub struct Ownership {
    owned: SlotSet,
    /// The slots that are owned and not frozen.
    served: SlotSet,
    frozen: Option<Move>,
    /// Where each slot that has left was sent, so that a refusal can tell the router.
    sent_to: BTreeMap<Slot, ShardId>,
    /// The epochs of the last moves that ended here, with this shard as the source and as the target.
    released_epoch: u64,
    adopted_epoch: u64,
}

impl Ownership {
    /// Refuses a slot that the shard does not serve.
    #[inline]
    pub fn check(&self, slot: Slot) -> Result<(), Refusal> {
        if self.served.contains(slot) {
            Ok(())
        } else if self.owned.contains(slot) {
            Err(Refusal::Frozen)
        } else {
            Err(Refusal::Moved(Moved { slot, to: self.sent_to.get(&slot).copied() }))
        }
    }

    pub fn owned(&self) -> &SlotSet {
        &self.owned
    }

    /// Returns those of the slots that the shard serves.
    pub fn served_of(&self, slots: &SlotSet) -> SlotSet {
        let mut slots = slots.clone();
        slots.intersect(&self.served);
        slots
    }

    pub fn frozen(&self) -> Option<&Move> {
        self.frozen.as_ref()
    }

    pub fn has_released(&self, step: &Move) -> bool {
        step.epoch <= self.released_epoch
    }

    pub fn has_adopted(&self, step: &Move) -> bool {
        step.epoch <= self.adopted_epoch
    }

    pub fn found(&mut self, found: &Found) {
        self.owned.intersect(&found.moving_slots);
        self.owned.add(&found.slots);
        self.released_epoch = self.released_epoch.max(found.finished_epoch);
        self.adopted_epoch = self.adopted_epoch.max(found.finished_epoch);
        self.frozen.take_if(|frozen| frozen.epoch <= found.finished_epoch);
        self.sent_to.clear();
        self.update_served();
    }

    pub fn freeze(&mut self, step: Move) {
        if !self.has_released(&step) && self.frozen.is_none() {
            self.frozen = Some(step);
            self.update_served();
        }
    }

    /// Gives up the slots that were frozen for this move, and returns them.
    pub fn release(&mut self, step: &Move) -> Option<SlotSet> {
        let step = self.frozen.take_if(|frozen| frozen.epoch == step.epoch)?;
        self.owned.subtract(&step.slots);
        self.sent_to.extend(step.slots.iter().map(|slot| (slot, step.to)));
        self.released_epoch = step.epoch;
        self.update_served();
        Some(step.slots)
    }

    pub fn adopt(&mut self, step: &Move) {
        assert!(!self.has_adopted(step), "adopting a move again would bring back old keys");
        self.owned.add(&step.slots);
        step.slots.iter().for_each(|slot| _ = self.sent_to.remove(&slot));
        self.adopted_epoch = step.epoch;
        self.update_served();
    }

    fn update_served(&mut self) {
        self.served = self.owned.clone();
        if let Some(frozen) = &self.frozen {
            self.served.subtract(&frozen.slots);
        }
    }
}

impl Wire for Ownership {
    type Message = pb::Ownership;

    fn from_message(message: pb::Ownership) -> Result<Self, Malformed> {
        let sent = |(slot, to)| Ok((Slot::from_message(slot)?, ShardId::from_message(to)?));
        let mut ownership = Self {
            owned: Wire::from_message(message.owned)?,
            served: SlotSet::default(),
            frozen: Wire::from_message(message.frozen)?,
            sent_to: message.sent_to.into_iter().map(sent).collect::<Result<_, _>>()?,
            released_epoch: message.released_epoch,
            adopted_epoch: message.adopted_epoch,
        };
        ownership.update_served();
        Ok(ownership)
    }

    fn to_message(&self) -> pb::Ownership {
        pb::Ownership {
            owned: self.owned.to_message(),
            frozen: self.frozen.to_message(),
            sent_to: self.sent_to.iter().map(|(slot, to)| (slot.number(), to.number())).collect(),
            released_epoch: self.released_epoch,
            adopted_epoch: self.adopted_epoch,
        }
    }
}
