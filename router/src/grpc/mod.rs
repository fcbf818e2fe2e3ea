//! The gRPC frontend: `bitshard.v1`, health and reflection.
//!
//! It only translates. What a command means is behind the dispatcher, which the Redis frontend shares.
//!
//! A connection comes from `listener`, and each of its calls passes `middleware`, which decides the role, the deadline
//! and the trace id before any of the body is read. `service` then runs a unary rpc through its function in `commands`,
//! or hands a stream to the module of its name. A call's work lives in its future or its response stream, so the work
//! stops when the client cancels or vanishes.

mod commands;
mod ingest;
mod limits;
mod listener;
mod lists;
mod middleware;
mod pipeline;
mod records;
mod restored_dictionaries;
mod service;
mod spread;
mod streams;
mod transaction;
mod values;

use std::{io, sync::Arc};

use bitshard_cluster::{peers, socket::Listener};
use bitshard_proto::v1::{
    self,
    admin_server::{self, AdminServer},
    bitmaps_server::{self, BitmapsServer},
};
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};

pub use self::middleware::Middleware;
use self::service::Api;
use crate::{dispatch::Dispatcher, frontend::Frontend};

/// This frontend's label in metrics and logs.
const FRONTEND: &str = "grpc";

/// The health checks that pass while the router can run commands.
const READINESS: [&str; 3] = ["", bitmaps_server::SERVICE_NAME, admin_server::SERVICE_NAME];
/// The health check that passes whenever the router answers.
const LIVENESS: &str = "liveness";

/// Serves until `shutdown`, then gives the calls in progress a moment to finish.
pub async fn serve(
    listener: Box<dyn Listener>,
    frontend: Arc<Frontend>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
    report(&reporter, frontend.dispatcher.is_ready()).await;

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = api(&frontend, &shutdown)
        .add_service(health.max_decoding_message_size(limits::HEALTH_REQUEST_BYTES))
        .add_service(reflection().build_v1().map_err(io::Error::other)?)
        .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);

    let serving = server().serve_with_incoming_shutdown(
        Middleware::new(routes.prepare(), frontend.clone()),
        listener::accept(listener, &frontend),
        report_until_shutdown(reporter, &frontend.dispatcher, &shutdown),
    );
    let drain_ended = async {
        shutdown.cancelled().await;
        tokio::time::sleep(limits::DRAIN).await;
    };
    tokio::select! {
        served = serving => served.map_err(io::Error::other),
        () = drain_ended => {
            tracing::warn!("stopping with gRPC calls still open");
            Ok(())
        }
    }
}

/// Returns the API for a client in this process. Its calls pass the same checks as those from a socket.
pub fn local(frontend: Arc<Frontend>, shutdown: &CancellationToken) -> Middleware {
    Middleware::new(api(&frontend, shutdown).prepare(), frontend)
}

fn api(frontend: &Arc<Frontend>, shutdown: &CancellationToken) -> Routes {
    let api = Api::new(frontend.clone(), shutdown.clone());
    Routes::new(BitmapsServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(AdminServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
}

fn server() -> Server {
    // At its age a connection gets a GOAWAY, and its calls take as long as they need. `max_connection_age_grace` must
    // stay unset: with it, tonic 0.14 sends no GOAWAY and only cuts the connection.
    peers::server()
        .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
        .initial_connection_window_size(limits::UNREAD_BYTES_PER_CONNECTION)
        .max_connection_age(limits::CONNECTION_AGE)
}

/// Keeps the health checks true, and returns once their watchers have been told of the shutdown.
async fn report_until_shutdown(mut reporter: HealthReporter, dispatcher: &Dispatcher, shutdown: &CancellationToken) {
    if shutdown.run_until_cancelled(dispatcher.ready()).await.is_some() {
        report(&reporter, true).await;
        shutdown.cancelled().await;
    }
    report(&reporter, false).await;
    // This ends the watches, which would otherwise hold up the drain.
    for name in READINESS.into_iter().chain([LIVENESS]) {
        reporter.clear_service_status(name).await;
    }
}

async fn report(reporter: &HealthReporter, ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in READINESS {
        reporter.set_service_status(name, status).await;
    }
}
