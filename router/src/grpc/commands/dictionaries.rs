//! The commands of `dictionaries.proto`.

use bitshard_core::{
    IdSpace,
    command::{self as op, Inspect},
    request::{self, Clear, Forgotten, Request},
};
use bitshard_proto::v1::*;
use bytes::Bytes;
use tonic::Result;

use super::{
    Finish,
    arguments::{Scope, at_most, identified, offsets},
    replies::{self, respond},
};
use crate::grpc::limits::RESPONSE_ITEMS;

pub fn assign_names(request: AssignNamesRequest) -> Result<(Request, impl Finish<AssignNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let command = scope.command(request.dictionary, op::AssignNames { names: names(scope, request.names)? })?;
    Ok((identified(request.request_id, command)?, respond(|offsets| AssignNamesResponse { offsets })))
}

pub fn find_names(request: FindNamesRequest) -> Result<(Request, impl Finish<FindNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let command = scope.command(request.dictionary, op::FindNames { names: names(scope, request.names)? })?;
    let response = |offsets: Vec<Option<i64>>| {
        let found = |offset: Option<i64>| FoundName { offset: offset.map(|offset| offset as u64) };
        FindNamesResponse { results: offsets.into_iter().map(found).collect() }
    };
    Ok((command, respond(response)))
}

pub fn resolve_offsets(request: ResolveOffsetsRequest) -> Result<(Request, impl Finish<ResolveOffsetsResponse>)> {
    at_most("the number of offsets", request.offsets.len(), RESPONSE_ITEMS)?;
    let op = op::ResolveOffsets { offsets: offsets(request.offsets)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.dictionary, op)?;
    let response = |names: Vec<_>| ResolveOffsetsResponse { names: names.into_iter().map(replies::name).collect() };
    Ok((command, respond(response)))
}

pub fn mark_names(request: MarkNamesRequest) -> Result<(Request, impl Finish<MarkNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let mark = Request::MarkNames {
        dictionary: scope.key(request.dictionary)?,
        key: scope.key(request.key)?,
        names: scope.all(request.names)?,
        value: request.value,
    };
    Ok((identified(request.request_id, mark)?, respond(|changed| MarkNamesResponse { changed })))
}

pub fn forget_names(request: ForgetNamesRequest) -> Result<(Request, impl Finish<ForgetNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let forget = Request::ForgetNames {
        dictionary: scope.key(request.dictionary)?,
        names: scope.all(request.names)?,
        clear: scope.optional(request.clear_pattern)?.map_or(Clear::Nowhere, Clear::Matching),
        is_dry_run: false,
    };
    let response = |done: Forgotten| ForgetNamesResponse { forgotten: done.names };
    Ok((identified(request.request_id, forget)?, respond(response)))
}

pub fn erase_names(request: EraseNamesRequest) -> Result<(Request, impl Finish<EraseNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let forget = Request::ForgetNames {
        dictionary: scope.key(request.dictionary)?,
        names: scope.all(request.names)?,
        clear: scope.optional(request.clear_pattern)?.map_or(Clear::Everywhere, Clear::Matching),
        is_dry_run: request.dry_run,
    };
    let list = |list: request::KeyList| KeyList { count: list.count, keys: replies::names(list.keys) };
    let response = move |done: Forgotten| EraseNamesResponse {
        forgotten: done.names,
        offsets: done.offsets.into_iter().take(RESPONSE_ITEMS).map(u64::from).collect(),
        cleared: Some(list(done.cleared)),
        passed_over: Some(list(done.passed_over)),
    };
    Ok((identified(request.request_id, forget)?, respond(response)))
}

pub fn attach_dictionary(request: AttachDictionaryRequest) -> Result<(Request, impl Finish<AttachDictionaryResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (dictionary, pattern) = (scope.key(request.dictionary)?, scope.bytes(request.pattern)?);
    let attach = Request::Attach { dictionary, pattern, detach: request.detach };
    Ok((attach, respond(|changed| AttachDictionaryResponse { changed })))
}

pub fn key_dictionaries(request: KeyDictionariesRequest) -> Result<(Request, impl Finish<KeyDictionariesResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op::GetIdSpace)?;
    let response = |ids: Option<IdSpace>| KeyDictionariesResponse {
        raw: ids.as_ref().is_some_and(IdSpace::is_raw),
        dictionaries: replies::names(ids.unwrap_or_default().dictionaries().to_vec()),
    };
    Ok((command, respond(response)))
}

pub fn count_names(request: CountNamesRequest) -> Result<(Request, impl Finish<CountNamesResponse>)> {
    let op = Inspect::Names;
    let command = Scope::new(request.database, request.encoding)?.command(request.dictionary, op)?;
    Ok((command, respond(|count| CountNamesResponse { count })))
}

fn names(scope: Scope, names: Vec<String>) -> Result<Vec<Bytes>> {
    at_most("the number of names", names.len(), RESPONSE_ITEMS)?;
    scope.all(names)
}
