//! Getting the shard batches that write into the log, and answering them.
//!
//! One entry of batches is in flight at a time, and the next takes all that have arrived meanwhile. That is the group
//! commit. It has no timer, and its entries grow with the load.
//!
//! An entry takes only so much work. Batches with heavy commands wait in a queue of their own, which the others pass,
//! and a long one is cut short. So small writes wait for about one heavy command, however many are being sent.

use std::{iter, mem, sync::Arc};

use bitshard_core::{
    Fault, FeatureLevel, Refusal,
    command::Command,
    limits::PIECE_BYTES,
    shard_batch::{Answer, BatchAnswer, ShardBatch},
};
use tokio::{sync::mpsc, time::Instant};

use super::{Answers, Job, refused};
use crate::{
    hooks,
    metrics::{Metrics, Timer},
    raft::StateView,
    replica::{Leadership, Proposer, Room},
    state::{
        State,
        budget::Allowance,
        proposal::{Action, Batches},
        work::WorkMeter,
    },
};

pub struct Writes {
    state: StateView,
    leadership: Arc<Leadership>,
    room: Arc<Room>,
    proposer: Arc<Proposer>,
    answers: Arc<Answers>,
    timer: Timer,
}

impl Writes {
    pub fn new(
        state: &StateView,
        leadership: &Arc<Leadership>,
        room: &Arc<Room>,
        proposer: &Arc<Proposer>,
        answers: &Arc<Answers>,
        metrics: &Metrics,
    ) -> Self {
        let (state, leadership, room, proposer) = (state.clone(), leadership.clone(), room.clone(), proposer.clone());
        Self { state, leadership, room, proposer, answers: answers.clone(), timer: metrics.write_seconds.clone() }
    }

    pub(super) async fn run(self, mut light: mpsc::Receiver<Job>, mut heavy: mpsc::Receiver<Job>) {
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
            self.write(jobs).await;
            self.timer.observe_since(start);
        }
    }

    /// Logs the jobs' batches as one entry, and answers each job.
    async fn write(&self, mut jobs: Vec<Job>) {
        let (checked, allowance) = {
            let state = self.state.read().await;
            (self.check(&state, &mut jobs), self.allowance(&state))
        };
        let (full, mut answers) = match checked {
            Ok(checked) => checked,
            Err(refusal) => return jobs.into_iter().for_each(|job| job.refuse(&refusal)),
        };
        let counts: Vec<usize> = jobs.iter().map(|job| job.batches.len()).collect();
        let batches = jobs.iter_mut().flat_map(|job| job.batches.drain(..)).collect();
        let mut logged = self.log(Batches { batches, full, allowance }).await.into_iter();
        for ((job, count), answers) in jobs.into_iter().zip(counts).zip(&mut answers) {
            answers.extend(logged.by_ref().take(count).flatten());
            job.sink.send(mem::take(answers));
        }
    }

    /// Decides what may be logged. It takes out of each job the batches that are above the shard's feature level, and
    /// returns their refusals by job, with the shard's shortage of room.
    fn check(&self, state: &State, jobs: &mut [Job]) -> Result<(Option<Fault>, Vec<Vec<Answer>>), Refusal> {
        self.leadership.check_serving()?;
        let full = self.room.shortage(state.memory_bytes());
        // Logging such batches only to fail them would use up the disk's reserve.
        let would_only_fail = |batch: &ShardBatch| {
            let fails = |command: &Command| command.op.effects().growth.adds_data() && command.receipt.is_none();
            !state.sessions.has_kept(batch) && batch.commands.iter().all(fails)
        };
        if full == Some(Fault::DiskFull) && jobs.iter().flat_map(|job| &job.batches).all(would_only_fail) {
            return Err(Fault::DiskFull.into());
        }
        let refuse_above_level = |job: &mut Job| {
            let above_level = job.batches.extract_if(.., |batch| batch.level() > state.level);
            above_level.map(|batch| refused(batch.number, Refusal::LevelTooLow)).collect()
        };
        Ok((full, jobs.iter_mut().map(refuse_above_level).collect()))
    }

    fn allowance(&self, state: &State) -> Option<Allowance> {
        let limit = self.room.max_memory_bytes().filter(|_| state.level >= FeatureLevel::TWO)?;
        Some(Allowance::under(limit, state.memory_bytes(), state.keys.own_records()))
    }

    /// Returns an answer for each batch, or `None` for a late copy, which nobody waits for.
    async fn log(&self, batches: Batches) -> Vec<Option<Answer>> {
        if batches.batches.is_empty() {
            return Vec::new();
        }
        let action = Action::Batches(batches);
        let committed = self.proposer.propose(&action).await;
        let Action::Batches(Batches { batches, .. }) = &action else { unreachable!("it was made above") };
        if batches.iter().any(|batch| !batch.commands.is_empty()) {
            hooks::step("applied").await;
        }
        match committed {
            Ok(results) => {
                assert_eq!(results.len(), batches.len(), "the state gives one result for each batch");
                let answer = |(batch, result): (_, Option<Arc<_>>)| {
                    Some(self.answers.answer(batch, Arc::unwrap_or_clone(result?)))
                };
                batches.iter().zip(results).map(answer).collect()
            }
            Err(Refusal::NotLeader(_)) => batches
                .iter()
                .map(|batch| Some(Answer { number: batch.number, result: BatchAnswer::Unknown }))
                .collect(),
            Err(refusal) => batches.iter().map(|batch| Some(refused(batch.number, refusal.clone()))).collect(),
        }
    }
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
