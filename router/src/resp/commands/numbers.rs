//! BITNUM: a key that holds one number for each offset.
//!
//! A whole number is an integer reply. A decimal, or a sum beyond 64 bits, is a string, since a double would round it.

use bitshard_core::{
    Decimal, Offsets, Scale,
    command::{AddNumbers, CreateNumbers, DeleteNumbers, GetNumbers, NumberList, NumbersRead, SetNumbers},
    limits,
    measure::{Percentile, Statistic},
};
use bitshard_proto::v1::{NumberStatsResponse, RankedNumber};
use bitshard_query::{
    breakdown::{break_down, bytes_of},
    numbers::{measure, stats_response, top_response},
};
use bytes::Bytes;

use super::{
    Context, Plan, Planned,
    breakdown::{self, ByOptions},
};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

pub fn create(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    if args.keyword()?.get() != b"SCALE" {
        return Err(SYNTAX);
    }
    let scale = Scale::new(args.bounded("SCALE", 0, Scale::MOST.into())?).ok_or(SYNTAX)?;
    Plan::ask(cx.on(key, CreateNumbers { scale }))
}

pub fn set(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, SetNumbers(pairs(cx, args)?)))
}

pub fn add(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::shaped(cx.on(args.bytes()?, AddNumbers(pairs(cx, args)?)), values)
}

pub fn get(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::shaped(cx.on(args.bytes()?, GetNumbers { offsets: args.offsets()? }), values)
}

pub fn delete(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, DeleteNumbers { offsets: args.offsets()? }))
}

pub fn stats(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, mut filter, mut percentiles, mut by) = (args.bytes()?, Bytes::new(), Vec::new(), ByOptions::default());
    while let Ok(option) = args.keyword() {
        match option.get() {
            b"FILTER" => filter = args.bytes()?,
            b"PERCENTILES" => {
                percentiles.push(Percentile::parse(args.slice()?)?);
                while args.peek(0).is_some_and(|next| !next.first().is_some_and(u8::is_ascii_alphabetic)) {
                    percentiles.push(Percentile::parse(args.slice()?)?);
                }
            }
            option => by.read(option, args)?,
        }
    }
    let (by, asked) = (by.finish()?, percentiles.len());
    let request = measure(cx.client.db, key, filter, by.as_ref(), Statistic::Totals { percentiles })?;
    let limit = by.map(|by| by.limit);
    let shape = move |stats: NumberStatsResponse| {
        let mut percentiles = Vec::from_iter(stats.percentiles.into_iter().map(number));
        percentiles.resize_with(asked, || Value::Nil);
        Value::map([
            ("count", stats.count.into()),
            ("sum", number(stats.sum)),
            ("min", stats.min.map(number).into()),
            ("max", stats.max.map(number).into()),
            ("mean", stats.mean.map(Value::Double).into()),
            ("percentiles", Value::Array(percentiles)),
        ])
    };
    Plan::shaped(request, move |counts| {
        breakdown::reply(break_down(counts, limit.unwrap_or(0), stats_response), limit.is_some(), shape)
    })
}

pub fn top(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, count) = (args.bytes()?, args.bounded("the count", 1, limits::TOP_VALUES as u64)? as u32);
    let (mut filter, mut is_ascending, mut dictionary) = (Bytes::new(), false, None);
    while let Ok(option) = args.keyword() {
        match option.get() {
            b"FILTER" => filter = args.bytes()?,
            b"ASC" => is_ascending = true,
            b"DICT" => dictionary = Some(args.bytes()?),
            _ => return Err(SYNTAX),
        }
    }
    let request = measure(cx.client.db, key, filter, None, Statistic::Top { count, is_ascending, dictionary })?;
    let pair = |RankedNumber { offset, value, name }| {
        Value::Array(vec![name.and_then(bytes_of).map_or(offset.into(), Value::Bulk), number(value)])
    };
    Plan::shaped(request, move |counts| Value::array(top_response(counts).numbers.into_iter().map(pair)))
}

fn pairs(cx: &Context, args: &mut Args) -> Result<NumberList, ErrorReply> {
    if !args.len().is_multiple_of(2) {
        return Err(ErrorReply::wrong_arity(cx.definition.name));
    }
    let (mut offsets, mut numbers) = (Vec::with_capacity(args.len() / 2), Vec::with_capacity(args.len() / 2));
    while !args.is_empty() {
        let offset = args.offset()?.0;
        numbers.push(
            Decimal::parse(args.slice()?).map_err(|error| format!("ERR the value for offset {offset}: {error}"))?,
        );
        offsets.push(offset);
    }
    Ok(NumberList::new(Offsets(offsets), &numbers)?)
}

fn values(NumbersRead { scale, units }: NumbersRead) -> Value {
    if scale == Scale::WHOLE {
        return Value::Integers(units);
    }
    Value::array(units.into_iter().map(|units| units.map(|units| Decimal::new(units, scale).to_string())))
}

fn number(spelled: String) -> Value {
    spelled.parse().map_or_else(|_| spelled.into(), Value::Integer)
}
