//! Which slots this shard owns. This, not the map, is the authority.
//!
//! Each step of a move is fenced by the move's epoch, so a late or repeated one changes nothing.

use std::collections::BTreeMap;

use bitshard_proto::{
    internal::{self, Empty, Found, Move, Moved, refusal::Reason},
    slot::{Slot, SlotSet},
};

#[derive(Clone, Default)]
pub struct Ownership {
    owned: SlotSet,
    /// Owned and not frozen.
    served: SlotSet,
    frozen: Option<Move>,
    sent_to: BTreeMap<u32, u32>,
    released_epoch: u64,
    adopted_epoch: u64,
}

impl Ownership {
    pub fn check(&self, slot: Slot) -> Result<(), Reason> {
        if self.served.contains(slot) {
            Ok(())
        } else if self.owned.contains(slot) {
            Err(Reason::Frozen(Empty {}))
        } else {
            Err(Reason::Moved(Moved { slot: slot.number(), to: self.sent_to.get(&slot.number()).copied() }))
        }
    }

    pub fn owned(&self) -> &SlotSet {
        &self.owned
    }

    /// Those of a set of slots that the shard answers for.
    pub fn served_of(&self, slots: &[u8]) -> SlotSet {
        let mut slots = SlotSet::from_bytes(slots);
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
        self.owned.intersect(&SlotSet::from_bytes(&found.moving_slots));
        self.owned.add(&SlotSet::from_bytes(&found.slots));
        self.released_epoch = self.released_epoch.max(found.finished_epoch);
        self.adopted_epoch = self.adopted_epoch.max(found.finished_epoch);
        self.frozen.take_if(|frozen| frozen.epoch <= found.finished_epoch);
        self.sent_to.clear();
        self.refresh();
    }

    pub fn freeze(&mut self, step: Move) {
        if !self.has_released(&step) && self.frozen.is_none() {
            self.frozen = Some(step);
            self.refresh();
        }
    }

    /// Gives up the slots that were frozen for this move, and returns them.
    pub fn release(&mut self, step: &Move) -> Option<SlotSet> {
        let step = self.frozen.take_if(|frozen| frozen.epoch == step.epoch)?;
        let slots = SlotSet::from_bytes(&step.slots);
        self.owned.subtract(&slots);
        self.sent_to.extend(slots.iter().map(|slot| (slot.number(), step.to)));
        self.released_epoch = step.epoch;
        self.refresh();
        Some(slots)
    }

    /// Takes the move's slots, and returns them.
    pub fn adopt(&mut self, step: &Move) -> SlotSet {
        let slots = SlotSet::from_bytes(&step.slots);
        self.owned.add(&slots);
        slots.iter().for_each(|slot| _ = self.sent_to.remove(&slot.number()));
        self.adopted_epoch = step.epoch;
        self.refresh();
        slots
    }

    fn refresh(&mut self) {
        self.served = self.owned.clone();
        if let Some(frozen) = &self.frozen {
            self.served.subtract(&SlotSet::from_bytes(&frozen.slots));
        }
    }
}

impl From<&Ownership> for internal::Ownership {
    fn from(ownership: &Ownership) -> Self {
        let Ownership { owned, served: _, frozen, sent_to, released_epoch, adopted_epoch } = ownership.clone();
        Self { owned: owned.to_bytes(), frozen, sent_to, released_epoch, adopted_epoch }
    }
}

impl From<internal::Ownership> for Ownership {
    fn from(stored: internal::Ownership) -> Self {
        let internal::Ownership { owned, frozen, sent_to, released_epoch, adopted_epoch } = stored;
        let (owned, served) = (SlotSet::from_bytes(&owned), SlotSet::default());
        let mut ownership = Self { owned, served, frozen, sent_to, released_epoch, adopted_epoch };
        ownership.refresh();
        ownership
    }
}
