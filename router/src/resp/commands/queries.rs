//! BITQUERY: set algebra over keys, in one call.

use bitshard_core::{
    Expiry,
    evaluation::{Gathered, ListGoal, StoreGoal},
    limits::ITEMS,
    request::{Counts, Page, Request},
};
use bitshard_query::{By, breakdown::break_down, compile, compile_by, count_response, report::mixed_dictionaries};

use super::{
    Context, Plan, Planned,
    breakdown::{self, ByOptions},
    expiry::Unit,
    reports::with_mixed,
};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

/// How many offsets a page has without LIMIT.
const PAGE_OFFSETS: u64 = 1000;

pub fn count(cx: &mut Context, args: &mut Args) -> Planned {
    let (expression, mut by) = (args.bytes()?, ByOptions::default());
    // As when an expression with spaces was not put in quotes.
    if args.peek(0).is_some_and(|word| ![&b"BY"[..], b"LIMIT"].iter().any(|it| word.eq_ignore_ascii_case(it))) {
        return Err(ErrorReply::wrong_arity(cx.definition.name));
    }
    while let Ok(option) = args.keyword() {
        by.read(option.get(), args)?;
    }
    let by = by.finish()?;
    let request = Request::Count(compile_by(cx.client.db, &expression, by.as_ref())?);
    let Some(By { limit, .. }) = by else { return Plan::ask(request) };
    Plan::shaped(request, move |counts| {
        breakdown::reply(break_down(counts, limit, count_response), true, |response| response.count.into())
    })
}

pub fn list(cx: &mut Context, args: &mut Args) -> Planned {
    let query = compile(cx.client.db, args.slice()?)?;
    let (mut from, mut limit, mut dictionary) = (0, PAGE_OFFSETS, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"START" => from = args.bounded("START", 0, i64::MAX as u64)?,
            b"LIMIT" => limit = args.bounded("LIMIT", 1, ITEMS as u64)?,
            b"DICT" => dictionary = Some(args.bytes()?),
            _ => return Err(SYNTAX),
        }
    }
    let has_names = dictionary.is_some();
    let request = Request::List { query, goal: ListGoal { from, limit }, dictionary };
    if !has_names {
        return Plan::ask(request);
    }
    Plan::shaped(request, |page: Page| {
        Value::Array(vec![page.next.into(), Value::array(page.offsets), Value::array(page.names)])
    })
}

pub fn store(cx: &mut Context, args: &mut Args) -> Planned {
    let (destination, query) = (args.bytes()?, compile(cx.client.db, args.slice()?)?);
    let mut expiry = Expiry::Never;
    if let Ok(option) = args.keyword() {
        expiry = Unit::named(option.get()).ok_or(SYNTAX)?.lifetime(cx, args.slice()?)?;
    }
    args.end()?;
    Plan::ask(Request::Store { query, destination, goal: StoreGoal { expiry, reply_count: true } })
}

pub fn explain(cx: &mut Context, args: &mut Args) -> Planned {
    let query = compile(cx.client.db, args.slice()?)?;
    Plan::shaped(Request::Count(query), move |counts: Counts| {
        let shard = |gathered: &Gathered| {
            Value::map([
                ("shard", gathered.shard.number().into()),
                ("keys", gathered.keys.into()),
                ("bytes", gathered.bytes.into()),
                ("cached", Value::Boolean(gathered.cached)),
            ])
        };
        let mixed = mixed_dictionaries(&counts);
        let explanation = Value::map([
            ("count", counts.counts.first().copied().into()),
            ("keys", counts.keys.into()),
            ("evaluator", counts.evaluator.number().into()),
            ("bytes_moved", counts.gathered.iter().map(|gathered| gathered.bytes).sum::<u64>().into()),
            ("shards", Value::array(counts.gathered.iter().map(shard))),
            ("missing", Value::array(counts.missing.clone())),
            ("spread_keys", counts.spread_keys.into()),
            ("spreading_would_help", Value::Boolean(counts.would_spreading_help())),
        ]);
        with_mixed(explanation, mixed)
    })
}
