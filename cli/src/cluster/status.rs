//! `bitshard cluster status`.

use std::{
    io::{self, Write},
    num::NonZeroU32,
};

use anyhow::Result;
use bitshard_cluster::layout::find_cluster;
use bitshard_proto::v1::{
    ReplicaStatus, ShardStatus, SlotMove, StatusRequest, StatusResponse, admin_client::AdminClient,
};
use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::{
    analytics::{Cell, Style, Table},
    client::{self, ClientArgs, SecurityArgs, refused},
};

#[derive(clap::Args)]
pub struct Args {
    /// Any of the cluster's nodes [default: ask the router at --server]
    #[arg(long, value_name = "ADDR,…", value_delimiter = ',', value_parser = client::address)]
    nodes: Vec<String>,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    security: SecurityArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let status = if args.nodes.is_empty() {
        AdminClient::new(args.client.connect().await?).status(StatusRequest {}).await.map_err(refused)?.into_inner()
    } else {
        let (map, survey) = find_cluster(&client::peers(args.security.load()?), &args.nodes).await?;
        bitshard_cluster::status(&map, &survey)
    };
    Ok(print(&status, args.client.json)?)
}

pub fn print(status: &StatusResponse, as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        return writeln!(out, "{}", to_json(status));
    }
    let headings = ["shard", "slots", "keys", "memory", "disk", "node", "role", "lag", "version", "level"]
        .map(String::from)
        .into();
    Table { headings, rows: status.shards.iter().enumerate().flat_map(rows).collect() }
        .print(&mut out, Style::Plain)?;
    for replica in status.shards.iter().flat_map(|shard| &shard.replicas).filter(|replica| !replica.cause.is_empty()) {
        writeln!(out, "{}: {}", replica.address, replica.cause)?;
    }
    if let Some(SlotMove { from_shard, to_shard, slots }) = status.moving {
        writeln!(out, "Moving {slots} slots from shard {from_shard} to shard {to_shard}.")?;
    }
    if status.slots_to_move > 0 {
        writeln!(out, "{} slots are still to move.", status.slots_to_move)?;
    }
    if !status.upgrade_steps.is_empty() {
        writeln!(out, "To reach the next feature level: {}.", status.upgrade_steps)?;
    }
    if status.obstacle.is_empty() { Ok(()) } else { writeln!(out, "Waiting: {}", status.obstacle) }
}

fn role(replica: &ReplicaStatus) -> String {
    replica.role().as_str_name().trim_start_matches("REPLICA_ROLE_").to_lowercase()
}

/// Returns one row for each replica. The first has the shard's figures.
fn rows((number, shard): (usize, &ShardStatus)) -> impl Iterator<Item = Vec<Cell>> {
    let counts = [number as u64, shard.slots.into(), shard.keys].map(|count| count.to_string());
    let sizes = [shard.memory_bytes, shard.disk_bytes].map(|bytes| ByteSize(bytes).to_string());
    let mut figures = [&counts[..], &sizes].concat();
    // A router of the first release reports no level.
    let mut level = (shard.feature_level > 0).then(|| shard.feature_level.to_string());
    shard.replicas.iter().map(move |replica| {
        let lag = Cell::Figure(replica.lag.map(|lag| lag.to_string()).unwrap_or_default());
        let own = [
            Cell::Text(replica.address.clone()),
            Cell::Text(role(replica)),
            lag,
            Cell::Text(replica.version.clone()),
            Cell::Figure(level.take().unwrap_or_default()),
        ];
        figures.iter_mut().map(std::mem::take).map(Cell::Figure).chain(own).collect()
    })
}

/// Ids are text, because JSON's numbers cannot hold 64 bits.
fn to_json(status: &StatusResponse) -> Value {
    let if_any = |text: &String| (!text.is_empty()).then(|| text.clone());
    let replica = |replica: &ReplicaStatus| {
        json!({
            "id": format!("{:016x}", replica.id),
            "address": replica.address,
            "role": role(replica),
            "lag": replica.lag,
            "cause": if_any(&replica.cause),
            "version": if_any(&replica.version),
            "max_feature_level": NonZeroU32::new(replica.max_feature_level),
        })
    };
    let shard = |(number, shard): (usize, &ShardStatus)| {
        json!({
            "shard": number,
            "slots": shard.slots,
            "keys": shard.keys,
            "memory_bytes": shard.memory_bytes,
            "disk_bytes": shard.disk_bytes,
            "feature_level": NonZeroU32::new(shard.feature_level),
            "leader": if_any(&shard.leader),
            "replicas": shard.replicas.iter().map(replica).collect::<Vec<_>>(),
        })
    };
    json!({
        "cluster": format!("{:016x}", status.cluster_id),
        "epoch": status.epoch,
        "shards": status.shards.iter().enumerate().map(shard).collect::<Vec<_>>(),
        "moving": status.moving.map(|step| json!({"from": step.from_shard, "to": step.to_shard, "slots": step.slots})),
        "slots_to_move": status.slots_to_move,
        "upgrade_steps": if_any(&status.upgrade_steps),
        "obstacle": if_any(&status.obstacle),
    })
}
