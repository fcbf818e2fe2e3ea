//! COPY and RENAME between slots.
//!
//! The destination's shard pulls the value and installs it in one step. A rename then removes the source only if that
//! is still what was copied, so no write to the source is lost. Until then, both keys exist.

use bitshard_cluster::{Backoff, peers::ShardConnection};
use bitshard_core::{
    Error, Key, Version, Wire,
    command::{Command, Condition, Delete, Put, Recall},
    fragment::{PullRequest, Pulled},
    request::{Outcome, Reply, reply_does_not_fit},
};
use bytes::Bytes;
use prost::Message;

use crate::dispatch::{Dispatcher, attempts::Undelivered, only, receipt::RequestId};

/// How many times a rename copies a source that keeps changing.
const RENAME_ATTEMPTS: usize = 5;

enum Copied {
    /// This version of the source is now in the destination.
    Installed(Version),
    SourceMissing,
    DestinationExists,
}

impl Dispatcher {
    pub(super) async fn copy(&self, from: Key, to: Key, replace: bool, id: RequestId) -> Outcome {
        let receipt = id.of_copy(&from, &to, replace);
        let installed = self.recall(&to, &receipt).await? == Reply::Ok
            || matches!(self.install_copy(&from, &to, replace, |_| receipt.clone()).await?, Copied::Installed(_));
        Ok(Reply::Integer(installed.into()))
    }

    pub(super) async fn rename(&self, from: Key, to: Key, replace: bool, id: RequestId) -> Outcome {
        let removal = id.of_rename(&from, &to, replace);
        if self.recall(&from, &removal).await? != Reply::Nil {
            return Ok(Reply::Integer(1));
        }
        let receipt = |version: &Version| id.receipt(&[removal.as_ref()?, &version.to_message().encode_to_vec()]);
        for attempt in 0..RENAME_ATTEMPTS {
            let version = match self.install_copy(&from, &to, replace || attempt > 0, receipt).await? {
                Copied::Installed(version) => version,
                Copied::DestinationExists => return Ok(Reply::Integer(0)),
                Copied::SourceMissing if attempt == 0 => return Err(Error::NoSuchKey),
                // Someone else removed the source after it was copied.
                Copied::SourceMissing => return Ok(Reply::Integer(1)),
            };
            let op = Delete { if_version: Some(version) }.into();
            let remove = Command { key: from.clone(), receipt: removal.clone(), op };
            if self.forward_one(remove).await.map_err(half_done)?.expect()? {
                return Ok(Reply::Integer(1));
            }
        }
        Err(Error::RenameConflict)
    }

    async fn install_copy(
        &self,
        from: &Key,
        to: &Key,
        replace: bool,
        receipt: impl Fn(&Version) -> Option<Bytes>,
    ) -> Result<Copied, Error> {
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let request = &PullRequest { db: from.db(), key: from.name().clone(), within: None };
            let pull = |mut client: ShardConnection| async move { client.pull(request.to_message()).await };
            let (shard, pulled) = self.call_owner(to.slot(), pull).await?;
            let pulled = Pulled::from_message(pulled).map_err(|_| reply_does_not_fit())?;
            let Pulled::Found { source, deadline, version } = pulled else { return Ok(Copied::SourceMissing) };
            let condition = if replace { Condition::Always } else { Condition::IfMissing };
            let op = Put { expiry: deadline.into(), condition, ..Put::new(source) }.into();
            match self.deliver_one(shard, Command { key: to.clone(), receipt: receipt(&version), op }).await {
                Ok(outcome) => {
                    let installed: Option<()> = outcome?.expect()?;
                    return Ok(installed.map_or(Copied::DestinationExists, |()| Copied::Installed(version)));
                }
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(refusal)) => self.prepare_retry(refusal, shard, &mut backoff).await?,
            }
        }
    }

    async fn forward_one(&self, command: Command) -> Outcome {
        only(self.forward(vec![command]).await)
    }

    /// Returns the reply that an earlier attempt left in a key's slot, or nil.
    async fn recall(&self, key: &Key, receipt: &Option<Bytes>) -> Outcome {
        if receipt.is_none() {
            return Ok(Reply::Nil);
        }
        self.forward_one(Command { key: key.clone(), receipt: receipt.clone(), op: Recall.into() }).await
    }
}

/// Once the copy is installed, an error must not suggest that nothing changed.
fn half_done(error: Error) -> Error {
    match error {
        Error::Unavailable { shard, cause } => {
            Error::Unavailable { shard, cause: format!("{cause}; the key was copied, so both keys exist now") }
        }
        error => error,
    }
}
