//! The replies to writes that clients gave a request id.
//!
//! A receipt is a hidden key with a deadline, in the slot that the write went to. So it is replicated, stored, moved
//! and expired like any other, and a client's retry finds it through any router, wherever the slot is by then.

use bitshard_bitmap::Bitmap;
use bitshard_proto::{internal::Reply, limits, slot::Slot};
use prost::Message;

use super::{Outcome, Reader, Writer};
use crate::state::{keyspace::Key, value::Value};

/// Its values are encoded replies.
const REPLIES: u8 = 16;
/// Its values are the reply.
const VALUES: u8 = 17;
pub const RECEIPT_DATABASES: [u8; 2] = [REPLIES, VALUES];

pub fn receipt_key(slot: Slot, db: u8, receipt: &[u8]) -> Key<'_> {
    Key { slot, db, name: receipt }
}

impl Reader<'_> {
    pub fn recall(&self, slot: Slot, receipt: &[u8]) -> Option<Outcome> {
        if receipt.is_empty() {
            return None;
        }
        let find = |db| self.bitmap(receipt_key(slot, db, receipt)).ok().flatten();
        match find(REPLIES) {
            Some(reply) => Some(Outcome::Reply(Reply::decode(&reply.to_bytes(0..reply.len())[..]).ok()?.kind)),
            None => Some(Outcome::whole(Some(find(VALUES)?))),
        }
    }
}

impl Writer<'_> {
    pub(super) fn leave_receipt(&mut self, slot: Slot, receipt: &[u8], outcome: &Outcome) {
        if receipt.is_empty() {
            return;
        }
        let (db, value) = match outcome {
            Outcome::Value(value, _) => (VALUES, value.clone()),
            Outcome::Reply(kind) => {
                (REPLIES, Bitmap::from_bytes(&Reply { kind: kind.clone() }.encode_to_vec()).unwrap_or_default())
            }
        };
        let deadline_ms = self.clock_ms.saturating_add(limits::REQUEST_ID_LIFETIME.as_millis() as u64);
        self.keys.put(receipt_key(slot, db, receipt), Value::Bitmap(value), deadline_ms, self.stamp);
    }
}
