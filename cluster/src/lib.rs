//! What routers, nodes and the `cluster` command all need to work as one cluster.
//!
//! | module | its job |
//! |---|---|
//! | `environment`, `socket` | The clock, random numbers, threads and network, which a process takes as inputs. |
//! | `credentials`, `tls`, `live` | Secrets, tokens and certificates, which can change while a process runs. |
//! | `security`, `peers` | Connections to nodes, and what each call carries. |
//! | `map`, `directory` | The cluster map, and finding the shard of a slot and the leader of a shard. |
//! | `node_status`, `survey`, `status` | What nodes say about themselves, one by one and put together. |
//! | `layout` | `cluster apply`: the hash ring, and the plan of a layout change. |
//! | `upgrade` | Which nodes keep the cluster from a feature level. |
//!
//! This crate is a part of the `bitshard` program. Its Rust items are not an API.
#![doc(hidden)]
#![warn(clippy::disallowed_methods)]

pub mod environment;
pub mod health;
pub mod layout;
pub mod map;
pub mod node_status;
pub mod peers;
pub mod socket;
pub mod testing;
pub mod tls;
pub mod upgrade;

mod backoff;
mod credentials;
mod directory;
mod live;
mod security;
mod status;
mod survey;
mod trace;

pub use self::{
    backoff::Backoff,
    credentials::{BadCredentials, Credentials},
    directory::{Directory, MAP_POLL, Route},
    environment::Environment,
    live::Live,
    peers::Peers,
    security::Security,
    status::status,
    survey::{Detail, Survey},
    trace::TraceId,
};
