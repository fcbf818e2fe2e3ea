//! Merging clients' small transactions that want the same keys.
//!
//! Every event marks today's keys, so nearly all such transactions conflict, and each would wait for the syncs of the one
//! before it. Instead, those that arrive while one runs become one *group*, which runs them in order as one transaction.
//!
//! A group is only an attempt to save time. If anything but a conflict stops it, it aborts, and each member runs alone.
//! Its home is a shard that every member uses, so a home that is down leaves nobody else's keys locked.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use bitshard_core::{
    Error, Key, Refusal, ShardId,
    command::{Command, Op, ReadOp, ReplySize},
    limits,
    request::Outcome,
    slot::{Slot, SlotSet},
};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout},
};

use super::{Footprint, Halt, Transaction, Tries, footprint::keys_of};
use crate::dispatch::{Dispatcher, marks::Mark};

/// How long a group waits for a shard, and how long the members that wait behind it do.
const PATIENCE: Duration = Duration::from_secs(1);
/// After a group of at least this many, the next one waits a moment for their clients. They would otherwise just miss it,
/// and the clients would take turns in two halves.
const CROWD: usize = 8;
const LONGEST_WAIT_FOR_CROWD: Duration = Duration::from_millis(5);

pub enum Work {
    Commands(Vec<Command>),
    Mark(Mark),
}

/// The members' outcomes, or `None` if a member must run alone. Nothing has changed then.
type Merged = Option<Result<Vec<Outcome>, Error>>;

#[derive(Default)]
pub struct Merger {
    queue: Mutex<Queue>,
    /// Counts the members that have come.
    arrivals: watch::Sender<usize>,
}

/// Keys are compared by their slots, which is quick and errs only toward merging.
#[derive(Default)]
struct Queue {
    /// The slots of the groups that run.
    busy: SlotSet,
    /// The slots that waiting members are next in line for.
    wanted: SlotSet,
    /// Each client has at most one member, so the limit on clients bounds this.
    waiting: VecDeque<Member>,
}

struct Member {
    work: Work,
    bytes: usize,
    keys: Vec<Key>,
    shards: BTreeSet<ShardId>,
    reply: oneshot::Sender<Merged>,
}

struct Group {
    members: Vec<Member>,
    bytes: usize,
    slots: SlotSet,
    /// The shards that every member uses.
    shared_shards: BTreeSet<ShardId>,
}

impl Work {
    /// Returns whether a command can neither fail nor delay the other members of a group.
    pub fn may_share(command: &Command) -> bool {
        // Long lists share a limit on one answer's size, whereas a large value travels apart.
        let may_be_long =
            command.op.effects().cost.reply == ReplySize::Large && !matches!(command.op, Op::Read(ReadOp::Get(_)));
        !command.is_heavy() && !may_be_long && !matches!(command.op, Op::Read(ReadOp::Expect(_)))
    }

    fn keys(&self) -> Vec<Key> {
        match self {
            Self::Commands(commands) => commands.iter().flat_map(keys_of).collect(),
            Self::Mark(mark) => vec![mark.dictionary.clone(), mark.key.clone()],
        }
    }
}

impl Member {
    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.keys.iter().map(Key::slot)
    }

    fn touches(&self, slots: &SlotSet) -> bool {
        self.slots().any(|slot| slots.contains(slot))
    }
}

impl Group {
    fn of(member: Member) -> Self {
        let (slots, shared_shards) = (member.slots().collect(), member.shards.clone());
        Self { bytes: member.bytes, members: vec![member], slots, shared_shards }
    }

    fn takes(&self, member: &Member) -> bool {
        mem::discriminant(&member.work) == mem::discriminant(&self.members[0].work)
            && self.bytes + member.bytes <= limits::PIECE_BYTES
            && !self.shared_shards.is_disjoint(&member.shards)
    }

    fn add(&mut self, member: Member) {
        self.bytes += member.bytes;
        member.slots().for_each(|slot| self.slots.insert(slot));
        self.shared_shards.retain(|shard| member.shards.contains(shard));
        self.members.push(member);
    }
}

