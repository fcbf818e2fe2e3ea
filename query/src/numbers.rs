//! BITNUM STATS and TOP: their requests, and their responses.

use bitshard_core::{
    Db, Decimal, Error,
    measure::{Statistic, Totals},
    program::Selection,
    request::{Counts, Request},
    v1::{NumberStatsResponse, RankedNumber, TopNumbersResponse},
};
use bytes::Bytes;

use crate::{
    Builder, By,
    breakdown::name,
    builder::plan,
    report::{Filter, mixed_dictionaries, name_missing},
};

/// Returns the request for a statistic of a key's values. An empty filter takes them all.
pub fn measure(db: Db, key: Bytes, filter: Bytes, by: Option<&By>, statistic: Statistic) -> Result<Request, Error> {
    let own = key.clone();
    let ((), query) = plan(db, by, move |builder: &mut Builder| {
        let (holders, filter) = (builder.numbers(own.to_vec(), Selection::HOLDERS)?, Filter::parse(builder, &filter)?);
        Ok(((), vec![filter.apply(builder, holders)?]))
    })?;
    Ok(Request::Measure { key, query, statistic })
}

pub fn stats_response(counts: Counts) -> NumberStatsResponse {
    let (figures, count) = (&counts.figures, counts.counts.first().copied().unwrap_or(0));
    let Totals { sum, min, max } = figures.measured.totals.first().copied().unwrap_or_default();
    let (sum, if_any) =
        (Decimal::new(sum, figures.scale), |units| (count > 0).then(|| Decimal::new(units, figures.scale).to_string()));
    NumberStatsResponse {
        count,
        sum: sum.to_string(),
        min: if_any(min),
        max: if_any(max),
        mean: (count > 0).then(|| sum.units as f64 / (i128::from(count) * sum.scale.one()) as f64),
        percentiles: figures.percentiles.iter().copied().filter_map(if_any).collect(),
        scale: figures.scale.digits(),
        missing: Some(name_missing(&counts.missing)),
        mixed_dictionaries: mixed_dictionaries(&counts),
        ..NumberStatsResponse::default()
    }
}

pub fn top_response(counts: Counts) -> TopNumbersResponse {
    let figures = &counts.figures;
    let ranked = |(index, &(offset, units)): (usize, &(u32, i64))| RankedNumber {
        offset: offset.into(),
        value: Decimal::new(units, figures.scale).to_string(),
        name: figures.names.get(index).cloned().map(name),
    };
    TopNumbersResponse {
        numbers: figures.measured.top.iter().enumerate().map(ranked).collect(),
        scale: figures.scale.digits(),
        missing: Some(name_missing(&counts.missing)),
        mixed_dictionaries: mixed_dictionaries(&counts),
    }
}
