//! Checks and translates the arguments that several commands share. Every refusal is INVALID_ARGUMENT.

use base64::{Engine, prelude::BASE64_STANDARD};
use bitshard_core::{
    Db, Expiry, IdSpace, Key, Kind, Offset, Offsets, UnixMs,
    command::{Command, Op},
    limits,
    request::Request,
    within,
};
use bitshard_proto::v1::{self, Encoding, expiry::When};
use bitshard_query::By;
use bytes::Bytes;
use tonic::{Result, Status};

/// The database that a request is for, and how it writes its keys.
#[derive(Clone, Copy)]
pub struct Scope {
    pub db: Db,
    encoding: Encoding,
}

impl Scope {
    pub fn new(db: u32, encoding: i32) -> Result<Self> {
        Ok(Self { db: database(db)?, encoding: known("encoding", encoding)? })
    }

    /// Returns the bytes that a key, pattern, expression or name stands for.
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

    pub fn key(self, name: String) -> Result<Key> {
        Ok(Key::new(self.db, self.bytes(name)?))
    }

    pub fn keys(self, names: Vec<String>) -> Result<Vec<Key>> {
        names.into_iter().map(|name| self.key(name)).collect()
    }

    /// Returns the id space of offsets that a dictionary may have given.
    pub fn id_space(self, dictionary: Option<String>) -> Result<IdSpace> {
        let dictionary = self.optional(dictionary)?;
        dictionary.iter().try_for_each(|name| Key::check_length(name))?;
        Ok(dictionary.iter().collect())
    }

    pub fn breakdown(self, by: Option<v1::Breakdown>) -> Result<Option<By>> {
        by.map(|by| Ok(By { glob: self.bytes(by.pattern)?, limit: by.limit })).transpose()
    }

    pub fn command(self, key: String, op: impl Into<Op>) -> Result<Request> {
        Ok(Command::new(self.key(key)?, op).into())
    }
}

pub fn database(db: u32) -> Result<Db> {
    let last = limits::DATABASES - 1;
    Db::new(db).ok_or_else(|| Status::invalid_argument(format!("database {db} is out of range: they are 0 to {last}")))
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
    Ok(within(what, count, limit)?)
}

/// Reads an enum's value. One from a later version of the API is refused, not taken for the default.
pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E> {
    E::try_from(value).map_err(|_| Status::invalid_argument(format!("{value} is not a known {field}")))
}

pub fn offset(offset: u64) -> Result<Offset> {
    let refuse = || Status::invalid_argument(format!("bit offset {offset} is out of range: it must be below 2^32"));
    Offset::new(offset).ok_or_else(refuse)
}

pub fn offsets(offsets: Vec<u64>) -> Result<Offsets> {
    offsets.into_iter().map(offset).collect()
}

/// Returns `None` for KIND_UNSPECIFIED.
pub fn kind(kind: i32) -> Result<Option<Kind>> {
    Ok(match known("kind", kind)? {
        v1::Kind::Unspecified => None,
        v1::Kind::Bitmap => Some(Kind::Bitmap),
        v1::Kind::Dictionary => Some(Kind::Dictionary),
        v1::Kind::Numbers => Some(Kind::Numbers),
    })
}

/// Reads any deadline, even one in the past.
pub fn expiry(expiry: v1::Expiry, now: UnixMs) -> Result<Expiry> {
    match expiry.when {
        Some(When::TtlMs(ms)) => {
            let fits = ms.checked_add_unsigned(now.0).is_some();
            require(fits, || format!("invalid expire time: ttl_ms {ms} is too far in the future"))?;
            Ok(Expiry::AfterMs(ms))
        }
        Some(When::AtUnixMs(ms)) => Ok(Expiry::AtUnixMs(ms)),
        None => Err(Status::invalid_argument("the expiry needs ttl_ms or at_unix_ms")),
    }
}

/// Reads the deadline of a key that is being written. As in Redis, zero or less is a mistake.
pub fn positive_expiry(given: Option<v1::Expiry>, now: UnixMs) -> Result<Expiry> {
    if let Some(When::TtlMs(ms) | When::AtUnixMs(ms)) = given.and_then(|given| given.when) {
        require(ms > 0, || format!("invalid expire time: {ms} is not positive"))?;
    }
    given.map_or(Ok(Expiry::Never), |given| expiry(given, now))
}
