//! Transactions in a snapshot. The header has each one's facts, and their keys follow as records.

use std::{collections::BTreeMap, iter, sync::Arc};

use bitshard_bitmap::stored::Damage;
use bitshard_core::{
    Kind, Malformed, UnixMs, Wire,
    fragment::{Change, Fragment, Fragments, LogPosition},
    transaction::TransactionId,
    wire::{known, required},
};
use bitshard_proto::internal as pb;
use bytes::Bytes;

use super::{Address, Transactions, Workspace, workspace::Holding};
use crate::state::{
    fragments::{RecordFragments, in_groups_for, of_record, record_with},
    keyspace::RecordKey,
    name::NameHasher,
    sizes::Sizes,
    stored::{Encoding, SegmentsById},
};

impl Transactions {
    pub fn to_header(&self) -> (Vec<pb::WorkspaceInfo>, Vec<pb::CommitInfo>) {
        let workspaces = self.workspaces().map(|(id, workspace)| pb::WorkspaceInfo {
            id: Some(id.to_message()),
            age: workspace.age,
            clock_ms: workspace.clock.0,
            databases: workspace.databases.to_message(),
            flushes: workspace.flushes.to_message(),
            added_bytes: workspace.added.nominal,
        });
        let commits = self.commits.iter();
        let commits =
            commits.map(|(id, to)| pb::CommitInfo { id: Some(id.to_message()), decision: Some(to.to_message()) });
        (workspaces.collect(), commits.collect())
    }

    pub fn from_header(workspaces: Vec<pb::WorkspaceInfo>, commits: Vec<pb::CommitInfo>) -> Result<Self, Malformed> {
        let commit = |info: pb::CommitInfo| Ok((required(info.id, "a commit")?, required(info.decision, "a commit")?));
        let commits: BTreeMap<_, _> = commits.into_iter().map(commit).collect::<Result<_, _>>()?;
        let mut transactions = Self { commits: Arc::new(commits), ..Self::default() };
        for pb::WorkspaceInfo { id, age, clock_ms, databases, flushes, added_bytes } in workspaces {
            let (databases, flushes) = (Wire::from_message(databases)?, Wire::from_message(flushes)?);
            let added = Sizes { data: added_bytes, nominal: added_bytes, ..Sizes::default() };
            let workspace = Workspace { databases, flushes, added, ..Workspace::new(age, UnixMs(clock_ms)) };
            transactions.insert(required(id, "a transaction's id")?, Arc::new(workspace), iter::empty());
        }
        Ok(transactions)
    }

    pub fn into_records(self, encoding: Encoding) -> impl Iterator<Item = Result<pb::SnapshotRecord, Damage>> + Send {
        let kinds = [pb::Holding::AsItWas, pb::Holding::Pinned, pb::Holding::Written];
        let groups = self.workspaces.into_iter().flat_map(move |held| kinds.map(|kind| (held.clone(), kind)));
        groups.flat_map(move |((id, workspace), kind)| {
            let keys = workspace.keys.iter().filter(|(_, holding)| kind_of(holding) == kind);
            let keys: Vec<_> = keys.map(|(key, holding)| (key.clone(), holding.clone())).collect();
            let fragments = keys.into_iter().flat_map(move |(key, holding)| fragments_of(key, holding, encoding));
            in_groups_for(encoding, fragments).map(move |group| {
                Ok(pb::SnapshotRecord {
                    locked: Some(pb::LockedKeys { id: Some(id.to_message()), holding: kind.into() }),
                    fragments: Some(group?.to_message()),
                    ..Default::default()
                })
            })
        })
    }

    pub fn absorb(
        &mut self,
        of: pb::LockedKeys,
        group: Fragments,
        hasher: NameHasher,
        segments: &SegmentsById,
    ) -> Result<(), Malformed> {
        let (id, kind): (TransactionId, _) = (required(of.id, "a transaction's id")?, known(of.holding, "a lock")?);
        let workspace = Arc::make_mut(self.workspaces.get_mut(&id).ok_or(Malformed::Missing("a lock's transaction"))?);
        for fragment in group.fragments {
            let key = Address::from(RecordKey::from(&fragment));
            let so_far = match workspace.keys.remove(&key) {
                Some(Holding::Pinned(record)) => Some(record),
                Some(Holding::Written(record)) => record,
                Some(Holding::AsItWas) | None => None,
            };
            let holding = match (kind, record_with(so_far, fragment, hasher, segments)?) {
                (pb::Holding::AsItWas, _) => Holding::AsItWas,
                (pb::Holding::Pinned, record) => Holding::Pinned(record.ok_or(Malformed::Missing("a pinned key"))?),
                (pb::Holding::Written, record) => Holding::Written(record),
            };
            workspace.keys.insert(key.clone(), holding);
            Arc::make_mut(&mut self.locks).insert(key, id);
        }
        Ok(())
    }
}

fn kind_of(holding: &Holding) -> pb::Holding {
    match holding {
        Holding::AsItWas => pb::Holding::AsItWas,
        Holding::Pinned(_) => pb::Holding::Pinned,
        Holding::Written(_) => pb::Holding::Written,
    }
}

/// A key without a record is named by a fragment that removes it.
fn fragments_of(address: Address, holding: Holding, encoding: Encoding) -> RecordFragments {
    let RecordKey { slot, namespace, name } = address.key();
    match holding {
        Holding::Pinned(record) | Holding::Written(Some(record)) => of_record(slot, &record, encoding),
        Holding::AsItWas | Holding::Written(None) => Box::new(iter::once(Ok(Fragment {
            slot,
            namespace,
            name: Bytes::copy_from_slice(name),
            kind: Kind::Bitmap,
            deadline: None,
            changed_at: LogPosition::default(),
            change: Change::Remove,
            piece: Bytes::new(),
            ids: Default::default(),
            lanes: Default::default(),
        }))),
    }
}
