//! The commands of `numbers.proto`.

use bitshard_core::{
    Decimal, Scale,
    command::{self as op, NumberList, NumbersRead},
    measure::{Percentile, Statistic},
    request::Request,
};
use bitshard_proto::v1::*;
use bitshard_query::{
    breakdown::break_down,
    numbers::{measure, stats_response, top_response},
};
use tonic::{Result, Status};

use super::{
    Finish,
    arguments::{Scope, at_most, identified, offsets, require},
    replies::respond,
};

/// So many of the longest values fit a response.
const RESPONSE_VALUES: usize = 100_000;

pub fn create_numbers(request: CreateNumbersRequest) -> Result<(Request, impl Finish<CreateNumbersResponse>)> {
    let op = op::CreateNumbers { scale: scale(request.scale)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|()| CreateNumbersResponse {})))
}

pub fn set_numbers(request: WriteNumbersRequest) -> Result<(Request, impl Finish<SetNumbersResponse>)> {
    Ok((write(request, |list| op::SetNumbers(list).into())?, respond(|added| SetNumbersResponse { added })))
}

pub fn add_numbers(request: WriteNumbersRequest) -> Result<(Request, impl Finish<NumbersResponse>)> {
    at_most("the number of offsets", request.offsets.len(), RESPONSE_VALUES)?;
    Ok((write(request, |list| op::AddNumbers(list).into())?, respond(spelled)))
}

pub fn get_numbers(request: GetNumbersRequest) -> Result<(Request, impl Finish<NumbersResponse>)> {
    at_most("the number of offsets", request.offsets.len(), RESPONSE_VALUES)?;
    let op = op::GetNumbers { offsets: offsets(request.offsets)? };
    Ok((Scope::new(request.database, request.encoding)?.command(request.key, op)?, respond(spelled)))
}

pub fn delete_numbers(request: DeleteNumbersRequest) -> Result<(Request, impl Finish<DeleteNumbersResponse>)> {
    let op = op::DeleteNumbers { offsets: offsets(request.offsets)? };
    let command = Scope::new(request.database, request.encoding)?.command(request.key, op)?;
    Ok((identified(request.request_id, command)?, respond(|deleted| DeleteNumbersResponse { deleted })))
}

pub fn number_stats(request: NumberStatsRequest) -> Result<(Request, impl Finish<NumberStatsResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    // The shortest digits that give the double are those that the user wrote.
    let percentiles = request.percentiles.iter().map(|number| Percentile::parse(number.to_string().as_bytes()));
    let (statistic, by) =
        (Statistic::Totals { percentiles: percentiles.collect::<Result<_, _>>()? }, scope.breakdown(request.by)?);
    let stats = measure(scope.db, scope.bytes(request.key)?, scope.bytes(request.filter)?, by.as_ref(), statistic)?;
    Ok((stats, respond(move |counts| break_down(counts, by.map_or(0, |by| by.limit), stats_response))))
}

pub fn top_numbers(request: TopNumbersRequest) -> Result<(Request, impl Finish<TopNumbersResponse>)> {
    require(request.count > 0, || "count must be at least 1")?;
    let scope = Scope::new(request.database, request.encoding)?;
    let dictionary = scope.optional(request.dictionary)?;
    let statistic = Statistic::Top { count: request.count, is_ascending: request.ascending, dictionary };
    Ok((
        measure(scope.db, scope.bytes(request.key)?, scope.bytes(request.filter)?, None, statistic)?,
        respond(top_response),
    ))
}

fn write(request: WriteNumbersRequest, op: fn(NumberList) -> op::Op) -> Result<Request> {
    let (scope, count) = (Scope::new(request.database, request.encoding)?, request.offsets.len());
    require(count == request.values.len(), || {
        format!("there are {count} offsets, and {} values", request.values.len())
    })?;
    let list = NumberList {
        offsets: offsets(request.offsets)?,
        units: request.values,
        scale: scale(request.scale)?,
        ids: scope.id_space(request.dictionary)?,
    };
    identified(request.request_id, scope.command(request.key, op(list))?)
}

fn scale(digits: u32) -> Result<Scale> {
    Scale::new(digits).ok_or_else(|| Status::invalid_argument(format!("the scale must be from 0 to {}", Scale::MOST)))
}

fn spelled(NumbersRead { scale, units }: NumbersRead) -> NumbersResponse {
    let spell = |units: Option<i64>| units.map_or(String::new(), |units| Decimal::new(units, scale).to_string());
    NumbersResponse { values: units.into_iter().map(spell).collect(), scale: scale.digits() }
}
