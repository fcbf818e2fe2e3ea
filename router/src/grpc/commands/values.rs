//! The commands of `values.proto`. Their streaming forms use these functions too.

use bitshard_core::{
    Expiry, UnixMs,
    command::{self as op, Beyond, DeleteIf, GetAndExpire, Increment, Inspect, Put, WriteRange},
    limits::VALUE_BYTES,
    request::{Blocks, Outcome, Presence, Reply, Request},
    source::Source,
};
use bitshard_proto::v1::{self, set_request::Condition, *};
use bytes::Bytes;
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{Scope, identified, positive_expiry, require},
    replies::respond,
    too_large,
};
use crate::grpc::limits::RESPONSE_BYTES;

pub fn get(request: GetRequest) -> Result<(Request, impl Finish<GetResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op::Get)?;
    Ok((command, |reply| Ok(GetResponse { value: small_value(reply)? })))
}

pub fn get_range(request: GetRangeRequest) -> Result<(Request, impl Finish<GetRangeResponse>)> {
    let op = op::GetRange { start: request.start, end: request.end };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, |reply| Ok(GetRangeResponse { value: small_value(reply)?.unwrap_or_default() })))
}

pub fn set(request: SetRequest, now: UnixMs) -> Result<(Request, impl Finish<SetResponse>)> {
    Ok((put(request, false, now)?, respond(|ok: Option<()>| SetResponse { applied: ok.is_some() })))
}

pub fn get_set(request: SetRequest, now: UnixMs) -> Result<(Request, impl Finish<GetResponse>)> {
    Ok((put(request, true, now)?, respond(old_value)))
}

pub fn set_range(request: SetRangeRequest) -> Result<(Request, impl Finish<SetRangeResponse>)> {
    // Every offset from the limit on has the same outcome, and adding a value's length to the limit cannot overflow.
    let op = WriteRange { at_byte: Some(request.offset.min(VALUE_BYTES as u64)), source: Source::Raw(request.value) };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|length| SetRangeResponse { length })))
}

pub fn append(request: AppendRequest) -> Result<(Request, impl Finish<AppendResponse>)> {
    let op = WriteRange { at_byte: None, source: Source::Raw(request.value) };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|length| AppendResponse { length })))
}

pub fn get_many(request: GetManyRequest) -> Result<(Request, impl Finish<GetManyResponse>)> {
    let keys = Scope::new(request.database, request.encoding)?.keys(request.keys)?;
    let finish = |reply: Reply| {
        let values = reply.expect::<Vec<Outcome>>()?.into_iter();
        // The only error is that of a key which is no bitmap.
        let values = values.map(|value| value.unwrap_or(Reply::Nil).expect::<Option<Blocks>>());
        let values = values.collect::<Result<Vec<_>, _>>()?;
        if values.iter().flatten().map(Blocks::expanded_len).sum::<usize>() > RESPONSE_BYTES {
            return Err(too_large("ask for fewer keys, or use GetStream"));
        }
        Ok(GetManyResponse {
            values: values.iter().map(|value| GetResponse { value: value.as_ref().map(Blocks::join) }).collect(),
        })
    };
    Ok((Request::GetMany(keys), finish))
}

pub fn set_many(request: SetManyRequest, now: UnixMs) -> Result<(Request, impl Finish<SetManyResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let pairs = request.pairs.into_iter().map(|pair| Ok((scope.key(pair.key)?, pair.value))).collect::<Result<_>>()?;
    require(!(request.if_all_missing && request.if_all_present), || "give if_all_missing or if_all_present, not both")?;
    let only_if =
        request.if_all_missing.then_some(Presence::Missing).or(request.if_all_present.then_some(Presence::Present));
    let set = Request::SetMany { pairs, expiry: new_expiry(request.expiry, request.keep_ttl, now)?, only_if };
    Ok((identified(request.request_id, set)?, respond(|applied| SetManyResponse { applied })))
}

pub fn str_len(request: StrLenRequest) -> Result<(Request, impl Finish<StrLenResponse>)> {
    let op = Inspect::Length;
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, respond(|length| StrLenResponse { length })))
}

pub fn incr_by(request: IncrByRequest) -> Result<(Request, impl Finish<IncrByResponse>)> {
    let op = op::IncrBy { increment: request.increment.unwrap_or(1) };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|value| IncrByResponse { value })))
}

