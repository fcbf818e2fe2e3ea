//! Changing a cluster's layout, as `bitshard cluster apply` does.
//!
//! The command only records the wanted layout in shard 0, and waits. The controller on that shard's leader does the
//! work, so the change goes on if the command is interrupted.

mod apply;
mod discover;
mod error;
mod placement;
mod plan;
mod preview;
mod sizes;

pub use self::{
    apply::{ApplyOptions, Progress, apply, preview},
    discover::find_cluster,
    error::ApplyError,
    placement::{deal_lanes, place},
    preview::{Preview, Transfer},
    sizes::{Forecast, Mib, Resource, ShardSize, fill_limit, forecast},
};
