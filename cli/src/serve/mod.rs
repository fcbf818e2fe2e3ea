//! The servers: a `node`, a `router`, and `up`, which runs a whole cluster of them in one process.
//!
//! Each checks its settings and binds its ports before anything slow, so that a mistake stops it at once.

mod console;
mod expiry;
mod http;
mod listen;
mod logs;
mod node;
mod resources;
mod router;
mod services;
mod storage;
mod timings;
mod up;

use std::{num::NonZero, process::ExitCode, thread};

use anyhow::Result;
use tracing::Level;

use self::{
    logs::{LogArgs, LogFormat},
    services::until_signalled,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a whole cluster in one process, and keep its data in one folder
    Up(up::Args),
    /// Run one replica of one shard; `cluster apply` says which
    Node(node::Args),
    /// Run a stateless router for gRPC and Redis clients
    Router(router::Args),
}

/// The settings that every server has.
#[derive(clap::Args)]
#[command(next_help_heading = "Process")]
struct ProcessArgs {
    /// Listen beyond loopback though no token, secret or mutual TLS is set
    #[arg(long)]
    allow_unauthenticated: bool,
    /// Threads that serve requests [default: half the cores, 1 to 8; all cores for `up`]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    logs: LogArgs,
}

pub fn run(command: Command) -> Result<ExitCode> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    // A node leaves cores to its evaluator, and idle workers that hand small tasks to each other only add latency.
    let half = (cores / 2).clamp(1, 8);
    let (process, threads, level) = match &command {
        Command::Up(args) => (&args.process, cores, Level::WARN),
        Command::Node(args) => (&args.process, half, Level::INFO),
        Command::Router(args) => (&args.process, half, Level::INFO),
    };
    let format = process.logs.start(level);
    let threads = process.threads.map_or(threads, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let served = runtime.block_on(until_signalled(async |stop| {
        resources::raise_open_files_limit();
        resources::keep_returning_memory();
        match command {
            Command::Up(args) => up::run(args, stop).await,
            Command::Node(args) => node::run(args, stop).await,
            Command::Router(args) => router::run(args, stop).await,
        }
    }));
    runtime.shutdown_background();
    match (served, format) {
        (Err(error), LogFormat::Json) => {
            tracing::error!("{error:#}");
            Ok(ExitCode::FAILURE)
        }
        (served, _) => served.map(|()| ExitCode::SUCCESS),
    }
}