impl Queue {
    /// Returns a group of one if nothing stands in the member's way. Otherwise the member waits.
    fn arrive(&mut self, member: Member) -> Option<Group> {
        if member.touches(&self.busy) || member.touches(&self.wanted) {
            self.waiting.push_back(member);
            return None;
        }
        let group = Group::of(member);
        self.busy.add(&group.slots);
        Some(group)
    }

    /// Frees a group's slots, and returns the groups that can start now. No two of those share a slot.
    fn depart(&mut self, slots: &SlotSet) -> Vec<Group> {
        self.busy.subtract(slots);
        self.wanted = SlotSet::default();
        let mut groups: Vec<Group> = Vec::new();
        for member in mem::take(&mut self.waiting) {
            if member.touches(&self.busy) || member.touches(&self.wanted) {
                member.slots().for_each(|slot| self.wanted.insert(slot));
                self.waiting.push_back(member);
                continue;
            }
            let touched: Vec<usize> = (0..groups.len()).filter(|&at| member.touches(&groups[at].slots)).collect();
            let chosen = match touched[..] {
                [] => groups.iter().position(|group| group.takes(&member)),
                [only] if groups[only].takes(&member) => Some(only),
                _ => {
                    self.waiting.push_back(member);
                    continue;
                }
            };
            match chosen {
                Some(at) => groups[at].add(member),
                None => groups.push(Group::of(member)),
            }
        }
        groups.iter().for_each(|group| self.busy.add(&group.slots));
        groups
    }
}

impl Dispatcher {
    /// Runs work of about `bytes` bytes in a group. Returns `None` if it has not run, and must run alone.
    pub(in crate::dispatch) async fn merged(&self, work: Work, bytes: usize) -> Merged {
        let (keys, owners) = (work.keys(), self.0.directory.owners());
        let shards: BTreeSet<ShardId> = keys.iter().map(|key| owners.of(key.slot())).collect();
        if !shards.iter().all(|&shard| self.link(shard).is_up()) {
            return None;
        }
        let (reply, merged) = oneshot::channel();
        let group = self.queue().arrive(Member { work, bytes, keys, shards, reply });
        self.0.merger.arrivals.send_modify(|count| *count += 1);
        group.into_iter().for_each(|group| self.start_group(group));
        merged.await.unwrap_or_else(|_| Some(Err(Error::Internal("a group of transactions was dropped".into()))))
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.merger.queue.lock().expect("no holder panics")
    }

    fn start_group(&self, Group { members, slots, shared_shards, .. }: Group) {
        let this = self.clone();
        tokio::spawn(async move {
            let (size, start) = (members.len(), Instant::now());
            let mut running = Box::pin(this.run_group(members, shared_shards.last().copied()));
            let has_ended = timeout(PATIENCE, &mut running).await.is_ok();
            if has_ended && size >= CROWD {
                let mut arrivals = this.0.merger.arrivals.subscribe();
                let (all, patience) = (*arrivals.borrow() + size, (start.elapsed() / 2).min(LONGEST_WAIT_FOR_CROWD));
                let _ = timeout(patience, arrivals.wait_for(|&count| count >= all)).await;
            }
            let next = this.queue().depart(&slots);
            next.into_iter().for_each(|group| this.start_group(group));
            if !has_ended {
                running.await;
            }
        });
    }

