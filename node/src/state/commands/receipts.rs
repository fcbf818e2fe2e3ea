//! Receipts: the recorded replies to writes that a client gave a request id.
//!
//! A receipt is a hidden key with a deadline, in the slot that the write went to. So it is replicated, stored, moved
//! and expired like any other key, and a client's retry finds it through any router, wherever the slot is by then.

use bitshard_bitmap::Bitmap;
use bitshard_core::{Deadline, Wire, command::Command, limits, slot::Slot};
use bitshard_proto::internal as pb;
use prost::Message;

use super::{LazyReply, Reader, Writer};
use crate::state::{keyspace::RecordKey, value::Value};

/// The namespace of receipts whose value is an encoded reply.
const REPLIES: u8 = 16;
/// The namespace of receipts whose value is itself the reply, as for SET with GET.
const VALUES: u8 = 17;

/// Returns the two keys under which a receipt may be: that for an encoded reply, and that for a value.
pub fn receipt_keys(slot: Slot, name: &[u8]) -> [RecordKey<'_>; 2] {
    [REPLIES, VALUES].map(|namespace| RecordKey { slot, namespace, name })
}

/// Returns the key whose value a command may have to decode, to repeat an earlier attempt's reply.
pub fn reply_receipt_key(command: &Command) -> Option<RecordKey<'_>> {
    Some(RecordKey { slot: command.key.slot(), namespace: REPLIES, name: command.receipt.as_ref()? })
}

impl Reader<'_> {
    /// Returns the reply that an earlier attempt at the command left in a slot.
    pub fn recall(&self, slot: Slot, command: &Command) -> Option<LazyReply> {
        let [reply, value] = receipt_keys(slot, command.receipt.as_ref()?).map(|key| self.bitmap(key).ok().flatten());
        let Some(reply) = reply else { return Some(LazyReply::whole(Some(value?))) };
        decode_reply(reply)
    }
}

pub(super) fn decode_reply(encoded: &Bitmap) -> Option<LazyReply> {
    let message = pb::Reply::decode(&encoded.to_bytes(0..encoded.len())[..]).ok()?;
    Wire::from_message(message).ok().map(LazyReply::Reply)
}

impl Writer<'_> {
    /// Records the command's reply in a slot, if the command has a receipt.
    pub(super) fn leave_receipt(&mut self, slot: Slot, command: &Command, reply: &LazyReply) {
        let Some(name) = &command.receipt else { return };
        let [reply_key, value_key] = receipt_keys(slot, name);
        let (key, value) = match reply {
            LazyReply::Value(value, _) => (value_key, value.clone()),
            LazyReply::Reply(reply) => {
                (reply_key, Bitmap::from_bytes(&reply.to_message().encode_to_vec()).unwrap_or_default())
            }
        };
        let deadline = Deadline::at(self.clock.after(limits::REQUEST_ID_LIFETIME));
        self.keys.put(key, Value::Bitmap(value), Some(deadline), self.position);
    }
}
