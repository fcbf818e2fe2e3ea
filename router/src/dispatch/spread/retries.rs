//! Giving work a translator, with locks or without, and trying again until it has run.

use bitshard_cluster::Backoff;
use bitshard_core::{Error, Key};
use futures_util::future::BoxFuture;

use super::translator::Translator;
use crate::dispatch::{
    Dispatcher,
    transaction::{Footprint, Halt, Tries},
};

impl Dispatcher {
    /// Reads through heads. Fails with [`Error::KeyChanged`] if the read must take locks instead.
    pub(in crate::dispatch) async fn read_without_locks<T>(
        &self,
        read: impl for<'t> Fn(&'t mut Translator<'_, '_>) -> BoxFuture<'t, Result<T, Halt>>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let mut translator = Translator::without_locks(self);
            match read(&mut translator).await {
                Err(Halt::Refused(shard, refusal)) => self.prepare_retry(refusal, shard, &mut backoff).await?,
                Err(Halt::Fatal(error)) => return Err(error),
                result => return Ok(translator.check_unchanged().await.and(result)?),
            }
        }
    }

    /// Reads through heads, and with locks only if that fails. The read may evaluate once, after which its keys are free.
    pub(in crate::dispatch) async fn read_through_heads<T>(
        &self,
        keys: Vec<Key>,
        read: impl for<'t> Fn(&'t mut Translator<'_, '_>) -> BoxFuture<'t, Result<T, Halt>>,
    ) -> Result<T, Error> {
        match self.read_without_locks(&read).await {
            Err(Error::KeyChanged) => {}
            result => return result,
        }
        self.work_with_locks(&Footprint { inputs: keys, ..Footprint::default() }, read).await
    }

    pub(in crate::dispatch) async fn work_with_locks<T>(
        &self,
        footprint: &Footprint,
        work: impl for<'t> Fn(&'t mut Translator<'_, '_>) -> BoxFuture<'t, Result<T, Halt>>,
    ) -> Result<T, Error> {
        let mut tries = Tries::new(self, footprint, true);
        loop {
            let mut transaction = tries.begin().await?;
            let mut translator = Translator::within(&mut transaction);
            let halt = match work(&mut translator).await {
                Ok(result) => match translator.commit(Vec::new()).await {
                    Ok(_) => return Ok(result),
                    Err(halt) => halt,
                },
                Err(halt) => halt,
            };
            drop(translator);
            drop(transaction);
            tries.after(halt).await?;
        }
    }
}
