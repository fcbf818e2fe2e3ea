//! What each command on a spread key of numbers becomes. Every lane has the key's scale, as its head does.
//!
//! A write checks all its values before any lane gets one, since a command that fails must change nothing.

use std::ops::Range;

use bitshard_bitmap::numbers::{Numbers, SLICES};
use bitshard_core::{
    Fault, IdSpace, Key, Kind, Offsets, Scale,
    command::{Command, DeleteNumbers, GetNumbers, NumberList, NumbersRead, SetNumbers},
    evaluation::{ListGoal, Query},
    program::{Selection, Step, Steps},
    request::Reply,
    sliced::Sliced,
    spread::{LANES, Lane, LaneSet, Layout},
};

use super::{
    reads::by_lane,
    receipts::own_error,
    shares::Question,
    translator::{NEEDS_LOCKS, Pending, Translator},
};
use crate::dispatch::{
    scope::Scope,
    transaction::{Footprint, Halt},
};

impl Translator<'_, '_> {
    pub(super) fn get_numbers(&mut self, key: &Key, offsets: &Offsets) -> Pending {
        let (scale, (places, asked), offsets) = (self.scale(key), self.ask_lanes(key, offsets), offsets.clone());
        Pending::folding(places, move |replies| {
            Reply::Integers(NumbersRead { scale, units: in_order(&offsets, asked, replies) }.into_integers())
        })
    }

    pub(super) fn set_numbers(&mut self, key: &Key, list: &NumberList) -> Result<Pending, Halt> {
        let units = list.units_at(self.scale(key)).map_err(own_error)?;
        Ok(Pending::sum(self.put_numbers(key, list, &units)))
    }

    pub(super) async fn add_numbers(&mut self, key: &Key, list: &NumberList) -> Result<Pending, Halt> {
        let (scale, mut current) = (self.scale(key), Numbers::default());
        let amounts = list.units_at(scale).map_err(own_error)?;
        let (places, asked) = self.ask_lanes(key, &list.offsets);
        current.change(list.offsets.0.iter().copied().zip(in_order(&list.offsets, asked, self.replies(places).await?)));
        let sums = current.sums(&list.offsets.0, &amounts).ok_or(own_error(Fault::Overflow))?;
        self.put_numbers(key, list, &sums);
        let units = sums.into_iter().map(Some).collect();
        Ok(Pending::Known(Ok(Reply::Integers(NumbersRead { scale, units }.into_integers()))))
    }

    pub(super) fn delete_numbers(&mut self, key: &Key, offsets: &Offsets) -> Pending {
        let lanes = self.layout(key).lanes;
        let listed = by_lane(&offsets.0).filter(|(lane, _)| lanes.contains(*lane));
        let writes = listed.map(|(lane, offsets)| (lane, DeleteNumbers { offsets }.into())).collect();
        Pending::sum(self.write_lanes(key, writes, &IdSpace::RAW))
    }

    pub(super) fn create_numbers(&self, key: &Key, scale: Scale) -> Pending {
        Pending::Known(if self.scale(key) == scale { Ok(Reply::Ok) } else { Err(own_error(Fault::OtherScale)) })
    }

    /// Returns all of a bitmap or of numbers, whole or spread. The key's layout must be current.
    pub(super) async fn sliced(&mut self, key: &Key) -> Result<Sliced, Halt> {
        let Some(scale) = self.layout(key).scale else { return Ok(self.value(key, 0..u64::MAX).await?.into()) };
        // Each slice takes an evaluation of its own, so the key must stay locked.
        let Scope::Within(transaction) = &mut self.scope else { return Err(NEEDS_LOCKS) };
        transaction.keep(&Footprint::default());
        let query_for = |slices: Range<u32>| {
            let mut steps = Steps::default();
            let outputs = slices.map(|slice| steps.push(Step::Numbers(0, Selection::Slice(slice).into()))).collect();
            Query::new(key.db(), vec![key.name().clone()], steps.finish(outputs))
        };
        let (counts, mut numbers) = (self.count(query_for(0..SLICES as u32), None).await?.counts, Numbers::default());
        for (slice, _) in (0..).zip(counts).filter(|&(slice, count)| slice == 0 || count > 0) {
            let question = Question::listing(query_for(slice..slice + 1), ListGoal { from: 0, limit: u64::MAX });
            *numbers.slice_mut(slice as usize) = self.bits(question).await?;
        }
        Ok(Sliced { scale: Some(scale), numbers })
    }

    /// A key that is missing gets whole numbers.
    fn scale(&self, key: &Key) -> Scale {
        self.layout(key).scale.unwrap_or_default()
    }

    /// Reads the offsets in the lanes that the key has. Returns the replies' places, and those lanes.
    fn ask_lanes(&mut self, key: &Key, offsets: &Offsets) -> (Range<usize>, LaneSet) {
        let lanes = self.layout(key).lanes;
        let asked = Vec::from_iter(by_lane(&offsets.0).filter(|(lane, _)| lanes.contains(*lane)));
        let lanes = asked.iter().map(|(lane, _)| *lane).collect();
        let commands = asked.into_iter().map(|(lane, offsets)| Command::new(key.in_lane(lane), GetNumbers { offsets }));
        (self.push_all(commands), lanes)
    }

    /// Gives the list's offsets these values, which are in the key's own units.
    fn put_numbers(&mut self, key: &Key, list: &NumberList, units: &[i64]) -> Range<usize> {
        let scale = self.scale(key);
        self.set_layout(key, Layout { kind: Some(Kind::Numbers), scale: Some(scale), ..self.layout(key).clone() });
        let mut units_by_lane: [Vec<i64>; LANES] = std::array::from_fn(|_| Vec::new());
        for (&offset, &value) in list.offsets.0.iter().zip(units) {
            units_by_lane[Lane::of(offset.into()).index()].push(value);
        }
        let on_lane = |(lane, offsets): (Lane, Offsets)| {
            let units = std::mem::take(&mut units_by_lane[lane.index()]);
            (lane, SetNumbers(NumberList { offsets, units, scale, ids: IdSpace::RAW }).into())
        };
        self.write_lanes(key, by_lane(&list.offsets.0).map(on_lane).collect(), &list.ids)
    }
}

/// Returns each offset's value, given one reply for each of the lanes that were asked.
fn in_order(offsets: &Offsets, asked: LaneSet, replies: Vec<NumbersRead>) -> Vec<Option<i64>> {
    let mut values: [std::vec::IntoIter<Option<i64>>; LANES] = std::array::from_fn(|_| Default::default());
    asked.iter().zip(replies).for_each(|(lane, reply)| values[lane.index()] = reply.units.into_iter());
    offsets.0.iter().map(|&offset| values[Lane::of(offset.into()).index()].next().flatten()).collect()
}
