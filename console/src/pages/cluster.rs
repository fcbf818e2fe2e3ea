//! The shards and their replicas. The script fetches the page again every few seconds.

use axum::response::Response;
use bitshard_analytics::figures::{grouped, plural};
use bitshard_client::v1::{ReplicaRole, ReplicaStatus, ShardStatus, SlotMove, StatusResponse};
use bitshard_cluster::health::{Health, Verdict};
use bitshard_core::{Role, slot::SLOTS};
use bitshard_query::printable;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{
    frame::Section,
    visit::Visit,
    widgets::{empty, facts, failure, size, table, text},
};

pub async fn page(visit: &Visit<'_>) -> Response {
    let content = if visit.role == Role::Admin {
        let status = visit.client.status().await;
        html! {
            div #live {
                (status.map_or_else(|error| failure(&error.into()), |status| show(&status)))
                p.hint { "As of " (Timestamp::now().strftime("%T UTC")) ". This page keeps itself current." }
            }
        }
    } else {
        empty(
            "This page needs the admin token",
            html! { p { "Sign out, and sign in with that token to see the shards and their nodes." } },
        )
    };
    visit.page(Section::Cluster, "Cluster", html! { h1 { "How is the cluster doing?" } }, Ok(content))
}

fn show(status: &StatusResponse) -> Markup {
    let Verdict { health, reasons } = Verdict::of(status);
    let (class, verdict, meaning) = match health {
        Health::Healthy => ("good", "The cluster is healthy. ", "Every shard has a leader, and every node keeps up."),
        Health::Degraded => {
            ("warning", "The cluster is degraded. ", "Every key is served, but something needs attention:")
        }
        Health::Down => ("error", "Some keys are down. ", "Commands that need them fail, and others go on:"),
    };
    let sum = |figure: fn(&ShardStatus) -> u64| status.shards.iter().map(figure).sum::<u64>();
    let backup = i64::try_from(status.last_backup_ms)
        .ok()
        .filter(|&ms| ms > 0)
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    let totals = [
        ("Shards", text(status.shards.len())),
        ("Nodes", text(sum(|shard| shard.replicas.len() as u64))),
        ("Keys", text(grouped(sum(|shard| shard.keys)))),
        ("Data", text(size(sum(|shard| shard.memory_bytes)))),
        ("Last backup", text(backup.map_or("none".into(), |time| time.strftime("%F %R UTC").to_string()))),
    ];
    let headings = ["Shard", "#Slots", "#Keys", "#Data", "#Memory", "#Disk", "Node", "Role", "#Lag", "Version"];
    html! {
        div.notice.(class) #verdict {
            b { (verdict) } (meaning)
            @if !reasons.is_empty() { ul { @for reason in &reasons { li { (printable(reason)) } } } }
        }
        @if !status.upgrade_steps.is_empty() {
            p.notice.warning {
                b { "An upgrade is under way. " } "To finish it: " (printable(&status.upgrade_steps)) "."
            }
        }
        @if status.slots_to_move > 0 || status.moving.is_some() { (resize(status)) }
        section.card { (facts(totals)) }
        section.card #shards {
            h2 { "Shards" }
            (table("Shards", &headings, html! {
                @for (number, shard) in status.shards.iter().enumerate() { (rows(number, shard)) }
            }))
            p.hint { "Data, memory and disk are those of one replica. Lag is in log entries." }
        }
    }
}

fn resize(status: &StatusResponse) -> Markup {
    html! {
        section.card #resize {
            h2 { "Resizing" }
            progress aria-label="Slots that are in place" max=(SLOTS)
                value=((SLOTS as u32).saturating_sub(status.slots_to_move)) {}
            p {
                "Still to move: " (plural(status.slots_to_move.into(), "slot")) " of " (grouped(SLOTS as u64)) "."
                @if let Some(SlotMove { from_shard, to_shard, slots }) = status.moving {
                    " Now moving " (plural(slots.into(), "slot"))
                    " from shard " (from_shard) " to shard " (to_shard) "."
                }
            }
        }
    }
}

/// One row for each replica. The first has the shard's figures.
fn rows(number: usize, shard: &ShardStatus) -> Markup {
    let span = shard.replicas.len();
    let figures = [
        grouped(shard.slots.into()),
        grouped(shard.keys),
        size(shard.memory_bytes),
        size(shard.heap_bytes),
        size(shard.disk_bytes),
    ];
    html! {
        @for (index, replica) in shard.replicas.iter().enumerate() { tr {
            @if index == 0 {
                th scope="row" rowspan=(span) { (number) }
                @for figure in &figures { td.figure rowspan=(span) { (figure) } }
            }
            td.key.whole { (printable(&replica.address)) }
            td { (role(replica)) }
            td.figure { (replica.lag.map_or(String::new(), grouped)) }
            td { (printable(&replica.version)) }
        } }
    }
}

fn role(replica: &ReplicaStatus) -> Markup {
    let (class, name) = match replica.role() {
        ReplicaRole::Leader => ("good", "leader"),
        ReplicaRole::Follower => ("plain", "follower"),
        ReplicaRole::Learner => ("warning", "catching up"),
        ReplicaRole::Starting => ("warning", "starting"),
        ReplicaRole::Lost => ("error", "data lost"),
        ReplicaRole::Unreachable => ("error", "unreachable"),
        ReplicaRole::Unspecified => ("warning", "unknown"),
    };
    html! { span.badge.(class) { (name) } }
}
