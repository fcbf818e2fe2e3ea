//! The id that ties together the log lines of one client call, on the router and on every node.

use std::fmt;

use tonic::Request;

use crate::{environment::Random, peers::hex_header};

const TRACE_HEADER: &str = "bitshard-trace";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceId(pub u128);

impl TraceId {
    pub fn new(random: &Random) -> Self {
        Self(u128::from(random.id::<u64>()) << 64 | u128::from(random.id::<u64>()))
    }

    /// Returns the id that a request carries, or zero.
    pub fn of<T>(request: &Request<T>) -> Self {
        let text = request.metadata().get(TRACE_HEADER).and_then(|value| value.to_str().ok());
        Self(text.and_then(|text| u128::from_str_radix(text, 16).ok()).unwrap_or_default())
    }

    /// Returns a request that carries this id.
    pub fn request<T>(self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(TRACE_HEADER, hex_header(self));
        request
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
