//! Tests of real processes, through real clients. They share one binary, so that it is linked once.

mod analytics;
mod console;
mod credentials;
mod durability;
mod faults;
mod grpc;
mod on_disk;
mod ops;
mod resp;
mod rust_client;
mod scaling;
mod spread;
mod transactions;
mod transfer;
mod upgrade;

use bitshard_tests::{assert_holds, noise, set};
