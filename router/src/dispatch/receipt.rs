//! Makes a client's own retry safe.
//!
//! A write with a request id leaves a receipt in its key's slot, which is replicated and moves with the slot. The
//! receipt's name covers what was asked as well as the id, so a different request with a reused id still runs.
//!
//! A client may retry through a router of another release. So what is hashed for a request must never change.

use bitshard_core::{Wire, command::Command, source::Source};
use bytes::Bytes;
use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// A client's id for a request. It is empty if the client gave none.
#[derive(Clone, Debug, Default)]
pub struct RequestId(pub Bytes);

impl RequestId {
    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the request's `step`-th command the name of its receipt.
    pub fn sign(&self, mut command: Command, step: u32) -> Command {
        if self.is_given() && command.writes() {
            let mut summary = command.clone();
            summary.op.sources_mut().for_each(digest_value);
            command.receipt = self.receipt(&[&step.to_le_bytes(), &summary.to_message().encode_to_vec()]);
        }
        command
    }

    /// Returns the name of the receipt for a step that `facts` describe, or `None` without an id.
    pub fn receipt(&self, facts: &[&[u8]]) -> Option<Bytes> {
        if !self.is_given() {
            return None;
        }
        let mut hasher = Xxh3::new();
        for fact in facts {
            hasher.update(&(fact.len() as u64).to_le_bytes());
            hasher.update(fact);
        }
        Some([&self.0[..], &hasher.digest128().to_le_bytes()].concat().into())
    }
}

/// Replaces a value by its hash, so that summing up a command copies nothing large.
fn digest_value(source: &mut Source) {
    let blocks = match source {
        Source::Raw(bytes) => std::slice::from_mut(bytes),
        Source::Encoded(encoded) => &mut encoded.pieces[..],
        Source::Staged(_) => return,
    };
    blocks.iter_mut().for_each(|block| *block = Bytes::copy_from_slice(&xxh3_128(block).to_le_bytes()));
}
