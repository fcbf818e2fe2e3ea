//! Lua scripts. `docs/scripts.md` is the user's view.
//!
//! A script runs on the router, as a [routine](bitshard_core::routine): each `redis.call` is a step of one transaction. So
//! a script that is stopped has changed nothing, and the shards never run Lua.
//!
//! | module | its job |
//! |---|---|
//! | `cache` | Keeps scripts by their digest. |
//! | `call` | Turns one EVAL's calls into requests, and holds it to its time. |
//! | `runner` | The thread that runs one script, and the ways to stop it. |
//! | `sandbox` | The Lua state, which is new for each run, and all that a script can reach. |
//! | `redis`, `values` | The `redis` table, and Redis's conversions of values. |
//! | `patterns`, `bits`, `json`, `packing` | Lua's patterns, and the libraries `bit`, `cjson` and `struct`. |

mod bits;
mod cache;
mod call;
mod json;
mod packing;
mod patterns;
mod redis;
mod runner;
mod sandbox;
mod values;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bitshard_cluster::Environment;
use bitshard_core::Error;
use tokio::{sync::Semaphore, time::timeout};

use self::{
    cache::Cache,
    runner::{Cause, Event, Guard, Runner},
    sandbox::Job,
};
pub use self::{cache::Script, call::Call};
use super::{args::ErrorReply, limits::RUNNING_SCRIPTS};

/// What one run of a script may take.
#[derive(Clone, Copy, Debug)]
pub struct ScriptLimits {
    pub time: Duration,
    pub memory_bytes: usize,
}

/// All the scripts of one router.
pub struct Scripts {
    pub cache: Cache,
    limits: ScriptLimits,
    environment: Environment,
    threads: Arc<Semaphore>,
    /// The oldest first. Some may have ended.
    running: Mutex<Vec<Weak<Guard>>>,
}

impl Scripts {
    pub fn new(limits: ScriptLimits, environment: Environment) -> Self {
        let threads = Arc::new(Semaphore::new(RUNNING_SCRIPTS));
        Self { cache: Cache::default(), limits, environment, threads, running: Mutex::default() }
    }

    /// Refuses a script that does not compile, and drops it from the cache.
    pub async fn compile(&self, script: &Arc<Script>) -> Result<(), ErrorReply> {
        let mut runner = self.start(script, None).await?;
        match runner.resume(None).await? {
            Event::DoesNotCompile(error) => {
                self.cache.remove(script);
                Err(error)
            }
            Event::Calls(_) | Event::Returns(_) => Ok(()),
        }
    }

    /// Stops the script that has run for longest. Returns whether there was one.
    pub fn kill_longest(&self) -> bool {
        let running = self.running.lock().expect("no holder panics");
        running.iter().filter_map(Weak::upgrade).any(|guard| guard.stop(Cause::Killed))
    }

    /// Without a job, the script is only compiled.
    async fn start(&self, script: &Arc<Script>, job: Option<Job>) -> Result<Runner, Error> {
        let turn = timeout(self.limits.time, self.threads.clone().acquire_owned()).await;
        let permit = turn.ok().and_then(Result::ok).ok_or(Error::Busy("scripts"))?;
        let guard = Arc::new(Guard::new(self.limits));
        let mut running = self.running.lock().expect("no holder panics");
        running.retain(|guard| guard.strong_count() > 0);
        running.push(Arc::downgrade(&guard));
        Runner::start(script.clone(), job, guard, permit, self.environment.threads.clone())
    }
}
