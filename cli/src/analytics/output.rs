//! Shows findings as a table, JSON, CSV or a chart. Results go to stdout, and warnings to stderr.

use std::{
    env, fs,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bitshard_analytics::{Findings, table::Style};
use bitshard_query::printable;
use clap::ColorChoice;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Also write the figures to this CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also draw a chart in this SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    color: ColorArgs,
}

impl OutputArgs {
    pub fn show(&self, findings: &Findings, json: bool) -> Result<()> {
        self.write_files(findings)?;
        if json {
            writeln!(io::stdout(), "{}", findings.to_json())?;
        } else {
            findings.print(&mut io::stdout().lock(), self.color.style())?;
            warn(findings.missing_warning());
        }
        warn(findings.other_warnings());
        Ok(())
    }

    pub fn write_files(&self, findings: &Findings) -> Result<()> {
        self.csv.iter().try_for_each(|path| write_file(path, findings.to_csv()?))?;
        self.svg.iter().try_for_each(|path| write_file(path, findings.to_svg()))
    }
}

pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

pub fn warn(warnings: impl IntoIterator<Item = String>) {
    warnings.into_iter().for_each(|warning| eprintln!("warning: {}", printable(&warning)));
}

#[derive(clap::Args)]
pub struct ColorArgs {
    /// When to use colour; auto is in a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl ColorArgs {
    pub fn style(&self) -> Style {
        match self.color {
            ColorChoice::Always => Style::Colour,
            _ if !io::stdout().is_terminal() => Style::Plain,
            ColorChoice::Auto if env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) => Style::Colour,
            _ => Style::Monochrome,
        }
    }
}
