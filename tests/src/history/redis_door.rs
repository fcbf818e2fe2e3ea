//! Carries the workload's calls over the Redis protocol.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    Answer, Routers,
    call::Request,
    command::{Command, KEYS},
};
use crate::{Resp, Value};

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// The errors that say that nothing has changed, for a cause that passes.
const REFUSALS: [&str; 4] = ["UNAVAILABLE", "MISCONF", "ERR too many", "ERR the script ran for longer"];

pub struct RedisDoor {
    routers: Arc<dyn Routers>,
    router: usize,
    connection: Option<Resp>,
}

impl RedisDoor {
    pub fn new(routers: Arc<dyn Routers>, router: usize) -> Self {
        Self { routers, router, connection: None }
    }

    /// Closes the connection. The next is to another router.
    pub fn hang_up(&mut self) {
        (self.connection, self.router) = (None, (self.router + 1) % self.routers.count());
    }

    pub async fn call(&mut self, request: &Request) -> Answer {
        if self.connection.is_none() {
            self.connection = timeout(CONNECT_PATIENCE, self.routers.resp(self.router)).await.ok().and_then(Result::ok);
        }
        let Some(connection) = &mut self.connection else {
            self.hang_up();
            return Answer::Refused;
        };
        let commands: Vec<Vec<Bytes>> = match request {
            Request::One(command) => vec![command.words()],
            Request::Watch(_, key) => vec![vec!["WATCH".into(), KEYS[*key].into()]],
            Request::Multi(commands, _) => {
                let queued = commands.iter().map(Command::words);
                [vec!["MULTI".into()]].into_iter().chain(queued).chain([vec!["EXEC".into()]]).collect()
            }
            Request::Backup => unreachable!("only gRPC has backups"),
        };
        match connection.try_pipeline(&commands).await {
            Ok(mut replies) => answer_of(replies.pop().expect("there is a reply to each command")),
            Err(_) => {
                self.hang_up();
                Answer::Unknown
            }
        }
    }
}

fn answer_of(reply: Value) -> Answer {
    // An error that stops a MULTI is the reply to each of its commands.
    let shared = match &reply {
        Value::Array(all) => all.first().filter(|first| all.iter().all(|each| each == *first)),
        single => Some(single),
    };
    match shared {
        Some(Value::Error(text)) if text.starts_with("TIMEOUT") => Answer::Unknown,
        Some(Value::Error(text)) if REFUSALS.iter().any(|refusal| text.starts_with(refusal)) => Answer::Refused,
        _ => Answer::Reply(reply),
    }
}
