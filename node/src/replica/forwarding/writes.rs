//! Getting the shard batches that write into the log, and answering them.
//!
//! One entry of batches is in flight at a time, and the next takes all that have arrived meanwhile. That is the group
//! commit. It has no timer, and its entries grow with the load.
//!
//! An entry takes only so much work. Batches with heavy commands wait in a queue of their own, which the others pass,
//! and a long one is cut short. So small writes wait for about one heavy command, however many are being sent.
//!
//! A batch that meets a lock leaves the queue, and joins it again once the lock has gone. So does one that needs cold
//! chunks, until they are loaded. A disk then holds up no other write, and damage is refused before it is logged.

use std::{iter, sync::Arc};

use bitshard_cluster::environment::Threads;
use bitshard_core::{
    Fault, Refusal, Wire,
    command::Command,
    limits::PIECE_BYTES,
    shard_batch::{Answer, BatchAnswer, ShardBatch},
    transaction::{Step, StepKind},
};
use prost::Message;
use tokio::{sync::mpsc, time::Instant};

use super::{AnswerSink, Answers, Job, refused};
use crate::{
    hooks,
    host::Host,
    metrics::Timer,
    raft::StateView,
    replica::{Leadership, LockWaits, Proposer, Room, Ticket, Waiter},
    state::{
        State, Verdict,
        cold::{ColdChunks, ColdFinder},
        proposal::{Action, Batches},
        transactions::Claim,
        work::WorkMeter,
    },
};

pub struct Writes {
    state: StateView,
    leadership: Arc<Leadership>,
    room: Arc<Room>,
    proposer: Arc<Proposer>,
    waits: Arc<LockWaits>,
    answers: Arc<Answers>,
    timer: Timer,
    threads: Threads,
}

impl Writes {
    pub fn new(
        state: &StateView,
        leadership: &Arc<Leadership>,
        room: &Arc<Room>,
        proposer: &Arc<Proposer>,
        waits: &Arc<LockWaits>,
        answers: &Arc<Answers>,
        host: &Host,
    ) -> Self {
        let (state, leadership, room, proposer) = (state.clone(), leadership.clone(), room.clone(), proposer.clone());
        Self {
            state,
            leadership,
            room,
            proposer,
            waits: waits.clone(),
            answers: answers.clone(),
            timer: host.metrics.write_seconds.clone(),
            threads: host.config.environment.threads.clone(),
        }
    }

    /// Takes the queues of light and of heavy batches, and their other ends.
    pub(super) async fn run(self, [mut light, mut heavy]: [mpsc::Receiver<Job>; 2], queues: [mpsc::Sender<Job>; 2]) {
        loop {
            let (first_light, first_heavy) = tokio::select! {
                biased;
                Some(job) = heavy.recv() => (None, Some(job)),
                Some(job) = light.recv() => (Some(job), None),
                else => return,
            };
            let light = first_light.into_iter().chain(iter::from_fn(|| light.try_recv().ok()));
            let heavy = first_heavy.into_iter().chain(iter::from_fn(|| heavy.try_recv().ok()));
            let jobs = fill_entry(&*self.state.read().await, light, heavy);
            let start = Instant::now();
            self.write(jobs, &queues).await;
            self.timer.observe_since(start);
        }
    }