pub fn incr_by_float(request: IncrByFloatRequest) -> Result<(Request, impl Finish<IncrByFloatResponse>)> {
    let op = Increment::float(request.increment.into());
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|[value, _]: [String; 2]| IncrByFloatResponse { value })))
}

pub fn incr_ex(request: IncrExRequest, now: UnixMs) -> Result<(Request, impl Finish<IncrExResponse>)> {
    let digits = |number: i64| Bytes::from(number.to_string());
    let op = Increment {
        is_float: false,
        by: digits(request.increment.unwrap_or(1)),
        least: request.least.map(digits),
        most: request.most.map(digits),
        beyond: if request.saturate { Beyond::Saturate } else { Beyond::Skip },
        expiry: new_expiry(request.expiry, request.expiry.is_none(), now)?,
        keeps_deadline: request.keep_ttl,
    };
    require(op.check_bounds().is_ok(), || "least must not be greater than most")?;
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|[value, added]: [i64; 2]| IncrExResponse { value, added })))
}

pub fn get_del(request: GetDelRequest) -> Result<(Request, impl Finish<GetResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, GetAndExpire::DELETE)?;
    Ok((identified(request.request_id, command)?, respond(old_value)))
}

pub fn get_ex(request: GetExRequest, now: UnixMs) -> Result<(Request, impl Finish<GetResponse>)> {
    let op = GetAndExpire { expiry: positive_expiry(request.expiry, now)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(old_value)))
}

pub fn delete_if(request: DeleteIfRequest) -> Result<(Request, impl Finish<DeleteIfResponse>)> {
    use delete_if_request::Condition::*;
    let op = match request.condition.ok_or_else(|| Status::invalid_argument("a condition is required"))? {
        IfEqual(value) => DeleteIf::value(value, false),
        IfNotEqual(value) => DeleteIf::value(value, true),
        IfDigestEqual(digest) => DeleteIf::digest(digest.into(), false),
        IfDigestNotEqual(digest) => DeleteIf::digest(digest.into(), true),
    };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|deleted| DeleteIfResponse { deleted })))
}

pub fn digest(request: DigestRequest) -> Result<(Request, impl Finish<DigestResponse>)> {
    let text = |digest: Blocks| String::from_utf8_lossy(&digest.join()).into_owned();
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op::Digest)?;
    Ok((command, respond(move |digest: Option<Blocks>| DigestResponse { digest: digest.map(text) })))
}

/// A write's response is never withheld, whatever its size.
fn old_value(old: Option<Blocks>) -> GetResponse {
    GetResponse { value: old.as_ref().map(Blocks::join) }
}

fn new_expiry(expiry: Option<v1::Expiry>, keep_ttl: bool, now: UnixMs) -> Result<Expiry> {
    require(!keep_ttl || expiry.is_none(), || "give expiry or keep_ttl, not both")?;
    if keep_ttl { Ok(Expiry::Keep) } else { positive_expiry(expiry, now) }
}

fn put(request: SetRequest, get: bool, now: UnixMs) -> Result<Request> {
    let expiry = new_expiry(request.expiry, request.keep_ttl, now)?;
    let condition = match request.condition {
        None | Some(Condition::IfMissing(false) | Condition::IfPresent(false)) => op::Condition::Always,
        Some(Condition::IfMissing(true)) => op::Condition::IfMissing,
        Some(Condition::IfPresent(true)) => op::Condition::IfPresent,
        Some(Condition::IfEqual(value)) => op::Condition::IfEqual(Source::Raw(value)),
        Some(Condition::IfNotEqual(value)) => op::Condition::IfNotEqual(Source::Raw(value)),
        Some(Condition::IfDigestEqual(digest)) => op::Condition::IfDigestEqual(digest.into()),
        Some(Condition::IfDigestNotEqual(digest)) => op::Condition::IfDigestNotEqual(digest.into()),
    };
    let op = Put { source: Source::Raw(request.value), expiry, get, condition };
    identified(request.request_id, Scope::new(request.database, request.encoding)?.command(request.key, op)?)
}

/// Returns a value that fits one response, or `None` for a missing key.
fn small_value(reply: Reply) -> Result<Option<Bytes>> {
    let Some(value) = reply.expect::<Option<Blocks>>()? else { return Ok(None) };
    if value.expanded_len() > RESPONSE_BYTES {
        return Err(too_large("use GetStream"));
    }
    Ok(Some(value.join()))
}
