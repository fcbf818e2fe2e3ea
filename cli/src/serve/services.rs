//! Running a server's parts until a signal comes or one of them fails, and then stopping them in order.

use std::{future, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// How long the parts of one stage are given to finish their work.
const STOP_LIMIT: Duration = Duration::from_secs(25);

/// Runs `server` to its end. SIGTERM or Ctrl-C cancels its token, and a second signal ends it at once.
pub async fn until_signalled(server: impl AsyncFnOnce(CancellationToken) -> Result<()>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stop = CancellationToken::new();
    let signals = async {
        signalled().await;
        tracing::info!("stopping");
        stop.cancel();
        signalled().await;
    };
    tokio::select! {
        served = server(stop.clone()) => served.inspect(|()| tracing::info!("stopped")),
        () = signals => bail!("stopped at once by a second signal"),
    }
}

/// Parts that stop together. Each runs until its token is cancelled.
#[derive(Default)]
pub struct Services {
    tasks: JoinSet<Result<()>>,
    shutdown: CancellationToken,
}

impl Services {
    pub fn spawn<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        part: impl FnOnce(CancellationToken) -> F,
    ) {
        self.tasks.spawn(part(self.shutdown.clone()));
    }

    /// Waits for a part to end though it was not told to.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) => anyhow!("a part of the server ended by itself"),
            None => future::pending().await,
        }
    }

    /// Runs until `stop` is cancelled or a part fails, then stops every part.
    pub async fn run_until(mut self, stop: &CancellationToken) -> Result<()> {
        let failure = stop.run_until_cancelled(self.failure()).await;
        let stopped = self.stop().await;
        failure.map_or(stopped, Err)
    }

    /// Tells every part to stop, and waits for them all.
    pub async fn stop(self) -> Result<()> {
        self.shutdown.cancel();
        let ended = timeout(STOP_LIMIT, self.tasks.join_all()).await;
        ended
            .map_err(|_| anyhow!("work was still in progress {STOP_LIMIT:?} after the order to stop"))?
            .into_iter()
            .collect()
    }
}
