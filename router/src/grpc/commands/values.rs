//! The commands of `values.proto`. Their streaming forms use these functions too.

use bitshard_proto::{
    internal::{self, Aspect, Empty, Expiry, Put, Source, WriteRange, command::Op, put},
    limits::VALUE_BYTES,
    v1::{set_request::Condition, *},
};
use bytes::Bytes;
use tonic::Result;

use super::{
    Finish,
    arguments::{Scope, identified, positive_expiry, require},
    replies::{self, applied, count},
    too_large,
};
use crate::{
    dispatch::{Reply, Request},
    grpc::limits::RESPONSE_BYTES,
};

pub fn get(request: GetRequest) -> Result<(Request, impl Finish<GetResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Op::Get(Empty {}))?;
    Ok((command, |reply| Ok(GetResponse { value: small_value(reply)? })))
}

pub fn get_range(request: GetRangeRequest) -> Result<(Request, impl Finish<GetRangeResponse>)> {
    let op = Op::GetRange(internal::GetRange { start: request.start, end: request.end });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, |reply| Ok(GetRangeResponse { value: small_value(reply)?.unwrap_or_default() })))
}

pub fn set(request: SetRequest) -> Result<(Request, impl Finish<SetResponse>)> {
    Ok((put(request, false)?, applied(|applied| SetResponse { applied })))
}

pub fn get_set(request: SetRequest) -> Result<(Request, impl Finish<GetResponse>)> {
    Ok((put(request, true)?, |reply| Ok(GetResponse { value: replies::blocks(reply)?.map(join) })))
}

pub fn set_range(request: SetRangeRequest) -> Result<(Request, impl Finish<SetRangeResponse>)> {
    // All offsets from there on have the same outcome, and this one cannot overflow.
    let op = write_range(Some(request.offset.min(VALUE_BYTES as u64)), request.value);
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, count(|length| SetRangeResponse { length })))
}

pub fn append(request: AppendRequest) -> Result<(Request, impl Finish<AppendResponse>)> {
    let op = write_range(None, request.value);
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, count(|length| AppendResponse { length })))
}

pub fn str_len(request: StrLenRequest) -> Result<(Request, impl Finish<StrLenResponse>)> {
    let op = Op::Inspect(Aspect::Length.into());
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, count(|length| StrLenResponse { length })))
}

fn put(request: SetRequest, get: bool) -> Result<Request> {
    require(!request.keep_ttl || request.expiry.is_none(), || "give expiry or keep_ttl, not both")?;
    let expiry = if request.keep_ttl { Some(Expiry::KEEP) } else { positive_expiry(request.expiry)? };
    let condition = request.condition.and_then(|condition| match condition {
        Condition::IfMissing(on) => on.then_some(put::Condition::IfMissing(Empty {})),
        Condition::IfPresent(on) => on.then_some(put::Condition::IfPresent(Empty {})),
        Condition::IfEqual(value) => Some(put::Condition::IfEqual(Source::raw(value))),
        Condition::IfNotEqual(value) => Some(put::Condition::IfNotEqual(Source::raw(value))),
        Condition::IfDigestEqual(digest) => Some(put::Condition::IfDigestEqual(digest.into())),
        Condition::IfDigestNotEqual(digest) => Some(put::Condition::IfDigestNotEqual(digest.into())),
    });
    let op = Op::Put(Box::new(Put { source: Some(Source::raw(request.value)), expiry, get, condition }));
    identified(request.request_id, Scope::new(request.database, request.encoding)?.command(request.key, op)?)
}

fn write_range(at_byte: Option<u64>, value: Bytes) -> Op {
    Op::WriteRange(Box::new(WriteRange { at_byte, source: Some(Source::raw(value)) }))
}

/// A value that fits one response.
fn small_value(reply: Reply) -> Result<Option<Bytes>> {
    let blocks = replies::blocks(reply)?;
    if blocks.iter().flatten().map(Bytes::len).sum::<usize>() > RESPONSE_BYTES {
        return Err(too_large("use GetStream"));
    }
    Ok(blocks.map(join))
}

fn join(blocks: Vec<Bytes>) -> Bytes {
    <[Bytes; 1]>::try_from(blocks).map_or_else(|blocks| blocks.concat().into(), |[only]| only)
}
