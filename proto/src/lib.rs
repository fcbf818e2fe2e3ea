//! The contracts between bitshard's clients, routers, nodes and files.
//!
//! Client programs need only the public gRPC API. The rest is shared by bitshard's own crates, and is hidden from
//! the documentation because it is not an API: its messages are stable on the wire and on disk, its Rust items are not.

#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod shards;
#[doc(hidden)]
pub mod slot;

mod command;
mod error;
mod map;

#[doc(hidden)]
pub use error::Error;

/// Messages between routers and nodes, and in a node's files.
#[doc(hidden)]
#[allow(clippy::large_enum_variant)]
pub mod internal {
    tonic::include_proto!("bitshard.internal");

    /// The encoded `FileDescriptorSet` of these messages and their services.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("internal");
}
