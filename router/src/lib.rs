//! A bitshard router: a gRPC frontend and a Redis frontend, which hand their requests to one dispatcher.
//!
//! A router stores nothing, so any number may run. This crate is a part of the `bitshard` program, not an API.

#![doc(hidden)]
#![warn(clippy::disallowed_methods)]

pub mod auth;
pub mod dispatch;
pub mod frontend;
pub mod grpc;
pub mod resp;
pub mod telemetry;
