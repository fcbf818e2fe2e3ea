//! The commands of `dictionaries.proto`.

use bitshard_proto::{
    internal::{Aspect, GetBits, NameList, command::Op},
    v1::*,
};
use tonic::Result;

use super::{
    Finish,
    arguments::{Scope, at_most, identified, offsets},
    replies::{self, count, unexpected},
};
use crate::{
    dispatch::{Reply, Request},
    grpc::limits::RESPONSE_ITEMS,
};

pub fn assign_names(request: AssignNamesRequest) -> Result<(Request, impl Finish<AssignNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let command = scope.command(request.dictionary, Op::AssignNames(name_list(scope, request.names)?))?;
    Ok((identified(request.request_id, command)?, |reply| {
        Ok(AssignNamesResponse { offsets: replies::offsets(reply)? })
    }))
}

pub fn find_names(request: FindNamesRequest) -> Result<(Request, impl Finish<FindNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let command = scope.command(request.dictionary, Op::FindNames(name_list(scope, request.names)?))?;
    Ok((command, |reply| {
        let found = |offset: Option<i64>| FoundName { offset: offset.map(|offset| offset as u64) };
        Ok(FindNamesResponse { results: replies::integers(reply)?.into_iter().map(found).collect() })
    }))
}

pub fn resolve_offsets(request: ResolveOffsetsRequest) -> Result<(Request, impl Finish<ResolveOffsetsResponse>)> {
    at_most("the number of offsets", request.offsets.len(), RESPONSE_ITEMS)?;
    let op = Op::ResolveOffsets(GetBits { offsets: offsets(request.offsets)? });
    let command = Scope::new(request.database, request.encoding)?.command(request.dictionary, op)?;
    Ok((command, |reply| {
        let Reply::Names(names) = reply else { return Err(unexpected()) };
        Ok(ResolveOffsetsResponse { names: names.into_iter().map(replies::name).collect() })
    }))
}

pub fn mark_names(request: MarkNamesRequest) -> Result<(Request, impl Finish<MarkNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let mark = Request::MarkNames {
        db: scope.db,
        dictionary: scope.bytes(request.dictionary)?,
        key: scope.bytes(request.key)?,
        names: scope.all(request.names)?,
        value: request.value,
    };
    Ok((identified(request.request_id, mark)?, count(|changed| MarkNamesResponse { changed })))
}

pub fn forget_names(request: ForgetNamesRequest) -> Result<(Request, impl Finish<ForgetNamesResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let forget = Request::ForgetNames {
        db: scope.db,
        dictionary: scope.bytes(request.dictionary)?,
        names: scope.all(request.names)?,
        clear: scope.optional(request.clear_pattern)?,
    };
    Ok((identified(request.request_id, forget)?, count(|forgotten| ForgetNamesResponse { forgotten })))
}

pub fn count_names(request: CountNamesRequest) -> Result<(Request, impl Finish<CountNamesResponse>)> {
    let op = Op::Inspect(Aspect::Names.into());
    let command = Scope::new(request.database, request.encoding)?.command(request.dictionary, op)?;
    Ok((command, count(|count| CountNamesResponse { count })))
}

fn name_list(scope: Scope, names: Vec<String>) -> Result<NameList> {
    at_most("the number of names", names.len(), RESPONSE_ITEMS)?;
    Ok(NameList { names: scope.all(names)? })
}
