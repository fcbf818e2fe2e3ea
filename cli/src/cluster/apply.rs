//! `bitshard cluster apply`.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use bitshard_cluster::{
    Detail, Survey,
    layout::{self, ApplyOptions, Preview, Progress, Resource, ShardSize, Transfer},
};
use bytesize::ByteSize;
use serde_json::json;

use super::status;
use crate::{
    client::{self, SecurityArgs},
    units,
};

/// Without a terminal, a line is printed when there is news, but at most this often.
const LINE_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The 1, 3 or 5 nodes of a shard; the n-th --shard is shard n
    #[arg(long = "shard", value_name = "ADDR[,ADDR…]", required = true, value_delimiter = ';', value_parser = replicas)]
    shards: Vec<Vec<String>>,
    /// Other nodes of the cluster, for when none of those listed knows it or some have changed address
    #[arg(long, value_name = "ADDR,…", value_delimiter = ',', value_parser = client::address)]
    nodes: Vec<String>,
    /// Show what would change, how much would move and each shard's size afterwards, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Start a shard that has lost its majority again, from its best replica or else empty
    #[arg(long)]
    accept_data_loss: bool,
    /// Only remove shards and replicas; leave out the listed nodes that are not in the cluster yet
    #[arg(long)]
    shrink_only: bool,
    /// Record the layout even if a shard's data would not fit its limits or its disk; slots move only while there is room
    #[arg(long)]
    skip_memory_check: bool,
    /// Give up if the cluster takes no step for this long; it goes on by itself
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = units::duration)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    security: SecurityArgs,
}

fn replicas(text: &str) -> Result<Vec<String>, &'static str> {
    text.split(',').map(client::address).collect()
}

pub async fn run(args: Args) -> Result<()> {
    let Args { shards, nodes: also_ask, accept_data_loss, shrink_only, skip_memory_check, timeout, .. } = args;
    let peers = client::peers(args.security.load()?);
    let options =
        ApplyOptions { also_ask, accept_data_loss, shrink_only, skip_memory_check, timeout, ..Default::default() };
    if args.dry_run {
        let preview = layout::preview(&peers, &shards, options).await?;
        print_preview(&preview, args.json)?;
        return preview.refusal.map_or(Ok(()), |refusal| Err(refusal.into()));
    }
    match layout::apply(&peers, &shards, options, reporter()).await? {
        Some(map) => {
            let survey = Survey::take(&peers, map.addresses(), Detail::default()).await;
            status::print(&bitshard_cluster::status(&map, &survey), args.json)?;
        }
        None => print_preview(&Preview::default(), args.json)?,
    }
    Ok(())
}

fn reporter() -> impl FnMut(&Progress) + Send {
    let (mut bar, mut printed) = (client::progress_bar("", None, "slots moved"), (Instant::now(), None));
    move |progress| {
        let Progress { slots_to_move, waiting_for } = progress;
        if *slots_to_move as u64 > bar.length().unwrap_or(0) {
            bar.finish_and_clear();
            bar = client::progress_bar("", Some(*slots_to_move as u64), "slots");
        }
        bar.set_position(bar.length().unwrap_or(0) - *slots_to_move as u64);
        bar.set_message(waiting_for.clone());
        if bar.is_hidden() && printed.0.elapsed() > LINE_EVERY && printed.1.as_ref() != Some(progress) {
            let _ = writeln!(io::stderr(), "{waiting_for} ({slots_to_move} slots to move)");
            printed = (Instant::now(), Some(progress.clone()));
        }
    }
}

fn print_preview(Preview { changes, transfers, sizes, .. }: &Preview, as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        let transfers = transfers.iter().map(|transfer| {
            let Transfer { from, to, slots, keys, memory_bytes } = transfer;
            json!({"from": from.number(), "to": to.number(), "slots": slots, "keys": keys, "memory_bytes": memory_bytes})
        });
        let shard = |size: &ShardSize| {
            let [data, memory, disk] = Resource::ALL.map(|resource| size.of(resource));
            json!({
                "shard": size.shard.number(),
                "memory_bytes": data.forecast.now_bytes,
                "memory_bytes_after": data.forecast.after_bytes,
                "max_data_bytes": data.limit_bytes,
                "fixed_memory_bytes_after": memory.forecast.after_bytes,
                "max_memory_bytes": memory.limit_bytes,
                "disk_bytes_after": disk.forecast.after_bytes,
                "disk_room_bytes": disk.limit_bytes,
                "fits": size.fits(),
            })
        };
        let (moves, shards): (Vec<_>, Vec<_>) = (transfers.collect(), sizes.iter().map(shard).collect());
        return writeln!(out, "{}", json!({"changes": changes, "moves": moves, "shards": shards}));
    }
    if changes.is_empty() && transfers.is_empty() {
        return writeln!(out, "nothing to change");
    }
    changes.iter().try_for_each(|change| writeln!(out, "{change}"))?;
    for Transfer { from, to, slots, keys, memory_bytes } in transfers {
        writeln!(out, "move {slots} slots from shard {from} to shard {to}: {keys} keys, {}", ByteSize(*memory_bytes))?;
    }
    sizes.iter().try_for_each(|size| writeln!(out, "{size}"))
}
