//! Waiting for locks, in the leader's memory. No promise rests on this: the state machine checks the locks again.
//!
//! Whatever meets a lock takes a *ticket*, and waits in a task of its own, so it delays no other client.
//!
//! - Nothing starves. A ticket keeps later transactions from locking its keys, though never a plain command from using
//!   them. Plain commands come first, and then transactions by age.
//! - Nothing deadlocks. A transaction that may hold a lock waits only for younger ones. For an older one it waits a
//!   moment, and is then told to start again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bitshard_cluster::environment::Clock;
use bitshard_core::{
    Refusal, ShardId, Unreachable,
    shard_batch::ShardBatch,
    transaction::{Rank, TransactionId},
};
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    raft::StateView,
    state::{State, transactions::Claim},
};

/// After this a request is refused, and its router sends it again. So the router knows that nothing has changed.
const PATIENCE: Duration = Duration::from_millis(500);
/// Most locks that an older transaction holds are about to go, because its commit is on its way.
const GRACE: Duration = Duration::from_millis(5);
/// A ticket that waits for a lock of this age keeps nobody away. That lock may wait for a shard that is down, which
/// must not block the ticket's other keys.
const SLOW_LOCK: Duration = Duration::from_secs(1);
/// The most tickets at once. One more request is refused.
const TICKETS: usize = 65_536;

pub struct LockWaits {
    shard: ShardId,
    state: StateView,
    clock: Arc<dyn Clock>,
    queue: Mutex<Queue>,
    /// Tells that a ticket has stopped keeping others away.
    departures: watch::Sender<()>,
    waits: Counter,
}

#[derive(Clone, Copy)]
pub enum Waiter {
    /// A command or a move. It holds no lock and takes none.
    Plain,
    /// A transaction that reads keys without locking them.
    Reading(Rank),
    /// A transaction's part. See [`Part`](bitshard_core::transaction::Part) for the flags.
    Locking { rank: Rank, is_first: bool, is_alone: bool },
}

/// A place in the queue: the waiter's rank, and a number that rises.
type Place = (Option<Rank>, u64);

#[derive(Default)]
struct Queue {
    entries: BTreeMap<Place, Entry>,
    last_number: u64,
}

struct Entry {
    claim: Arc<Claim>,
    keeps_others_away: bool,
    /// Whoever waits for this ticket in effect waits for this transaction: the ticket's own, or the oldest in its way.
    /// Say a GET waits for the lock of an old transaction, and a young one queues behind the GET. The young one must then
    /// give way as if it had met the old one's lock, since the old one may be waiting for it at another shard.
    stands_for: Option<Rank>,
}

/// What stands in a waiter's way.
#[derive(Default)]
struct Obstacle {
    oldest: Option<Rank>,
    has_slow_lock: bool,
}

impl Obstacle {
    /// Names the home, because a lock that stays is waiting for that shard, and not for this one.
    fn refusal(&self, shard: ShardId) -> Refusal {
        let home = self.oldest.map(|oldest| format!(", which shard {} decides", oldest.id.home)).unwrap_or_default();
        Refusal::Locked(Unreachable { shard, cause: format!("a key is locked by an unfinished transaction{home}") })
    }
}

/// Keeps its place until it is dropped.
pub struct Ticket {
    waits: Arc<LockWaits>,
    waiter: Waiter,
    place: Place,
    claim: Arc<Claim>,
    since: Instant,
}

impl Waiter {
    pub fn of(batch: &ShardBatch) -> Self {
        batch.part().map_or(Self::Plain, |(id, part)| Self::Locking {
            rank: Rank { age: part.age, id },
            is_first: part.is_first,
            is_alone: part.is_alone,
        })
    }

    fn rank(self) -> Option<Rank> {
        match self {
            Self::Plain => None,
            Self::Reading(rank) | Self::Locking { rank, .. } => Some(rank),
        }
    }

    /// A transaction that already has locks here passes the tickets, which may be waiting for those very locks.
    fn heeds_tickets(self) -> bool {
        matches!(self, Self::Locking { is_first: true, .. })
    }

    /// Returns the transaction that this waiter must give way to, if there is one.
    fn outranked_by(self, obstacle: &Obstacle) -> Option<Rank> {
        let may_hold_locks = matches!(self, Self::Reading(_) | Self::Locking { is_alone: false, .. });
        obstacle.oldest.filter(|&oldest| may_hold_locks && Some(oldest) < self.rank())
    }
}

impl LockWaits {
    pub fn new(shard: ShardId, state: &StateView, clock: &Arc<dyn Clock>, waits: &Counter) -> Self {
        let (queue, departures) = Default::default();
        Self { shard, state: state.clone(), clock: clock.clone(), queue, departures, waits: waits.clone() }
    }

