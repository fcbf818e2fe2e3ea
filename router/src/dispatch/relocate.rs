//! COPY and RENAME between slots.
//!
//! The destination's shard pulls the value and installs it in one step. A rename then removes the source only if it
//! is still what was copied, so no write to it is lost; until then, both keys exist.

use bitshard_proto::{
    Error,
    internal::{Command, Delete, Empty, Expiry, KeyName, Put, Version, command::Op, put::Condition},
    shards::Backoff,
    slot::Slot,
};
use bytes::Bytes;
use prost::Message;

use super::{Dispatcher, Outcome, Reply, deliver::Undelivered, receipt::RequestId};

/// How many times a rename copies a source that keeps changing.
const RENAME_ATTEMPTS: usize = 5;

enum Copied {
    Installed(Version),
    SourceMissing,
    DestinationExists,
}

fn key_name((db, key): (u32, Bytes)) -> KeyName {
    KeyName { db, key }
}

impl Dispatcher {
    pub(super) async fn copy(&self, from: (u32, Bytes), to: (u32, Bytes), replace: bool, id: RequestId) -> Outcome {
        let (from, to) = (key_name(from), key_name(to));
        let receipt = id.receipt(&[b"copy", &from.encode_to_vec(), &to.encode_to_vec(), &[replace.into()]]);
        let installed = self.recall(&to, &receipt).await? == Reply::Ok
            || matches!(self.install_copy(&from, &to, replace, |_| receipt.clone()).await?, Copied::Installed(_));
        Ok(Reply::Integer(installed.into()))
    }

    pub(super) async fn rename(&self, db: u32, from: Bytes, to: Bytes, replace: bool, id: RequestId) -> Outcome {
        let removal = id.receipt(&[b"rename", &db.to_le_bytes(), &from, &to, &[replace.into()]]);
        let (from, to) = (key_name((db, from)), key_name((db, to)));
        if self.recall(&from, &removal).await? != Reply::Nil {
            return Ok(Reply::Integer(1));
        }
        let receipt = |version: &Version| id.receipt(&[&removal, &version.encode_to_vec()]);
        for attempt in 0..RENAME_ATTEMPTS {
            let version = match self.install_copy(&from, &to, replace || attempt > 0, receipt).await? {
                Copied::Installed(version) => version,
                Copied::DestinationExists => return Ok(Reply::Integer(0)),
                Copied::SourceMissing if attempt == 0 => return Err(Error::NoSuchKey),
                // Someone else removed it after it was copied.
                Copied::SourceMissing => return Ok(Reply::Integer(1)),
            };
            let op = Some(Op::Delete(Delete { if_version: Some(version) }));
            let remove = Command { db, key: from.key.clone(), receipt: removal.clone(), op };
            if self.forward_one(remove).await.map_err(half_done)? == Reply::Integer(1) {
                return Ok(Reply::Integer(1));
            }
        }
        Err(Error::RenameConflict)
    }

    async fn install_copy(
        &self,
        from: &KeyName,
        to: &KeyName,
        replace: bool,
        receipt: impl Fn(&Version) -> Bytes,
    ) -> Result<Copied, Error> {
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let pull = self.call_owner(Slot::of(&to.key), |mut client| async move { client.pull(from.clone()).await });
            let (shard, pulled) = pull.await?;
            let pulled = pulled.into_inner();
            if pulled.source.is_none() {
                return Ok(Copied::SourceMissing);
            }
            let version = pulled.version.unwrap_or_default();
            let put = Put {
                source: pulled.source,
                expiry: (pulled.deadline_ms != 0).then(|| Expiry::at_unix_ms(pulled.deadline_ms as i64)),
                get: false,
                condition: (!replace).then_some(Condition::IfMissing(Empty {})),
            };
            let op = Some(Op::Put(put.into()));
            let install = Command { db: to.db, key: to.key.clone(), receipt: receipt(&version), op };
            match self.deliver(shard, &[install], false).await {
                Ok(mut outcomes) => {
                    let installed = outcomes.pop().transpose()? == Some(Reply::Ok);
                    return Ok(if installed { Copied::Installed(version) } else { Copied::DestinationExists });
                }
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(reason)) => self.prepare_retry(reason, shard, &mut backoff).await?,
            }
        }
    }

    /// The reply that an earlier attempt left in a key's slot, or nil.
    async fn recall(&self, at: &KeyName, receipt: &Bytes) -> Outcome {
        if receipt.is_empty() {
            return Ok(Reply::Nil);
        }
        let op = Some(Op::Recall(Empty {}));
        self.forward_one(Command { db: at.db, key: at.key.clone(), receipt: receipt.clone(), op }).await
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
