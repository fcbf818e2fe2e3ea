//! The one path for everything large: into the log in batches, under an id that is new for each attempt.

use std::{collections::VecDeque, future::ready};

use bitshard_bitmap::Bitmap;
use bitshard_proto::{
    internal::{
        Batch, Change, Encoded, Fault, Fragment, Kind, StageBatch, StageRequest, Staged, proposal::Action,
        refusal::Reason, stage_request::Content,
    },
    limits::PIECE_BYTES,
};
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use tonic::Streaming;

use super::{Replica, writes::stamped};
use crate::{
    hooks,
    state::{
        stages::heading,
        value::{CHUNK_BYTES, Value, fault},
    },
    work,
};

/// Enough to keep the disk and the followers busy, and few enough that a small write waits behind little.
const BATCHES_IN_FLIGHT: usize = 8;

impl Replica {
    /// Logs the batches, as a new stage or as the rest of `begun`. Only an `urgent` stage ignores the limits on room.
    pub async fn stage(
        &self,
        begun: Option<Staged>,
        urgent: bool,
        mut batches: BoxStream<'_, Result<Batch, Reason>>,
    ) -> Result<Staged, Reason> {
        let mut staged = begun.unwrap_or(Staged { id: fastrand::u64(..), batches: 0, index: 0 });
        let (mut in_flight, mut unfinished) = (VecDeque::new(), Unfinished { replica: self, id: None });
        self.while_leading(async {
            while let Some(batch) = batches.try_next().await? {
                if !urgent && let Some(fault) = self.lack_of_room().await {
                    return Err(fault.into());
                }
                let next = StageBatch { id: staged.id, sequence: staged.batches, batch: Some(batch) };
                in_flight.push_back(self.enqueue(&stamped(Action::Stage(next))).await?);
                unfinished.id = Some(staged.id);
                staged.batches = staged.batches.checked_add(1).ok_or(Fault::TooLong)?;
                if in_flight.len() == BATCHES_IN_FLIGHT
                    && let Some(oldest) = in_flight.pop_front()
                {
                    oldest.await?;
                    hooks::step("staging").await;
                }
            }
            try_join_all(in_flight).await?;
            unfinished.id.take();
            Ok(staged)
        })
        .await
    }

    /// Stages what a router or another shard sends.
    pub async fn receive_stage(&self, mut requests: Streaming<StageRequest>) -> Result<Staged, Reason> {
        let cut_off = || Reason::StageLost(Default::default());
        let first = requests.message().await.ok().flatten().ok_or_else(cut_off)?;
        let begun = if let Some(Content::Resume(begun)) = first.content { Some(begun) } else { None };
        let (urgent, mut intake) = (first.urgent, Intake::default());
        let contents = stream::iter(begun.is_none().then_some(first.content))
            .chain(requests.map(|request| request.ok()?.content))
            .chain(stream::iter([None]))
            .take_while(|content| ready(!matches!(content, Some(Content::End(_)))));
        self.stage(begun, urgent, contents.map(move |content| Ok(intake.batch(content.ok_or_else(cut_off)?)?)).boxed())
            .await
    }
}

/// Gives a stage's memory back at once if it fails or is cancelled. If that fails too, the stage expires.
struct Unfinished<'a> {
    replica: &'a Replica,
    id: Option<u64>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let (Some(id), Some(replica)) = (self.id, self.replica.host.replica()) {
            // A batch that is out of sequence drops its stage.
            let end = Action::Stage(StageBatch { id, sequence: u32::MAX, batch: None });
            tokio::spawn(async move { replica.propose(end).await });
        }
    }
}

/// Compresses and checks one value's parts as they arrive, so that nothing malformed is logged.
#[derive(Default)]
struct Intake {
    has_begun: bool,
    raw_bytes: u64,
    /// A dictionary's piece is valid only after those before it.
    so_far: Option<Value>,
}

impl Intake {
    fn batch(&mut self, content: Content) -> Result<Batch, Fault> {
        let (kind, pieces) = match content {
            Content::Batch(batch) => return Ok(batch),
            Content::Raw(bytes) => (Kind::Bitmap, vec![self.compress(&bytes)?]),
            Content::Encoded(Encoded { kind, pieces }) => {
                let kind = Kind::try_from(kind).map_err(|_| Fault::Malformed)?;
                let mut value = self.so_far.take().unwrap_or_else(|| Value::empty(kind));
                pieces.iter().try_for_each(|piece| value.apply(piece.clone()))?;
                self.so_far = (kind == Kind::Dictionary).then_some(value);
                (kind, pieces)
            }
            Content::End(_) | Content::Resume(_) => return Err(Fault::Malformed),
        };
        let fragments = pieces.into_iter().map(|piece| {
            let change = if std::mem::replace(&mut self.has_begun, true) { Change::Patch } else { Change::Replace };
            Fragment { change: change.into(), piece, ..heading(0, kind) }
        });
        Ok(Batch { fragments: fragments.collect() })
    }

    fn compress(&mut self, bytes: &[u8]) -> Result<Bytes, Fault> {
        let (start, mut value) = (self.raw_bytes, Bitmap::new());
        if !start.is_multiple_of(CHUNK_BYTES) || bytes.is_empty() {
            return Err(Fault::Malformed);
        }
        work::in_place(bytes.len() > PIECE_BYTES, || value.write(start, bytes)).map_err(fault)?;
        self.raw_bytes = value.len();
        Ok(value.window((start / CHUNK_BYTES) as u32..self.raw_bytes.div_ceil(CHUNK_BYTES) as u32).into_bytes())
    }
}