    /// Returns whether a batch may enter the log now, after entries that end the transactions in `ending`.
    pub fn lets_pass(&self, state: &State, batch: &ShardBatch, ending: &[TransactionId]) -> bool {
        let waiter = Waiter::of(batch);
        let is_excused = |holder| waiter.rank().is_some_and(|own| own.id == holder) || ending.contains(&holder);
        let is_behind_a_ticket = || {
            let queue = self.queue();
            !queue.entries.is_empty() && queue.ahead_of(waiter, &Claim::of_commands(&batch.commands)).next().is_some()
        };
        let must_wait =
            state.transactions.block(&batch.commands, is_excused) || (waiter.heeds_tickets() && is_behind_a_ticket());
        !must_wait || state.sessions.has_kept(batch)
    }

    pub fn take_ticket(self: &Arc<Self>, waiter: Waiter, claim: Arc<Claim>) -> Result<Ticket, Refusal> {
        let mut queue = self.queue();
        if queue.entries.len() >= TICKETS {
            return Err(Refusal::Busy);
        }
        queue.last_number += 1;
        let place = (waiter.rank(), queue.last_number);
        queue.entries.insert(place, Entry { claim: claim.clone(), keeps_others_away: true, stands_for: waiter.rank() });
        Ok(Ticket { waits: self.clone(), waiter, place, claim, since: Instant::now() })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }
}

impl Queue {
    /// Returns the tickets that keep a waiter from locking a claim.
    fn ahead_of<'a>(&'a self, waiter: Waiter, claim: &'a Claim) -> impl Iterator<Item = &'a Entry> {
        let ahead = self.entries.range(..(waiter.rank(), 0)).take_while(move |_| waiter.heeds_tickets());
        ahead.map(|(_, entry)| entry).filter(|entry| entry.keeps_others_away && entry.claim.overlaps(claim))
    }
}

impl Ticket {
    /// Returns once nothing stands in the way. A lock that was already on its way into the log may still come first.
    pub async fn wait(&self) -> Result<(), Refusal> {
        let mut is_counted = false;
        let (mut releases, mut departures) = (self.waits.state.watch_releases(), self.waits.departures.subscribe());
        loop {
            let Some(obstacle) = self.look(&*self.waits.state.read().await) else { return Ok(()) };
            if !std::mem::replace(&mut is_counted, true) {
                self.waits.waits.inc();
            }
            let (patience, refusal) = match self.waiter.outranked_by(&obstacle) {
                Some(older) => (GRACE, Refusal::Outranked(older.age)),
                None => (PATIENCE, obstacle.refusal(self.waits.shard)),
            };
            tokio::select! {
                biased;
                () = sleep_until(self.since + patience) => return Err(refusal),
                Ok(()) = releases.changed() => {}
                Ok(()) = departures.changed(), if self.waiter.heeds_tickets() => {}
            }
        }
    }

    /// Finds what stands in the way, and notes in the queue what that means for others.
    fn look(&self, state: &State) -> Option<Obstacle> {
        let (own, now, mut obstacle) = (self.waiter.rank(), self.waits.clock.now(), None::<Obstacle>);
        let mut add = |rank: Option<Rank>, is_slow: bool| {
            let found = obstacle.get_or_insert_default();
            found.oldest = found.oldest.into_iter().chain(rank).min();
            found.has_slow_lock |= is_slow;
        };
        let holders = state.transactions.holders(&self.claim).filter(|&id| own.is_none_or(|own| own.id != id));
        for (id, held) in holders.filter_map(|id| Some((id, state.transactions.workspace(id)?))) {
            add(Some(Rank { age: held.age, id }), held.clock.after(SLOW_LOCK) < now);
        }
        let mut queue = self.waits.queue();
        for entry in queue.ahead_of(self.waiter, &self.claim) {
            add(entry.stands_for, false);
            // One older transaction decides the matter.
            if entry.stands_for.is_some() && entry.stands_for < own {
                break;
            }
        }
        let entry = queue.entries.get_mut(&self.place).expect("a ticket has its entry until it is dropped");
        entry.stands_for = own.or(obstacle.as_ref().and_then(|obstacle| obstacle.oldest));
        let keeps_others_away = obstacle.as_ref().is_none_or(|obstacle| !obstacle.has_slow_lock);
        if std::mem::replace(&mut entry.keeps_others_away, keeps_others_away) && !keeps_others_away {
            self.waits.departures.send_replace(());
        }
        obstacle
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.waits.queue().entries.remove(&self.place);
        self.waits.departures.send_replace(());
    }
}
