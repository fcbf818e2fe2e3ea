//! The flags of `bitshard import`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, ValueEnum};
use jiff::{Span, SpanRelativeTo, fmt::temporal::DateTimeParser, tz::TimeZone};

use super::key_pattern::KeyPattern;
use crate::client::ClientArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) options: Options,
    #[command(flatten)]
    pub(super) client: ClientArgs,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true).args(["key", "key_pattern", "key_prefix"]))]
pub struct Options {
    /// The files to read, gzipped or not; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Put every id in this key
    #[arg(long)]
    pub key: Option<String>,
    /// Put each event in the key for its time, such as dau:%F, hau:%FT%H, wau:%G-W%V or mau:%Y-%m
    #[arg(long, value_name = "STRFTIME", value_parser = KeyPattern::parse, requires = "time_column")]
    pub key_pattern: Option<KeyPattern>,
    /// Put each file in its own key: this, then the file's name without its extension
    #[arg(long, value_name = "PREFIX")]
    pub key_prefix: Option<String>,
    /// What the files hold [default: told from their content]
    #[arg(long)]
    pub format: Option<Format>,
    /// The column, or JSON field, with the user's id
    #[arg(long, value_name = "NAME")]
    pub id_column: Option<String>,
    /// The column, or JSON field, with the event's time
    #[arg(long, value_name = "NAME", requires = "id_column", conflicts_with_all = ["key", "key_prefix"])]
    pub time_column: Option<String>,
    /// How times are written, such as %d/%m/%Y; a time of day may follow it [default: any unambiguous way]
    #[arg(long, value_name = "STRFTIME")]
    pub time_format: Option<String>,
    /// Where a day begins and ends, such as Europe/Paris or +05:30
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = time_zone, allow_hyphen_values = true)]
    pub time_zone: TimeZone,
    /// The zone of times that are written without an offset [default: --time-zone]
    #[arg(long, value_name = "ZONE", value_parser = time_zone, allow_hyphen_values = true)]
    pub input_time_zone: Option<TimeZone>,
    /// Take ids as names (UUIDs, emails, 64-bit ids), and give them offsets in this dictionary
    #[arg(long, value_name = "KEY")]
    pub dictionary: Option<String>,
    /// Let the keys expire this long from now, such as 90d or 12h
    #[arg(long = "ttl", value_name = "DURATION", value_parser = milliseconds)]
    pub ttl_ms: Option<i64>,
    /// What separates columns [default: the comma, semicolon, tab or bar in the header]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter, requires = "id_column")]
    pub delimiter: Option<u8>,
    /// What a quote at the start of a cell means [default: told from the rows]
    #[arg(long, requires = "id_column")]
    pub quoting: Option<Quoting>,
    /// What stands before a quote, a delimiter or a line break that belongs to a cell, such as a backslash
    #[arg(long, value_name = "CHARACTER", value_parser = escape, requires = "id_column")]
    pub escape: Option<u8>,
    /// The table has no header; name its columns by number, from 1
    #[arg(long, requires = "id_column")]
    pub no_header: bool,
    /// Go on past bad rows, and report each on standard error
    #[arg(long)]
    pub skip_bad_rows: bool,
    /// Go on past bad rows, and write them to this file as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Check the files and tell what they hold, without a cluster
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A table with a header
    Csv,
    /// A table whose columns are separated by tabs
    Tsv,
    /// JSON objects, one a line or in one array
    Jsonl,
    /// Ids, separated by commas, semicolons, spaces or line ends, or in an array
    Ids,
    /// One name a line, taken exactly as it is; needs --dictionary
    Names,
    /// A 32-bit or 64-bit Roaring bitmap in the portable format, as bytes, hex or base64
    Roaring,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Quoting {
    /// It opens the cell, which may then hold delimiters and line breaks
    Csv,
    /// It is ordinary text
    None,
}

fn time_zone(text: &str) -> Result<TimeZone, jiff::Error> {
    DateTimeParser::new().parse_time_zone(text)
}

fn milliseconds(text: &str) -> Result<i64> {
    let duration = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = duration.context("expected weeks, days, hours, minutes or seconds, such as 90d, 12h or 30s")?;
    ensure!(duration.as_millis() > 0, "it must be positive");
    Ok(duration.as_millis().try_into()?)
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("expected one ASCII character, or `tab`"),
    }
}

fn escape(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\\" => Ok(b'\\'),
        &[byte] if byte.is_ascii_punctuation() => Ok(byte),
        _ => Err("expected one punctuation mark, such as a backslash"),
    }
}
