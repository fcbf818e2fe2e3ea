//! Structured logs on stderr.

use std::io::{self, IsTerminal};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// How to write the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// The least severe level to log [default: info; warn for `up`]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug", "trace"]).try_map(|name| name.parse::<Level>()))]
    log_level: Option<Level>,
}

impl LogArgs {
    pub fn start(&self, default: Level) -> LogFormat {
        let level = self.log_level.unwrap_or(default);
        // Raft reports every failed heartbeat as an error, so it is heard only on request. The other libraries stay
        // at `warn`, because their finer levels print request headers, and so tokens.
        let raft = match level {
            Level::TRACE => LevelFilter::INFO,
            Level::DEBUG => LevelFilter::WARN,
            _ => LevelFilter::OFF,
        };
        let filter = Targets::new()
            .with_default(level.min(Level::WARN))
            .with_target("bitshard", level)
            .with_target("openraft", raft);
        // Complaining about a closed or full stderr would panic.
        let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).with_target(false).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        self.log_format
    }
}
