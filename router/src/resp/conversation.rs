//! One client's conversation: who it is, what it has queued after MULTI, and the group that its commands go into.
//!
//! A command is translated as soon as it is read, so SELECT, AUTH and HELLO affect the very next one. Inside MULTI
//! they affect a copy of the client, which takes the real one's place only if the transaction runs.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::TraceId;
use bitshard_core::{Db, Error};
use bytes::{Bytes, BytesMut};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    args::{Args, ErrorReply},
    commands::{self, Action, CommandId, Context, Control, Plan},
    group::Group,
    limits::{Limits, TRANSACTION_BYTES, TRANSACTION_COMMANDS},
    output::{Output, Protocol},
    parser::Parser,
    value::Value,
};
use crate::{
    auth::{Grant, Role},
    dispatch::Call,
};

/// What commands may read and change about their connection.
#[derive(Clone, Debug, Default)]
pub struct Client {
    pub id: u64,
    pub db: Db,
    pub protocol: Protocol,
    pub grant: Option<Grant>,
    pub name: Bytes,
    pub library_name: Bytes,
    pub library_version: Bytes,
}

impl Client {
    fn role(&self) -> Option<Role> {
        self.grant.as_ref().map(|grant| grant.role)
    }
}

struct Transaction {
    client: Client,
    group: Group,
    /// A command could not be queued, so EXEC will fail. Nothing more is kept.
    is_doomed: bool,
}

pub struct Conversation {
    server: Arc<Server>,
    parser: Parser,
    client: Client,
    group: Group,
    /// Between MULTI and EXEC.
    queuing: Option<Box<Transaction>>,
    /// After EXEC: the transaction runs once the group has run, and nothing more is read until then.
    executing: Option<(CommandId, Box<Transaction>)>,
    is_over: bool,
}

impl Conversation {
    pub fn new(server: Arc<Server>) -> Self {
        let client = Client {
            id: server.stats.next_client_id(),
            grant: server.frontend.tokens.anonymous(),
            ..Client::default()
        };
        let (parser, group) = Default::default();
        Self { server, parser, client, group, queuing: None, executing: None, is_over: false }
    }

    pub fn new_trace(&self) -> TraceId {
        self.server.frontend.dispatcher.new_trace()
    }

