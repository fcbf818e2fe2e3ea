//! Running requests at one instant, whole or not at all, whatever shards they span. `docs/transactions.md` explains the
//! protocol.
//!
//! | module | its job |
//! |---|---|
//! | `attempt` | One attempt: its rounds, and its decision. |
//! | `tries` | Begins attempts, and decides whether there is another. |
//! | `footprint` | Says what a transaction locks. |
//! | `commands` | Runs plain commands at one instant, with a transaction only if it must. |
//! | `merge` | Lets clients that want the same keys share a transaction. |

mod attempt;
mod commands;
mod footprint;
mod merge;
mod tries;

use std::collections::{BTreeMap, BTreeSet};

use bitshard_cluster::TraceId;
use bitshard_core::{
    Error, Key,
    command::{Command, Expect, GetVersion},
    request::{Blocks, Outcome, Reply, Request},
};
use bytes::Bytes;
use prometheus_client::{metrics::counter::Counter, registry::Registry};

pub(super) use self::{
    attempt::Transaction,
    footprint::{Footprint, key_of, keys_of, slots_by_owner},
    merge::{Merger, Work},
    tries::{Halt, Tries},
};
use super::{
    Dispatcher,
    plain::{Grouping, PlainRequests},
    receipt::{Receipt, RequestId},
    scope::Scope,
};

/// The most that a transaction's receipt keeps of the values that the transaction has read.
const RECORDED_VALUE_BYTES: usize = 4 << 20;
/// The most commands that an evaluation passes.
const UNSENT_COMMANDS: usize = 256;

/// What a client may ask of a transaction besides its requests.
#[derive(Default)]
pub struct Terms {
    /// The transaction runs only if each of these keys still has this version.
    pub watched: BTreeMap<Key, Bytes>,
    /// The name of its receipt, if the client gave it an id.
    pub receipt: Option<Bytes>,
}

impl Terms {
    pub(super) fn is_empty(&self) -> bool {
        self.watched.is_empty() && self.receipt.is_none()
    }
}

/// A request with its id taken off, or why it was refused before it ran.
pub(super) type Checked = Result<(Request, RequestId), Error>;

/// Requests that run as one transaction.
pub(super) struct Plan<'a> {
    pub requests: Vec<Checked>,
    pub grouping: Grouping,
    pub terms: &'a Terms,
    /// Whether an operand is known to change often, so that a read without locks would be in vain.
    pub locks_inputs: bool,
    pub trace: TraceId,
}

#[derive(Default)]
pub(super) struct Counters {
    commits: Counter,
    restarts: Counter,
    merged: Counter,
    pub conversions: Counter,
}

impl Counters {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("transactions", "Transactions that took locks and committed", &self.commits),
            ("transaction_restarts", "Attempts at a transaction that a shard refused", &self.restarts),
            ("merged_requests", "Clients' transactions that ran in a group", &self.merged),
            ("key_conversions", "Existing keys that this router has spread, or made whole again", &self.conversions),
        ] {
            registry.register(format!("bitshard_router_{name}"), help, counter.clone());
        }
    }
}

impl Dispatcher {
    /// Runs one request as a transaction.
    pub(super) async fn transact_one(
        &self,
        request: Request,
        id: RequestId,
        locks_inputs: bool,
        trace: TraceId,
    ) -> Outcome {
        let (requests, terms) = (vec![Ok((request, id))], &Terms::default());
        super::only(
            self.transact(Plan { requests, grouping: Grouping::Transaction, terms, locks_inputs, trace }).await?,
        )
    }

    /// Returns one outcome for each request, or the error that has kept all of them from running.
    pub(super) async fn transact(&self, plan: Plan<'_>) -> Result<Vec<Outcome>, Error> {
        let Plan { requests, grouping, terms, .. } = &plan;
        let with_kinds = || requests.iter().flatten().map(|(request, _)| (request, grouping.takes(request)));
        if terms.receipt.is_none() && with_kinds().all(|(_, is_plain)| is_plain) {
            return self.transact_plainly(plan).await;
        }
        let mut footprint =
            Footprint::of_requests(with_kinds(), terms.watched.keys().cloned().collect::<BTreeSet<_>>());
        // A repeat of the transaction has the same keys, and so looks for the receipt in the same slot.
        let receipt = terms.receipt.clone().map(|name| {
            if footprint.kept.is_empty() {
                footprint.kept.push(footprint.inputs.pop().unwrap_or_else(|| key_of(None)));
            }
            Receipt { key: footprint.kept[0].clone(), name }
        });
        let mut tries = Tries::new(self, &footprint, plan.locks_inputs);
        loop {
            match Box::pin(attempt(tries.begin().await?, &plan, receipt.as_ref())).await {
                // A receipt keeps a failed watch as nil, as EXEC answers it.
                Ok(outcome) => return outcome?.expect::<Option<_>>()?.ok_or(Error::KeyChanged),
                Err(halt) => tries.after(halt).await?,
            }
        }
    }

