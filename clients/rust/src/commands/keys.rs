//! The commands of `keys.proto`, and the status of the cluster.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::after;
use crate::{
    Call, Client, bytes_of,
    text::{all_keys, spell, spell_with},
    v1::*,
};

/// Keys and databases.
impl Client {
    /// DEL: removes keys, and returns how many existed.
    pub fn delete(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Call<DeleteRequest, u64> {
        let (encoding, [], keys) = spell_with([], keys);
        self.ask(DeleteRequest { keys, encoding, ..Default::default() }, |it| it.deleted)
    }

    /// EXISTS: counts the keys that exist.
    pub fn exists(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Call<ExistsRequest, u64> {
        let (encoding, [], keys) = spell_with([], keys);
        self.ask(ExistsRequest { keys, encoding, ..Default::default() }, |it| it.count)
    }

    /// RENAME: moves a value with its deadline. Returns false only if the request has `if_missing`, and that stopped it.
    pub fn rename(&self, source: impl AsRef<[u8]>, destination: impl AsRef<[u8]>) -> Call<RenameRequest, bool> {
        let (encoding, [source, destination]) = spell([source.as_ref(), destination.as_ref()]);
        self.ask(RenameRequest { source, destination, encoding, ..Default::default() }, |it| it.renamed)
    }

    /// COPY: copies a value with its deadline. Returns false if the source is missing, or the destination exists.
    pub fn copy(&self, source: impl AsRef<[u8]>, destination: impl AsRef<[u8]>) -> Call<CopyRequest, bool> {
        let (encoding, [source, destination]) = spell([source.as_ref(), destination.as_ref()]);
        self.ask(CopyRequest { source, destination, encoding, ..Default::default() }, |it| it.copied)
    }

    /// MOVE: puts a key into another database, and returns whether it did.
    pub fn move_key(&self, key: impl AsRef<[u8]>, destination_database: u32) -> Call<MoveKeyRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(MoveKeyRequest { key, destination_database, encoding, ..Default::default() }, |it| it.moved)
    }

    /// TYPE: tells what a key holds. A missing key is [`Kind::Unspecified`].
    pub fn kind(&self, key: impl AsRef<[u8]>) -> Call<TypeRequest, Kind> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(TypeRequest { key, encoding, ..Default::default() }, |it| it.kind())
    }

    /// PEXPIRE: gives a key a time to live. Returns false if the key is missing.
    pub fn expire(&self, key: impl AsRef<[u8]>, ttl: Duration) -> Call<ExpireRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(ExpireRequest { key, expiry: after(ttl), encoding, ..Default::default() }, |it| it.applied)
    }

    /// PTTL: tells how long a key has left, or `None` if it is missing or has no deadline.
    pub fn ttl(&self, key: impl AsRef<[u8]>) -> Call<TtlRequest, Option<Duration>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(TtlRequest { key, encoding, ..Default::default() }, |it| it.ttl_ms.map(duration))
    }

    /// PEXPIRETIME: tells a key's deadline, or `None` if it is missing or has none.
    pub fn expire_time(&self, key: impl AsRef<[u8]>) -> Call<ExpireTimeRequest, Option<SystemTime>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = ExpireTimeRequest { key, encoding, ..Default::default() };
        self.ask(request, |it| SystemTime::UNIX_EPOCH.checked_add(duration(it.at_unix_ms?)))
    }

    /// PERSIST: removes a key's deadline, and returns whether it had one.
    pub fn persist(&self, key: impl AsRef<[u8]>) -> Call<PersistRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(PersistRequest { key, encoding, ..Default::default() }, |it| it.applied)
    }

    /// MEMORY USAGE: tells the bytes that a key takes, compressed as it is.
    pub fn memory_usage(&self, key: impl AsRef<[u8]>) -> Call<MemoryUsageRequest, Option<u64>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(MemoryUsageRequest { key, encoding, ..Default::default() }, |it| it.memory_bytes)
    }

    /// SCAN: returns the next cursor, and some keys that match a glob. The first cursor and the last are 0.
    pub fn scan(&self, cursor: u64, glob: impl AsRef<[u8]>) -> Call<ScanRequest, (u64, Vec<Bytes>)> {
        let (encoding, [glob]) = spell([glob.as_ref()]);
        let request = ScanRequest { cursor, pattern: Some(glob), encoding, ..Default::default() };
        self.ask(request, |it| (it.cursor, all_keys(it.keys, it.binary_keys)))
    }

    /// Lists the first keys that match a glob, in the order of their bytes, and counts all that match. To go on, give the
    /// last key as `after`.
    pub fn list_keys(
        &self,
        glob: impl AsRef<[u8]>,
        after: Option<&[u8]>,
        limit: u32,
    ) -> Call<ListKeysRequest, (Vec<Bytes>, u64)> {
        let (encoding, [glob], mut after) = spell_with([glob.as_ref()], after);
        let request =
            ListKeysRequest { pattern: Some(glob), after: after.pop(), limit, encoding, ..Default::default() };
        self.ask(request, |it| (it.keys.into_iter().filter_map(bytes_of).collect(), it.matching))
    }

    /// DBSIZE: counts the database's keys.
    pub fn db_size(&self) -> Call<DbSizeRequest, u64> {
        self.ask(DbSizeRequest::default(), |it| it.keys)
    }

    /// RANDOMKEY: picks one of the database's keys.
    pub fn random_key(&self) -> Call<RandomKeyRequest, Option<Bytes>> {
        self.ask(RandomKeyRequest::default(), |it| bytes_of(it.key?))
    }

    /// SWAPDB: exchanges the keys of this database and another. It needs the admin token.
    pub fn swap_db(&self, other_database: u32) -> Call<SwapDbRequest, ()> {
        self.ask(SwapDbRequest { other_database, ..Default::default() }, drop)
    }

    /// FLUSHDB: empties the database. It needs the admin token.
    pub fn flush_db(&self) -> Call<FlushDbRequest, ()> {
        self.ask(FlushDbRequest::default(), drop)
    }

    /// FLUSHALL: empties every database. It needs the admin token.
    pub fn flush_all(&self) -> Call<FlushAllRequest, ()> {
        self.ask(FlushAllRequest::default(), drop)
    }

    /// Spreads the keys that have a prefix over all shards, and returns whether the prefix is new. It needs the admin token.
    pub fn add_spread_prefix(&self, prefix: impl AsRef<[u8]>) -> Call<AddSpreadPrefixRequest, bool> {
        let (encoding, [prefix]) = spell([prefix.as_ref()]);
        self.ask(AddSpreadPrefixRequest { prefix, encoding, ..Default::default() }, |it| it.added)
    }

    /// Makes those keys whole again, and returns whether there was such a prefix. It needs the admin token.
    pub fn remove_spread_prefix(&self, prefix: impl AsRef<[u8]>) -> Call<RemoveSpreadPrefixRequest, bool> {
        let (encoding, [prefix]) = spell([prefix.as_ref()]);
        self.ask(RemoveSpreadPrefixRequest { prefix, encoding, ..Default::default() }, |it| it.removed)
    }

    /// Lists every database's spread prefixes. It needs the admin token.
    pub fn spread_prefixes(&self) -> Call<ListSpreadPrefixesRequest> {
        self.call(ListSpreadPrefixesRequest::default())
    }

    /// Tells how each shard is doing. It needs the admin token.
    pub fn status(&self) -> Call<StatusRequest> {
        self.call(StatusRequest::default())
    }
}

fn duration(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}
