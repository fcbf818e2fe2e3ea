//! `--drop-damaged-keys`: giving up the values that a lone replica can no longer read, and naming every key that this spoils.

use std::{collections::BTreeSet, io};

use bitshard_bitmap::{Bitmap, CHUNKS};
use bitshard_cluster::node_status::LogId;
use bitshard_core::{command::Command, limits::PIECE_BYTES, slot::Slot};

use crate::{
    disk::{Log, log::Payload},
    state::{
        State,
        commands::other_keys_of,
        keyspace::{Record, RecordKey},
        proposal::{Action, Proposal},
        transactions::Address,
    },
};

/// Reads every value, and removes the keys of those that are damaged. Returns whether any value was.
pub fn drop_damaged_keys(state: &mut State, log: &Log) -> io::Result<bool> {
    let (whole, mut dropped) = (state.keys.clone(), BTreeSet::new());
    for slot in Slot::all() {
        for record @ Record { name, value, .. } in whole.table(slot).into_iter().flat_map(|table| table.records()) {
            let Some(damage) = value.slices().iter().find_map(|bits| bits.load(0..CHUNKS).err()) else { continue };
            let (db, key) = (name.owning_db().map(|db| db.number()), name.bytes().escape_ascii());
            tracing::warn!(%damage, db, %key, "dropping a damaged key; remove --drop-damaged-keys now");
            state.keys.remove(record.key(slot));
            dropped.insert(Address::from(record.key(slot)));
        }
    }
    let mut has_dropped = !dropped.is_empty();
    state.exchange_outside_keys(&mut |bits| {
        let damage = bits.load(0..CHUNKS).err()?;
        tracing::warn!(%damage, "emptying a damaged value that was on its way to a key");
        has_dropped = true;
        Some(Bitmap::new())
    });
    name_derived_keys(log, LogId::index_after(state.applied), dropped).map(|()| has_dropped)
}

/// The log is replayed without the dropped keys. So whatever it copies or computes from one of them will be wrong.
fn name_derived_keys(log: &Log, mut next_index: u64, mut spoilt: BTreeSet<Address>) -> io::Result<()> {
    let mut follow = |command: &Command| {
        let reads_spoilt = other_keys_of(command).any(|other| spoilt.contains(&other.into()));
        if command.writes() && reads_spoilt && spoilt.insert(RecordKey::from(&command.key).into()) {
            let (db, key) = (command.key.db().number(), command.key.name().escape_ascii());
            tracing::warn!(db, %key, "the log makes this key from a damaged key, so it will be wrong; delete it");
        }
    };
    while let entries @ [.., (last, _)] = &log.read(next_index..u64::MAX, PIECE_BYTES as u64)?[..] {
        for (_, payload) in entries {
            if let Payload::Proposal(bytes) = payload
                && let Ok(Proposal { action: Action::Batches(all), .. }) = Proposal::decode(bytes)
            {
                all.batches.iter().flat_map(|batch| &batch.commands).for_each(&mut follow);
            }
        }
        next_index = last.index + 1;
    }
    Ok(())
}