    async fn run_group(&self, mut members: Vec<Member>, home: Option<ShardId>) {
        members.retain(|member| !member.reply.is_closed());
        let footprint = Footprint {
            kept: members.iter().flat_map(|member| member.keys.clone()).collect(),
            home,
            ..Footprint::default()
        };
        let mut tries = Tries::new(self, &footprint, false);
        let ended = loop {
            // A shard that is down would make the whole group wait.
            let Ok(Ok(mut transaction)) = timeout(PATIENCE, tries.begin_undeclared()).await else { break Ok(None) };
            transaction.part_patience = Some(PATIENCE);
            match attempt(transaction, &members).await {
                Ok(outcomes) => break Ok(outcomes),
                Err(halt @ Halt::Refused(_, Refusal::Outranked(_) | Refusal::Spread)) => {
                    if tries.after(halt).await.is_err() {
                        break Ok(None);
                    }
                }
                Err(Halt::Fatal(error @ (Error::OutcomeUnknown { .. } | Error::Internal(_)))) => break Err(error),
                Err(_) => break Ok(None),
            }
        };
        match &ended {
            Ok(Some(_)) if members.len() > 1 => tracing::debug!(members = members.len(), "a group has committed"),
            Ok(None) => tracing::debug!(members = members.len(), "a group has broken up"),
            _ => {}
        }
        let mut each = ended.map(|outcomes| outcomes.into_iter().flatten());
        for member in members {
            let _ = member.reply.send(match &mut each {
                Ok(each) => each.next().map(Ok).inspect(|_| _ = self.0.counters.merged.inc()),
                // A read has no outcome to be in doubt about.
                Err(_) if matches!(&member.work, Work::Commands(all) if !all.iter().any(Command::writes)) => None,
                Err(error) => Some(Err(error.clone())),
            });
        }
    }
}

/// Returns each member's outcomes, or `None` if the members must run alone.
async fn attempt(mut transaction: Transaction<'_>, members: &[Member]) -> Result<Option<Vec<Vec<Outcome>>>, Halt> {
    let (mut lists, mut marks) = (Vec::new(), Vec::new());
    for member in members {
        match &member.work {
            Work::Commands(commands) => lists.push(commands.clone()),
            Work::Mark(mark) => marks.push(mark),
        }
    }
    if !marks.is_empty() {
        let Some(writes) = Mark::look_up_together(&marks, &mut transaction).await? else { return Ok(None) };
        lists = writes;
    }
    let counts: Vec<usize> = lists.iter().map(Vec::len).collect();
    let mut outcomes = transaction.commit(lists.into_iter().flatten().collect()).await?.into_iter();
    Ok(Some(counts.into_iter().map(|count| outcomes.by_ref().take(count).collect()).collect()))
}

#[cfg(test)]
mod tests {
    use bitshard_core::Db;

    use super::*;

    fn member(names: &[&'static str], shards: &[u8]) -> Member {
        let keys = names.iter().map(|&name| Key::new(Db::default(), name.into())).collect();
        let shards = shards.iter().copied().map(ShardId::new).collect();
        Member { work: Work::Commands(Vec::new()), bytes: 1, keys, shards, reply: oneshot::channel().0 }
    }

    fn sizes(groups: &[Group]) -> Vec<usize> {
        groups.iter().map(|group| group.members.len()).collect()
    }

    #[test]
    fn members_that_conflict_wait_and_then_run_together_if_they_share_a_shard() {
        let mut queue = Queue::default();
        let first = queue.arrive(member(&["today", "a"], &[0, 1])).unwrap();
        assert!(queue.arrive(member(&["b", "c"], &[0, 1])).is_some(), "nothing is in its way");
        for (other, shards) in [("d", [0, 2]), ("e", [0, 1]), ("f", [3, 4])] {
            assert!(queue.arrive(member(&["today", other], &shards)).is_none());
        }
        let second = queue.depart(&first.slots);
        assert_eq!((sizes(&second), second[0].shared_shards.len()), (vec![2], 1));
        assert_eq!(sizes(&queue.depart(&second[0].slots)), [1]);
    }

    #[test]
    fn a_member_that_waits_for_two_groups_is_not_passed() {
        let mut queue = Queue::default();
        let [left, right] = ["left", "right"].map(|name| queue.arrive(member(&[name], &[0])).unwrap());
        assert!(queue.arrive(member(&["left", "right"], &[0])).is_none());
        assert!(queue.depart(&left.slots).is_empty());
        assert!(queue.arrive(member(&["left"], &[0])).is_none());
        assert_eq!(sizes(&queue.depart(&right.slots)), [2]);
    }
}
