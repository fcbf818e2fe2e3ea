//! Pipelines and transactions.

use std::mem;

use prost::Message;
use tonic::Code;

use crate::{
    Call, Client, Command, Error, Result,
    error::{leaves_doubt, may_be_half_done},
    routers::{Effect, Wait},
    text::spell_with,
    v1::{
        self, CommandResult, KeyVersion, PipelineRequest, PipelineResponse, TransactionRequest, VersionsRequest,
        command_result::Response,
    },
    wire::{decode, encode},
};

const PIPELINE: &str = "/bitshard.v1.Bitmaps/Pipeline";
/// What a pipeline's messages are filled to.
const MESSAGE_BYTES: usize = 1 << 20;

/// Commands that are sent together, and run in order. One that fails does not stop or undo the others.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> bitshard_client::Result<()> {
/// # let (_cluster, address) = bitshard_tests::example_cluster().await;
/// # let client = bitshard_client::Client::connect(&address).await?;
/// let mut batch = client.transaction();
/// batch.add(client.incr_by("stock", -1));
/// let sold = batch.add(client.incr_by("sold", 1));
/// assert_eq!(batch.run().await?.take(sold)?, 1);
/// # Ok(()) }
/// ```
#[must_use = "a batch does nothing until it is run"]
pub struct Batch {
    client: Client,
    commands: Vec<v1::Command>,
    effects: Vec<Effect>,
    paths: Vec<&'static str>,
    /// `None` for a pipeline.
    conditions: Option<Vec<KeyVersion>>,
}

/// Stands for one command's answer in the [`Replies`] of its batch.
pub struct Ticket<R: Command, T> {
    index: usize,
    read: fn(R::Response) -> T,
}

/// The answers to a [`Batch`].
#[derive(Debug)]
pub struct Replies(Vec<Option<Result<Response>>>);

impl Client {
    /// Starts a pipeline, which is far faster than a call for each command. One that has both reads and writes is not
    /// sent again once it may have run, since a read could then see a later write.
    pub fn pipeline(&self) -> Batch {
        Batch { client: self.clone(), commands: Vec::new(), effects: Vec::new(), paths: Vec::new(), conditions: None }
    }

    /// Starts a transaction, whose commands take effect at one instant, whatever shards their keys are on.
    pub fn transaction(&self) -> Batch {
        Batch { conditions: Some(Vec::new()), ..self.pipeline() }
    }

    /// Starts a transaction that runs only if none of these keys changes from now on. If one does, or moves to another
    /// shard, the transaction fails with [`Code::Aborted`]: read again, and start another.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// let mut batch = client.watch(["stock"]).await?;
    /// batch.add(client.incr_by("stock", -1));
    /// client.set("stock", "0").await?;
    /// assert_eq!(batch.run().await.unwrap_err().code(), bitshard_client::Code::Aborted);
    /// # Ok(()) }
    /// ```
    pub async fn watch(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Batch> {
        let ((encoding, [], keys), database) = (spell_with([], keys), self.database);
        let versions = self.call(VersionsRequest { keys: keys.clone(), encoding, database }).await?.versions;
        if versions.len() != keys.len() {
            return Err(Error::unexpected_answer());
        }
        let conditions =
            keys.into_iter().zip(versions).map(|(key, version)| KeyVersion { key, version, database, encoding });
        Ok(Batch { conditions: Some(conditions.collect()), ..self.pipeline() })
    }

    /// Runs calls of one kind as a pipeline, and returns their answers in order, or the first error.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// client.set_bit("tuesday", 42, true).await?;
    /// let came = client.each(["monday", "tuesday"].map(|day| client.get_bit(day, 42))).await?;
    /// assert_eq!(came, [false, true]);
    /// # Ok(()) }
    /// ```
    pub fn each<R: Command, T, I: IntoIterator<Item = Call<R, T>>>(
        &self,
        calls: I,
    ) -> impl Future<Output = Result<Vec<T>>> + use<R, T, I> {
        let mut batch = self.pipeline();
        let tickets = Vec::from_iter(calls.into_iter().map(|call| batch.add(call)));
        let others_write = tickets.len() > 1 && R::EFFECT != Effect::Read;
        async move {
            let mut replies = batch.run().await?;
            let answers = tickets.into_iter().map(|ticket| replies.take(ticket)).collect::<Result<_>>();
            answers.map_err(|error| if others_write { error.with_doubt(true) } else { error })
        }
    }
}

impl Batch {
    /// Adds a command. It goes to the database of the client that made it.
    pub fn add<R: Command, T>(&mut self, mut call: Call<R, T>) -> Ticket<R, T> {
        // A transaction has one id for all its commands.
        self.effects.push(if self.conditions.is_some() { R::EFFECT } else { call.identify() });
        self.paths.push(R::PATH);
        self.commands.push(v1::Command { request: Some(call.request.into_command()) });
        Ticket { index: self.commands.len() - 1, read: call.read }
    }

