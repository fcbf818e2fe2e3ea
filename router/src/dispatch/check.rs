//! The limits on a request, whichever door it came through.

use bitshard_proto::{
    Error,
    internal::{Command, command::Op, source},
    limits,
};
use bytes::Bytes;

use super::{Query, Request};

pub fn request(request: &Request) -> Result<(), Error> {
    match request {
        Request::Command(single) => command(single),
        Request::Delete { db, keys: all } | Request::Exists { db, keys: all } => keys(*db, all),
        Request::Store { query: asked, destination, .. } => query(asked).and(keys(asked.db, [destination])),
        Request::Count(asked) => query(asked),
        Request::List { query: asked, limit, dictionary, .. } => {
            query(asked).and(keys(asked.db, dictionary)).and(items(usize::try_from(*limit).unwrap_or(usize::MAX)))
        }
        Request::Rename { db, source, destination, .. } => keys(*db, [source, destination]),
        Request::Copy { db, source, destination_db, destination, .. } => {
            keys(*db, [source]).and(keys(*destination_db, [destination]))
        }
        Request::Scan { db, pattern, .. } => keys(*db, pattern),
        Request::Keys { db, pattern } => keys(*db, [pattern]),
        Request::DbSize { db } => keys(*db, []),
        Request::Flush { db } => keys(db.unwrap_or_default(), []),
        Request::MarkNames { db, dictionary, key, names: all, .. } => keys(*db, [dictionary, key]).and(names(all)),
        Request::ForgetNames { db, dictionary, names: all, clear } => {
            keys(*db, clear.iter().chain([dictionary])).and(names(all))
        }
        Request::Identified { id, request: inner } => {
            within("a request id's length", id.len(), limits::REQUEST_ID_BYTES).and(self::request(inner))
        }
    }
}

pub fn query(query: &Query) -> Result<(), Error> {
    keys(query.db, &query.keys)?;
    within("the number of operands", query.keys.len(), limits::OPERANDS)?;
    within("the operands' total length", query.keys.iter().map(Bytes::len).sum(), limits::PART_BYTES)?;
    within("the number of steps", query.program.steps.len(), limits::PROGRAM_STEPS)
}

pub fn keys<'a>(db: u32, keys: impl IntoIterator<Item = &'a Bytes>) -> Result<(), Error> {
    if db >= limits::DATABASES {
        return Err(Error::invalid("DB index is out of range"));
    }
    keys.into_iter().try_for_each(|key| within("a key's length", key.len(), limits::KEY_BYTES))
}

fn command(command: &Command) -> Result<(), Error> {
    keys(command.db, [&command.key])?;
    match &command.op {
        Some(Op::BitField(fields)) => items(fields.ops.len()),
        Some(Op::GetBits(bits) | Op::ResolveOffsets(bits)) => items(bits.offsets.len()),
        Some(Op::SetBits(bits)) => items(bits.offsets.len()),
        Some(Op::Claim(claim)) => items(claim.count as usize),
        Some(Op::AssignNames(list) | Op::FindNames(list) | Op::ForgetNames(list)) => names(&list.names),
        _ => command.sources().into_iter().try_for_each(|source| match &source.from {
            Some(source::From::Raw(bytes)) if bytes.len() > limits::VALUE_BYTES => Err(Error::TooLong),
            _ => Ok(()),
        }),
    }
}

fn names(names: &[Bytes]) -> Result<(), Error> {
    items(names.len())?;
    names.iter().try_for_each(|name| within("a name's length", name.len(), limits::NAME_BYTES))
}

fn items(count: usize) -> Result<(), Error> {
    within("the number of items in one command", count, limits::ITEMS)
}

pub fn within(what: &'static str, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit { Err(Error::OverLimit { what, limit }) } else { Ok(()) }
}
