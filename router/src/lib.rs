//! A bitshard router: the gRPC and Redis front doors over one dispatch path.
//!
//! A router stores nothing, so any number may run. This crate is a part of the `bitshard` program, not an API.

#![doc(hidden)]

pub mod dispatch;
