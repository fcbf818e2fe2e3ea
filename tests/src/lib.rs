//! The harness for tests that drive real `bitshard` processes.
//!
//! Each test gets its own temporary folder and loopback ports, so tests run in parallel. Every process is killed when
//! its handle is dropped, and a failing test prints the end of each log. Methods panic on failure unless named `try_…`.
//!
//! `cargo test --workspace` builds the program, because `cli/tests/flags.rs` needs it, and runs everything. This runs
//! one module, here `ops`, against a fresh build:
//!
//! ```text
//! cargo test --workspace --test flags --test cluster ops::
//! ```
//!
//! `BITSHARD=path` tests another build, and `KEEP_TEST_FOLDERS=1` keeps the logs and data of tests that fail.
//! `SPREAD_EVERY_KEY=1` spreads the keys of every cluster.
//!
//! ```text
//! let mut cluster = Cluster::start(2, 3).await;
//! let mut client = cluster.resp().await;
//! assert_eq!(client.run("SETBIT visitors 7 1").await, Value::Int(0));
//! let leader = cluster.leader(0).await;
//! cluster.nodes[leader].kill();
//! assert_eq!(client.run("GETBIT visitors 7").await, Value::Int(1));
//! ```

mod certificates;
mod cli;
mod cluster;
pub mod history;
mod hooks;
mod load;
mod ports;
mod process;
mod resp;
mod servers;
mod values;
mod wait;

pub use certificates::Certificates;
pub use cli::{Cli, Output, Running};
pub use cluster::{Cluster, Options, ReplicaStatus, ShardStatus, Status};
pub use hooks::Hooks;
pub use load::Load;
pub use ports::free_port;
pub use process::{Folder, Launch, Process, binary, memory_bytes};
pub use resp::{Resp, Value};
pub use rustix::process::Signal;
pub use servers::{Http, Node, Redis, Router, example_cluster, spreads_every_key};
pub use values::{assert_holds, noise, set};
pub use wait::{Wait, wait_for, wait_until};
