//! Whole clusters on one thread: the real nodes, routers, openraft and tonic, with simulated time, networks and disks.
//!
//! | module | its job |
//! |---|---|
//! | `world` | The simulator. |
//! | `scenarios` | Tests that stage one situation each. |
//! | `seeded` | Runs that draw their workload and faults from a seed, and replay exactly. |
//!
//! This is a binary of its own, because it replaces two functions of the C library.

mod scenarios;
mod seeded;
mod world;
