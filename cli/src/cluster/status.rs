//! `bitshard cluster status`.

use std::{
    io::{self, Write},
    num::NonZeroU32,
    process,
};

use anyhow::Result;
use bitshard_analytics::table::{Cell, Style, Table};
use bitshard_cluster::{health::Verdict, layout::find_cluster};
use bitshard_proto::v1::{ReplicaStatus, ShardStatus, SlotMove, StatusResponse};
use bytesize::ByteSize;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::client::{self, ClientArgs, SecurityArgs};

#[derive(clap::Args)]
pub struct Args {
    /// Any of the cluster's nodes [default: ask the router at --server]
    #[arg(long, value_name = "ADDR,…", value_delimiter = ',', value_parser = client::address)]
    nodes: Vec<String>,
    /// End with a verdict and its reasons, and exit with 0 if healthy, 3 if degraded, or 4 if some keys are down
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    security: SecurityArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let status = if args.nodes.is_empty() {
        args.client.connect().await?.status().await?
    } else {
        let (map, survey) = find_cluster(&client::peers(args.security.load()?), &args.nodes).await?;
        bitshard_cluster::status(&map, &survey)
    };
    let printed = print(&status, args.client.json);
    if args.check {
        let verdict = Verdict::of(&status);
        // The exit code is the answer, even for a caller that has stopped reading.
        if !args.client.json {
            let _ = print_verdict(&verdict);
        }
        process::exit(verdict.health.exit_code());
    }
    Ok(printed?)
}

fn print_verdict(Verdict { health, reasons }: &Verdict) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "The cluster is {health}{}", if reasons.is_empty() { '.' } else { ':' })?;
    reasons.iter().try_for_each(|reason| writeln!(out, "  {reason}"))
}

pub fn print(status: &StatusResponse, as_json: bool) -> io::Result<()> {
    write(&mut io::stdout().lock(), status, as_json)
}

fn write(out: &mut impl Write, status: &StatusResponse, as_json: bool) -> io::Result<()> {
    if as_json {
        return writeln!(out, "{}", to_json(status));
    }
    let headings = ["shard", "slots", "keys", "data", "memory", "disk", "node", "role", "lag", "version", "level"]
        .map(String::from)
        .into();
    Table { headings, rows: status.shards.iter().enumerate().flat_map(rows).collect() }.print(out, Style::Plain)?;
    for replica in status.shards.iter().flat_map(|shard| &shard.replicas) {
        if !replica.cause.is_empty() {
            writeln!(out, "{}: {}", replica.address, replica.cause)?;
        }
        if replica.disk_full {
            writeln!(out, "{}: its disk is full", replica.address)?;
        }
        if !replica.damage.is_empty() {
            writeln!(out, "{}: {}", replica.address, replica.damage)?;
        }
    }
    for (number, shard) in status.shards.iter().enumerate() {
        let ShardStatus { prepared_transactions: prepared, aborted_transactions: aborts, lock_waits: waits, .. } =
            *shard;
        if prepared + aborts + waits > 0 {
            let oldest =
                if prepared > 0 { format!(" (the oldest for {} ms)", shard.oldest_prepared_ms) } else { String::new() };
            writeln!(
                out,
                "Transactions on shard {number}: {prepared} prepared{oldest}, {aborts} aborted; waits for a lock: {waits}."
            )?;
        }
    }
    if let Some(time) = last_backup(status) {
        writeln!(out, "The last complete backup began at {time:.0}.")?;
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

fn last_backup(status: &StatusResponse) -> Option<Timestamp> {
    Timestamp::from_millisecond(status.last_backup_ms.try_into().ok().filter(|&ms| ms > 0)?).ok()
}

fn role(replica: &ReplicaStatus) -> String {
    replica.role().as_str_name().trim_start_matches("REPLICA_ROLE_").to_lowercase()
}

/// Returns one row for each replica. The first has the shard's figures.
fn rows((number, shard): (usize, &ShardStatus)) -> impl Iterator<Item = Vec<Cell>> {
    let counts = [number as u64, shard.slots.into(), shard.keys].map(|count| count.to_string());
    let sizes = [shard.memory_bytes, shard.heap_bytes, shard.disk_bytes].map(|bytes| ByteSize(bytes).to_string());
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
            "disk_full": replica.disk_full,
            "damage": if_any(&replica.damage),
        })
    };
    let shard = |(number, shard): (usize, &ShardStatus)| {
        json!({
            "shard": number,
            "slots": shard.slots,
            "keys": shard.keys,
            "memory_bytes": shard.memory_bytes,
            "heap_bytes": shard.heap_bytes,
            "disk_bytes": shard.disk_bytes,
            "feature_level": NonZeroU32::new(shard.feature_level),
            "prepared_transactions": shard.prepared_transactions,
            "oldest_prepared_ms": shard.oldest_prepared_ms,
            "aborted_transactions": shard.aborted_transactions,
            "lock_waits": shard.lock_waits,
            "leader": if_any(&shard.leader),
            "replicas": shard.replicas.iter().map(replica).collect::<Vec<_>>(),
        })
    };
    let Verdict { health, reasons } = Verdict::of(status);
    json!({
        "cluster": format!("{:016x}", status.cluster_id),
        "epoch": status.epoch,
        "shards": status.shards.iter().enumerate().map(shard).collect::<Vec<_>>(),
        "moving": status.moving.map(|step| json!({"from": step.from_shard, "to": step.to_shard, "slots": step.slots})),
        "slots_to_move": status.slots_to_move,
        "upgrade_steps": if_any(&status.upgrade_steps),
        "obstacle": if_any(&status.obstacle),
        "last_backup": last_backup(status).map(|time| time.to_string()),
        "health": health.to_string(),
        "reasons": reasons,
    })
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::testing::{healthy_survey, map_of};
    use bitshard_core::{FeatureLevel, UnixMs};

    use super::*;

    #[test]
    fn a_full_disk_and_the_last_backup_are_shown() {
        let mut map = map_of(1, 3, FeatureLevel::TWO);
        let mut survey = healthy_survey(&map);
        assert_eq!(to_json(&bitshard_cluster::status(&map, &survey))["last_backup"], Value::Null);

        map.last_backup = Some(UnixMs(1_772_359_200_250));
        survey.edit_replica("s0:2", |replica| replica.disk_full = true);
        let (status, mut text) = (bitshard_cluster::status(&map, &survey), Vec::new());
        write(&mut text, &status, false).unwrap();
        let (text, json) = (String::from_utf8(text).unwrap(), to_json(&status));
        let end = "\ns0:2: its disk is full\nThe last complete backup began at 2026-03-01T10:00:00Z.\n";
        assert!(text.ends_with(end), "{text}");
        assert_eq!(json["shards"][0]["replicas"][2]["disk_full"], true);
        assert_eq!([&json["last_backup"], &json["health"]], ["2026-03-01T10:00:00.25Z", "degraded"]);
    }
}
