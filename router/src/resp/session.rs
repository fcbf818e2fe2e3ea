//! One client's conversation: who it is, what it has queued after MULTI, and the wave that its commands go into.
//!
//! A command is translated as soon as it is read, so SELECT, AUTH and HELLO bear on the very next one. Inside MULTI
//! they bear on a copy of the client, which takes the real one's place only if the transaction runs.

use std::{sync::Arc, time::Duration};

use bitshard_proto::{Error, net::TraceId};
use bytes::{Bytes, BytesMut};

use super::{
    Server,
    args::{Args, Refusal},
    commands::{self, Action, CommandId, Context, Control, Plan},
    limits::{Limits, TRANSACTION_BYTES, TRANSACTION_COMMANDS},
    output::{Output, Protocol},
    parser::Parser,
    value::Value,
    wave::Wave,
};
use crate::{auth::Role, dispatch::Call};

/// What commands may read and change about their connection.
#[derive(Clone, Debug, Default)]
pub struct Client {
    pub id: u64,
    pub db: u32,
    pub protocol: Protocol,
    pub role: Option<Role>,
    pub name: Bytes,
    pub library_name: Bytes,
    pub library_version: Bytes,
}

struct Transaction {
    client: Client,
    wave: Wave,
    /// A command could not be queued, so EXEC will fail. Nothing more is kept.
    is_doomed: bool,
}

pub struct Session {
    server: Arc<Server>,
    parser: Parser,
    client: Client,
    wave: Wave,
    /// Between MULTI and EXEC.
    queuing: Option<Box<Transaction>>,
    /// After EXEC: it runs when the wave has, and nothing more is read until then.
    executing: Option<(CommandId, Box<Transaction>)>,
    is_over: bool,
}

impl Session {
    pub fn new(server: Arc<Server>) -> Self {
        let client =
            Client { id: server.stats.next_client_id(), role: server.door.tokens.anonymous(), ..Client::default() };
        let (parser, wave) = Default::default();
        Self { server, parser, client, wave, queuing: None, executing: None, is_over: false }
    }

    pub fn limits(&self) -> &'static Limits {
        if self.client.role.is_some() { &Limits::AUTHENTICATED } else { &Limits::STRANGER }
    }

    /// Whether the client has quit or broken the protocol. The connection closes once its replies are sent.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Takes a wave of commands from `input`. Returns whether there is anything to run.
    pub fn gather(&mut self, input: &mut BytesMut) -> bool {
        // The arguments borrow the parser while the rest of the session changes.
        let mut parser = std::mem::take(&mut self.parser);
        while !self.is_over && self.executing.is_none() && !(self.wave.len() > 0 && self.wave.is_full()) {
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
        self.wave.len() > 0 || self.executing.is_some()
    }

    /// Whether what was gathered may change any key.
    pub fn writes(&self) -> bool {
        self.wave.writes() || self.executing.as_ref().is_some_and(|(_, transaction)| transaction.wave.writes())
    }

    pub async fn run(&mut self, trace: TraceId) {
        self.wave.run(&self.server, Call { transaction: false, trace }).await;
        if let Some((_, transaction)) = &mut self.executing {
            Box::pin(transaction.wave.run(&self.server, Call { transaction: true, trace })).await;
        }
    }

    /// Writes the replies to what has run.
    pub fn answer(&mut self, output: &mut Output, elapsed: Duration, trace: TraceId) {
        self.wave.answer(output, &self.server, elapsed, trace);
        let Some((exec, mut transaction)) = self.executing.take() else { return };
        let refusal = transaction.wave.refusal();
        self.server.stats.meter(exec).record(elapsed, 1, refusal.is_some().into());
        if let Some(refusal) = refusal {
            return output.write(Value::Error(refusal), self.client.protocol);
        }
        output.begin_array(transaction.wave.len());
        transaction.wave.answer(output, &self.server, elapsed, trace);
        self.client = transaction.client;
    }

    fn accept(&mut self, mut args: Args) {
        self.wave.add_bytes(args.wire_bytes());
        if let Some(transaction) = &mut self.queuing {
            transaction.wave.add_bytes(args.wire_bytes());
        }
        if args.is_empty() {
            return;
        }
        let (command, found) = commands::find(&mut args);
        if command == CommandId::UNKNOWN && is_http(&args) {
            self.is_over = true;
            return;
        }
        let spec = command.spec();
        match (found.and_then(|()| spec.permits(self.client.role)), spec.action) {
            (Err(refusal), _) => self.refuse(command, refusal),
            (Ok(()), Action::Control(control)) => self.control(command, control),
            (Ok(()), Action::Translate(translate)) => {
                let server = &self.server;
                let Some(transaction) = self.queuing.as_deref_mut() else {
                    let plan = translate(&mut Context { client: &mut self.client, server, spec }, &mut args);
                    return self.reply(Some(command), plan);
                };
                let Transaction { client, wave, is_doomed } = transaction;
                if !*is_doomed {
                    if let Err(error) = check_room(wave) {
                        return self.refuse(command, error.into());
                    }
                    // An AUTH earlier in the transaction may have given up the role.
                    let plan = spec.permits(client.role);
                    let plan = plan.and_then(|()| translate(&mut Context { client, server, spec }, &mut args));
                    wave.push(Some(command), client.protocol, plan);
                }
                self.reply(None, Ok(Plan::Answer(Value::Status("QUEUED"))));
            }
        }
    }

    fn reply(&mut self, command: Option<CommandId>, plan: Result<Plan, Refusal>) {
        self.wave.push(command, self.client.protocol, plan);
    }

    /// Turns a command away before it is looked at, which dooms the transaction that it was meant for.
    fn refuse(&mut self, command: CommandId, mut refusal: Refusal) {
        if let Action::Control(Control::Exec) = command.spec().action {
            self.queuing = None;
            let cause = refusal.0.strip_prefix(b"ERR ").unwrap_or(&refusal.0);
            refusal = Refusal::quoting("EXECABORT Transaction discarded because of: ", cause, "");
        } else if let Some(transaction) = &mut self.queuing {
            transaction.is_doomed = true;
            transaction.wave = Wave::default();
        }
        self.reply(Some(command), Err(refusal));
    }

    fn control(&mut self, command: CommandId, control: Control) {
        let answer = match (control, self.queuing.take()) {
            (Control::Multi, None) => {
                let transaction = Transaction { client: self.client.clone(), wave: Wave::default(), is_doomed: false };
                self.queuing = Some(Box::new(transaction));
                Ok(Value::OK)
            }
            (Control::Multi, open @ Some(_)) => {
                self.queuing = open;
                Err(Refusal::new("ERR MULTI calls can not be nested"))
            }
            (Control::Exec, None) => Err(Refusal::new("ERR EXEC without MULTI")),
            (Control::Exec, Some(transaction)) if transaction.is_doomed => {
                Err(Refusal::new("EXECABORT Transaction discarded because of previous errors."))
            }
            (Control::Exec, Some(transaction)) => {
                self.executing = Some((command, transaction));
                return;
            }
            (Control::Discard, None) => Err(Refusal::new("ERR DISCARD without MULTI")),
            (Control::Discard, Some(_)) => Ok(Value::OK),
            (Control::Reset, _) => {
                let Client { db, protocol, role, name, .. } = &mut self.client;
                (*db, *protocol, *name) = Default::default();
                *role = self.server.door.tokens.anonymous();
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

fn check_room(transaction: &Wave) -> Result<(), Error> {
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
