//! The state's side of segments: exchanging bitmaps for their stored forms, and naming those in a snapshot's index.
//!
//! Each replica decides for itself what is in segments. No reply, version or nominal size depends on that.

use std::collections::BTreeMap;

use bitshard_bitmap::{
    Bitmap,
    stored::{Layout, SegmentRef},
};
use bitshard_core::{Malformed, slot::Slot};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use prost::Message;

use super::State;

/// The segments that an index may name, by their ids. Whatever comes over the network may name none.
pub type SegmentsById = BTreeMap<u64, SegmentRef>;

/// Is shown a bitmap, and may return an equal one to take its place.
pub type Exchange<'a> = &'a mut dyn FnMut(&Bitmap) -> Option<Bitmap>;

/// Something that holds bitmaps.
pub trait HoldsBitmaps {
    /// Shows every bitmap to `exchange`. It copies nothing that a clone shares, unless a bitmap is exchanged.
    fn exchange_bitmaps(&mut self, exchange: Exchange);
}

impl HoldsBitmaps for State {
    fn exchange_bitmaps(&mut self, exchange: Exchange) {
        self.exchange_outside_keys(exchange);
        self.keys.exchange_bitmaps(exchange);
    }
}

impl HoldsBitmaps for super::Keyspace {
    fn exchange_bitmaps(&mut self, exchange: Exchange) {
        Slot::all().for_each(|slot| self.exchange_in(slot, exchange));
    }
}

impl State {
    pub fn exchange_outside_keys(&mut self, exchange: Exchange) {
        self.stages.exchange_bitmaps(exchange);
        self.transactions.exchange_bitmaps(exchange);
        self.sessions.exchange_bitmaps(exchange);
    }
}

/// How records give a stored bitmap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// As pieces, which anyone can read.
    Pieces,
    /// As its layout, for this replica's own index. Whatever has not changed is encoded to the same bytes again.
    Index,
}

impl Encoding {
    /// Returns the bytes that stand for a bitmap, unless its pieces must.
    pub(super) fn layout_of(self, bits: &Bitmap) -> Option<Bytes> {
        let layout = bits.layout().filter(|_| self == Self::Index)?;
        let &Layout { len, count, nominal_bytes, size_bytes, table_segment, table_offset, rows, .. } = layout;
        let (segments, segment_bytes) = layout.segments.iter().map(|(segment, bytes)| (segment.id(), *bytes)).unzip();
        let message = pb::StoredValue {
            len,
            count,
            nominal_bytes,
            size_bytes,
            segments,
            segment_bytes,
            table_segment,
            table_offset,
            rows,
        };
        Some(message.encode_to_vec().into())
    }
}

pub(super) fn decode_layout(bytes: Bytes, known: &SegmentsById) -> Result<Bitmap, Malformed> {
    let invalid = Malformed::Invalid("a stored value");
    let message = pb::StoredValue::decode(bytes).map_err(|_| invalid)?;
    let pb::StoredValue { len, count, nominal_bytes, size_bytes, table_segment, table_offset, rows, .. } = message;
    let segments = message.segments.iter().zip(message.segment_bytes);
    let segments = segments.map(|(id, bytes)| Some((known.get(id)?.clone(), bytes))).collect::<Option<_>>();
    let segments = segments.ok_or(Malformed::Missing("a stored value's segment"))?;
    Bitmap::from_layout(Layout { len, count, nominal_bytes, size_bytes, segments, table_segment, table_offset, rows })
        .ok_or(invalid)
}
