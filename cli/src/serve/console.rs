//! The web console's settings, and how it is joined to its router.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use bitshard_client::Client;
use bitshard_console::{Console, Settings};
use bitshard_router::{
    frontend::{Frontend, Tls},
    grpc,
};
use tokio_util::sync::CancellationToken;

use super::listen;
use crate::client::DEFAULT_SERVER;

#[derive(clap::Args)]
#[group(skip)]
pub struct ConsoleArgs {
    /// Serve the web console: `on` the --http port, at an ADDR of its own, or `off` [default: on for `up`, off for a router]
    #[arg(long, value_name = "WHERE", num_args = 0..=1, default_missing_value = "on", value_parser = place)]
    pub console: Option<Place>,
    /// Further names at which a console without tokens answers, besides localhost and its own address
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub console_host: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Off,
    /// On the port of the metrics and probes.
    Shared,
    At(SocketAddr),
}

fn place(text: &str) -> Result<Place, String> {
    match text {
        "on" | "true" => Ok(Place::Shared),
        "off" | "false" => Ok(Place::Off),
        _ => listen::address(text).map(Place::At).map_err(|error| format!("{error}, on or off")),
    }
}

/// The console of a port. The port is served before the router is, so the console comes later.
#[derive(Clone)]
pub struct Site {
    pub console: Arc<OnceLock<Console>>,
    pub tls: Option<Tls>,
}

impl Site {
    pub fn url(&self, address: SocketAddr) -> String {
        let host =
            if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
        format!("{}://{host}/", if self.tls.is_some() { "https" } else { "http" })
    }

    pub fn open(&self, frontend: &Arc<Frontend>, hosts: Vec<String>, grpc: Option<SocketAddr>) {
        // The router waits out a failover by itself, and a visitor can load the page again.
        let api = grpc::local(frontend.clone(), &CancellationToken::new());
        let client = Client::builder().patience(Duration::ZERO).over(api).expect("only a token can be refused");
        let (tokens, requires_tls) = (frontend.tokens.clone(), self.tls.as_ref().is_some_and(|tls| !tls.is_optional));
        let server = grpc.filter(|address| !address.ip().is_unspecified()).map(|address| address.to_string());
        let server = server.filter(|server| server != DEFAULT_SERVER);
        let settings = Settings { client, tokens: Box::new(move || tokens.all()), hosts, requires_tls, server };
        self.console.get_or_init(|| Console::new(settings));
    }
}
