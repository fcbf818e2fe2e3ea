//! Getting changes into the log.
//!
//! One entry of routers' parts is in flight at a time, and the next takes all that have arrived meanwhile. That is the
//! group commit: it has no timer, and its batches grow with the load.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use bitshard_proto::{
    internal::{Answer, Fault, Part, Parts, Proposal, proposal::Action, refusal::Reason},
    limits::PIECE_BYTES,
};
use futures_util::StreamExt;
use prost::Message;
use tokio::sync::mpsc;

use super::{DISK_RESERVE_BYTES, Job, Replica, answers::refused};
use crate::{
    Fsync, hooks,
    raft::Proposed,
    state::{State, Verdicts, commands::adds_data},
    work,
};

/// With less room than this, nothing is proposed at all. Raft's own entries and votes need what is left.
const LAST_DISK_BYTES: u64 = 8 << 20;

pub(super) fn stamped(action: Action) -> Proposal {
    Proposal { time_ms: work::now_ms(), action: Some(action) }
}

impl Replica {
    /// Returns once the action is applied. After `NotLeader` it may still be; after any other refusal it never is.
    pub async fn propose(&self, action: Action) -> Result<Verdicts, Reason> {
        self.commit(&stamped(action)).await
    }

    async fn commit(&self, proposal: &Proposal) -> Result<Verdicts, Reason> {
        self.while_leading(async { self.enqueue(proposal).await?.await }).await
    }

    /// Gives a proposal its place in the order, and returns the wait for it. Both belong in [`Self::while_leading`].
    pub(super) async fn enqueue<'a>(
        &'a self,
        proposal: &Proposal,
    ) -> Result<impl Future<Output = Result<Verdicts, Reason>> + use<'a>, Reason> {
        if self.disk_free_bytes.load(Relaxed) < LAST_DISK_BYTES {
            return Err(Fault::DiskFull.into());
        }
        let may_sync_later = self.host.config.fsync == Fsync::EverySec
            && matches!(proposal.action, Some(Action::Parts(_) | Action::Stage(_)))
            && self.is_alone(&*self.state.read().await);
        let bytes = proposal.encode_to_vec();
        // Between two looks at the disk, a fast writer could fill it.
        let _ = self.disk_free_bytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes.len() as u64));
        let enqueued = self.raft.client_write_many([Proposed { bytes: bytes.into(), may_sync_later }]).await;
        let mut results = enqueued.map_err(|_| self.standing().refusal())?;
        Ok(async move {
            let Some(Ok(Ok(written))) = results.next().await else { return Err(self.standing().refusal()) };
            self.has_unsynced_entries.fetch_or(may_sync_later, Relaxed);
            Ok(written.response.0)
        })
    }

    pub(super) fn is_alone(&self, state: &State) -> bool {
        state.membership.nodes == [self.target.node]
    }

    /// Why writes that add data must be refused, if they must.
    pub(super) async fn lack_of_room(&self) -> Option<Fault> {
        if self.disk_free_bytes.load(Relaxed) < DISK_RESERVE_BYTES {
            return Some(Fault::DiskFull);
        }
        let limit = self.host.config.max_memory_bytes?;
        (self.state.read().await.memory_bytes() >= limit).then_some(Fault::OutOfMemory)
    }

    pub(super) async fn keep_writing(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let size = |job: &Job| job.parts.iter().map(Message::encoded_len).sum::<usize>();
        while let Some(first) = queue.recv().await {
            let (mut jobs, mut bytes) = (vec![first], 0);
            while !queue.is_empty() && bytes < PIECE_BYTES {
                bytes += jobs.last().map_or(0, size);
                jobs.extend((bytes < PIECE_BYTES).then(|| queue.try_recv().ok()).flatten());
            }
            let start = Instant::now();
            let counts: Vec<usize> = jobs.iter().map(|job| job.parts.len()).collect();
            let parts = jobs.iter_mut().flat_map(|job| job.parts.drain(..)).collect();
            let mut answers = self.write(parts).await.into_iter();
            for (job, count) in jobs.into_iter().zip(counts) {
                job.answers.send(answers.by_ref().take(count).flatten().collect());
            }
            self.host.metrics.write_seconds.observe_since(start);
        }
    }

    /// One for each part; `None` where nobody waits for it.
    async fn write(&self, parts: Vec<Part>) -> Vec<Option<Answer>> {
        let refuse_all = |parts: &[Part], reason: Reason| {
            parts.iter().map(|part| Some(refused(part.number, reason.clone(), false))).collect()
        };
        if let Err(reason) = self.check_serving() {
            return refuse_all(&parts, reason);
        }
        let full = self.lack_of_room().await;
        if full == Some(Fault::DiskFull) && self.would_all_be_refused(&parts).await {
            return refuse_all(&parts, Fault::DiskFull.into());
        }
        let proposal = stamped(Action::Parts(Parts { parts, full: full.map(Into::into) }));
        let committed = self.commit(&proposal).await;
        let parts = if let Some(Action::Parts(all)) = &proposal.action { &all.parts[..] } else { &[] };
        if parts.iter().any(|part| !part.commands.is_empty()) {
            hooks::step("applied").await;
        }
        match committed {
            Ok(verdicts) => {
                parts.iter().zip(verdicts).map(|(part, verdict)| Some(self.answer(part, &*verdict?, true))).collect()
            }
            Err(Reason::NotLeader(_)) => {
                parts.iter().map(|part| Some(Answer { number: part.number, ..Answer::default() })).collect()
            }
            Err(reason) => refuse_all(parts, reason),
        }
    }

    /// Logging such parts only to refuse them would use up the disk's reserve.
    async fn would_all_be_refused(&self, parts: &[Part]) -> bool {
        let state = self.state.read().await;
        parts.iter().all(|part| {
            !state.sessions.has_kept(part)
                && part.commands.iter().all(|command| adds_data(command) && command.receipt.is_empty())
        })
    }
}
