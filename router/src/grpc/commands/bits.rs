//! The commands of `bits.proto`.

use bitshard_proto::{
    internal::{self, FieldOp, Span, command::Op, field_op},
    v1::{field_operation::Change, *},
};
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{Scope, at_most, identified, known, offset, offsets, require},
    replies::{self, count, flag, integer},
};
use crate::{
    bit_op::BitOp,
    dispatch::{Query, Reply, Request},
    grpc::limits::RESPONSE_ITEMS,
};

/// How many offsets there are.
const ALL_BITS: u64 = 1 << 32;

pub fn set_bit(request: SetBitRequest) -> Result<(Request, impl Finish<SetBitResponse>)> {
    let op = Op::SetBit(internal::SetBit { offset: offset(request.offset)?, value: request.value });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, flag(|previous| SetBitResponse { previous })))
}

pub fn get_bit(request: GetBitRequest) -> Result<(Request, impl Finish<GetBitResponse>)> {
    let op = Op::GetBit(offset(request.offset)?);
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, flag(|value| GetBitResponse { value })))
}

pub fn bit_count(request: BitCountRequest) -> Result<(Request, impl Finish<BitCountResponse>)> {
    let op = Op::BitCount(internal::BitCount { span: span(request.range)? });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, count(|count| BitCountResponse { count })))
}

pub fn bit_pos(request: BitPosRequest) -> Result<(Request, impl Finish<BitPosResponse>)> {
    let op = Op::BitPos(internal::BitPos { bit: request.value, span: span(request.range)? });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, integer(|offset| BitPosResponse { offset: offset.try_into().ok() })))
}

pub fn bit_field(request: BitFieldRequest) -> Result<(Request, impl Finish<BitFieldResponse>)> {
    let command = Scope::new(request.database, request.encoding)?.command(request.key, fields(request.operations)?)?;
    Ok((identified(request.request_id, command)?, field_results))
}

pub fn bit_field_ro(request: BitFieldRoRequest) -> Result<(Request, impl Finish<BitFieldResponse>)> {
    let only_reads = request.operations.iter().all(|operation| operation.change.is_none());
    require(only_reads, || "BitFieldRo cannot set or increment: use BitField")?;
    let command = Scope::new(request.database, request.encoding)?.command(request.key, fields(request.operations)?)?;
    Ok((command, field_results))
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
    let query = Query::bit_op(scope.db, op, scope.all(request.sources)?)?;
    let destination = scope.bytes(request.destination)?;
    let store = Request::Store { query, destination, expiry: None, reply_count: false };
    Ok((identified(request.request_id, store)?, count(|length| BitOpResponse { length })))
}

pub fn set_bits(request: SetBitsRequest) -> Result<(Request, impl Finish<SetBitsResponse>)> {
    let bits = internal::SetBits { offsets: offsets(request.offsets)?, value: request.value, existing_only: false };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, Op::SetBits(bits))?;
    Ok((identified(request.request_id, command)?, count(|changed| SetBitsResponse { changed })))
}

pub fn get_bits(request: GetBitsRequest) -> Result<(Request, impl Finish<GetBitsResponse>)> {
    let op = Op::GetBits(internal::GetBits { offsets: offsets(request.offsets)? });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, |reply| {
        Ok(GetBitsResponse { values: replies::integers(reply)?.into_iter().map(|bit| bit == Some(1)).collect() })
    }))
}

pub fn set_bit_range(request: SetBitRangeRequest) -> Result<(Request, impl Finish<SetBitRangeResponse>)> {
    let (first, last) = (offset(request.first)?, offset(request.last)?);
    require(first <= last, || format!("the range is backwards: first is {first} and last is {last}"))?;
    let op = Op::FillBits(internal::FillBits { first, last, value: request.value });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, count(|changed| SetBitRangeResponse { changed })))
}

pub fn list_bits(request: ListBitsRequest) -> Result<(Request, impl Finish<ListBitsResponse>)> {
    at_most("limit", request.limit.unwrap_or(0) as usize, RESPONSE_ITEMS)?;
    // One more than a response may hold shows whether "all of them" fit.
    let limit = Some(request.limit.unwrap_or(RESPONSE_ITEMS as u64 + 1));
    let op = Op::ListBits(internal::ListBits { bit: !request.zeros, span: span(request.range)?, limit });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((command, |reply| match replies::offsets(reply)? {
        offsets if offsets.len() <= RESPONSE_ITEMS => Ok(ListBitsResponse { offsets }),
        _ => Err(Status::out_of_range(format!(
            "there are over {RESPONSE_ITEMS} offsets: give a limit, or use QueryList"
        ))),
    }))
}

pub fn claim(request: ClaimRequest) -> Result<(Request, impl Finish<ClaimResponse>)> {
    let (count, capacity) = (request.count.unwrap_or(1), request.capacity.unwrap_or(ALL_BITS));
    require(count > 0, || "count must be at least 1")?;
    at_most("count", count as usize, RESPONSE_ITEMS)?;
    at_most("capacity", capacity as usize, ALL_BITS as usize)?;
    let op = Op::Claim(internal::Claim { count, capacity });
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, |reply| Ok(ClaimResponse { offsets: replies::offsets(reply)? })))
}

fn span(range: Option<Range>) -> Result<Option<Span>> {
    let Some(Range { start, end, unit }) = range else { return Ok(None) };
    Ok(Some(Span { start, end, in_bits: known::<Unit>("unit", unit)? == Unit::Bit }))
}

fn fields(operations: Vec<FieldOperation>) -> Result<Op> {
    at_most("the number of operations", operations.len(), RESPONSE_ITEMS)?;
    Ok(Op::BitField(internal::BitField { ops: operations.into_iter().map(field).collect::<Result<_>>()? }))
}

fn field(operation: FieldOperation) -> Result<FieldOp> {
    let FieldOperation { signed, bits, .. } = operation;
    let fits = (1..=63).contains(&bits) || (signed && bits == 64);
    require(fits, || format!("a field cannot have {bits} bits: it has 1 to 64 if signed, otherwise 1 to 63"))?;
    let stride = if operation.offset_in_fields { bits.into() } else { 1 };
    let overflow = match known("overflow", operation.overflow)? {
        Overflow::Wrap => internal::Overflow::Wrap,
        Overflow::Sat => internal::Overflow::Saturate,
        Overflow::Fail => internal::Overflow::Fail,
    };
    let change = operation.change.map(|change| match change {
        Change::Set(value) => field_op::Change::Set(value),
        Change::Increment(by) => field_op::Change::Add(by),
    });
    let offset = offset(operation.offset.saturating_mul(stride))?;
    Ok(FieldOp { signed, bits, offset, overflow: overflow.into(), change })
}

fn field_results(reply: Reply) -> Result<BitFieldResponse> {
    Ok(BitFieldResponse { results: replies::integers(reply)?.into_iter().map(|value| FieldResult { value }).collect() })
}
