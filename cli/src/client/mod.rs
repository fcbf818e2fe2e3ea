//! What the commands that talk to a cluster share: how to reach it, credentials, and progress bars.

pub mod input;
pub mod reload;
mod security;

use std::{borrow::Cow, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use bitshard_client::{Client, Code};
use bitshard_cluster::{Environment, Peers, Security};
use bitshard_core::limits;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::input::Input;
pub use self::security::{SecurityArgs, identity};

pub const DEFAULT_SERVER: &str = "127.0.0.1:50051";
/// Long enough for a router to restart. A router waits out a failover by itself.
const PATIENCE: Duration = Duration::from_secs(3);

/// How to reach a router.
#[derive(clap::Args, Clone)]
pub struct ClientArgs {
    /// The gRPC address of a router
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_SERVER, value_parser = address)]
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

impl ClientArgs {
    pub async fn connect(&self) -> Result<Client> {
        let mut builder = Client::builder().database(self.db).patience(PATIENCE);
        if let Some(input) = Input::of_credentials("BITSHARD_TOKEN", self.token_file.as_deref())? {
            builder = builder.token(input.credentials()?.first());
        }
        if let Some(ca) = self.tls_ca.as_deref().map(Input::of_pem).transpose()? {
            ca.certificates()?;
            builder = builder.tls(ca.text);
        }
        if let Some(name) = &self.tls_server_name {
            builder = builder.tls_server_name(name);
        }
        builder.connect([&self.server]).await.map_err(|error| match error.code() {
            Code::Unavailable => anyhow!("{error}. Start a cluster with `bitshard up`, or name a router with --server"),
            _ => error.into(),
        })
    }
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
