//! Looking at a cluster and changing its layout, as `bitshard cluster` does.

mod apply;
mod placement;
mod plan;
mod preview;
mod status;
mod survey;

pub use self::{
    apply::{ApplyOptions, Progress, apply, preview},
    plan::ApplyError,
    preview::{Preview, Transfer},
    status::{find_map, status},
};
