//! `bitshard router`, and the frontends that `up` opens too.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bitshard_cluster::{Environment, Security};
use bitshard_core::limits::TRANSACTION_TIME;
use bitshard_router::{
    auth::{Role, Tokens},
    dispatch::{Config, CrossSlotMulti, Dispatcher},
    frontend::{Frontend, Tls},
    grpc,
    resp::{self, ScriptLimits},
    telemetry::Telemetry,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    ProcessArgs,
    console::{ConsoleArgs, Place, Site},
    expiry,
    http::{self, Health, Metrics, Web},
    listen::{self, Reach},
    resources,
    services::Services,
};
use crate::{
    client::{self, SecurityArgs, input::Input, reload},
    units,
};

#[derive(clap::Args)]
pub struct Args {
    /// Some of the cluster's nodes; any one that answers names the rest
    #[arg(long, value_name = "ADDR,…", required = true, value_delimiter = ',', value_parser = client::address)]
    nodes: Vec<String>,
    #[command(flatten)]
    frontends: FrontendArgs,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    pub(super) process: ProcessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct FrontendArgs {
    /// Where to serve gRPC
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051", value_parser = listen::address)]
    grpc: SocketAddr,
    /// Where to serve the Redis protocol
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6379", value_parser = listen::address)]
    resp: SocketAddr,
    /// The address that Redis clients in cluster mode are told to use [default: the one that each has reached]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    announce: Option<(String, u16)>,
    /// Where to serve metrics and probes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090", value_parser = listen::address)]
    http: SocketAddr,
    #[command(flatten)]
    console: ConsoleArgs,
    /// How long a command waits for a shard that has no leader, a slot that is moving, or a key that is locked
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    timeout: Duration,
    /// Refuse a MULTI whose keys are in several slots
    #[arg(long)]
    refuse_cross_slot_multi: bool,
    /// Run a MULTI whose keys are in several slots only in order, which is faster than running it atomically
    #[arg(long, conflicts_with = "refuse_cross_slot_multi")]
    relaxed_multi: bool,
    /// The most connections on each of the gRPC and Redis ports
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    max_connections: u32,
    /// The most to hold of large values that clients have yet to read [default: a third of the container's memory]
    #[arg(long, value_name = "SIZE", value_parser = units::some_bytes)]
    max_unread_values: Option<u64>,
    /// Run Lua scripts for Redis clients
    #[arg(long)]
    enable_scripts: bool,
    /// Stop a script that runs for this long; it then changes nothing
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = script_timeout)]
    script_timeout: Duration,
    /// Stop a script that needs more memory than this
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = script_memory)]
    script_memory: usize,
    /// Log each command that takes this long
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    slow_threshold: Duration,
    /// Serve gRPC, the Redis protocol and the console over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve clients without TLS too, on the same ports
    #[arg(long)]
    tls_optional: bool,
    /// A file of read-only tokens, one a line; or put the tokens themselves in BITSHARD_READ_TOKEN
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// A file of read-write tokens, one a line; or put the tokens themselves in BITSHARD_WRITE_TOKEN
    #[arg(long, value_name = "FILE")]
    write_token_file: Option<PathBuf>,
    /// A file of admin tokens, one a line; or put the tokens themselves in BITSHARD_ADMIN_TOKEN
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

fn host_and_port(text: &str) -> Result<(String, u16)> {
    let address = client::address(text).map_err(anyhow::Error::msg)?;
    let (host, port) = address.rsplit_once(':').expect("an address has a port");
    Ok((host.trim_matches(['[', ']']).into(), port.parse()?))
}

/// A script holds its locks as a transaction does.
fn script_timeout(text: &str) -> Result<Duration> {
    let time = units::duration(text).map_err(anyhow::Error::msg)?;
    ensure!(time <= TRANSACTION_TIME, "the most is {TRANSACTION_TIME:?}");
    Ok(time)
}

fn script_memory(text: &str) -> Result<usize> {
    let bytes = units::some_bytes(text).map_err(anyhow::Error::msg)?;
    ensure!((1 << 20..=1 << 30).contains(&bytes), "expected a size from 1MiB to 1GiB");
    Ok(bytes as usize)
}

/// Frontends whose ports are bound. Clients that connect wait until they are opened.
pub struct Frontends {
    pub grpc: TcpListener,
    pub resp: TcpListener,
    tokens: Tokens,
    pub tls: Option<Tls>,
    site: Option<Site>,
    args: FrontendArgs,
}