    /// Runs requests that are all plain commands, which need only one round.
    async fn transact_plainly(&self, Plan { requests, grouping, terms, .. }: Plan<'_>) -> Result<Vec<Outcome>, Error> {
        let (mut plain, mut outcomes) = (PlainRequests::new(grouping, requests.len()), Vec::new());
        requests.into_iter().for_each(|request| plain.push(request));
        let expect = |(key, version): (&Key, &Bytes)| Command::new(key.clone(), Expect { version: version.clone() });
        let bytes =
            plain.bytes() + terms.watched.iter().map(|(key, version)| key.name().len() + version.len()).sum::<usize>();
        let commands = terms.watched.iter().map(expect).chain(plain.take_commands()).collect();
        let replies = self.run_at_one_instant(commands, bytes).await?.split_off(terms.watched.len());
        plain.finish(replies, &mut outcomes);
        Ok(outcomes)
    }
}

/// Returns the list of the requests' outcomes, or nil if a watched key has changed.
async fn attempt(
    mut transaction: Transaction<'_>,
    plan: &Plan<'_>,
    receipt: Option<&Receipt>,
) -> Result<Outcome, Halt> {
    if let Some(receipt) = receipt
        && let Some(recorded) = receipt.recall(&mut Scope::Within(&mut transaction)).await?
    {
        transaction.release();
        return Ok(recorded);
    }
    if !are_unchanged(&plan.terms.watched, &mut transaction).await? {
        transaction.commit(receipt.map(|receipt| receipt.remember(&Ok(Reply::Nil))).into_iter().collect()).await?;
        return Ok(Ok(Reply::Nil));
    }
    let (mut plain, mut outcomes) = (PlainRequests::new(plan.grouping, plan.requests.len()), Vec::new());
    for request in plan.requests.iter().cloned() {
        match request {
            Ok((request, id)) if !plan.grouping.takes(&request) => {
                if !may_pass(&request, plain.commands()) {
                    let replies = transaction.run(plain.take_commands()).await?;
                    plain.finish(replies, &mut outcomes);
                }
                plain.push_finale(Scope::Within(&mut transaction).prepare(request, id, plan.trace).await?);
            }
            request => plain.push(request),
        }
    }
    let Some(receipt) = receipt else {
        let replies = transaction.commit(plain.take_commands()).await?;
        plain.finish(replies, &mut outcomes);
        return Ok(Ok(Reply::List(outcomes)));
    };
    let replies = transaction.run(plain.take_commands()).await?;
    plain.finish(replies, &mut outcomes);
    let mut room = RECORDED_VALUE_BYTES;
    outcomes.iter_mut().for_each(|outcome| drop_if_too_large(outcome, &mut room));
    let all = Ok(Reply::List(outcomes));
    transaction.commit(vec![receipt.remember(&all)]).await?;
    Ok(all)
}

/// Returns whether a request can take its steps while earlier commands are still unsent. That saves a round, which counts
/// in a MULTI of many BITOPs.
fn may_pass(request: &Request, unsent: &[Command]) -> bool {
    let (Request::Store { query, .. } | Request::Count(query)) = request else { return unsent.is_empty() };
    if request.has_globs() {
        return unsent.is_empty();
    }
    let operands: BTreeSet<Key> = query.operands().collect();
    let writes_an_operand = |command: &Command| {
        command.writes() && (command.whole_slots().is_some() || keys_of(command).any(|key| operands.contains(&key)))
    };
    // A stage would expire if it waited for the end of a long transaction.
    let has_stage = |command: &Command| command.staged_values().next().is_some();
    unsent.len() < UNSENT_COMMANDS && !unsent.iter().any(|command| writes_an_operand(command) || has_stage(command))
}

async fn are_unchanged(watched: &BTreeMap<Key, Bytes>, transaction: &mut Transaction<'_>) -> Result<bool, Halt> {
    if watched.is_empty() {
        return Ok(true);
    }
    let versions = transaction.run(watched.keys().map(|key| Command::new(key.clone(), GetVersion)).collect()).await?;
    let versions = versions.into_iter().map(|version| Ok(version?.expect::<Blocks>()?.join()));
    Ok(versions.collect::<Result<Vec<_>, Error>>().map_err(Halt::Fatal)?.iter().eq(watched.values()))
}

/// Replaces a reply by an error if its values do not fit the room that is left. No response could hold them either.
fn drop_if_too_large(outcome: &mut Outcome, room: &mut usize) {
    fn value_bytes(outcome: &Outcome) -> usize {
        match outcome {
            Ok(Reply::Value(blocks)) => blocks.iter().map(|block| block.len()).sum(),
            Ok(Reply::List(outcomes)) => outcomes.iter().map(value_bytes).sum(),
            _ => 0,
        }
    }
    match room.checked_sub(value_bytes(outcome)) {
        Some(rest) => *room = rest,
        None => {
            *outcome = Err(Error::OverLimit {
                what: "the size of the values that a transaction returns",
                limit: RECORDED_VALUE_BYTES,
            })
        }
    }
}