    /// Sends the commands. An error concerns them all; each command's own is in the replies.
    pub async fn run(self) -> Result<Replies> {
        let Self { client, commands, effects, paths, conditions } = self;
        let writes = effects.iter().any(|&effect| effect != Effect::Read);
        let results = match conditions {
            Some(conditions) => transact(&client, commands, conditions).await.map_err(|error| {
                let is_in_doubt = writes && error.may_have_applied();
                error.with_doubt(is_in_doubt)
            })?,
            None if commands.is_empty() => Vec::new(),
            None => {
                let effect =
                    if effects.iter().all(|&effect| effect == effects[0]) { effects[0] } else { Effect::Write };
                pipe(&client, commands, effect).await?
            }
        };
        if results.len() != effects.len() {
            return Err(Error::unexpected_answer().with_doubt(writes));
        }
        let outcomes =
            results.into_iter().zip(effects).zip(paths).map(|((result, effect), path)| outcome(result, effect, path));
        Ok(Replies(outcomes.map(Some).collect()))
    }
}

async fn transact(
    client: &Client,
    commands: Vec<v1::Command>,
    conditions: Vec<KeyVersion>,
) -> Result<Vec<CommandResult>> {
    let response = client.call(TransactionRequest { commands, conditions, ..Default::default() }).await?;
    if response.applied { Ok(response.results) } else { Err(Error::new(Code::Aborted, "a watched key has changed")) }
}

async fn pipe(client: &Client, commands: Vec<v1::Command>, effect: Effect) -> Result<Vec<CommandResult>> {
    let (mut messages, mut filling, mut bytes) = (Vec::new(), PipelineRequest::default(), 0);
    for command in commands {
        if bytes > 0 && bytes + command.encoded_len() > MESSAGE_BYTES {
            messages.push(encode(&mem::take(&mut filling)));
            bytes = 0;
        }
        bytes += command.encoded_len();
        filling.commands.push(command);
    }
    messages.push(encode(&filling));
    // Whatever stops a pipeline, the messages before it may have run.
    let has_earlier_writes = messages.len() > 1 && effect != Effect::Read;
    let sent = client.send(PIPELINE, messages, effect, Wait::End).await;
    let (responses, _) = sent.map_err(|error| if has_earlier_writes { error.with_doubt(true) } else { error })?;
    let mut results = Vec::new();
    for response in responses {
        results.extend(decode::<PipelineResponse>(response)?.results);
    }
    Ok(results)
}

fn outcome(result: CommandResult, effect: Effect, path: &str) -> Result<Response> {
    let error = match result.response {
        Some(Response::Error(error)) => Error::new(error.code.into(), error.message),
        Some(response) => return Ok(response),
        None => Error::unexpected_answer(),
    };
    // A result that did not fit its transaction's response is out of range, though its command has run. A command that
    // finds its shard unavailable may have run in an earlier attempt.
    let is_open = leaves_doubt(error.code()) || matches!(error.code(), Code::OutOfRange | Code::Unavailable);
    let is_open = is_open || may_be_half_done(path, error.code());
    Err(error.with_doubt(is_open && effect != Effect::Read))
}

impl Replies {
    /// Takes out one command's answer.
    pub fn take<R: Command, T>(&mut self, ticket: Ticket<R, T>) -> Result<T> {
        let not_ours = || Error::new(Code::InvalidArgument, "the ticket is of another batch");
        let response = self.0.get_mut(ticket.index).and_then(Option::take).ok_or_else(not_ours)??;
        R::response_in(response).map(ticket.read).ok_or_else(not_ours)
    }

    /// Fails with the first command's error that has not been taken out. That error speaks only of its own command.
    pub fn check(self) -> Result<Self> {
        match self.0.iter().flatten().find_map(|reply| reply.as_ref().err()) {
            Some(error) => Err(error.clone()),
            None => Ok(self),
        }
    }
}