    /// Logs the jobs' batches as one entry, and answers each job.
    async fn write(&self, mut jobs: Vec<Job>, queues: &[mpsc::Sender<Job>; 2]) {
        let mut fates: Vec<Fates> = jobs.iter().map(|_| Fates::default()).collect();
        let (full, allowance) = {
            let state = self.state.read().await;
            let full = match self.check(&state, &jobs) {
                Ok(full) => full,
                Err(refusal) => return jobs.into_iter().for_each(|job| job.refuse(&refusal)),
            };
            self.hold_back(&state, &mut jobs, &mut fates);
            (full, self.room.allowance(&state))
        };
        let counts: Vec<usize> = jobs.iter().map(|job| job.batches.len()).collect();
        let batches = jobs.iter_mut().flat_map(|job| job.batches.drain(..)).collect();
        let mut logged = self.log(Batches { batches, full, allowance }).await;
        for ((mut job, count), mut fates) in jobs.into_iter().zip(counts).zip(fates) {
            for (batch, verdict) in logged.by_ref().take(count) {
                match verdict {
                    Ok(Verdict::Final(result)) => {
                        fates.answers.push(self.answers.answer(&batch, Arc::unwrap_or_clone(result)))
                    }
                    Ok(Verdict::Blocked) => {
                        tracing::debug!("a batch has met a lock in the log");
                        self.make_wait(batch, job.ticket.take(), &mut fates);
                    }
                    Ok(Verdict::Silent) => {}
                    Err(Refusal::NotLeader(_)) => {
                        fates.answers.push(Answer { number: batch.number, result: BatchAnswer::Unknown })
                    }
                    Err(refusal) => fates.answers.push(refused(batch.number, refusal)),
                }
            }
            let sink = job.sink.send(fates.answers);
            for (batch, ticket, cold) in fates.waiting {
                let queue = queues[usize::from(batch.commands.iter().any(Command::is_heavy))].clone();
                tokio::spawn(queue_again(batch, ticket, cold, self.threads.clone(), sink.clone(), queue));
            }
        }
    }

    /// Decides whether an entry may be logged, and returns the shard's shortage of room.
    fn check(&self, state: &State, jobs: &[Job]) -> Result<Option<Fault>, Refusal> {
        self.leadership.check_serving()?;
        let full = self.room.shortage(state, 0);
        // Logging such batches only to fail them would use up the disk's reserve.
        let would_only_fail = |batch: &ShardBatch| {
            let fails = |command: &Command| command.op.effects().growth.adds_data() && command.receipt.is_none();
            batch.step.is_none() && !state.sessions.has_kept(batch) && batch.commands.iter().all(fails)
        };
        if full == Some(Fault::DiskFull) && jobs.iter().flat_map(|job| &job.batches).all(would_only_fail) {
            return Err(Fault::DiskFull.into());
        }
        Ok(full)
    }

    /// Takes out of each job the batches that are above the shard's feature level, those that would meet a lock, and those
    /// that need cold chunks.
    fn hold_back(&self, state: &State, jobs: &mut [Job], fates: &mut [Fates]) {
        // One finder follows the whole entry, since a batch may copy a value that a later one writes to.
        let (mut ending, mut finder) = (Vec::new(), ColdFinder::new(state));
        for (job, fates) in jobs.iter_mut().zip(fates) {
            let must_stay_out = |batch: &mut ShardBatch| {
                let ends = |step: &&Step| matches!(step.kind, StepKind::Commit | StepKind::Abort);
                ending.extend(batch.step.as_deref().filter(ends).map(|step| step.id));
                batch.level() > state.level || !self.waits.lets_pass(state, batch, &ending)
            };
            for batch in job.batches.extract_if(.., must_stay_out) {
                match batch.level() > state.level {
                    true => fates.answers.push(refused(batch.number, Refusal::LevelTooLow)),
                    false => self.make_wait(batch, job.ticket.take(), fates),
                }
            }
            // A batch waits for the disk only once here, and chunks that are cold again by then are loaded when it is applied.
            // But no entry may be logged that needs a damaged one.
            let (mut at, may_wait) = (0, !job.is_loaded || self.room.stored.has_damage());
            while let Some(batch) = job.batches.get(at) {
                finder.add_commands(&batch.commands);
                let cold = std::mem::take(&mut finder.cold);
                if cold.is_empty() || !may_wait || state.sessions.has_kept(batch) {
                    at += 1;
                } else {
                    fates.waiting.push((job.batches.remove(at), job.ticket.take(), cold));
                }
            }
        }
    }

