//! The one path for everything large: into the log in several entries, under an id that is new for each attempt.
//!
//! Small commands pass between those entries. One small entry later installs the stage, or the stage expires.

use std::{collections::VecDeque, future::ready, sync::Arc};

use bitshard_bitmap::Bitmap;
use bitshard_cluster::{Environment, environment::Threads};
use bitshard_core::{
    Fault, IdSpace, Kind, Malformed, Refusal, StageId,
    fragment::{Fragments, StageContent, StageRequest},
    limits::PIECE_BYTES,
    source::{Encoded, Staged},
    wire::check,
};
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};

use super::{Leadership, Proposer, Room};
use crate::{
    hooks,
    raft::StateView,
    state::{
        State,
        name::NameHasher,
        proposal::{Action, StageEntry},
        stages::value_fragment,
        value::{CHUNK_BYTES, Value},
    },
};

/// Enough to keep the disk and the followers busy, and few enough that a small write waits behind little. Stages
/// that are logged at the same time share these.
const ENTRIES_IN_FLIGHT: usize = 8;

pub struct Stager {
    state: StateView,
    leadership: Arc<Leadership>,
    room: Arc<Room>,
    proposer: Arc<Proposer>,
    env: Environment,
    /// Each stage that is being logged holds a clone.
    stream_count: Arc<()>,
}

impl Stager {
    pub fn new(
        state: &StateView,
        leadership: &Arc<Leadership>,
        room: &Arc<Room>,
        proposer: &Arc<Proposer>,
        env: &Environment,
    ) -> Self {
        let (state, leadership, room, proposer) = (state.clone(), leadership.clone(), room.clone(), proposer.clone());
        Self { state, leadership, room, proposer, env: env.clone(), stream_count: Arc::default() }
    }

    /// Logs the fragments as a new stage.
    pub async fn stage(&self, groups: BoxStream<'_, Result<Fragments, Refusal>>) -> Result<Staged, Refusal> {
        self.add_to_stage(None, false, groups).await
    }

    /// Stages what a router or another shard sends.
    pub async fn receive(&self, mut requests: BoxStream<'_, Result<StageRequest, Refusal>>) -> Result<Staged, Refusal> {
        let StageRequest { content: first, urgent } = requests.try_next().await?.ok_or(Refusal::StageLost)?;
        let (begun, first) = match first {
            StageContent::Resume(begun) => (Some(begun), None),
            content => (None, Some(Ok(content))),
        };
        let mut upload = Upload::new(self.env.random.id(), self.env.threads.clone());
        let groups = stream::iter(first)
            .chain(requests.map_ok(|request| request.content))
            .chain(stream::iter([Err(Refusal::StageLost)]))
            .take_while(|content| ready(!matches!(content, Ok(StageContent::End))))
            .map(move |content| Ok(upload.fragments(content?)?));
        self.add_to_stage(begun, urgent, groups.boxed()).await
    }

    pub async fn discard(&self, staged: Staged) -> Result<(), Refusal> {
        if self.state.read().await.stages.keys(&staged).is_some() {
            self.proposer.propose(&Action::DiscardStage(staged.id)).await?;
        }
        Ok(())
    }

    /// Logs the fragments, as a new stage or as the rest of `begun`. Only an `urgent` stage ignores the limits on room.
    async fn add_to_stage(
        &self,
        begun: Option<Staged>,
        urgent: bool,
        mut groups: BoxStream<'_, Result<Fragments, Refusal>>,
    ) -> Result<Staged, Refusal> {
        let mut staged = begun.unwrap_or_else(|| Staged { id: self.env.random.id(), entries: 0, index: 0 });
        let (mut in_flight, mut unfinished) = (VecDeque::new(), Unfinished { proposer: &self.proposer, id: None });
        let stream_count = self.stream_count.clone();
        let log_all = async {
            // The state does not show the entries that are in flight.
            let mut expected_bytes = self.state.read().await.sizes().data;
            while let Some(fragments) = groups.try_next().await? {
                let shortage =
                    |state: &State| self.room.shortage(state, expected_bytes.saturating_sub(state.sizes().data));
                if !urgent && let Some(fault) = shortage(&*self.state.read().await) {
                    return Err(fault.into());
                }
                expected_bytes += fragments.fragments.iter().map(|fragment| fragment.piece.len() as u64).sum::<u64>();
                let entry = StageEntry { id: staged.id, sequence: staged.entries, fragments };
                staged.entries = staged.entries.checked_add(1).ok_or(Fault::TooLong)?;
                in_flight.push_back(self.proposer.enqueue(&Action::Stage(entry)).await?);
                unfinished.id = Some(staged.id);
                while in_flight.len() >= ENTRIES_IN_FLIGHT.div_ceil(Arc::strong_count(&stream_count) - 1)
                    && let Some(oldest) = in_flight.pop_front()
                {
                    oldest.await?;
                    hooks::step("staging").await;
                }
            }
            try_join_all(in_flight).await?;
            unfinished.id.take();
            Ok(staged)
        };
        self.leadership.while_leading(log_all).await
    }
}

/// Gives a stage's memory back at once if the staging fails or is cancelled. If that fails too, the stage expires.
struct Unfinished<'a> {
    proposer: &'a Arc<Proposer>,
    id: Option<StageId>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let proposer = self.proposer.clone();
            tokio::spawn(async move { proposer.propose(&Action::DiscardStage(id)).await });
        }
    }
}

/// Converts what a stream brings into fragments. It compresses and checks a value as it arrives, so that nothing
/// malformed is logged.
struct Upload {
    hasher: NameHasher,
    threads: Threads,
    has_begun: bool,
    raw_bytes: u64,
    /// A dictionary's piece can be checked only against the pieces before it.
    dictionary: Option<Value>,
}

impl Upload {
    fn new(hasher: NameHasher, threads: Threads) -> Self {
        Self { hasher, threads, has_begun: false, raw_bytes: 0, dictionary: None }
    }

    fn fragments(&mut self, content: StageContent) -> Result<Fragments, Fault> {
        let Encoded { kind, pieces, ids } = match content {
            StageContent::Fragments(fragments) => return Ok(fragments),
            StageContent::Raw(bytes) => {
                Encoded { kind: Kind::Bitmap, pieces: vec![self.compress(&bytes)?], ids: IdSpace::RAW }
            }
            StageContent::Encoded(encoded) => {
                let mut value = self.dictionary.take().unwrap_or_else(|| Value::empty(encoded.kind, self.hasher));
                encoded.pieces.iter().try_for_each(|piece| value.apply(piece.clone()))?;
                self.dictionary = (encoded.kind == Kind::Dictionary).then_some(value);
                encoded
            }
            StageContent::End | StageContent::Resume(_) => return Err(Malformed::Invalid("the stream's order").into()),
        };
        let fragment = |piece| value_fragment(0, kind, &ids, !std::mem::replace(&mut self.has_begun, true), piece);
        Ok(Fragments { fragments: pieces.into_iter().map(fragment).collect() })
    }

    /// Returns the piece that holds a value's next bytes.
    fn compress(&mut self, bytes: &[u8]) -> Result<Bytes, Fault> {
        let (start, mut value) = (self.raw_bytes, Bitmap::new());
        check(start.is_multiple_of(CHUNK_BYTES) && !bytes.is_empty(), "the size of a value's block")?;
        self.threads.in_place(bytes.len() > PIECE_BYTES, || value.write(start, bytes))?;
        self.raw_bytes = value.len();
        Ok(value.window((start / CHUNK_BYTES) as u32..self.raw_bytes.div_ceil(CHUNK_BYTES) as u32).into_bytes())
    }
}
