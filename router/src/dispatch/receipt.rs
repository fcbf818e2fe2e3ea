//! Makes a client's own retry safe.
//!
//! A write with a request id leaves a receipt in its key's slot, which is replicated and moves with the slot. The
//! receipt's name covers what was asked as well as the id, so a different request with a reused id still runs. The
//! exception is a DEL of several keys, where each key has a receipt of its own, as in the first release.
//!
//! A client may retry through a router of another release. So what is hashed for a request must never change.

use bitshard_core::{
    Db, Error, Key, Wire,
    command::{Command, Recall, Remember},
    request::{Blocks, Clear, Outcome, Reply, Request},
    source::Source,
};
use bytes::Bytes;
use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{
    scope::Scope,
    transaction::{Halt, key_of},
};

/// A client's id for a request. It is empty if the client gave none.
#[derive(Clone, Debug, Default)]
pub struct RequestId(pub Bytes);

impl RequestId {
    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the request's `step`-th command the name of its receipt.
    pub fn sign(&self, mut command: Command, step: u32) -> Command {
        if self.is_given() && command.writes() {
            let mut summary = command.clone();
            summary.op.sources_mut().for_each(digest_value);
            command.receipt = self.receipt(&[&step.to_le_bytes(), &summary.to_message().encode_to_vec()]);
        }
        command
    }

    /// Takes the id off a request.
    pub fn split(mut request: Request) -> (Request, Self) {
        let mut id = Self::default();
        while let Request::Identified { id: given, request: inner } = request {
            (id, request) = (Self(given), *inner);
        }
        (request, id)
    }

    /// Returns the name of the receipt that a COPY between slots leaves with its destination.
    pub fn of_copy(&self, from: &Key, to: &Key, replace: bool) -> Option<Bytes> {
        let [from, to] = [from, to].map(|key| key.to_message().encode_to_vec());
        self.receipt(&[b"copy", &from, &to, &[replace.into()]])
    }

    /// Returns the name of the receipt that a RENAME between slots leaves with its source.
    pub fn of_rename(&self, from: &Key, to: &Key, replace: bool) -> Option<Bytes> {
        self.receipt(&[b"rename", &from.db().number().to_le_bytes(), from.name(), to.name(), &[replace.into()]])
    }

    /// Returns the name of the receipt that a flush leaves in each slot.
    pub fn of_flush(&self, db: Option<Db>) -> Option<Bytes> {
        self.receipt(&[b"flush", &db.map_or(u32::MAX, Db::number).to_le_bytes()])
    }

    /// Returns an id that stands for this one and all of an MSET, so that a different MSET shares none of its receipts.
    pub fn of_pairs(&self, pairs: &[(Key, Bytes)]) -> Self {
        let facts: Vec<&[u8]> = pairs.iter().flat_map(|(key, value)| [&key.name()[..], value]).collect();
        Self(self.receipt(&facts).unwrap_or_default())
    }

    /// Returns the receipt for a request's whole outcome, if no receipt of its commands would give that.
    pub fn of_whole(&self, request: &Request) -> Option<Receipt> {
        let (key, facts): (_, Vec<Bytes>) = match request {
            _ if !self.is_given() => return None,
            Request::Rename { source, destination, replace } => {
                (source, vec![self.of_rename(source, destination, *replace)?])
            }
            Request::Copy { source, destination, replace } => {
                (destination, vec![self.of_copy(source, destination, *replace)?])
            }
            Request::SetMany { pairs, expiry, only_if: Some(presence) } => {
                let expiry = expiry.to_message().unwrap_or_default().encode_to_vec().into();
                let each = pairs.iter().flat_map(|(key, value)| [key.name().clone(), value.clone()]);
                (
                    &pairs.first()?.0,
                    ["mset".into(), vec![*presence as u8].into(), expiry].into_iter().chain(each).collect(),
                )
            }
            Request::SwapDatabases(db, other) => {
                (&key_of(Some(*db)), vec!["swapdb".into(), vec![u8::from(*other)].into()])
            }
            Request::ForgetNames { dictionary, names, clear, is_dry_run: false } => {
                let (kind, pattern) = match clear {
                    Clear::Nowhere => ("forget", Bytes::new()),
                    Clear::Matching(pattern) => ("forget matching", pattern.clone()),
                    Clear::Everywhere => ("forget everywhere", Bytes::new()),
                };
                (dictionary, [&[kind.into(), pattern, dictionary.name().clone()], &names[..]].concat())
            }
            _ => return None,
        };
        let db = [key.db().into()];
        let facts: Vec<&[u8]> = [&b"outcome"[..], &db].into_iter().chain(facts.iter().map(|fact| &fact[..])).collect();
        Some(Receipt { key: key.clone(), name: self.receipt(&facts)? })
    }

    /// Returns the name of the receipt for a step that `facts` describe, or `None` without an id.
    pub fn receipt(&self, facts: &[&[u8]]) -> Option<Bytes> {
        if !self.is_given() {
            return None;
        }
        let mut hasher = Xxh3::new();
        for fact in facts {
            hasher.update(&(fact.len() as u64).to_le_bytes());
            hasher.update(fact);
        }
        Some([&self.0[..], &hasher.digest128().to_le_bytes()].concat().into())
    }
}

/// A receipt that keeps a whole outcome. It is in the slot of a key that its transaction locks, and commits with it.
pub struct Receipt {
    pub key: Key,
    pub name: Bytes,
}

impl Receipt {
    pub fn look_up(&self) -> Command {
        Command { key: self.key.clone(), receipt: Some(self.name.clone()), op: Recall.into() }
    }

    /// Returns the outcome of an earlier attempt, if there was one.
    pub async fn recall(&self, scope: &mut Scope<'_, '_>) -> Result<Option<Outcome>, Halt> {
        let Some(recorded) = scope.one::<Option<Blocks>>(self.look_up()).await? else { return Ok(None) };
        Ok(Some(Reply::recall(recorded.join()).map_err(|cause| Error::Internal(cause.to_string().into()))?))
    }

    pub fn remember(&self, outcome: &Outcome) -> Command {
        Command {
            op: Remember { source: Source::Raw(Reply::record(outcome)), is_reply: false }.into(),
            ..self.look_up()
        }
    }
}

/// Replaces a value by its hash, so that summing up a command copies nothing large.
fn digest_value(source: &mut Source) {
    let blocks = match source {
        Source::Raw(bytes) => std::slice::from_mut(bytes),
        Source::Encoded(encoded) => &mut encoded.pieces[..],
        Source::Staged(_) => return,
    };
    blocks.iter_mut().for_each(|block| *block = Bytes::copy_from_slice(&xxh3_128(block).to_le_bytes()));
}