    fn make_wait(&self, batch: ShardBatch, ticket: Option<Ticket>, fates: &mut Fates) {
        let new_ticket = || self.waits.take_ticket(Waiter::of(&batch), Claim::of_commands(&batch.commands).into());
        match ticket.map_or_else(new_ticket, Ok) {
            Ok(ticket) => fates.waiting.push((batch, Some(ticket), ColdChunks::default())),
            Err(refusal) => fates.answers.push(refused(batch.number, refusal)),
        }
    }

    /// Returns each batch with its verdict, or with why the entry has none.
    async fn log(&self, batches: Batches) -> impl Iterator<Item = (ShardBatch, Result<Verdict, Refusal>)> + use<> {
        let is_empty = batches.batches.is_empty();
        let action = Action::Batches(batches);
        let committed = if is_empty { Ok(Vec::new()) } else { self.proposer.propose(&action).await };
        let Action::Batches(Batches { batches, .. }) = action else { unreachable!("it was made above") };
        if batches.iter().any(|batch| !batch.commands.is_empty()) {
            hooks::step("applied").await;
        }
        if let Some((_, part)) = batches.iter().find_map(ShardBatch::part) {
            hooks::step(if part.decision.is_some() { "decided" } else { "prepared" }).await;
        }
        let mut verdicts = committed.map(Vec::into_iter);
        batches.into_iter().map(move |batch| {
            let verdicts = verdicts.as_mut().map_err(|refusal| refusal.clone());
            (batch, verdicts.map(|verdicts| verdicts.next().expect("the state gives one verdict for each batch")))
        })
    }
}

/// What has become of one job's batches.
#[derive(Default)]
struct Fates {
    answers: Vec<Answer>,
    waiting: Vec<(ShardBatch, Option<Ticket>, ColdChunks)>,
}

/// Waits until a batch's cold chunks are loaded, or else until its keys are unlocked, and then queues it again.
async fn queue_again(
    batch: ShardBatch,
    ticket: Option<Ticket>,
    cold: ColdChunks,
    threads: Threads,
    sink: AnswerSink,
    queue: mpsc::Sender<Job>,
) -> Option<()> {
    let is_loaded = !cold.is_empty();
    let waited = match &ticket {
        Some(ticket) if !is_loaded => ticket.wait().await,
        _ => threads.blocking(move || cold.load()).await.map_err(Refusal::from),
    };
    let sink = sink.reserve_owned().await.ok()?;
    let job = Job { write_bytes: batch.to_message().encoded_len(), batches: vec![batch], sink, ticket, is_loaded };
    match waited {
        Ok(()) => queue.send(job).await.ok()?,
        Err(refusal) => job.refuse(&refusal),
    }
    Some(())
}

/// Takes the jobs of the next entry: at least one of each kind that is waiting. It cuts the last heavy batch short if
/// that would take long, and if its router allows that.
fn fill_entry(state: &State, light: impl Iterator<Item = Job>, heavy: impl Iterator<Item = Job>) -> Vec<Job> {
    let (mut jobs, mut bytes) = (Vec::new(), 0);
    for job in light {
        bytes += job.write_bytes;
        jobs.push(job);
        if bytes >= PIECE_BYTES {
            break;
        }
    }
    let mut meter = WorkMeter::new(state);
    for mut job in heavy {
        for ShardBatch { commands, divisible, .. } in &mut job.batches {
            if *divisible {
                let taken = meter.add_until_full(commands);
                commands.truncate(taken);
            } else {
                commands.iter().for_each(|command| meter.add(command));
            }
        }
        bytes += job.write_bytes;
        jobs.push(job);
        if bytes >= PIECE_BYTES || meter.is_entry_full() {
            break;
        }
    }
    // The flag is the leader's alone, and format 1 has no place for it.
    jobs.iter_mut().flat_map(|job| &mut job.batches).for_each(|batch| batch.divisible = false);
    jobs
}
