//! The contracts between bitshard's clients, routers, nodes and files: the code that the .proto files generate.
//!
//! Client programs need only [`v1`], and every later release keeps its items. Releases add fields to its messages and
//! variants to its enums, so build a message with `..Default::default()`, and give a `match` a wildcard arm.
//!
//! The module `internal` is hidden because it is not an API. Its messages are stable on the wire and on disk, but its
//! Rust items are not.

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
