//! Looking at a cluster and changing its layout, as `bitshard cluster` does.

mod status;

pub use self::status::{ReplicaStatus, Role, ShardStatus, Status};
