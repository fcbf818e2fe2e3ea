//! Measures bitshard as it is deployed, beside a Redis with the same data and the same fsync policy.
//!
//! Every answer that is timed is also checked. Each part prints a Markdown table; `docs/performance.md` has the method.

mod analyst;
mod cap;
mod days;
mod events;
mod failover;
mod growth;
mod kvrocks;
mod loading;
mod month;
mod on_disk;
mod pair;
mod rpc;
mod scale_out;
mod single_keys;
mod small;
mod soak;
mod table;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// With SPREAD_EVERY_KEY=1, every key is spread.
#[derive(Parser)]
struct Args {
    /// What to measure [default: the comparisons with Redis]
    parts: Vec<Part>,
    /// A folder of zip files of id lists, such as those of RoaringBitmap/real-roaring-datasets; needs unzip
    #[arg(long, value_name = "DIR", required_if_eq("parts", "real"))]
    real_data: Option<PathBuf>,
    /// How long the soak runs
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=600))]
    minutes: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// A month of 100M users, a quarter of them active each day
    Dense,
    /// The same with 0.05% active
    Sparse,
    /// The same with 2% active
    Medium,
    /// Unions of real bitmaps
    Real,
    /// GETBIT and BITFIELD, by redis-benchmark
    Small,
    /// A rate limiter's script, on many keys and on one
    Scripts,
    /// GETBIT and SETBIT on one large key, and what keys with few bits cost
    SingleKeys,
    /// A MULTI of four SETBITs on hot keys, alone and beside queries
    Events,
    /// Loading ids
    Import,
    /// Numbers and breakdowns, beside DuckDB; needs python3 with duckdb 2.0
    Analyst,
    /// An event file's import, likewise
    EventFile,
    /// The gRPC frontend's rates and latency
    Grpc,
    /// Shards of three nodes
    Replicas,
    /// Waits during a failover, a rolling restart and a move
    Failover,
    /// Ten times the users, days and keys; a dictionary's size; restarts
    Growth,
    /// Ten times as much data as memory; needs root, to cap a node's memory, and 25 GB of disk
    OnDisk,
    /// The dense month in Kvrocks; needs kvrocks 2.14
    Kvrocks,
    /// 1, 2, 4 and 8 shards; needs root, to cap each node's CPU
    ScaleOut,
    /// A long mixed load, and what the processes hold meanwhile
    Soak,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Args { mut parts, real_data, minutes } = Args::parse();
    if parts.is_empty() {
        parts = vec![Part::Dense, Part::Sparse, Part::Medium, Part::Small, Part::Events, Part::Import];
        parts.extend(real_data.is_some().then_some(Part::Real));
    }
    for part in parts {
        match part {
            Part::Dense => month::dense().await,
            Part::Sparse => month::other("Sparse month", days::SPARSE).await,
            Part::Medium => month::other("Month at 2%", days::MEDIUM).await,
            Part::Real => loading::real_sets(real_data.as_deref().expect("clap requires it")).await,
            Part::Small => small::beside_redis(small::LOADS).await,
            Part::Scripts => small::beside_redis(small::SCRIPTS).await,
            Part::SingleKeys => single_keys::run().await,
            Part::Events => events::run().await,
            Part::Import => loading::import().await,
            Part::Analyst => analyst::run().await,
            Part::EventFile => analyst::import_events().await,
            Part::Grpc => rpc::run().await,
            Part::Replicas => small::replicated().await,
            Part::Failover => failover::run().await,
            Part::Growth => growth::run().await,
            Part::OnDisk => on_disk::run().await,
            Part::Kvrocks => kvrocks::run().await,
            Part::ScaleOut => scale_out::run().await,
            Part::Soak => soak::run(minutes).await,
        }
    }
}
