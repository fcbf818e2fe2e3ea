//! INFO. It gives only figures that are true here, and leaves out those that the cluster cannot give just now.

use std::time::Duration;

use bitshard_core::{
    Db,
    request::{Outcome, Reply, Request},
};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{CommandId, Context, Plan, Planned, REDIS_VERSION};
use crate::resp::{Server, args::Args, value::Value};

/// Clients ask as they connect, so a shard that is down must not keep them waiting.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Section {
    Server,
    Clients,
    Memory,
    Persistence,
    Stats,
    Replication,
    Commandstats,
    Cluster,
    Keyspace,
}

const SECTIONS: [Section; 9] = {
    use Section::*;
    [Server, Clients, Memory, Persistence, Stats, Replication, Commandstats, Cluster, Keyspace]
};

pub fn info(cx: &mut Context, args: &mut Args) -> Planned {
    let mut wanted = SECTIONS.map(|section| args.is_empty() && section != Section::Commandstats);
    while let Ok(name) = args.keyword() {
        for (wanted, section) in wanted.iter_mut().zip(SECTIONS) {
            *wanted |= match name.get() {
                b"ALL" | b"EVERYTHING" => true,
                b"DEFAULT" => section != Section::Commandstats,
                name => name.eq_ignore_ascii_case(format!("{section:?}").as_bytes()),
            };
        }
    }
    let server = cx.server.clone();
    Ok(Plan::Later(Box::pin(async move {
        let sections = SECTIONS.into_iter().zip(wanted).filter(|(_, wanted)| *wanted);
        Value::Verbatim(join_all(sections.map(|(section, _)| section.text(&server))).await.join("\r\n"))
    })))
}

impl Section {
    async fn text(self, server: &Server) -> String {
        let lines = timeout(CLUSTER_PATIENCE, self.lines(server)).await.unwrap_or_default();
        lines.iter().fold(format!("# {self:?}\r\n"), |text, line| text + line + "\r\n")
    }

    async fn lines(self, server: &Server) -> Vec<String> {
        let Server { frontend, port, stats, scripts, .. } = server;
        match self {
            Self::Server => vec![
                format!("redis_version:{REDIS_VERSION}"),
                format!("bitshard_version:{}", env!("CARGO_PKG_VERSION")),
                "redis_mode:standalone".into(),
                format!("arch_bits:{}", usize::BITS),
                format!("process_id:{}", std::process::id()),
                format!("tcp_port:{port}"),
                format!("uptime_in_seconds:{}", stats.started.elapsed().as_secs()),
                format!("uptime_in_days:{}", stats.started.elapsed().as_secs() / 86_400),
            ],
            Self::Clients => vec![
                format!("connected_clients:{}", stats.connections.get()),
                format!("maxclients:{}", frontend.max_connections),
                "blocked_clients:0".into(),
            ],
            Self::Memory => {
                let status = frontend.dispatcher.status().await.ok();
                let whole = status.filter(|status| status.shards.iter().all(|shard| !shard.leader.is_empty()));
                let used = whole.map(|status| status.shards.iter().map(|shard| shard.heap_bytes).sum::<u64>());
                let used = used.map(|bytes| {
                    [format!("used_memory:{bytes}"), format!("used_memory_human:{:.2}M", bytes as f64 / 1_048_576.0)]
                });
                let cached =
                    format!("number_of_cached_scripts:{}", scripts.as_ref().map_or(0, |scripts| scripts.cache.len()));
                used.into_iter().flatten().chain([cached, "maxmemory_policy:noeviction".into()]).collect()
            }
            Self::Persistence => vec!["loading:0".into(), "aof_enabled:1".into()],
            Self::Stats => {
                let totals = stats.since_reset();
                vec![
                    format!("total_connections_received:{}", totals.accepted),
                    format!("total_commands_processed:{}", totals.commands.iter().map(|of| of.calls).sum::<u64>()),
                    format!("total_net_input_bytes:{}", totals.received_bytes),
                    format!("total_net_output_bytes:{}", totals.sent_bytes),
                    format!("rejected_connections:{}", totals.refused),
                    format!("total_error_replies:{}", totals.commands.iter().map(|of| of.errors).sum::<u64>()),
                    "evicted_keys:0".into(),
                ]
            }
            Self::Replication => vec!["role:master".into(), "connected_slaves:0".into()],
            Self::Commandstats => CommandId::all()
                .zip(stats.since_reset().commands)
                .filter(|(command, totals)| *command != CommandId::UNKNOWN && totals.calls > 0)
                .map(|(command, totals)| {
                    // As in Redis, a rejected call is no call. It is counted a moment before its error is.
                    let (name, usec, rejected) = (command.definition().name, totals.micros, totals.rejections);
                    let [calls, failed] = [totals.calls, totals.errors].map(|count| count.saturating_sub(rejected));
                    let mean = usec as f64 / totals.calls as f64;
                    format!(
                        "cmdstat_{name}:calls={calls},usec={usec},usec_per_call={mean:.2},rejected_calls={rejected},\
                         failed_calls={failed}"
                    )
                })
                .collect(),
            Self::Cluster => vec!["cluster_enabled:0".into()],
            Self::Keyspace => {
                let trace = frontend.dispatcher.new_trace();
                let sizes = join_all(Db::all().map(|db| frontend.dispatcher.one(Request::DbStats(db), trace))).await;
                let line =
                    |(db, stats): (usize, Outcome)| match stats.and_then(Reply::expect::<Vec<Option<i64>>>).ok()?[..] {
                        [Some(keys @ 1..), Some(expires), Some(mean)] => {
                            Some(format!("db{db}:keys={keys},expires={expires},avg_ttl={mean},subexpiry=0"))
                        }
                        [Some(keys @ 1..), ..] => Some(format!("db{db}:keys={keys}")),
                        _ => None,
                    };
                sizes.into_iter().enumerate().filter_map(line).collect()
            }
        }
    }
}
