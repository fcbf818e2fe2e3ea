//! The commands of `values.proto`.

use std::time::Duration;

use bytes::Bytes;

use super::after;
use crate::{
    Call, Client, GetSet,
    text::{spell, spell_with},
    v1::*,
};

/// Values. A response holds up to 4 MB and a request 16 MiB; [`get_stream`](Self::get_stream) and
/// [`set_stream`](Self::set_stream) move more.
impl Client {
    /// GET: reads a value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Call<GetRequest, Option<Bytes>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(GetRequest { key, encoding, ..Default::default() }, |it| it.value)
    }

    /// GETRANGE: reads the bytes from `start` to `end`, both included. A negative index counts from the end.
    pub fn get_range(&self, key: impl AsRef<[u8]>, start: i64, end: i64) -> Call<GetRangeRequest, Bytes> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(GetRangeRequest { key, start, end, encoding, ..Default::default() }, |it| it.value)
    }

    /// SET: replaces a key. Returns false if the request has a condition that does not hold.
    pub fn set(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Call<SetRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(SetRequest { key, value: value.into(), encoding, ..Default::default() }, |it| it.applied)
    }

    /// SET with GET: replaces a key, and returns its previous value.
    pub fn get_set(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Call<GetSet, Option<Bytes>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(GetSet(SetRequest { key, value: value.into(), encoding, ..Default::default() }), |it| it.value)
    }

    /// SETRANGE: overwrites from a byte on, and returns the new length.
    pub fn set_range(&self, key: impl AsRef<[u8]>, offset: u64, value: impl Into<Bytes>) -> Call<SetRangeRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = SetRangeRequest { key, offset, value: value.into(), encoding, ..Default::default() };
        self.ask(request, |it| it.length)
    }

    /// APPEND: adds bytes at the end, and returns the new length.
    pub fn append(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Call<AppendRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(AppendRequest { key, value: value.into(), encoding, ..Default::default() }, |it| it.length)
    }

    /// STRLEN: tells a value's length in bytes.
    pub fn str_len(&self, key: impl AsRef<[u8]>) -> Call<StrLenRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(StrLenRequest { key, encoding, ..Default::default() }, |it| it.length)
    }

    /// INCRBY: adds to an integer in decimal digits, and returns the sum.
    pub fn incr_by(&self, key: impl AsRef<[u8]>, increment: i64) -> Call<IncrByRequest, i64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = IncrByRequest { key, increment: Some(increment), encoding, ..Default::default() };
        self.ask(request, |it| it.value)
    }

    /// INCRBYFLOAT: adds to a decimal number, and returns the sum as the key now holds it.
    pub fn incr_by_float(&self, key: impl AsRef<[u8]>, increment: f64) -> Call<IncrByFloatRequest, String> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = IncrByFloatRequest { key, increment: increment.to_string(), encoding, ..Default::default() };
        self.ask(request, |it| it.value)
    }

    /// INCREX: adds to an integer unless the sum would be over `most`. A key without a deadline gets `window` for one.
    pub fn incr_ex(&self, key: impl AsRef<[u8]>, increment: i64, most: i64, window: Duration) -> Call<IncrExRequest> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let (increment, most, expiry) = (Some(increment), Some(most), after(window));
        let request = IncrExRequest { key, increment, most, expiry, keep_ttl: true, encoding, ..Default::default() };
        self.call(request)
    }

    /// GETDEL: reads a value, and removes its key.
    pub fn get_del(&self, key: impl AsRef<[u8]>) -> Call<GetDelRequest, Option<Bytes>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(GetDelRequest { key, encoding, ..Default::default() }, |it| it.value)
    }

    /// GETEX: reads a value, and gives its key this time to live, or no deadline.
    pub fn get_ex(&self, key: impl AsRef<[u8]>, ttl: Option<Duration>) -> Call<GetExRequest, Option<Bytes>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = GetExRequest { key, expiry: ttl.and_then(after), encoding, ..Default::default() };
        self.ask(request, |it| it.value)
    }

    /// DELEX: removes a key if it has this value, and returns whether it did.
    pub fn delete_if(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Call<DeleteIfRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let condition = Some(delete_if_request::Condition::IfEqual(value.into()));
        self.ask(DeleteIfRequest { key, condition, encoding, ..Default::default() }, |it| it.deleted)
    }

    /// DIGEST: tells a value's hash, for the conditions of `set` and `delete_if`.
    pub fn digest(&self, key: impl AsRef<[u8]>) -> Call<DigestRequest, Option<String>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(DigestRequest { key, encoding, ..Default::default() }, |it| it.digest)
    }

    /// MGET: reads several values at one instant.
    pub fn get_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Call<GetManyRequest, Vec<Option<Bytes>>> {
        let (encoding, [], keys) = spell_with([], keys);
        let request = GetManyRequest { keys, encoding, ..Default::default() };
        self.ask(request, |it| it.values.into_iter().map(|one| one.value).collect())
    }

    /// MSET: sets several values at one instant. Returns false if the request has a condition that does not hold.
    pub fn set_many(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Into<Bytes>)>,
    ) -> Call<SetManyRequest, bool> {
        let (keys, values): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let (encoding, [], keys) = spell_with([], keys);
        let pairs = keys.into_iter().zip(values).map(|(key, value)| KeyValue { key, value: value.into() }).collect();
        self.ask(SetManyRequest { pairs, encoding, ..Default::default() }, |it| it.applied)
    }
}