    pub fn limits(&self) -> &'static Limits {
        if self.client.grant.is_some() { &Limits::AUTHENTICATED } else { &Limits::STRANGER }
    }

    /// Returns what is cancelled when the client's token is removed.
    pub fn revoked(&self) -> Option<&CancellationToken> {
        self.client.grant.as_ref()?.revoked.as_ref()
    }

    /// Returns whether the client has quit or broken the protocol. The connection closes once its replies are sent.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Takes a group of commands from `input`. Returns whether there is anything to run.
    pub fn gather(&mut self, input: &mut BytesMut) -> bool {
        // The arguments borrow the parser while the rest of the conversation changes.
        let mut parser = std::mem::take(&mut self.parser);
        while !self.is_over && self.executing.is_none() && !(self.group.len() > 0 && self.group.is_full()) {
            match parser.parse(input, self.limits()) {
                Ok(Some(args)) => self.accept(args),
                Ok(None) => break,
                Err(error) => {
                    self.reply(Some(CommandId::UNKNOWN), Err(format!("ERR Protocol error: {error}").into()));
                    self.is_over = true;
                }
            }
        }
        self.parser = parser;
        self.group.len() > 0 || self.executing.is_some()
    }

    /// Returns whether what was gathered may change any key.
    pub fn writes(&self) -> bool {
        self.group.writes() || self.executing.as_ref().is_some_and(|(_, transaction)| transaction.group.writes())
    }

    pub async fn run(&mut self, trace: TraceId) {
        self.group.run(&self.server, Call { transaction: false, trace }).await;
        if let Some((_, transaction)) = &mut self.executing {
            Box::pin(transaction.group.run(&self.server, Call { transaction: true, trace })).await;
        }
    }

    /// Writes the replies to what has run.
    pub fn answer(&mut self, output: &mut Output, elapsed: Duration, trace: TraceId) {
        self.group.answer(output, &self.server, elapsed, trace);
        let Some((exec, mut transaction)) = self.executing.take() else { return };
        let error = transaction.group.whole_refusal();
        self.server.stats.meter(exec).record(elapsed, 1, error.is_some().into());
        if let Some(error) = error {
            return output.write(Value::Error(error), self.client.protocol);
        }
        output.begin_array(transaction.group.len());
        transaction.group.answer(output, &self.server, elapsed, trace);
        self.client = transaction.client;
    }

    fn accept(&mut self, mut args: Args) {
        self.group.add_bytes(args.wire_bytes());
        if let Some(transaction) = &mut self.queuing {
            transaction.group.add_bytes(args.wire_bytes());
        }
        if args.is_empty() {
            return;
        }
        let (command, found) = commands::find(&mut args);
        if command == CommandId::UNKNOWN && is_http(&args) {
            self.is_over = true;
            return;
        }
        let definition = command.definition();
        match (found.and_then(|()| definition.permits(self.client.role())), definition.action) {
            (Err(error), _) => self.refuse(command, error),
            (Ok(()), Action::Control(control)) => self.control(command, control),
            (Ok(()), Action::Translate(translate)) => {
                let server = &self.server;
                let Some(transaction) = self.queuing.as_deref_mut() else {
                    let plan = translate(&mut Context { client: &mut self.client, server, definition }, &mut args);
                    return self.reply(Some(command), plan);
                };
                let Transaction { client, group, is_doomed } = transaction;
                if !*is_doomed {
                    if let Err(error) = check_room(group) {
                        return self.refuse(command, error.into());
                    }
                    // An AUTH earlier in the transaction may have given up the role.
                    let plan = definition.permits(client.role());
                    let plan = plan.and_then(|()| translate(&mut Context { client, server, definition }, &mut args));
                    group.push(Some(command), client.protocol, plan);
                }
                self.reply(None, Ok(Plan::Answer(Value::Status("QUEUED"))));
            }
        }
    }

    fn reply(&mut self, command: Option<CommandId>, plan: Result<Plan, ErrorReply>) {
        self.group.push(command, self.client.protocol, plan);
    }

    /// Turns a command away before it is looked at, which dooms the transaction that it was meant for.
    fn refuse(&mut self, command: CommandId, mut error: ErrorReply) {
        if let Action::Control(Control::Exec) = command.definition().action {
            self.queuing = None;
            let cause = error.0.strip_prefix(b"ERR ").unwrap_or(&error.0);
            error = ErrorReply::quoting("EXECABORT Transaction discarded because of: ", cause, "");
        } else if let Some(transaction) = &mut self.queuing {
            transaction.is_doomed = true;
            transaction.group = Group::default();
        }
        self.reply(Some(command), Err(error));
    }

    fn control(&mut self, command: CommandId, control: Control) {
        let answer = match (control, self.queuing.take()) {
            (Control::Multi, None) => {
                let transaction =
                    Transaction { client: self.client.clone(), group: Group::default(), is_doomed: false };
                self.queuing = Some(Box::new(transaction));
                Ok(Value::OK)
            }
            (Control::Multi, open @ Some(_)) => {
                self.queuing = open;
                Err(ErrorReply::new("ERR MULTI calls can not be nested"))
            }
            (Control::Exec, None) => Err(ErrorReply::new("ERR EXEC without MULTI")),
            (Control::Exec, Some(transaction)) if transaction.is_doomed => {
                Err(ErrorReply::new("EXECABORT Transaction discarded because of previous errors."))
            }
            (Control::Exec, Some(transaction)) => {
                self.executing = Some((command, transaction));
                return;
            }
            (Control::Discard, None) => Err(ErrorReply::new("ERR DISCARD without MULTI")),
            (Control::Discard, Some(_)) => Ok(Value::OK),
            (Control::Reset, _) => {
                let Client { db, protocol, grant, name, .. } = &mut self.client;
                (*db, *protocol, *name) = Default::default();
                *grant = self.server.frontend.tokens.anonymous();
                Ok(Value::Status("RESET"))
            }
            (Control::Quit, _) => {
                self.is_over = true;
                Ok(Value::OK)
            }
        };
        self.reply(Some(command), answer.map(Plan::Answer));
    }
}

fn check_room(transaction: &Group) -> Result<(), Error> {
    if transaction.len() >= TRANSACTION_COMMANDS {
        return Err(Error::OverLimit { what: "the number of commands in a transaction", limit: TRANSACTION_COMMANDS });
    }
    if transaction.bytes() > TRANSACTION_BYTES {
        return Err(Error::OverLimit { what: "the size of a transaction in bytes", limit: TRANSACTION_BYTES });
    }
    Ok(())
}

/// A web page can make a browser post to a loopback port, and the body would then be read as commands.
fn is_http(args: &Args) -> bool {
    args.peek(0).is_some_and(|name| name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:"))
}
