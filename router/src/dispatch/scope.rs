//! The steps of a request that is more than plain commands, within a transaction or without one.
//!
//! The steps lead to a *finale*: the request's last commands, and how its outcome follows from theirs. Those commands go
//! with whatever comes next, so a transaction's last ones share a log entry with its decision.

use bitshard_cluster::{TraceId, map::Owners};
use bitshard_core::{
    command::Command,
    request::{FromReply, Outcome, Reply, Request},
    transaction::Within,
};

use super::{
    Dispatcher,
    marks::Mark,
    only,
    plain::Finale,
    receipt::RequestId,
    transaction::{Halt, Transaction},
};

pub enum Scope<'a, 'b> {
    /// Each step takes effect by itself.
    Direct(&'b Dispatcher),
    Within(&'a mut Transaction<'b>),
}

impl<'b> Scope<'_, 'b> {
    pub fn dispatcher(&self) -> &'b Dispatcher {
        match self {
            Self::Direct(dispatcher) => dispatcher,
            Self::Within(transaction) => transaction.dispatcher,
        }
    }

    pub fn owners(&self) -> Owners {
        match self {
            Self::Direct(dispatcher) => dispatcher.0.directory.owners(),
            Self::Within(transaction) => transaction.owners.clone(),
        }
    }

    /// Runs commands, and returns one outcome for each.
    pub async fn run(&mut self, commands: Vec<Command>) -> Result<Vec<Outcome>, Halt> {
        match self {
            Self::Direct(dispatcher) => Ok(dispatcher.forward(commands).await),
            Self::Within(transaction) => transaction.run(commands).await,
        }
    }

    pub async fn one<T: FromReply>(&mut self, command: Command) -> Result<T, Halt> {
        Ok(only(self.run(vec![command]).await?)?.expect()?)
    }

    /// Returns what lets a scan see the transaction's own writes.
    pub async fn within(&mut self) -> Result<Option<Within>, Halt> {
        match self {
            Self::Direct(_) => Ok(None),
            Self::Within(transaction) => transaction.within(false).await.map(Some),
        }
    }

    /// Takes a request's steps up to its finale. The request's own error is that finale's outcome.
    pub async fn prepare(&mut self, request: Request, id: RequestId, trace: TraceId) -> Result<Finale, Halt> {
        let receipt = id.of_whole(&request).filter(|_| matches!(self, Self::Within(_)));
        if let Some(receipt) = &receipt
            && let Some(recorded) = receipt.recall(self).await?
        {
            return Ok(Finale::known(recorded));
        }
        let mut finale = match self.take_steps(request, id, trace).await {
            Err(Halt::Own(error)) => Finale::known(Err(error)),
            taken => taken?,
        };
        finale
            .commands
            .extend(receipt.zip(finale.outcome.as_ref()).map(|(receipt, outcome)| receipt.remember(outcome)));
        Ok(finale)
    }

    async fn take_steps(&mut self, request: Request, id: RequestId, trace: TraceId) -> Result<Finale, Halt> {
        let reply = match (request, &mut *self) {
            (Request::Count(query), _) => Reply::Counts(self.count(query, None, trace).await?.into()),
            (Request::Measure { key, query, statistic }, _) => self.measure(key, query, statistic, trace).await?,
            (Request::List { query, goal, dictionary }, _) => self.page(query, goal, dictionary, trace).await?,
            (Request::Scan(db, scan), _) => Reply::Keys(self.scan(db, scan).await?),
            (Request::Keys { db, pattern }, _) => self.keys(db, pattern).await?,
            (Request::DbSize(db), _) => self.db_size(db).await?,
            (Request::DbStats(db), _) => self.db_stats(db).await?,
            (Request::RandomKey(db), _) => self.random_key(db).await?.map_or(Reply::Nil, Reply::value),
            (Request::Routine { routine, .. }, Self::Within(transaction)) => {
                transaction.follow(routine, trace).await.map(|()| Reply::Ok)?
            }
            (Request::ForgetNames { dictionary, names, clear, is_dry_run }, _) => {
                self.forget_names(dictionary, names, clear, is_dry_run, id).await?
            }
            (Request::Attach { dictionary, pattern, detach }, _) => self.attach(dictionary, pattern, detach).await?,
            (Request::MarkNames { dictionary, key, names, value }, _) => {
                return Mark { dictionary, key, names, value, id }.prepare(self).await;
            }
            (Request::Store { query, destination, goal }, _) => {
                return Ok(Finale::of(vec![self.store(query, destination, goal, &id, trace).await?.1]));
            }
            (Request::Rename { source, destination, replace }, Self::Within(transaction)) => {
                return transaction.copy(source, destination, replace, true, id).await;
            }
            (Request::Copy { source, destination, replace }, Self::Within(transaction)) => {
                return transaction.copy(source, destination, replace, false, id).await;
            }
            (Request::SetMany { pairs, expiry, only_if: Some(wanted) }, Self::Within(transaction)) => {
                return transaction.set_if_all(wanted, pairs, expiry).await;
            }
            (Request::Flush(db), Self::Within(transaction)) => return Ok(transaction.flush(db, &id)),
            (Request::SwapDatabases(db, other), Self::Within(transaction)) => {
                return Ok(transaction.swap_databases(db, other));
            }
            (request, _) => unreachable!("{} runs as plain commands, or as at level 1", request.spec().name),
        };
        Ok(Finale::known(Ok(reply)))
    }
}
