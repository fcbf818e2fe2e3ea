//! Checks and translates the arguments that several commands share. Every refusal is INVALID_ARGUMENT.

use base64::{Engine, prelude::BASE64_STANDARD};
use bitshard_proto::{
    Error,
    internal::{Command, Expiry, Kind, command::Op},
    limits,
    v1::{self, Encoding, expiry::When},
};
use bytes::Bytes;
use tonic::{Result, Status};

use crate::dispatch::Request;

/// The database that a request is for, and how it writes its keys.
#[derive(Clone, Copy)]
pub struct Scope {
    pub db: u32,
    encoding: Encoding,
}

impl Scope {
    pub fn new(db: u32, encoding: i32) -> Result<Self> {
        Ok(Self { db: database(db)?, encoding: known("encoding", encoding)? })
    }

    /// The bytes that a key, pattern, expression or name stands for.
    pub fn bytes(self, text: String) -> Result<Bytes> {
        match self.encoding {
            Encoding::Text => Ok(text.into()),
            Encoding::Base64 => BASE64_STANDARD.decode(text).map(Bytes::from).map_err(|error| {
                Status::invalid_argument(format!("with ENCODING_BASE64, every key and name must be base64: {error}"))
            }),
        }
    }

    pub fn optional(self, text: Option<String>) -> Result<Option<Bytes>> {
        text.map(|text| self.bytes(text)).transpose()
    }

    pub fn all(self, texts: Vec<String>) -> Result<Vec<Bytes>> {
        texts.into_iter().map(|text| self.bytes(text)).collect()
    }

    pub fn command(self, key: String, op: Op) -> Result<Request> {
        Ok(Request::Command(Command::new(self.db, self.bytes(key)?, op)))
    }
}

pub fn database(db: u32) -> Result<u32> {
    require(db < limits::DATABASES, || {
        format!("database {db} is out of range: they are 0 to {}", limits::DATABASES - 1)
    })?;
    Ok(db)
}

/// Makes a write safe to repeat, if the client gave it an id.
pub fn identified(id: String, request: Request) -> Result<Request> {
    at_most("the length of request_id", id.len(), limits::REQUEST_ID_BYTES)?;
    Ok(if id.is_empty() { request } else { Request::Identified { id: id.into(), request: Box::new(request) } })
}

pub fn require<Cause: Into<String>>(holds: bool, cause: impl FnOnce() -> Cause) -> Result<()> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(cause())) }
}

pub fn at_most(what: &'static str, count: usize, limit: usize) -> Result<()> {
    if count <= limit { Ok(()) } else { Err(Error::OverLimit { what, limit }.into()) }
}

/// An enum's value. One from a later version of the API is refused, not taken for the default.
pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E> {
    E::try_from(value).map_err(|_| Status::invalid_argument(format!("{value} is not a known {field}")))
}

pub fn offset(offset: u64) -> Result<u32> {
    let refuse = |_| Status::invalid_argument(format!("bit offset {offset} is out of range: it must be below 2^32"));
    offset.try_into().map_err(refuse)
}

pub fn offsets(offsets: Vec<u64>) -> Result<Vec<u32>> {
    offsets.into_iter().map(offset).collect()
}

/// `None` for KIND_UNSPECIFIED.
pub fn kind(kind: i32) -> Result<Option<Kind>> {
    Ok(match known("kind", kind)? {
        v1::Kind::Unspecified => None,
        v1::Kind::Bitmap => Some(Kind::Bitmap),
        v1::Kind::Dictionary => Some(Kind::Dictionary),
    })
}

/// Any deadline, one in the past included.
pub fn expiry(expiry: v1::Expiry) -> Result<Expiry> {
    match expiry.when {
        Some(When::TtlMs(ms)) => {
            let fits = ms.checked_add(jiff::Timestamp::now().as_millisecond()).is_some();
            require(fits, || format!("invalid expire time: ttl_ms {ms} is too far in the future"))?;
            Ok(Expiry::after_ms(ms))
        }
        Some(When::AtUnixMs(ms)) => Ok(Expiry::at_unix_ms(ms)),
        None => Err(Status::invalid_argument("the expiry needs ttl_ms or at_unix_ms")),
    }
}

/// The deadline of a key that is being written. As in Redis, zero or less is a mistake.
pub fn positive_expiry(given: Option<v1::Expiry>) -> Result<Option<Expiry>> {
    if let Some(When::TtlMs(ms) | When::AtUnixMs(ms)) = given.and_then(|given| given.when) {
        require(ms > 0, || format!("invalid expire time: {ms} is not positive"))?;
    }
    given.map(expiry).transpose()
}
