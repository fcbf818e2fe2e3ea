//! The commands of `keys.proto`.

use bitshard_core::{
    Key, UnixMs,
    command::{self as op, Inspect},
    limits::{KEY_BYTES, SORTED_KEYS},
    request::{Blocks, KeyPage, Request},
    scan::Scan,
};
use bitshard_proto::v1::*;
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{self, Scope, database, identified, require},
    replies::{self, respond},
};

/// How many keys a scan looks at when the client does not say.
const SCAN_COUNT: u32 = 1000;
const LIST_COUNT: u32 = 100;
/// The answer of `Inspect::Ttl` and `Inspect::Deadline` for a missing key.
const MISSING: i64 = -2;

pub fn delete(request: DeleteRequest) -> Result<(Request, impl Finish<DeleteResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let delete = Request::Delete(scope.keys(request.keys)?);
    Ok((identified(request.request_id, delete)?, respond(|deleted| DeleteResponse { deleted })))
}

pub fn exists(request: ExistsRequest) -> Result<(Request, impl Finish<ExistsResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    Ok((Request::Exists(scope.keys(request.keys)?), respond(|count| ExistsResponse { count })))
}

pub fn rename(request: RenameRequest) -> Result<(Request, impl Finish<RenameResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (source, destination) = (scope.key(request.source)?, scope.key(request.destination)?);
    let rename = Request::Rename { source, destination, replace: !request.if_missing };
    Ok((identified(request.request_id, rename)?, respond(|renamed| RenameResponse { renamed })))
}

pub fn copy(request: CopyRequest) -> Result<(Request, impl Finish<CopyResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (source, destination) = (scope.key(request.source)?, scope.bytes(request.destination)?);
    let destination = Key::new(database(request.destination_database.unwrap_or(request.database))?, destination);
    require(destination != source, || "source and destination objects are the same")?;
    let copy = Request::Copy { source, destination, replace: request.replace };
    Ok((identified(request.request_id, copy)?, respond(|copied| CopyResponse { copied })))
}

pub fn r#type(request: TypeRequest) -> Result<(Request, impl Finish<TypeResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Inspect::Kind)?;
    Ok((
        command,
        respond(|kind: Option<_>| TypeResponse { kind: kind.map_or(Kind::Unspecified, replies::kind).into() }),
    ))
}

pub fn expire(request: ExpireRequest, now: UnixMs) -> Result<(Request, impl Finish<ExpireResponse>)> {
    let ExpireRequest { if_none, if_some, if_later, if_earlier, .. } = request;
    require(!(if_none && (if_some || if_later || if_earlier)), || "if_none goes with no other condition")?;
    require(!(if_later && if_earlier), || "give if_later or if_earlier, not both")?;
    let expiry = request.expiry.ok_or_else(|| Status::invalid_argument("expiry is required"))?;
    let op = op::Expire { expiry: arguments::expiry(expiry, now)?, if_none, if_some, if_later, if_earlier };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|applied| ExpireResponse { applied })))
}

pub fn ttl(request: TtlRequest) -> Result<(Request, impl Finish<TtlResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Inspect::Ttl)?;
    Ok((command, respond(|ms: i64| TtlResponse { exists: ms != MISSING, ttl_ms: (ms >= 0).then_some(ms) })))
}

pub fn expire_time(request: ExpireTimeRequest) -> Result<(Request, impl Finish<ExpireTimeResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Inspect::Deadline)?;
    Ok((command, respond(|ms: i64| ExpireTimeResponse { exists: ms != MISSING, at_unix_ms: (ms >= 0).then_some(ms) })))
}

pub fn persist(request: PersistRequest) -> Result<(Request, impl Finish<PersistResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op::Persist)?;
    Ok((identified(request.request_id, command)?, respond(|applied| PersistResponse { applied })))
}

pub fn memory_usage(request: MemoryUsageRequest) -> Result<(Request, impl Finish<MemoryUsageResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Inspect::Memory)?;
    Ok((command, respond(|memory_bytes| MemoryUsageResponse { memory_bytes })))
}

pub fn scan(request: ScanRequest) -> Result<(Request, impl Finish<ScanResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let scan = Scan {
        cursor: request.cursor,
        count: if request.count == 0 { SCAN_COUNT } else { request.count },
        pattern: scope.optional(request.pattern)?,
        kind: arguments::kind(request.kind)?,
        ..Scan::default()
    };
    let response = |KeyPage { cursor, keys }| {
        let (keys, binary_keys) = replies::split_keys(keys);
        ScanResponse { cursor, keys, binary_keys }
    };
    Ok((Request::Scan(scope.db, scan), respond(response)))
}

pub fn list_keys(request: ListKeysRequest) -> Result<(Request, impl Finish<ListKeysResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    arguments::at_most("limit", request.limit as usize, SORTED_KEYS)?;
    // No name lies between a key and itself with a zero after it.
    let from = scope.optional(request.after)?.map_or(Vec::new(), |after| [&after[..], &[0]].concat());
    arguments::at_most("the length of after", from.len().saturating_sub(1), KEY_BYTES)?;
    let scan = Scan {
        count: if request.limit == 0 { LIST_COUNT } else { request.limit },
        pattern: scope.optional(request.pattern)?,
        kind: arguments::kind(request.kind)?,
        sorted_from: Some(from.into()),
        ..Scan::default()
    };
    let response = |KeyPage { cursor: matching, keys }| ListKeysResponse { keys: replies::names(keys), matching };
    Ok((Request::Scan(scope.db, scan), respond(response)))
}

pub fn db_size(request: DbSizeRequest) -> Result<(Request, impl Finish<DbSizeResponse>)> {
    Ok((Request::DbSize(database(request.database)?), respond(|keys| DbSizeResponse { keys })))
}

pub fn random_key(request: RandomKeyRequest) -> Result<(Request, impl Finish<RandomKeyResponse>)> {
    let response = |key: Option<Blocks>| RandomKeyResponse { key: key.map(|key| replies::name(Some(key.join()))) };
    Ok((Request::RandomKey(database(request.database)?), respond(response)))
}

pub fn move_key(request: MoveKeyRequest) -> Result<(Request, impl Finish<MoveKeyResponse>)> {
    let key = Scope::new(request.database, request.encoding)?.key(request.key)?;
    let command = op::CopyFrom::moving(key, database(request.destination_database)?)?;
    let response = |moved: Option<bool>| MoveKeyResponse { moved: moved == Some(true) };
    Ok((identified(request.request_id, command.into())?, respond(response)))
}

pub fn swap_db(request: SwapDbRequest) -> Result<(Request, impl Finish<SwapDbResponse>)> {
    let swap = Request::SwapDatabases(database(request.database)?, database(request.other_database)?);
    Ok((identified(request.request_id, swap)?, respond(|()| SwapDbResponse {})))
}

pub fn flush_db(request: FlushDbRequest) -> Result<(Request, impl Finish<FlushDbResponse>)> {
    let flush = Request::Flush(Some(database(request.database)?));
    Ok((identified(request.request_id, flush)?, respond(|()| FlushDbResponse {})))
}

pub fn flush_all(request: FlushAllRequest) -> Result<(Request, impl Finish<FlushAllResponse>)> {
    Ok((identified(request.request_id, Request::Flush(None))?, respond(|()| FlushAllResponse {})))
}
