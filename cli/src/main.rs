//! The `bitshard` program: servers, cluster administration, analytics and moving data.

mod analytics;
mod client;
mod cluster;
mod serve;
mod transfer;
mod units;

use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, builder::BoolishValueParser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "bitshard", version, about)]
enum Command {
    #[command(flatten)]
    Serve(serve::Command),
    /// Create, resize, repair or inspect a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Spread keys over all shards by user, which makes queries on them faster
    #[command(subcommand)]
    Spread(cluster::spread::Command),
    #[command(flatten)]
    Analytics(analytics::Command),
    #[command(flatten)]
    Transfer(transfer::Command),
}

fn main() -> ExitCode {
    let matches = with_environment(Command::command()).get_matches();
    let done = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Serve(command) => serve::run(command),
        Command::Cluster(command) => block_on(cluster::run(command)),
        Command::Spread(command) => block_on(cluster::spread::run(command)),
        Command::Analytics(command) => block_on(analytics::run(command)),
        Command::Transfer(command) => block_on(transfer::run(command)),
    };
    done.unwrap_or_else(|error| {
        // A router's message may quote keys.
        let causes = error.chain().map(|cause| match cause.downcast_ref::<bitshard_client::Error>() {
            Some(error) => bitshard_query::printable(&error.to_string()),
            None => cause.to_string(),
        });
        eprintln!("error: {}", Vec::from_iter(causes).join(": "));
        ExitCode::FAILURE
    })
}

/// Runs a client command on all cores. A read of stdin that is still blocked does not delay the exit.
fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let done = runtime.block_on(command);
    runtime.shutdown_background();
    done.map(|()| ExitCode::SUCCESS)
}

/// Makes every flag an environment variable too: `--max-memory` is `BITSHARD_MAX_MEMORY`.
fn with_environment(command: clap::Command) -> clap::Command {
    let flag = |arg: Arg| {
        let Some(long) = arg.get_long() else { return arg };
        let variable: &str = format!("BITSHARD_{}", long.to_uppercase().replace('-', "_")).leak();
        let arg = if arg.get_env().is_none() { arg.env(variable) } else { arg }.hide_env_values(true);
        if matches!(arg.get_action(), ArgAction::SetTrue) { arg.value_parser(BoolishValueParser::new()) } else { arg }
    };
    command.mut_args(flag).mut_subcommands(with_environment)
}
