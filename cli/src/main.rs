//! The `bitshard` program: servers, cluster administration, analytics and moving data.

mod analytics;
mod client;
mod cluster;
mod serve;
mod transfer;

use clap::Parser;

#[derive(Parser)]
#[command(name = "bitshard", version, about)]
enum Command {
    #[command(flatten)]
    Serve(serve::Command),
    /// Create, resize, repair or inspect a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Analytics(analytics::Command),
    #[command(flatten)]
    Transfer(transfer::Command),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(command) => serve::run(command).await,
        Command::Cluster(command) => cluster::run(command).await,
        Command::Analytics(command) => analytics::run(command).await,
        Command::Transfer(command) => transfer::run(command).await,
    }
}
