//! A method for each command, with Rust's own values. Each only builds a request and picks its answer out of the
//! response. `bitmaps.proto` has the full meaning of each.

mod bits;
mod dictionaries;
mod keys;
mod numbers;
mod queries;
mod values;

use std::time::Duration;

use crate::v1::{Expiry, expiry::When};

fn after(time: Duration) -> Option<Expiry> {
    Some(Expiry { when: Some(When::TtlMs(time.as_millis().try_into().unwrap_or(i64::MAX))) })
}
