//! BITNUM STATS and TOP: counts that also measure a key's numbers.
//!
//! Percentiles take several evaluations, which must all see the same keys. `one_instant` sees to that.

use bitshard_cluster::TraceId;
use bitshard_core::{
    Error, Key,
    evaluation::Query,
    measure::{Measure, Measuring, PercentileSearch, Statistic},
    request::Reply,
    within,
};
use bytes::Bytes;

use super::{scope::Scope, transaction::Halt};

/// The most percentiles of all the groups together.
const ALL_PERCENTILES: usize = 50_000;

impl Scope<'_, '_> {
    pub async fn measure(
        &mut self,
        key: Bytes,
        query: Query,
        statistic: Statistic,
        trace: TraceId,
    ) -> Result<Reply, Halt> {
        let query = self.expand(query).await?;
        let operand = query.keys.iter().position(|operand| *operand == key);
        let operand = operand.ok_or(Error::Internal("a measure's query does not read its key".into()))? as u32;
        let measuring = |measure| Some(Measuring { operand, measure });
        let counts = match statistic {
            Statistic::Top { count, is_ascending, dictionary } => {
                let dictionary = dictionary.map(|name| Key::new(query.db, name));
                let mut counts = self.count(query, measuring(Measure::Top { count, is_ascending }), trace).await?;
                let offsets = Vec::from_iter(counts.figures.measured.top.iter().map(|&(offset, _)| offset.into()));
                counts.figures.names = self.resolve(dictionary.as_ref(), &offsets).await?;
                counts
            }
            Statistic::Totals { percentiles } => {
                let all = percentiles.len() * query.program.outputs().len();
                within("the number of percentiles in all groups", all, ALL_PERCENTILES)?;
                let mut counts = self.count(query.clone(), measuring(Measure::Totals), trace).await?;
                let mut search = PercentileSearch::new(&counts.counts, &counts.figures.measured.totals, &percentiles);
                while let histograms @ [_, ..] = &search.histograms()[..] {
                    let counted = self.count(query.clone(), measuring(Measure::Histograms(histograms.to_vec())), trace);
                    search.narrow(histograms, &counted.await?.figures.measured.buckets)?;
                }
                counts.figures.percentiles = search.values();
                counts
            }
        };
        Ok(Reply::Counts(counts.into()))
    }
}
