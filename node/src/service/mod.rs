//! A node's gRPC services.
//!
//! Every call but the health check must carry the cluster secret. Calls to a replica must also name it, so a node that
//! has lost its disk can never answer for its predecessor.

mod node;
mod raft;
mod shard;

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{peers, socket::Listener, tls};
use bitshard_core::{Refusal, limits};
use bitshard_proto::internal::{node_server::NodeServer, raft_server::RaftServer, shard_server::ShardServer};
use futures_util::stream;
use tokio::time::sleep;
use tonic::{Request, service::interceptor::InterceptedService};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{Error, host::Host, replica::Replica};

const HEALTH_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Service(Arc<Host>);

impl Service {
    /// Returns the replica that a call is meant for.
    fn replica<T>(&self, request: &Request<T>) -> Result<Arc<Replica>, Refusal> {
        match self.0.replica() {
            Some(replica) if replica.target.is_named_in(request.metadata()) => Ok(replica),
            None if self.0.identity.borrow().assignment.is_some() => Err(Refusal::NotLeader(None)),
            _ => {
                self.0.note_missed();
                Err(Refusal::WrongNode)
            }
        }
    }
}

/// Serves until the host is closing and its calls have ended.
pub async fn serve(host: Arc<Host>, listener: Box<dyn Listener>) -> Result<(), Error> {
    let (service, security) = (Service(host.clone()), host.config.security.clone());
    let accept = |()| async { Some((host.config.security.clone().accept(listener.accept().await.0), ())) };
    let connections = tls::established(stream::unfold((), accept));
    let check = move |request: Request<()>| security.check(request.metadata()).map(|()| request);
    let shard = ShardServer::new(service.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
    // One record of a snapshot may hold a reply of the longest value.
    let raft = RaftServer::new(service.clone()).max_decoding_message_size(2 * limits::VALUE_BYTES);
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = peers::server()
        .add_service(health)
        .add_service(InterceptedService::new(NodeServer::new(service), check.clone()))
        .add_service(InterceptedService::new(shard, check.clone()))
        .add_service(InterceptedService::new(raft, check));
    tokio::select! {
        biased;
        () = keep_reporting(&host, reporter) => Ok(()),
        served = routes.serve_with_incoming_shutdown(connections, host.closing.cancelled()) => Ok(served?),
    }
}

async fn keep_reporting(host: &Host, reporter: HealthReporter) {
    loop {
        for (name, passes) in [("liveness", true), ("startup", host.is_started()), ("readiness", host.is_ready())] {
            let status = if passes { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status(name, status).await;
        }
        sleep(HEALTH_EVERY).await;
    }
}
