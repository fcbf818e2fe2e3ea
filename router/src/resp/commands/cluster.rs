//! CLUSTER, for clients in cluster mode. They are shown one master, this router, which owns every slot.
//!
//! INFO and HELLO still say `standalone`, so a client that looks there stays a plain one.

use bitshard_core::slot::{SLOTS, Slot};

use super::{Context, Plan, Planned};
use crate::resp::{args::Args, value::Value};

const LAST_SLOT: u64 = SLOTS as u64 - 1;

/// The router as a client should dial it.
struct Master {
    host: String,
    port: u16,
}

impl Master {
    fn of(cx: &Context) -> Self {
        let local = cx.client.ends.local;
        let reached = || (local.ip().to_canonical().to_string(), local.port());
        let (host, port) = cx.server.frontend.announced.clone().unwrap_or_else(reached);
        Self { host, port }
    }

    /// Routers behind one announced address give the same id, so a client sees no change of master between them.
    fn id(&self) -> String {
        sha1_smol::Sha1::from(format!("{}:{}", self.host, self.port)).digest().to_string()
    }
}

pub fn slots(cx: &mut Context, _: &mut Args) -> Planned {
    let master = Master::of(cx);
    let node = vec![master.host.clone().into(), Value::Integer(master.port.into()), master.id().into(), Value::map([])];
    Plan::answer(Value::array([Value::Array(vec![Value::Integer(0), LAST_SLOT.into(), Value::Array(node)])]))
}

pub fn shards(cx: &mut Context, _: &mut Args) -> Planned {
    let master = Master::of(cx);
    let mut node = vec![("id".into(), master.id().into())];
    let tls = cx.server.frontend.tls.as_ref();
    for (name, is_open) in [("port", tls.is_none_or(|tls| tls.is_optional)), ("tls-port", tls.is_some())] {
        node.extend(is_open.then(|| (name.into(), Value::Integer(master.port.into()))));
    }
    node.extend([
        ("ip".into(), master.host.clone().into()),
        ("endpoint".into(), master.host.into()),
        ("role".into(), "master".into()),
        ("replication-offset".into(), Value::Integer(0)),
        ("health".into(), "online".into()),
    ]);
    let shard = Value::map([("slots", Value::array([0, LAST_SLOT])), ("nodes", Value::array([Value::Map(node)]))]);
    Plan::answer(Value::array([shard]))
}

pub fn nodes(cx: &mut Context, _: &mut Args) -> Planned {
    let master = Master::of(cx);
    let (id, Master { host, port }) = (master.id(), master);
    Plan::answer(Value::Verbatim(format!("{id} {host}:{port}@0 myself,master - 0 0 0 connected 0-{LAST_SLOT}\n")))
}

pub fn info(cx: &mut Context, _: &mut Args) -> Planned {
    let (state, served) = if cx.server.frontend.dispatcher.is_ready() { ("ok", SLOTS) } else { ("fail", 0) };
    Plan::answer(Value::Verbatim(format!(
        "cluster_state:{state}\r\ncluster_slots_assigned:{SLOTS}\r\ncluster_slots_ok:{served}\r\ncluster_slots_pfail:0\r\n\
         cluster_slots_fail:{}\r\ncluster_known_nodes:1\r\ncluster_size:1\r\ncluster_current_epoch:0\r\ncluster_my_epoch:0\r\n",
        SLOTS - served
    )))
}

pub fn my_id(cx: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(Master::of(cx).id())
}

pub fn key_slot(_: &mut Context, args: &mut Args) -> Planned {
    Plan::answer(Value::Integer(Slot::of(args.slice()?).number().into()))
}

/// READONLY, READWRITE and ASKING. A master serves its own slots alike after each of them.
pub fn change_nothing(_: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(Value::OK)
}
