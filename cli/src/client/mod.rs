//! What the commands that talk to a cluster share: how to reach it, credentials, and progress bars.

mod id_spaces;
pub mod input;
pub mod reload;
mod security;

use std::{borrow::Cow, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use bitshard_cluster::{Environment, Peers, Security, peers::cause};
use bitshard_core::limits;
use bitshard_query::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use self::input::Input;
pub use self::{
    id_spaces::id_spaces,
    security::{SecurityArgs, identity},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach a router.
#[derive(clap::Args, Clone)]
pub struct ClientArgs {
    /// The gRPC address of a router
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", value_parser = address)]
    #[arg(help_heading = "Connection")]
    pub server: String,
    /// A file whose first line is the token; or put the token itself in BITSHARD_TOKEN
    #[arg(long, value_name = "FILE", help_heading = "Connection")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Connection")]
    tls_ca: Option<PathBuf>,
    /// The name to expect in the router's certificate, if not the host of --server
    #[arg(long, value_name = "NAME", requires = "tls_ca", help_heading = "Connection")]
    tls_server_name: Option<String>,
    /// The database, 0 to 15
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(..i64::from(limits::DATABASES)))]
    #[arg(help_heading = "Connection")]
    pub db: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// A connection to a router that shows the token on every call.
pub type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl ClientArgs {
    pub async fn connect(&self) -> Result<Connection> {
        let input = Input::of_credentials("BITSHARD_TOKEN", self.token_file.as_deref())?;
        let tokens = input.map(|input| input.credentials()).transpose()?;
        let mut header: Option<AsciiMetadataValue> =
            tokens.map(|tokens| format!("Bearer {}", tokens.first()).parse()).transpose()?;
        if let Some(header) = &mut header {
            header.set_sensitive(true);
        }
        let channel = self.endpoint()?.connect().await.map_err(|error| {
            anyhow!(
                "cannot connect to {}: {}. Start a cluster with `bitshard up`, or name a router with --server",
                self.server,
                cause(&error)
            )
        })?;
        Ok(InterceptedService::new(channel, Bearer(header)))
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let scheme = if self.tls_ca.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.server))?
            .connect_timeout(CONNECT_TIMEOUT)
            .max_frame_size(limits::PIECE_BYTES as u32)
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(20));
        let Some(ca) = &self.tls_ca else { return Ok(endpoint) };
        let ca = Input::of_pem(ca)?;
        CertificateDer::from_pem_slice(&ca.text).map_err(|_| anyhow!("{} holds no PEM certificate", ca.origin))?;
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca.text));
        if let Some(name) = &self.tls_server_name {
            tls = tls.domain_name(name);
        }
        endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT)).context("cannot set up TLS")
    }
}

/// Turns a failed call into an error that shows only its cause, or the description of its code if it gives none.
pub fn refused(status: Status) -> anyhow::Error {
    let cause = cause(&status);
    anyhow!(printable(if cause.is_empty() { status.code().description() } else { &cause }))
}

/// Returns connections to nodes over the real network.
pub fn peers(security: Security) -> Peers {
    Peers::new(security, Environment::system().connector)
}

/// A clap parser for an address to dial.
pub fn address(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.parse::<axum::http::uri::Authority>() {
        Ok(authority) if !authority.host().is_empty() && authority.port_u16() > Some(0) && !text.contains('@') => {
            Ok(text.to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:7000"),
    }
}

/// A bar on stderr that clears itself when dropped, and is hidden unless stderr is a terminal. Without a `total` it is
/// a spinner. `unit` names what is counted; "bytes" are shown as KiB, MiB and so on.
pub fn progress_bar(message: impl Into<Cow<'static, str>>, total: Option<u64>, unit: &str) -> ProgressBar {
    let template = match (total, unit) {
        (Some(_), "bytes") => "{msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left".to_owned(),
        (Some(_), _) => format!("{{msg}} [{{bar:30}}] {{human_pos}}/{{human_len}} {unit}, {{eta}} left"),
        (None, "bytes") => "{spinner} {msg} {bytes}, {bytes_per_sec}".to_owned(),
        (None, _) => format!("{{spinner}} {{msg}} {{human_pos}} {unit}"),
    };
    let style = ProgressStyle::with_template(&template).expect("units hold no braces").progress_chars("=> ");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
