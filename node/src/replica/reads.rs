//! Reading without the log, yet linearizably.
//!
//! A read waits for a barrier that began after it arrived: a majority confirms the leader, and the state catches up
//! with what was committed by then. All the parts that are waiting share one. A node that is alone needs none.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use bitshard_proto::internal::{Answer, Empty, Part, proposal::Action, refusal::Reason};
use openraft::ReadPolicy;
use tokio::sync::mpsc;

use super::{Job, Replica, answers::refused};
use crate::{
    hooks::{self, Sabotage},
    state::{
        State, Verdict,
        commands::{self, Reader},
        keyspace::Key,
        stages::Stages,
    },
    work,
};

impl Replica {
    /// Takes in one message of a router's parts. It waits while the router has too many unanswered.
    pub async fn accept(self: &Arc<Self>, parts: Vec<Part>, answers: &mpsc::Sender<Vec<Answer>>) -> Option<()> {
        self.forwarded.fetch_add(1, Relaxed);
        let (reads, writes): (Vec<Part>, Vec<Part>) = parts.into_iter().partition(|part| part.session == 0);
        if !writes.is_empty() {
            self.writes.send(Job { parts: writes, answers: answers.clone().reserve_owned().await.ok()? }).await.ok()?;
        }
        if !reads.is_empty() {
            let job = Job { parts: reads, answers: answers.clone().reserve_owned().await.ok()? };
            let state = self.state.read().await;
            if self.needs_no_barrier(&state) {
                self.answer_reads(&state, job, Instant::now());
            } else {
                drop(state);
                self.reads.send(job).await.ok()?;
            }
        }
        Some(())
    }

    /// Reads under the state's lock, after a barrier. `read` may run twice.
    pub async fn read<T>(&self, read: impl Fn(&State, &Reader) -> Result<T, Reason>) -> Result<T, Reason> {
        self.barrier().await?;
        self.read_at(work::now_ms(), read).await
    }

    pub async fn barrier(&self) -> Result<(), Reason> {
        if self.needs_no_barrier(&*self.state.read().await) {
            return Ok(());
        }
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        self.while_leading(async { confirmed.await.map(drop).map_err(|_| self.standing().refusal()) }).await
    }

    /// Another node can come to lead only after this one has applied the entry that adds it. And once an entry of this
    /// term is applied, so is every write that was ever acknowledged.
    fn needs_no_barrier(&self, state: &State) -> bool {
        let applied_own_term = || state.applied.is_some_and(|applied| Some(applied.term) == self.standing().led_term);
        (self.is_alone(state) && applied_own_term()) || hooks::is_sabotaged(Sabotage::StaleReads)
    }

    pub(super) async fn keep_reading(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, usize::MAX).await > 0 {
            let start = Instant::now();
            match self.barrier().await {
                Ok(()) => {
                    let state = self.state.read().await;
                    jobs.drain(..).for_each(|job| self.answer_reads(&state, job, start));
                }
                Err(reason) => jobs.drain(..).for_each(|Job { parts, answers }| {
                    answers.send(parts.iter().map(|part| refused(part.number, reason.clone(), false)).collect());
                }),
            }
        }
    }

    /// Answers at once what it can. Each other part gets a task, so that it holds up none.
    fn answer_reads(self: &Arc<Self>, state: &State, job: Job, start: Instant) {
        let (now_ms, mut slow) = (work::now_ms(), Vec::new());
        let answer_quickly = |part: Part| {
            if !part.commands.iter().any(commands::is_heavy) {
                let reader = state.reader(now_ms);
                let verdict = state.admit(&part.commands).map(|keys| reader.run_all(keys, &part.commands));
                if !reader.saw_due() {
                    return Some(self.answer(&part, &verdict, false));
                }
            }
            slow.push(part);
            None
        };
        let sink = job.answers.send(job.parts.into_iter().filter_map(answer_quickly).collect());
        self.host.metrics.read_seconds.observe_since(start);
        for part in slow {
            let (this, sink, part) = (self.clone(), sink.clone(), Arc::new(part));
            tokio::spawn(async move {
                tokio::select! {
                    verdict = this.read_slowly(part.clone(), now_ms) => {
                        let _ = sink.send(vec![this.answer(&part, &verdict, false)]).await;
                    }
                    () = sink.closed() => {}
                }
            });
        }
    }

    async fn read_slowly(&self, part: Arc<Part>, now_ms: u64) -> Verdict {
        let extract = |state: &State, reader: &Reader| {
            Ok((reader.extract(&state.admit(&part.commands)?, &part.commands), state.clock_ms))
        };
        let (keys, clock_ms) = self.read_at(now_ms, extract).await?;
        let _turn = self.gatherer.take_turn().await?;
        work::compute(true, move || {
            let named = part.commands.iter().map(|command| Key::new(command.db, &command.key));
            let named = named.collect::<Result<_, _>>()?;
            Ok(Reader::new(&keys, &Stages::default(), clock_ms, now_ms).run_all(named, &part.commands))
        })
        .await
    }

    async fn read_at<T>(&self, now_ms: u64, read: impl Fn(&State, &Reader) -> Result<T, Reason>) -> Result<T, Reason> {
        loop {
            {
                let state = self.state.read().await;
                let reader = state.reader(now_ms);
                let result = read(&state, &reader);
                if !reader.saw_due() {
                    return result;
                }
            }
            let _one_ticker = self.ticking.lock().await;
            if self.state.read().await.clock_ms < now_ms {
                self.propose(Action::Tick(Empty {})).await?;
            }
        }
    }
}