impl FrontendArgs {
    /// `offers_console` says whether the console is on unless a flag says otherwise.
    pub fn bind(self, allow_unauthenticated: bool, offers_console: bool) -> Result<(Frontends, Web)> {
        let tokens = self.tokens()?;
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = tls.map(|(certificate, key)| client::identity(certificate, key)).transpose()?;
        ensure!(tls.is_some() || !self.tls_optional, "--tls-optional needs --tls-cert and --tls-key");
        let tls = tls.map(|tls| Tls { is_optional: self.tls_optional, ..tls });
        let reach = if !tokens.is_open() || allow_unauthenticated {
            Reach::Anywhere
        } else {
            Reach::Loopback("set a token (--admin-token-file, --write-token-file or --read-token-file)")
        };
        let (grpc, resp) = (reach.bind("--grpc", self.grpc)?, reach.bind("--resp", self.resp)?);
        let listener = reach.bind("--http", self.http)?;
        // A port that was opened to other machines for its metrics must not begin to give away data by default.
        let would_expose = tokens.is_open() && !self.http.ip().is_loopback() && self.grpc.ip().is_loopback();
        let site = Site { console: Arc::default(), tls: tls.clone() };
        let console = match self.console.console.unwrap_or(if offers_console && !would_expose {
            Place::Shared
        } else {
            Place::Off
        }) {
            Place::Off => None,
            Place::At(address) if address != self.http || address.port() == 0 => {
                Some((site, Some(reach.bind("--console", address)?)))
            }
            Place::At(_) | Place::Shared => Some((site, None)),
        };
        let site = console.as_ref().map(|(site, _)| site.clone());
        Ok((Frontends { grpc, resp, tokens, tls, site, args: self }, Web { listener, console }))
    }

    /// The result follows its files for as long as the process runs.
    fn tokens(&self) -> Result<Tokens> {
        let (mut roles, mut inputs) = (Vec::new(), Vec::new());
        for (role, variable, file) in [
            (Role::Read, "BITSHARD_READ_TOKEN", &self.read_token_file),
            (Role::Write, "BITSHARD_WRITE_TOKEN", &self.write_token_file),
            (Role::Admin, "BITSHARD_ADMIN_TOKEN", &self.admin_token_file),
        ] {
            if let Some(input) = Input::of_credentials(variable, file.as_deref())? {
                roles.push(role);
                inputs.push(input);
            }
        }
        let parse = move |inputs: &[Input]| -> Result<Vec<_>> {
            roles.iter().zip(inputs).map(|(&role, input)| Ok((role, input.credentials()?))).collect()
        };
        let tokens = Tokens::new(&parse(&inputs)?)?;
        let followed = tokens.clone();
        reload::follow(inputs, move |inputs| Ok(followed.replace(&parse(inputs)?)?))?;
        Ok(tokens)
    }
}

impl Frontends {
    /// Starts following the cluster that `nodes` belong to.
    pub fn dispatcher(&self, nodes: Vec<String>, security: Security) -> Dispatcher {
        let FrontendArgs { timeout, refuse_cross_slot_multi, relaxed_multi, .. } = self.args;
        let cross_slot_multi = match (refuse_cross_slot_multi, relaxed_multi) {
            (true, _) => CrossSlotMulti::Refused,
            (false, true) => CrossSlotMulti::Relaxed,
            (false, false) => CrossSlotMulti::Atomic,
        };
        Dispatcher::start(Config {
            nodes,
            security,
            timeout,
            cross_slot_multi,
            max_unread_bytes: self.args.max_unread_values.unwrap_or_else(|| resources::memory_limit() / 3),
            environment: Environment::system(),
        })
    }

    pub fn open(self, dispatcher: Dispatcher, metrics: &Metrics) -> Services {
        let Self { grpc, resp, tokens, tls, site, args } = self;
        let grpc_address = grpc.local_addr().ok();
        let (grpc, resp) = (Box::new(grpc), Box::new(resp));
        let telemetry = Telemetry::new(args.slow_threshold);
        let mut registry = metrics.lock().expect("no holder panics");
        telemetry.register(&mut registry);
        dispatcher.register(&mut registry);

        let scripts =
            args.enable_scripts.then_some(ScriptLimits { time: args.script_timeout, memory_bytes: args.script_memory });
        let (max_connections, announced) = (args.max_connections as usize, args.announce);
        let frontend = Arc::new(Frontend { dispatcher, tokens, telemetry, tls, max_connections, announced, scripts });
        if let Some(site) = site {
            site.open(&frontend, args.console.console_host, grpc_address);
        }
        let (mut services, other) = (Services::default(), frontend.clone());
        services.spawn(async |shutdown| grpc::serve(grpc, frontend, shutdown).await.context("cannot serve gRPC"));
        services.spawn(async |shutdown| resp::serve(resp, other, shutdown).await.context("cannot serve Redis clients"));
        services
    }
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let security = args.security.load()?;
    let (frontends, web) = args.frontends.bind(args.process.allow_unauthenticated, false)?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        grpc = %frontends.grpc.local_addr()?,
        resp = %frontends.resp.local_addr()?,
        http = %web.listener.local_addr()?,
        console = web.console_url()?,
        "router listening"
    );
    let metrics = http::metrics();
    expiry::register(&metrics, frontends.tls.as_ref(), &security);
    let dispatcher = frontends.dispatcher(args.nodes, security);
    let services = frontends.open(dispatcher.clone(), &metrics);
    let stopping = stop.clone();
    web.spawn(
        metrics,
        move || {
            if dispatcher.is_ready() && !stopping.is_cancelled() { Health::Ready } else { Health::Unready }
        },
    );
    services.run_until(&stop).await
}
