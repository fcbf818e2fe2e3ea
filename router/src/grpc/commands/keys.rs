//! The commands of `keys.proto`.

use bitshard_proto::{
    internal::{self, Aspect, Empty, command::Op},
    v1::*,
};
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{self, Scope, database, identified, require},
    replies::{self, applied, count, flag, integer, unexpected},
};
use crate::dispatch::{Reply, Request};

/// How many keys a scan looks at when the client does not say.
const SCAN_COUNT: u32 = 1000;
/// The answer of `Aspect::Ttl` and `Aspect::Deadline` for a missing key.
const MISSING: i64 = -2;

pub fn delete(request: DeleteRequest) -> Result<(Request, impl Finish<DeleteResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let delete = Request::Delete { db: scope.db, keys: scope.all(request.keys)? };
    Ok((identified(request.request_id, delete)?, count(|deleted| DeleteResponse { deleted })))
}

pub fn exists(request: ExistsRequest) -> Result<(Request, impl Finish<ExistsResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    Ok((Request::Exists { db: scope.db, keys: scope.all(request.keys)? }, count(|count| ExistsResponse { count })))
}

pub fn rename(request: RenameRequest) -> Result<(Request, impl Finish<RenameResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (source, destination) = (scope.bytes(request.source)?, scope.bytes(request.destination)?);
    let rename = Request::Rename { db: scope.db, source, destination, replace: !request.if_missing };
    Ok((identified(request.request_id, rename)?, flag(|renamed| RenameResponse { renamed })))
}

pub fn copy(request: CopyRequest) -> Result<(Request, impl Finish<CopyResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (source, destination) = (scope.bytes(request.source)?, scope.bytes(request.destination)?);
    let destination_db = database(request.destination_database.unwrap_or(scope.db))?;
    require(destination_db != scope.db || destination != source, || "source and destination objects are the same")?;
    let copy = Request::Copy { db: scope.db, source, destination_db, destination, replace: request.replace };
    Ok((identified(request.request_id, copy)?, flag(|copied| CopyResponse { copied })))
}

pub fn r#type(request: TypeRequest) -> Result<(Request, impl Finish<TypeResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, inspect(Aspect::Kind))?;
    Ok((command, |reply| match reply {
        Reply::Kind(kind) => Ok(TypeResponse { kind: replies::kind(kind).into() }),
        Reply::Nil => Ok(TypeResponse { kind: Kind::Unspecified.into() }),
        _ => Err(unexpected()),
    }))
}

pub fn expire(request: ExpireRequest) -> Result<(Request, impl Finish<ExpireResponse>)> {
    let ExpireRequest { if_none, if_some, if_later, if_earlier, .. } = request;
    require(!(if_none && (if_some || if_later || if_earlier)), || "if_none goes with no other condition")?;
    require(!(if_later && if_earlier), || "give if_later or if_earlier, not both")?;
    let expiry = arguments::expiry(request.expiry.ok_or_else(|| Status::invalid_argument("expiry is required"))?)?;
    let op = Op::Expire(internal::Expire { expiry: Some(expiry), if_none, if_some, if_later, if_earlier });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, flag(|applied| ExpireResponse { applied })))
}

pub fn ttl(request: TtlRequest) -> Result<(Request, impl Finish<TtlResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, inspect(Aspect::Ttl))?;
    Ok((command, integer(|ms| TtlResponse { exists: ms != MISSING, ttl_ms: (ms >= 0).then_some(ms) })))
}

pub fn expire_time(request: ExpireTimeRequest) -> Result<(Request, impl Finish<ExpireTimeResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, inspect(Aspect::Deadline))?;
    Ok((command, integer(|ms| ExpireTimeResponse { exists: ms != MISSING, at_unix_ms: (ms >= 0).then_some(ms) })))
}

pub fn persist(request: PersistRequest) -> Result<(Request, impl Finish<PersistResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Op::Persist(Empty {}))?;
    Ok((identified(request.request_id, command)?, flag(|applied| PersistResponse { applied })))
}

pub fn memory_usage(request: MemoryUsageRequest) -> Result<(Request, impl Finish<MemoryUsageResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, inspect(Aspect::Memory))?;
    Ok((command, |reply| match reply {
        Reply::Integer(bytes) => Ok(MemoryUsageResponse { memory_bytes: Some(bytes as u64) }),
        Reply::Nil => Ok(MemoryUsageResponse { memory_bytes: None }),
        _ => Err(unexpected()),
    }))
}

pub fn scan(request: ScanRequest) -> Result<(Request, impl Finish<ScanResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let scan = Request::Scan {
        db: scope.db,
        cursor: request.cursor,
        count: if request.count == 0 { SCAN_COUNT } else { request.count },
        pattern: scope.optional(request.pattern)?,
        kind: arguments::kind(request.kind)?,
    };
    Ok((scan, |reply| {
        let Reply::Keys { cursor, keys } = reply else { return Err(unexpected()) };
        let (keys, binary_keys) = replies::split_keys(keys);
        Ok(ScanResponse { cursor, keys, binary_keys })
    }))
}

pub fn db_size(request: DbSizeRequest) -> Result<(Request, impl Finish<DbSizeResponse>)> {
    Ok((Request::DbSize { db: database(request.database)? }, count(|keys| DbSizeResponse { keys })))
}

pub fn flush_db(request: FlushDbRequest) -> Result<(Request, impl Finish<FlushDbResponse>)> {
    let flush = Request::Flush { db: Some(database(request.database)?) };
    Ok((identified(request.request_id, flush)?, applied(|_| FlushDbResponse {})))
}

pub fn flush_all(request: FlushAllRequest) -> Result<(Request, impl Finish<FlushAllResponse>)> {
    Ok((identified(request.request_id, Request::Flush { db: None })?, applied(|_| FlushAllResponse {})))
}

fn inspect(aspect: Aspect) -> Op {
    Op::Inspect(aspect.into())
}
