//! Tests of real processes, through real clients. They share one binary, so that it is linked once.

mod analytics;
mod durability;
mod faults;
mod grpc;
mod ops;
mod resp;
mod scaling;
mod transfer;
