//! What a command answers, before it is spelled in RESP2 or RESP3.

use bitshard_core::{
    Kind,
    block::Block,
    request::{Reply, reply_does_not_fit},
};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::args::ErrorReply;

/// What TYPE and SCAN call each kind of value.
pub const TYPES: [(Kind, &str); 3] =
    [(Kind::Bitmap, "string"), (Kind::Dictionary, "bitdict"), (Kind::Numbers, "bitnum")];

#[derive(Debug)]
pub enum Value {
    Nil,
    /// Spelled differently from `Nil` in RESP2.
    NilArray,
    Status(&'static str),
    /// A status that a script has made.
    Line(Bytes),
    Error(ErrorReply),
    Integer(i64),
    /// A string in RESP2.
    Double(f64),
    /// A double that is spelled already.
    Decimal(String),
    /// 1 or 0 in RESP2.
    Boolean(bool),
    Bulk(Bytes),
    /// One string, in blocks.
    Blocks(Vec<Block>),
    /// A string for people, which RESP3 marks as such.
    Verbatim(String),
    Integers(Vec<Option<i64>>),
    Array(Vec<Value>),
    /// An array in RESP2.
    Set(Vec<Value>),
    /// An array of names and values in RESP2.
    Map(Vec<(Value, Value)>),
    /// A script's reply, with its room in the router's budget for what clients have yet to read.
    Budgeted(Box<Value>, OwnedSemaphorePermit),
}

impl Value {
    pub const OK: Self = Self::Status("OK");

    pub fn map<const N: usize>(fields: [(&'static str, Value); N]) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// Returns about the memory that a script's reply takes.
    pub fn held_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Bulk(bytes) | Self::Line(bytes) => bytes.len(),
                Self::Error(error) => error.0.len(),
                Self::Array(items) | Self::Set(items) => items.iter().map(Self::held_bytes).sum(),
                Self::Map(fields) => fields.iter().map(|(name, value)| name.held_bytes() + value.held_bytes()).sum(),
                _ => 0,
            }
    }

    pub fn array(items: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

/// The usual form of each reply. A command that needs another form gives its plan a shape.
impl From<Reply> for Value {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Nil => Self::Nil,
            Reply::Ok => Self::OK,
            Reply::Integer(integer) => Self::Integer(integer),
            Reply::Integers(integers) => Self::Integers(integers),
            Reply::Value(blocks) => Self::Blocks(blocks),
            Reply::Names(names) => Self::array(names),
            Reply::Kind(kind) => {
                Self::Status(TYPES.iter().find(|(of, _)| *of == kind).map_or("none", |(_, name)| name))
            }
            Reply::Slots(_) => Self::Error(reply_does_not_fit().into()),
            Reply::Forgotten(done) => Self::map([
                ("forgotten", done.names.into()),
                ("offsets", Self::array(done.offsets)),
                ("cleared", done.cleared.count.into()),
                ("cleared_keys", Self::array(done.cleared.keys)),
                ("passed_over", done.passed_over.count.into()),
                ("passed_over_keys", Self::array(done.passed_over.keys)),
            ]),
            Reply::List(outcomes) => Self::array(
                outcomes.into_iter().map(|item| item.map_or_else(|error| Self::Error(error.into()), Self::from)),
            ),
            Reply::Keys(page) => Self::array(page.keys),
            Reply::Counts(counts) => counts.counts.first().copied().into(),
            Reply::Page(page) => {
                let offsets = Self::Integers(page.offsets.into_iter().map(|offset| Some(offset as i64)).collect());
                Self::Array(vec![page.next.into(), offsets])
            }
        }
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Bulk(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Bulk(text.into())
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::Bulk(bytes)
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Integer(count as i64)
    }
}

impl From<u32> for Value {
    fn from(count: u32) -> Self {
        Self::Integer(count.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}
