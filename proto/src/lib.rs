//! The contracts between bitshard's clients, routers, nodes and files.
//!
//! Client programs need only [`v1`]. The rest is shared by bitshard's own crates, and is hidden from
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

/// The public gRPC API: its messages, and a client and a server for each service.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("bitshard.v1");

    /// The encoded `FileDescriptorSet` of the API, comments included.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("v1");
}

/// Messages between routers and nodes, and in a node's files.
#[doc(hidden)]
#[allow(clippy::large_enum_variant)]
pub mod internal {
    tonic::include_proto!("bitshard.internal");

    /// The encoded `FileDescriptorSet` of these messages and their services.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("internal");
}
