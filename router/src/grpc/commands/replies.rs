//! Takes the dispatcher's replies apart. A reply of another shape than its command promises is an internal error.

use bitshard_proto::{
    Error,
    internal::Kind,
    v1::{self, name::Form},
};
use bytes::Bytes;
use tonic::{Result, Status};

use super::Finish;
use crate::dispatch::{Counts, Reply};

pub fn unexpected() -> Status {
    Error::Internal("a shard's reply does not fit its command".into()).into()
}

pub fn integer<R>(respond: impl FnOnce(i64) -> R + Send + 'static) -> impl Finish<R> {
    |reply| match reply {
        Reply::Integer(integer) => Ok(respond(integer)),
        _ => Err(unexpected()),
    }
}

/// An integer that is a count or a length.
pub fn count<R>(respond: impl FnOnce(u64) -> R + Send + 'static) -> impl Finish<R> {
    integer(|count| respond(count as u64))
}

/// An integer that is 0 or 1.
pub fn flag<R>(respond: impl FnOnce(bool) -> R + Send + 'static) -> impl Finish<R> {
    integer(|flag| respond(flag != 0))
}

/// Ok, or nil for a condition that did not hold.
pub fn applied<R>(respond: impl FnOnce(bool) -> R + Send + 'static) -> impl Finish<R> {
    |reply| match reply {
        Reply::Ok => Ok(respond(true)),
        Reply::Nil => Ok(respond(false)),
        _ => Err(unexpected()),
    }
}

/// Nil is an empty list.
pub fn integers(reply: Reply) -> Result<Vec<Option<i64>>> {
    match reply {
        Reply::Integers(integers) => Ok(integers),
        Reply::Nil => Ok(Vec::new()),
        _ => Err(unexpected()),
    }
}

pub fn offsets(reply: Reply) -> Result<Vec<u64>> {
    integers(reply)?.into_iter().map(|offset| Ok(offset.ok_or_else(unexpected)? as u64)).collect()
}

/// A value's blocks, or `None` for a missing key.
pub fn blocks(reply: Reply) -> Result<Option<Vec<Bytes>>> {
    match reply {
        Reply::Value(blocks) => Ok(Some(blocks)),
        Reply::Nil => Ok(None),
        _ => Err(unexpected()),
    }
}

pub fn counts(reply: Reply) -> Result<Counts> {
    match reply {
        Reply::Counts(counts) => Ok(*counts),
        _ => Err(unexpected()),
    }
}

pub fn kind(kind: Kind) -> v1::Kind {
    match kind {
        Kind::Bitmap => v1::Kind::Bitmap,
        Kind::Dictionary => v1::Kind::Dictionary,
    }
}

fn form(bytes: Bytes) -> Form {
    String::from_utf8(bytes.into()).map_or_else(|error| Form::Binary(error.into_bytes().into()), Form::Text)
}

pub fn name(name: Option<Bytes>) -> v1::Name {
    v1::Name { form: name.map(form) }
}

/// The keys that are UTF-8, and the others.
pub fn split_keys(keys: Vec<Bytes>) -> (Vec<String>, Vec<Bytes>) {
    let (mut texts, mut binaries) = (Vec::with_capacity(keys.len()), Vec::new());
    for key in keys {
        match form(key) {
            Form::Text(text) => texts.push(text),
            Form::Binary(binary) => binaries.push(binary),
        }
    }
    (texts, binaries)
}
