//! Follows a [`Routine`] within a transaction: each of its steps is one round or a few.
//!
//! A step may name any key, and locks it then. Between transactions the younger gives way, so that cannot deadlock.

use std::{collections::BTreeSet, iter, sync::Arc};

use bitshard_cluster::TraceId;
use bitshard_core::{
    request::{Outcome, Request},
    routine::Routine,
};
use futures_util::future::BoxFuture;

use super::{
    only,
    plain::{Grouping, PlainRequests},
    receipt::RequestId,
    scope::Scope,
    transaction::{Footprint, Halt, Transaction},
};

impl Transaction<'_> {
    /// The future is boxed, because a step is prepared by the very function that calls this.
    pub fn follow(&mut self, routine: Arc<dyn Routine>, trace: TraceId) -> BoxFuture<'_, Result<(), Halt>> {
        Box::pin(async move {
            let (mut steps, mut last) = (routine.begin(), None);
            while let Some(request) = steps.next(last).await.map_err(Halt::Fatal)? {
                last = match self.take_step(request, trace).await? {
                    Err(error) if !error.is_the_commands_own() => return Err(Halt::Fatal(error)),
                    outcome => Some(outcome),
                };
            }
            Ok(())
        })
    }

    async fn take_step(&mut self, request: Request, trace: TraceId) -> Result<Outcome, Halt> {
        let (grouping, id) = (Grouping::Transaction, RequestId::default());
        let (mut plain, mut outcomes) = (PlainRequests::new(grouping, 1), Vec::new());
        match request.check_limits() {
            Err(error) => return Ok(Err(error)),
            Ok(()) if grouping.takes(&request) => plain.push(Ok((request, id))),
            Ok(()) => {
                self.keep(&Footprint::of_requests(iter::once((&request, false)), BTreeSet::new()));
                plain.push_finale(Scope::Within(self).prepare(request, id, trace).await?);
            }
        }
        let replies = self.run(plain.take_commands()).await?;
        plain.finish(replies, &mut outcomes);
        Ok(only(outcomes))
    }
}
