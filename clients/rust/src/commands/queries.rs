//! The commands of `queries.proto` and `reports.proto`.

use std::fmt::Display;

use bytes::Bytes;

use crate::{Call, Client, bytes_of, text::spell, v1::*};

/// Queries and reports. A pattern names a key for each day, as `dau:%F` does. A date is anything that prints as
/// YYYY-MM-DD, and a range includes both ends.
impl Client {
    /// Counts the members of an expression, such as `monday & ~plan:pro & spend > 100`.
    pub fn count(&self, expression: impl AsRef<[u8]>) -> Call<QueryCountRequest, u64> {
        let (encoding, [expression]) = spell([expression.as_ref()]);
        self.ask(QueryCountRequest { expression, encoding, ..Default::default() }, |it| it.count)
    }

    /// Counts the members of an expression in each key that matches a glob, in one pass.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// client.set_bits("paid", [1, 2, 3], true).await?;
    /// client.set_bits("country:fr", [1, 2, 9], true).await?;
    /// assert_eq!(client.count_by("paid", "country:*").await?, [("country:fr".into(), 2)]);
    /// # Ok(()) }
    /// ```
    pub fn count_by(
        &self,
        expression: impl AsRef<[u8]>,
        glob: impl AsRef<[u8]>,
    ) -> Call<QueryCountRequest, Vec<(Bytes, u64)>> {
        let (encoding, [expression, glob]) = spell([expression.as_ref(), glob.as_ref()]);
        let by = Some(Breakdown { pattern: glob, limit: 0 });
        let request = QueryCountRequest { expression, by, encoding, ..Default::default() };
        self.ask(request, |it| it.groups.into_iter().filter_map(|it| Some((bytes_of(it.group?)?, it.count))).collect())
    }

    /// Replaces a key with the members of an expression, and returns how many they are.
    pub fn store(&self, destination: impl AsRef<[u8]>, expression: impl AsRef<[u8]>) -> Call<QueryStoreRequest, u64> {
        let (encoding, [destination, expression]) = spell([destination.as_ref(), expression.as_ref()]);
        self.ask(QueryStoreRequest { destination, expression, encoding, ..Default::default() }, |it| it.count)
    }

    /// Counts the daily, weekly and monthly active users.
    pub fn actives(&self, pattern: &str, from: impl Display, to: impl Display) -> Call<ActivesRequest> {
        let (from_date, to_date) = (from.to_string(), to.to_string());
        self.call(ActivesRequest { pattern: pattern.into(), from_date, to_date, ..Default::default() })
    }

    /// Counts how many of each cohort came back in each later period.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// client.set_bits("dau:2026-03-01", [1, 2, 3], true).await?;
    /// client.set_bits("dau:2026-03-02", [2, 4], true).await?;
    /// let report = client.retention("dau:%F", "2026-03-01", "2026-03-02").with(|it| it.first_seen = true).await?;
    /// assert_eq!(report.cohorts[0].retained, [3, 1]);
    /// # Ok(()) }
    /// ```
    pub fn retention(&self, pattern: &str, from: impl Display, to: impl Display) -> Call<RetentionRequest> {
        let (from_date, to_date) = (from.to_string(), to.to_string());
        self.call(RetentionRequest { pattern: pattern.into(), from_date, to_date, ..Default::default() })
    }

    /// Counts the users who took steps in order. Each step is a pattern.
    pub fn funnel(
        &self,
        steps: impl IntoIterator<Item: Into<String>>,
        from: impl Display,
        to: impl Display,
    ) -> Call<FunnelRequest> {
        let (from_date, to_date) = (from.to_string(), to.to_string());
        self.call(FunnelRequest { steps: texts(steps), from_date, to_date, ..Default::default() })
    }

    /// Counts the members that expressions have in common, pair by pair.
    pub fn overlap(&self, expressions: impl IntoIterator<Item: Into<String>>) -> Call<OverlapRequest> {
        self.call(OverlapRequest { expressions: texts(expressions), ..Default::default() })
    }

    /// Counts the new, returning, resurrected and dormant users of each period.
    pub fn lifecycle(&self, pattern: &str, from: impl Display, to: impl Display) -> Call<LifecycleRequest> {
        let (from_date, to_date) = (from.to_string(), to.to_string());
        self.call(LifecycleRequest { pattern: pattern.into(), from_date, to_date, ..Default::default() })
    }

    /// Counts the users who were active on exactly 1, 2, … days.
    pub fn frequency(&self, pattern: &str, from: impl Display, to: impl Display) -> Call<FrequencyRequest> {
        let (from_date, to_date) = (from.to_string(), to.to_string());
        self.call(FrequencyRequest { pattern: pattern.into(), from_date, to_date, ..Default::default() })
    }

    /// Compares each variant's conversion rate with the first's. All are expressions.
    pub fn experiment(
        &self,
        variants: impl IntoIterator<Item: Into<String>>,
        conversion: &str,
    ) -> Call<ExperimentRequest> {
        let request =
            ExperimentRequest { variants: texts(variants), conversion: conversion.into(), ..Default::default() };
        self.call(request)
    }
}

fn texts(list: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    list.into_iter().map(Into::into).collect()
}
