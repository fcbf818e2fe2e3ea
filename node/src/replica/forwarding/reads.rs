//! Answering the shard batches that only read. All the batches that are waiting share one barrier.

use std::sync::Arc;

use bitshard_cluster::{
    Environment,
    environment::{Clock, Threads},
};
use bitshard_core::{Refusal, UnixMs, command::Command, shard_batch::ShardBatch};
use tokio::{sync::mpsc, time::Instant};

use super::{Answers, Job, refused};
use crate::{
    metrics::{Metrics, Timer},
    replica::{HeavyWork, ReadBarrier},
    state::{BatchResult, State, cold::ColdFinder, commands::Reader, transactions::Claim},
};

pub struct Reads {
    barrier: Arc<ReadBarrier>,
    heavy_work: Arc<HeavyWork>,
    answers: Arc<Answers>,
    timer: Timer,
    clock: Arc<dyn Clock>,
    threads: Threads,
}

impl Reads {
    pub fn new(
        barrier: &Arc<ReadBarrier>,
        heavy_work: &Arc<HeavyWork>,
        answers: &Arc<Answers>,
        metrics: &Metrics,
        env: &Environment,
    ) -> Self {
        let (barrier, heavy_work, answers) = (barrier.clone(), heavy_work.clone(), answers.clone());
        let (timer, clock, threads) = (metrics.read_seconds.clone(), env.clock.clone(), env.threads.clone());
        Self { barrier, heavy_work, answers, timer, clock, threads }
    }

    /// Answers a job on the caller's task if the node needs no barrier. Otherwise gives the job back.
    pub(super) async fn answer_without_barrier(self: &Arc<Self>, job: Job) -> Option<Job> {
        let Some(state) = self.barrier.state_if_no_barrier_is_needed().await else { return Some(job) };
        self.answer(&state, job, Instant::now());
        None
    }

    pub(super) async fn run(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, usize::MAX).await > 0 {
            let start = Instant::now();
            match self.barrier.acknowledged_state().await {
                Ok(state) => jobs.drain(..).for_each(|job| self.answer(&state, job, start)),
                Err(refusal) => jobs.drain(..).for_each(|job| job.refuse(&refusal)),
            }
        }
    }

    /// Answers at once the batches that are quick. One that is heavy, or that meets a lock, a cold chunk or a key which
    /// is due to expire, gets a task of its own, so that it holds up no other.
    fn answer(self: &Arc<Self>, state: &State, job: Job, start: Instant) {
        let (now, mut slow) = (self.clock.now(), Vec::new());
        let answer_quickly = |batch: ShardBatch| {
            if batch.level() > state.level {
                return Some(refused(batch.number, Refusal::LevelTooLow));
            }
            if !batch.commands.iter().any(Command::is_heavy)
                && !state.transactions.block(&batch.commands, |_| false)
                && ColdFinder::of_commands(state, &batch.commands).cold.is_empty()
            {
                let reader = state.reader(now);
                let result = admit(state, &batch, now).and_then(|()| reader.run_all(&batch.commands));
                if !reader.saw_due_key() {
                    return Some(self.answers.answer(&batch, result));
                }
            }
            slow.push(batch);
            None
        };
        let sink = job.sink.send(job.batches.into_iter().filter_map(answer_quickly).collect());
        self.timer.observe_since(start);
        for batch in slow {
            let (this, sink, batch) = (self.clone(), sink.clone(), Arc::new(batch));
            tokio::spawn(async move {
                tokio::select! {
                    result = this.read_slowly(batch.clone(), now) => {
                        let _ = sink.send(vec![this.answers.answer(&batch, result)]).await;
                    }
                    () = sink.closed() => {}
                }
            });
        }
    }

    /// Clones what the batch reads, and runs it without the state's lock: on the thread pool if it is heavy.
    async fn read_slowly(&self, batch: Arc<ShardBatch>, now: UnixMs) -> BatchResult {
        let detach = |state: &State, reader: &Reader| {
            admit(state, &batch, now)?;
            Ok((reader.detach(&batch.commands), ColdFinder::of_commands(state, &batch.commands).cold))
        };
        let (keys, cold) = self.barrier.read_at(now, None, |_| Claim::of_commands(&batch.commands), detach).await?;
        let is_heavy = batch.commands.iter().any(Command::is_heavy);
        let _turn = if is_heavy { Some(self.heavy_work.take_turn().await?) } else { None };
        if !cold.is_empty() {
            self.threads.blocking(move || cold.load()).await?;
        }
        self.threads.compute(is_heavy, move || keys.reader().run_all(&batch.commands)).await
    }
}

fn admit(state: &State, batch: &ShardBatch, now: UnixMs) -> Result<(), Refusal> {
    state.admit(&batch.commands)?;
    state.check_layouts(&batch.commands, now)
}
