//! BITDICT MARK: looking names up in a dictionary, and setting their bits in a key that is usually on another shard.

use std::collections::BTreeSet;

use bitshard_core::{
    Error, Key, Kind, Offset, Offsets,
    command::{AssignNames, Command, FindNames, Inspect, Op, SetBits},
    request::{Outcome, Reply},
};
use bytes::Bytes;

use super::{
    plain::Finale,
    receipt::{Receipt, RequestId},
    scope::Scope,
    transaction::{Halt, Transaction},
};

#[derive(Clone)]
pub struct Mark {
    pub dictionary: Key,
    pub key: Key,
    pub names: Vec<Bytes>,
    pub value: bool,
    pub id: RequestId,
}

impl Mark {
    pub async fn prepare(self, scope: &mut Scope<'_, '_>) -> Result<Finale, Halt> {
        let has_id_spaces = scope.dispatcher().has_id_spaces();
        let Scope::Within(_) = scope else {
            let found = scope.run(vec![self.lookup()]).await?.remove(0);
            return Ok(Finale::of(vec![self.set_bits(&found, has_id_spaces)?]));
        };
        if let Some(receipt) = self.receipt()
            && let Some(found) = receipt.recall(scope).await?
        {
            return Ok(Finale::of(vec![self.set_bits(&found, true)?]));
        }
        // The names must not be assigned if their bits cannot be set.
        let kind: Option<Kind> = scope.one(Command::new(self.key.clone(), Inspect::Kind)).await?;
        if kind.is_some_and(|kind| kind != Kind::Bitmap) || (self.value && self.key == self.dictionary) {
            return Err(Error::WrongType.into());
        }
        let found = scope.run(vec![self.lookup()]).await?.remove(0);
        Ok(Finale::of(self.writes(&found)?))
    }

    /// Looks up all the marks' names in one round, and returns each mark's last commands. Returns `None` if any mark is
    /// out of the ordinary. The transaction must then abort.
    pub async fn look_up_together(
        marks: &[&Self],
        transaction: &mut Transaction<'_>,
    ) -> Result<Option<Vec<Vec<Command>>>, Halt> {
        let keys: BTreeSet<&Key> = marks.iter().map(|mark| &mark.key).collect();
        if marks.iter().any(|mark| keys.contains(&mark.dictionary)) {
            return Ok(None);
        }
        let receipts: Vec<Receipt> = marks.iter().filter_map(|mark| mark.receipt()).collect();
        // Two attempts at one request may have arrived together.
        if receipts.iter().map(|receipt| &receipt.name).collect::<BTreeSet<_>>().len() < receipts.len() {
            return Ok(None);
        }
        let kinds = keys.into_iter().map(|key| Command::new(key.clone(), Inspect::Kind));
        let commands = marks.iter().map(|mark| mark.lookup()).chain(kinds).chain(receipts.iter().map(Receipt::look_up));
        let mut found = transaction.run(commands.collect()).await?;
        let checks = found.split_off(marks.len());
        if !checks.iter().all(|check| matches!(check, Ok(Reply::Nil | Reply::Kind(Kind::Bitmap)))) {
            return Ok(None);
        }
        Ok(marks.iter().zip(&found).map(|(mark, found)| mark.writes(found).ok()).collect())
    }

    /// Returns about how large the mark's commands are.
    pub fn bytes(&self) -> usize {
        const NAME_OVERHEAD: usize = 8;
        self.names.iter().chain([self.key.name(), self.dictionary.name()]).map(|name| name.len() + NAME_OVERHEAD).sum()
    }

    fn lookup(&self) -> Command {
        let names = self.names.clone();
        let op: Op = if self.value { AssignNames { names }.into() } else { FindNames { names }.into() };
        Command::new(self.dictionary.clone(), op)
    }

    /// This receipt keeps the names' offsets, which may differ by the time of a retry. With them, the retry makes the same
    /// SETBITS, whose own receipt has the reply.
    fn receipt(&self) -> Option<Receipt> {
        if !self.id.is_given() {
            return None;
        }
        let flags = [self.key.db().into(), self.value.into()];
        let facts = [&b"mark"[..], &flags, self.dictionary.name(), self.key.name()];
        let facts: Vec<&[u8]> = facts.into_iter().chain(self.names.iter().map(|name| &name[..])).collect();
        Some(Receipt { key: self.key.clone(), name: self.id.receipt(&facts)? })
    }

    fn writes(&self, found: &Outcome) -> Result<Vec<Command>, Error> {
        let remember = self.receipt().map(|receipt| receipt.remember(found));
        Ok([self.set_bits(found, true)?].into_iter().chain(remember).collect())
    }

    fn set_bits(&self, found: &Outcome, has_id_spaces: bool) -> Result<Command, Error> {
        let mut set = SetBits::new(known_offsets(found.clone()?.expect()?), self.value);
        // The receipt must not depend on the dictionary, since a router of the first release names none.
        let receipt =
            self.id.is_given().then(|| self.id.sign(Command::new(self.key.clone(), set.clone()), 0).receipt).flatten();
        if self.value && has_id_spaces {
            set.ids.add(self.dictionary.name());
        }
        Ok(Command { key: self.key.clone(), receipt, op: set.into() })
    }
}

/// Returns the offsets of the names that have one.
pub fn known_offsets(found: Vec<Option<i64>>) -> Offsets {
    found.into_iter().flatten().filter_map(Offset::new).collect()
}
