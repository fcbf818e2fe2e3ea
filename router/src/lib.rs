//! A bitshard router: the gRPC and Redis front doors over one dispatch path.
//!
//! A router stores nothing, so any number may run. This crate is a part of the `bitshard` program, not an API.

#![doc(hidden)]

pub mod auth;
pub mod bit_op;
pub mod cluster;
pub mod dispatch;
pub mod door;
pub mod grpc;
pub mod query;
pub mod report;
pub mod resp;
pub mod telemetry;
