//! RENAME and COPY between slots, MSETNX, flushes and swaps: the steps that they take within a transaction.

use bitshard_cluster::peers::{ShardConnection, Traffic};
use bitshard_core::{
    Db, Error, Expiry, Key, Wire,
    command::{Command, Delete, Flush, Inspect, Put, Recall, SwapDatabases},
    fragment::{PullRequest, Pulled},
    request::{Outcome, Presence, Reply, reply_does_not_fit},
    slot::SlotSet,
};
use bytes::Bytes;

use super::{
    plain::{Finale, puts},
    receipt::RequestId,
    transaction::{Halt, Transaction, key_of, slots_by_owner},
};

impl Transaction<'_> {
    /// The destination's shard pulls the value from the source's, so it does not pass through the router.
    pub async fn copy(
        &mut self,
        from: Key,
        to: Key,
        replace: bool,
        is_rename: bool,
        id: RequestId,
    ) -> Result<Finale, Halt> {
        // A router of the first release leaves and looks for only these two receipts, and a client may use both releases.
        let [removal, copied] = match is_rename {
            true => [id.of_rename(&from, &to, replace), None],
            false => [None, id.of_copy(&from, &to, replace)],
        };
        let recall = |key: &Key, receipt: &Option<Bytes>| Command {
            key: key.clone(),
            receipt: receipt.clone(),
            op: Recall.into(),
        };
        let checks = vec![exists(&from), exists(&to), recall(&from, &removal), recall(&to, &copied)];
        let replies = self.run(checks).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let [has_source, has_destination, was_removed, was_copied] =
            [0, 1, 2, 3].map(|at| matches!(replies[at], Reply::Ok | Reply::Integer(1)));
        let done = |is_done: bool| -> Outcome { Ok(Reply::Integer(is_done.into())) };
        if was_removed || was_copied {
            return Ok(Finale::known(done(true)));
        } else if !has_source && is_rename {
            return Err(Error::NoSuchKey.into());
        } else if !has_source || (has_destination && !replace) {
            return Ok(Finale::known(done(false)));
        }

        if self.has_spread(vec![from.clone()]).await? {
            let copy = super::plain::copy(&from, to, replace, is_rename);
            return Ok(Finale { commands: vec![copy], outcome: Some(done(true)) });
        }
        let (shard, within) = (self.owners.of(to.slot()), Some(self.within(true).await?));
        let request = &PullRequest { db: from.db(), key: from.name().clone(), within };
        let pull = |mut client: ShardConnection| async move { client.pull(request.to_message()).await };
        let pulled = self.dispatcher.0.directory.call(shard, Traffic::Bulk, self.dispatcher.deadline(), pull).await;
        let Ok(Pulled::Found { source, deadline, .. }) =
            Pulled::from_message(pulled.map_err(|refusal| Halt::Refused(shard, refusal))?)
        else {
            return Err(reply_does_not_fit().into());
        };
        let mut commands =
            vec![Command { key: to, receipt: copied, op: Put { expiry: deadline.into(), ..Put::new(source) }.into() }];
        commands.extend(is_rename.then(|| Command {
            key: from,
            receipt: removal,
            op: Delete { if_version: None }.into(),
        }));
        Ok(Finale { commands, outcome: Some(done(true)) })
    }

    pub async fn set_if_all(
        &mut self,
        wanted: Presence,
        pairs: Vec<(Key, Bytes)>,
        expiry: Expiry,
    ) -> Result<Finale, Halt> {
        for found in self.run(pairs.iter().map(|(key, _)| exists(key)).collect()).await? {
            if found?.expect::<bool>()? != (wanted == Presence::Present) {
                return Ok(Finale::known(Ok(Reply::Integer(0))));
            }
        }
        Ok(Finale { commands: puts(pairs, expiry).collect(), outcome: Some(Ok(Reply::Integer(1))) })
    }

    pub fn swap_databases(&self, db: Db, other: Db) -> Finale {
        let swap = |slots| Command::new(key_of(Some(db)), SwapDatabases { other, slots });
        let commands = slots_by_owner(&self.owners, &SlotSet::full()).into_values().map(swap).collect();
        Finale { commands, outcome: Some(Ok(Reply::Ok)) }
    }

    pub fn flush(&self, db: Option<Db>, id: &RequestId) -> Finale {
        let flush = |slots| Command {
            key: key_of(db),
            receipt: id.of_flush(db),
            op: Flush { all_databases: db.is_none(), slots }.into(),
        };
        let commands = slots_by_owner(&self.owners, &SlotSet::full()).into_values().map(flush).collect();
        Finale { commands, outcome: Some(Ok(Reply::Ok)) }
    }
}

fn exists(key: &Key) -> Command {
    Command::new(key.clone(), Inspect::Exists)
}
