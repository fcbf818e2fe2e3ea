//! Sending each command by the router's hints, and through its key's head if those do not suffice.
//!
//! A key's commands keep their order. So all the commands on one slot go through heads if any of them must. Commands on
//! different lanes of a key touch different bits, and need no order.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use bitshard_core::{
    Error, Key,
    command::{Command, GetLayout},
    request::{Outcome, Reply},
    slot::{Slot, SlotSet},
    spread::{Layout, Prefixes},
};
use futures_util::{FutureExt, StreamExt, future::join_all, stream};

use super::hints::{Guide, Way};
use crate::dispatch::{Dispatcher, forward::Numbered, only, transaction::keys_of};

impl Dispatcher {
    /// Runs commands on users' keys, and returns one outcome for each.
    pub(in crate::dispatch) async fn forward(&self, commands: Vec<Command>) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = commands.iter().map(|_| Ok(Reply::Nil)).collect();
        let refused = if self.guide().is_blank() {
            self.forward_as_they_are(commands.into_iter().enumerate(), &mut outcomes).await
        } else {
            Box::pin(self.forward_by_hints(commands.into_iter().enumerate().collect(), &mut outcomes)).await
        };
        if !refused.is_empty() {
            Box::pin(self.forward_again(refused, &mut outcomes)).await;
        }
        outcomes
    }

    /// Returns the commands as a shard can run them, or `None` if any must go through a head.
    pub(in crate::dispatch) fn without_heads<'a>(&self, commands: &'a [Command]) -> Option<Cow<'a, [Command]>> {
        let (guide, mut direct, mut written_lane) = (self.guide(), Cow::Borrowed(commands), None);
        for (at, command) in commands.iter().enumerate().take_while(|_| !guide.is_blank()) {
            match guide.way(command) {
                Way::Plain | Way::Head => {}
                // Only a new version of the head tells a reader that several lanes have changed together.
                Way::Lane(lane) if command.writes() && *written_lane.get_or_insert(lane) != lane => return None,
                Way::Lane(lane) => direct.to_mut()[at].key = command.key.in_lane(lane),
                Way::ThroughHead => return None,
            }
        }
        Some(direct)
    }

    pub(in crate::dispatch) fn may_be_spread(&self, keys: impl IntoIterator<Item = Key>) -> bool {
        let guide = self.guide();
        !guide.is_blank() && keys.into_iter().any(|key| guide.may_be_spread(&key))
    }

    /// A loss of data retires an incarnation of a shard. This runs until the dispatcher is dropped.
    pub(in crate::dispatch) fn forget_hints_after_losses(&self) -> impl Future<Output = ()> + use<> {
        let (shared, mut maps, mut retired) = (Arc::downgrade(&self.0), self.0.directory.watch_map(), None);
        async move {
            while maps.changed().await.is_ok()
                && let Some(shared) = shared.upgrade()
            {
                let before =
                    mem::replace(&mut retired, maps.borrow_and_update().as_ref().map(|map| map.retired.clone()));
                if before != retired {
                    shared.hints.forget_all();
                }
            }
        }
    }

    pub(super) fn spread_prefixes(&self) -> Prefixes {
        self.0.directory.spread_prefixes()
    }

    fn guide(&self) -> Guide<'_> {
        self.0.hints.guide(self.spread_prefixes())
    }

    /// Corrects the hints, so that one wrong hint does not slow down the rest of its shard batch.
    async fn forward_again(&self, refused: Vec<Numbered>, outcomes: &mut [Outcome]) {
        let keys: BTreeSet<Key> = refused.iter().flat_map(|(_, command)| keys_of(command)).collect();
        let mut layouts = vec![Ok(Reply::Nil); keys.len()];
        let look_ups = keys.iter().map(|key| Command::new(key.clone(), GetLayout)).collect::<Vec<_>>();
        self.forward_as_they_are(look_ups.into_iter().enumerate(), &mut layouts).await;
        for (key, layout) in keys.iter().zip(layouts) {
            if let Ok(Layout { lanes, .. }) = layout.and_then(Reply::expect) {
                self.0.hints.note(key, lanes);
            }
        }
        let refused = self.forward_by_hints(refused, outcomes).await;
        record(self.run_slots_through_heads(refused).await, outcomes);
    }

    /// Returns the commands that a shard has refused for a wrong hint.
    async fn forward_by_hints(&self, commands: Vec<Numbered>, outcomes: &mut [Outcome]) -> Vec<Numbered> {
        let (direct, through_heads) = self.divide(commands);
        let (mut refused, finished) = tokio::join!(
            biased;
            self.forward_as_they_are(direct.into_iter(), outcomes),
            self.run_slots_through_heads(through_heads)
        );
        record(finished, outcomes);
        refused.iter_mut().for_each(|(_, Command { key, .. })| *key = Key::new(key.db(), key.name().clone()));
        refused
    }

    /// Returns the commands that go straight to a shard, with their lanes, and those that go through heads.
    fn divide(&self, commands: Vec<Numbered>) -> (Vec<Numbered>, Vec<Numbered>) {
        let guide = self.guide();
        let ways: Vec<Way> = commands.iter().map(|(_, command)| guide.way(command)).collect();
        let slots_going = |wanted: fn(&Way) -> bool| {
            commands.iter().zip(&ways).filter(move |(_, way)| wanted(way)).map(|((_, command), _)| command.key.slot())
        };
        let mut slow: BTreeSet<Slot> = slots_going(|way| *way == Way::ThroughHead).collect();
        if ways.contains(&Way::Head) {
            // If the key is no longer spread, its head would answer before the refused commands have run.
            let on_lanes: SlotSet = slots_going(|way| matches!(way, Way::Lane(_))).collect();
            slow.extend(slots_going(|way| *way == Way::Head).filter(|&slot| on_lanes.contains(slot)));
        }
        let (mut direct, mut through_heads) = (Vec::with_capacity(commands.len()), Vec::new());
        for ((index, command), way) in commands.into_iter().zip(ways) {
            match way {
                _ if slow.contains(&command.key.slot()) => through_heads.push((index, command)),
                Way::Lane(lane) => direct.push((index, Command { key: command.key.in_lane(lane), ..command })),
                _ => direct.push((index, command)),
            }
        }
        (direct, through_heads)
    }

    /// Each slot's commands run apart, so that a shard which is down fails only those that need it.
    async fn run_slots_through_heads(&self, commands: Vec<Numbered>) -> Vec<(usize, Outcome)> {
        let mut by_slot = BTreeMap::<Slot, (Vec<usize>, Vec<Command>)>::new();
        commands.into_iter().for_each(|numbered| by_slot.entry(numbered.1.key.slot()).or_default().extend([numbered]));
        let run = |(indexes, commands): (Vec<usize>, Vec<Command>)| async move {
            let outcomes = match Box::pin(self.run_through_heads(commands.clone())).await {
                Ok(outcomes) => outcomes,
                // A full shard still runs reads and deletes.
                Err(Error::OutOfMemory { .. } | Error::TooMuchData { .. } | Error::DiskFull { .. })
                    if commands.len() > 1 =>
                {
                    let run_alone = |command| self.run_through_heads(vec![command]).map(|outcomes| only(outcomes?));
                    Box::pin(stream::iter(commands).then(run_alone).collect()).await
                }
                Err(error) => vec![Err(error); indexes.len()],
            };
            indexes.into_iter().zip(outcomes)
        };
        join_all(by_slot.into_values().map(run)).await.into_iter().flatten().collect()
    }

    async fn run_through_heads(&self, commands: Vec<Command>) -> Result<Vec<Outcome>, Error> {
        if !commands.iter().any(Command::writes) {
            match self.read_without_locks(|translator| translator.run(commands.clone()).boxed()).await {
                Err(Error::KeyChanged) => {}
                outcomes => return outcomes,
            }
        }
        let bytes = commands.iter().map(Command::rough_bytes).sum();
        self.run_with_locks(commands, bytes).await
    }
}

fn record(finished: Vec<(usize, Outcome)>, outcomes: &mut [Outcome]) {
    finished.into_iter().for_each(|(index, outcome)| outcomes[index] = outcome);
}
