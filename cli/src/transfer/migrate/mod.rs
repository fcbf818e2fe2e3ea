//! `bitshard migrate`: copies the strings of a Redis or a Redis Cluster, and the strings and bitmaps of a Kvrocks, with
//! their expiry deadlines.
//!
//! The command never writes to Redis. It succeeds only if every such key that it found is the same in bitshard. It
//! writes only keys that are missing or different, so it is safe to run again.

mod copy;
mod info;
mod redis;
mod report;
mod source;
mod target;
mod url;
mod value;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bitshard_core::limits::DATABASES;

use self::{
    copy::Copier,
    report::Report,
    source::{Keyspace, Source},
    target::Target,
    url::Url,
};
use super::output::Journal;
use crate::client::{ClientArgs, progress_bar};

#[derive(clap::Args)]
pub struct Args {
    /// A Redis, a Kvrocks, or any node of a cluster: redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]
    ///
    /// A database that the URL names goes into --db. Otherwise every database is copied, and keeps its number.
    #[arg(long, value_name = "URL")]
    #[allow(rustdoc::broken_intra_doc_links)]
    from: String,
    /// For rediss://, trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    from_ca: Option<PathBuf>,
    /// Copy only the keys that match this pattern, such as 'dau:*'
    #[arg(long = "match", value_name = "GLOB")]
    pattern: Option<String>,
    /// Overwrite the keys that differ in the cluster
    #[arg(long)]
    replace: bool,
    /// Only compare, and write nothing
    #[arg(long, conflicts_with = "replace")]
    verify_only: bool,
    /// Write each key that is skipped, and why, to this file as JSON Lines
    #[arg(long, value_name = "FILE")]
    skipped: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { client, replace, verify_only, .. } = &args;
    let url = Url::parse(&args.from)?;
    let into = url.database.map(|_| client.db);
    ensure!(into.is_some() || client.db == 0, "with --db, end the URL with the database to copy, such as /0");
    let source = Source::new(url, args.from_ca.as_deref())?;
    // A receipt for each key could take more memory than the keys do.
    let cluster = client.connect().await?.without_request_ids();
    let survey = source.survey().await?;
    for Keyspace { database, .. } in &survey.keyspaces {
        ensure!(
            into.unwrap_or(*database) < DATABASES,
            "Redis has keys in database {database}, and a cluster has only 0 to 15; copy one database at a time, with \
             a URL that ends in /{database} and --db"
        );
    }

    let total = survey.keyspaces.iter().try_fold(0, |total, keyspace| keyspace.keys?.checked_add(total));
    let doing = if *verify_only { "comparing" } else { "migrating" };
    let progress = progress_bar(doing, total.filter(|_| args.pattern.is_none()), "keys");
    let mut report = Report::new(args.skipped.as_deref().map(Journal::create).transpose()?, progress);
    for Keyspace { address, database, tells_deadlines, .. } in &survey.keyspaces {
        report.database = *database;
        let target = Target { client: cluster.with_database(into.unwrap_or(*database)), replace: *replace };
        let copying = async {
            let redis = source.connect(address, *database).await?;
            let mut copier = Copier {
                redis,
                target,
                verify_only: *verify_only,
                tells_deadlines: *tells_deadlines,
                report: &mut report,
            };
            copier.copy_all(args.pattern.as_deref().unwrap_or("*")).await
        };
        copying.await.with_context(|| format!("stopped at Redis {address}, and it is safe to run again"))?;
    }
    let unsure = "some keys may have been missed; run it again";
    let after = source.survey().await.context(unsure)?;
    ensure!(after.layout == survey.layout, "the Redis Cluster's slots changed hands, so {unsure}");
    ensure!(after.replications == survey.replications, "the replica synced with a master meanwhile, so {unsure}");

    report.finish(*verify_only, client.json)
}
