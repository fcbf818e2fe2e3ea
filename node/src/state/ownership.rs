//! Which slots this shard owns. This is the authority, and the cluster map is only a hint.
//!
//! Each step of a move carries the move's epoch, so a late or repeated step changes nothing.
//!
//! A source calls a move off by freezing a *veto* in its place: a move of no slots to itself, with the next epoch, which
//! no real move has. Only one move can be frozen, so the log decides between the two. The veto is released once the map
//! has dropped the move, and that makes every late step of the move void. The first release applies both entries in the
//! same way, and as a leader it finishes neither the veto nor the move behind it.

use std::collections::BTreeMap;

use bitshard_cluster::map::{ClusterMap, Move};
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
    /// A move, or a veto.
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
        self.frozen.as_ref().filter(|frozen| !is_veto(frozen))
    }

    /// Returns the veto that would call a move off, unless it is too late for that.
    pub fn veto_for(&self, step: &Move) -> Option<Move> {
        (self.frozen.is_none() && !self.has_released(step) && self.owns_slots_of(step)).then(|| veto_of(step))
    }

    /// Returns whether this shard, the move's source, keeps the slots whatever steps of the move may still come.
    pub fn has_called_off(&self, step: &Move) -> bool {
        self.owns_slots_of(step) && (self.has_released(step) || self.frozen == Some(veto_of(step)))
    }

    /// Returns the frozen veto, if the map is a later one that no longer has the veto's move.
    pub fn spent_veto(&self, map: &ClusterMap) -> Option<&Move> {
        let veto = self.frozen.as_ref().filter(|frozen| is_veto(frozen) && frozen.epoch <= map.epoch)?;
        map.moving.as_ref().is_none_or(|step| step.epoch > veto.epoch).then_some(veto)
    }

    pub fn has_released(&self, step: &Move) -> bool {
        step.epoch <= self.released_epoch
    }

    pub fn has_adopted(&self, step: &Move) -> bool {
        step.epoch <= self.adopted_epoch
    }

    pub fn last_move_epoch(&self) -> u64 {
        self.released_epoch.max(self.adopted_epoch)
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

    /// Returns whether a move has yet to be frozen, and no other stands in its way.
    pub fn may_freeze(&self, step: &Move) -> bool {
        !self.has_released(step) && self.frozen.is_none()
    }

    pub fn freeze(&mut self, step: Move) {
        if self.may_freeze(&step) {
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

    /// A shard owns all of a move's slots or none.
    fn owns_slots_of(&self, step: &Move) -> bool {
        step.slots.first().is_some_and(|slot| self.owned.contains(slot))
    }

    fn update_served(&mut self) {
        self.served = self.owned.clone();
        if let Some(frozen) = &self.frozen {
            self.served.subtract(&frozen.slots);
        }
    }
}

fn veto_of(step: &Move) -> Move {
    Move { epoch: step.epoch.saturating_add(1), from: step.from, to: step.from, slots: SlotSet::default() }
}

fn is_veto(step: &Move) -> bool {
    step.from == step.to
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

#[cfg(test)]
mod tests {
    use bitshard_cluster::testing::map_of;
    use bitshard_core::FeatureLevel;

    use super::*;

    fn source_and_move() -> (Ownership, Move) {
        let source = Ownership { owned: SlotSet::full(), served: SlotSet::full(), ..Ownership::default() };
        (source, Move { epoch: 5, from: ShardId::FIRST, to: ShardId::new(1), slots: SlotSet::from_iter([Slot::FIRST]) })
    }

    #[test]
    fn a_move_that_is_called_off_never_freezes_and_the_next_one_does() {
        let (mut source, step) = source_and_move();
        let veto = source.veto_for(&step).unwrap();
        source.freeze(veto.clone());
        let mut source = Ownership::from_message(source.to_message()).unwrap();
        source.freeze(step.clone());
        assert!(source.has_called_off(&step) && source.frozen().is_none() && source.check(Slot::FIRST).is_ok());

        let next = Move { epoch: 7, ..step.clone() };
        let map = |epoch, moving: Option<&Move>| ClusterMap {
            epoch,
            moving: moving.cloned(),
            ..map_of(2, 1, FeatureLevel::ONE)
        };
        assert!([map(4, None), map(9, Some(&step))].iter().all(|map| source.spent_veto(map).is_none()));
        assert!([map(6, None), map(7, Some(&next))].iter().all(|map| source.spent_veto(map) == Some(&veto)));

        assert_eq!(source.release(&veto), Some(SlotSet::default()));
        source.freeze(step.clone());
        assert!(source.has_called_off(&step) && source.check(Slot::FIRST).is_ok());
        source.freeze(next.clone());
        assert_eq!(source.frozen(), Some(&next));
    }

    #[test]
    fn a_veto_that_is_logged_after_the_freeze_calls_nothing_off() {
        let (mut source, step) = source_and_move();
        let veto = source.veto_for(&step).unwrap();
        source.freeze(step.clone());
        source.freeze(veto.clone());
        assert!(!source.has_called_off(&step) && source.veto_for(&step).is_none());
        source.release(&step);
        source.freeze(veto);
        assert!(!source.has_called_off(&step) && source.has_released(&step));
    }
}
