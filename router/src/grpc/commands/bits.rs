//! The commands of `bits.proto`.

use bitshard_core::{
    Expiry, Offset,
    command::{self as op, FieldAction, FieldOp, FieldType, Span},
    evaluation::StoreGoal,
    request::{Reply, Request},
};
use bitshard_proto::v1::{field_operation::Change, *};
use bitshard_query::BitOp;
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{Scope, at_most, identified, known, offset, offsets, require},
    replies::respond,
};
use crate::grpc::limits::RESPONSE_ITEMS;

pub fn set_bit(request: SetBitRequest) -> Result<(Request, impl Finish<SetBitResponse>)> {
    let op = op::SetBit { offset: offset(request.offset)?, value: request.value };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|previous| SetBitResponse { previous })))
}

pub fn get_bit(request: GetBitRequest) -> Result<(Request, impl Finish<GetBitResponse>)> {
    let op = op::GetBit(offset(request.offset)?);
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, respond(|value| GetBitResponse { value })))
}

pub fn bit_count(request: BitCountRequest) -> Result<(Request, impl Finish<BitCountResponse>)> {
    let op = op::BitCount { span: span(request.range)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, respond(|count| BitCountResponse { count })))
}

pub fn bit_pos(request: BitPosRequest) -> Result<(Request, impl Finish<BitPosResponse>)> {
    let op = op::BitPos { bit: request.value, span: span(request.range)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, respond(|offset: i64| BitPosResponse { offset: offset.try_into().ok() })))
}

pub fn bit_field(request: BitFieldRequest) -> Result<(Request, impl Finish<BitFieldResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, fields(request.operations)?)?;
    Ok((identified(request.request_id, command)?, respond(field_results)))
}

pub fn bit_field_ro(request: BitFieldRoRequest) -> Result<(Request, impl Finish<BitFieldResponse>)> {
    let only_reads = request.operations.iter().all(|operation| operation.change.is_none());
    require(only_reads, || "BitFieldRo cannot set or increment: use BitField")?;
    let command = Scope::new(request.database, request.encoding)?.command(request.key, fields(request.operations)?)?;
    Ok((command, respond(field_results)))
}

pub fn bit_op(request: BitOpRequest) -> Result<(Request, impl Finish<BitOpResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let op = match known("op", request.op)? {
        Operator::Unspecified => return Err(Status::invalid_argument("op is required, such as OPERATOR_OR")),
        Operator::And => BitOp::And,
        Operator::Or => BitOp::Or,
        Operator::Xor => BitOp::Xor,
        Operator::Not => BitOp::Not,
        Operator::Diff => BitOp::Diff,
        Operator::Diff1 => BitOp::Diff1,
        Operator::Andor => BitOp::AndOr,
        Operator::One => BitOp::One,
    };
    let query = op.query(scope.db, scope.all(request.sources)?)?;
    let destination = scope.bytes(request.destination)?;
    let store = Request::Store { query, destination, goal: StoreGoal { expiry: Expiry::Never, reply_count: false } };
    Ok((identified(request.request_id, store)?, respond(|length| BitOpResponse { length })))
}

pub fn set_bits(request: SetBitsRequest) -> Result<(Request, impl Finish<SetBitsResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let op = op::SetBits {
        ids: scope.id_space(request.dictionary)?,
        ..op::SetBits::new(offsets(request.offsets)?, request.value)
    };
    let command = scope.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|changed| SetBitsResponse { changed })))
}

pub fn get_bits(request: GetBitsRequest) -> Result<(Request, impl Finish<GetBitsResponse>)> {
    let op = op::GetBits { offsets: offsets(request.offsets)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, respond(|bits: Vec<u64>| GetBitsResponse { values: bits.into_iter().map(|bit| bit == 1).collect() })))
}

pub fn set_bit_range(request: SetBitRangeRequest) -> Result<(Request, impl Finish<SetBitRangeResponse>)> {
    let SetBitRangeRequest { first, last, .. } = request;
    let backwards = || Status::invalid_argument(format!("the range is backwards: first is {first} and last is {last}"));
    let op = op::FillBits::new(offset(first)?, offset(last)?, request.value).ok_or_else(backwards)?;
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|changed| SetBitRangeResponse { changed })))
}

pub fn list_bits(request: ListBitsRequest) -> Result<(Request, impl Finish<ListBitsResponse>)> {
    at_most("limit", request.limit.unwrap_or(0) as usize, RESPONSE_ITEMS)?;
    // One more than a response may hold shows whether "all of them" fit.
    let limit = Some(request.limit.unwrap_or(RESPONSE_ITEMS as u64 + 1));
    let op = op::ListBits { bit: !request.zeros, span: span(request.range)?, limit };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, |reply: Reply| match reply.expect::<Vec<u64>>()? {
        offsets if offsets.len() <= RESPONSE_ITEMS => Ok(ListBitsResponse { offsets }),
        _ => Err(Status::out_of_range(format!(
            "there are over {RESPONSE_ITEMS} offsets: give a limit, or use QueryList"
        ))),
    }))
}

pub fn claim(request: ClaimRequest) -> Result<(Request, impl Finish<ClaimResponse>)> {
    let (count, capacity) = (request.count.unwrap_or(1), request.capacity.unwrap_or(Offset::COUNT));
    at_most("count", count as usize, RESPONSE_ITEMS)?;
    let count = count.try_into().map_err(|_| Status::invalid_argument("count must be at least 1"))?;
    at_most("capacity", capacity as usize, Offset::COUNT as usize)?;
    let op = op::Claim { count, capacity };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    let response = |claimed: Option<Vec<u64>>| ClaimResponse { offsets: claimed.unwrap_or_default() };
    Ok((identified(request.request_id, command)?, respond(response)))
}

fn span(range: Option<Range>) -> Result<Option<Span>> {
    let Some(Range { start, end, unit }) = range else { return Ok(None) };
    let unit = if known::<Unit>("unit", unit)? == Unit::Bit { op::Unit::Bit } else { op::Unit::Byte };
    Ok(Some(Span { start, end, unit }))
}

fn fields(operations: Vec<FieldOperation>) -> Result<Vec<FieldOp>> {
    at_most("the number of operations", operations.len(), RESPONSE_ITEMS)?;
    operations.into_iter().map(field).collect()
}

fn field(operation: FieldOperation) -> Result<FieldOp> {
    let FieldOperation { signed, bits, .. } = operation;
    let kind = FieldType::new(signed, bits).ok_or_else(|| {
        Status::invalid_argument(format!(
            "a field cannot have {bits} bits: it has 1 to 64 if signed, otherwise 1 to 63"
        ))
    })?;
    let stride = if operation.offset_in_fields { bits.into() } else { 1 };
    let overflow = match known("overflow", operation.overflow)? {
        Overflow::Wrap => op::Overflow::Wrap,
        Overflow::Sat => op::Overflow::Saturate,
        Overflow::Fail => op::Overflow::Fail,
    };
    let action = match operation.change {
        None => FieldAction::Get,
        Some(Change::Set(value)) => FieldAction::Set(value),
        Some(Change::Increment(by)) => FieldAction::Add(by),
    };
    let offset = offset(operation.offset.saturating_mul(stride))?;
    Ok(FieldOp { kind, offset, overflow, action })
}

fn field_results(values: Vec<Option<i64>>) -> BitFieldResponse {
    BitFieldResponse { results: values.into_iter().map(|value| FieldResult { value }).collect() }
}
