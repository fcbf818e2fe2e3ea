//! The meaning of each write to keys of any kind, and to whole databases.

use bitshard_core::{
    Db, FeatureLevel, Key,
    command::{Command, CopyFrom, Delete, Expire, Flush, SwapDatabases},
    shard_batch::ShardReply,
    spread::lane_namespace,
};

use super::{LazyReply, Writer};
use crate::state::keyspace::{Record, RecordKey};

impl Writer<'_> {
    pub(super) fn delete(&mut self, key: RecordKey, delete: &Delete) -> bool {
        let actual = self.reader().record(key).map(|_| self.reader().version(key));
        actual.is_some_and(|actual| delete.if_version.is_none_or(|expected| expected == actual))
            && self.keys.remove(key).is_some()
    }

    pub(super) fn expire(&mut self, key: RecordKey, expire: &Expire) -> bool {
        let Some(Record { value, deadline: old, .. }) = self.reader().record(key).cloned() else { return false };
        let new = self.deadline(key, expire.expiry);
        expire.allows(old, new).then(|| self.replace(key, value, new)).is_some()
    }

    pub(super) fn persist(&mut self, key: RecordKey) -> bool {
        let record = self.reader().record(key).filter(|record| record.deadline.is_some()).cloned();
        record.map(|record| self.replace(key, record.value, None)).is_some()
    }

    pub(super) fn copy(&mut self, to: &Key, copy: &CopyFrom) -> LazyReply {
        let key = RecordKey::from(to);
        let from = RecordKey { slot: key.slot, namespace: to.namespace_in(copy.from_db), name: &copy.from_key };
        let Some(record) = self.reader().record(from).cloned() else { return LazyReply::NIL };
        if !copy.replace && self.reader().record(key).is_some() {
            return LazyReply::integer(0);
        }
        // Renaming a key to itself changes nothing, not even its version.
        if self.level >= FeatureLevel::TWO && (from.namespace, from.name) == (key.namespace, key.name) {
            return LazyReply::integer(1);
        }
        if copy.remove_source {
            self.keys.remove(from);
        }
        self.replace(key, record.value, record.deadline);
        LazyReply::integer(1)
    }

    /// Each slot gets its own receipt, because the slots may belong to other shards by the time of a retry. A
    /// transaction runs its flush again when it commits, and only then leaves those.
    pub(super) fn flush(&mut self, command: &Command, flush: &Flush) -> LazyReply {
        let slots = self.ownership.served_of(&flush.slots);
        let is_flushed = |db| flush.all_databases || db == command.key.db();
        if self.is_tentative {
            self.keys.remove_databases(command.whole_slots().map(|(databases, _)| databases).unwrap_or_default());
            return ShardReply::Slots(slots).into();
        }
        for slot in slots.iter() {
            if self.reader().recall(slot, command).is_none() {
                self.keys.retain(slot, |record| !record.owning_db().is_some_and(is_flushed));
                self.leave_receipt(slot, command, &LazyReply::OK);
            }
        }
        ShardReply::Slots(slots).into()
    }

    /// A lane has the same slot in every database, as a key has. So nothing leaves its table. A transaction runs its
    /// swap again when it commits, and has no later command that could see it sooner.
    pub(super) fn swap_databases(&mut self, db: Db, swap: &SwapDatabases) -> LazyReply {
        if self.is_tentative || db == swap.other {
            return LazyReply::OK;
        }
        let swapped = |record: &Record| {
            let (_, to) =
                [(db, swap.other), (swap.other, db)].into_iter().find(|&(from, _)| record.owning_db() == Some(from))?;
            Some(if record.is_lane() { lane_namespace(to) } else { to.into() })
        };
        for slot in self.ownership.served_of(&swap.slots).iter() {
            let Some(before) = self.keys.table(slot).cloned() else { continue };
            self.keys.retain(slot, |record| swapped(record).is_none());
            for (namespace, record) in before.records().filter_map(|record| Some((swapped(record)?, record))) {
                self.replace(RecordKey { namespace, ..record.key(slot) }, record.value.clone(), record.deadline);
            }
        }
        LazyReply::OK
    }
}
