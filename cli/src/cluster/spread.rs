//! `bitshard spread`: choosing the keys that are spread over all shards, and following their conversion.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, bail};
use bitshard_analytics::{
    figures::grouped,
    table::{Cell, Style, Table},
};
use bitshard_client::{
    Client,
    v1::{ListSpreadPrefixesResponse, SpreadPrefix, name::Form},
};
use bitshard_query::quote;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::client::{ClientArgs, progress_bar};

const POLL_PAUSE: Duration = Duration::from_millis(250);
/// Longer than the largest key takes to convert.
const LONGEST_STALL: Duration = Duration::from_secs(120);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Spread the keys that have a prefix, and wait until the existing ones have converted
    Add(Change),
    /// Make the keys that have a prefix whole again, and wait until they are
    Remove(Change),
    /// Show every database's prefixes, and how many keys have yet to convert
    List(ClientArgs),
}

#[derive(clap::Args)]
pub struct Change {
    /// What the keys start with; '' for every key of the database
    prefix: String,
    /// Return at once; the cluster goes on converting
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(command: Command) -> Result<()> {
    let (Command::Add(Change { client, .. }) | Command::Remove(Change { client, .. }) | Command::List(client)) =
        &command;
    let (admin, database) = (client.connect().await?, client.db);
    let waits = match &command {
        Command::Add(Change { prefix, no_wait, .. }) => {
            admin.add_spread_prefix(prefix).await?;
            !no_wait
        }
        Command::Remove(Change { prefix, no_wait, .. }) => {
            if !admin.remove_spread_prefix(prefix).await? {
                eprintln!("warning: database {database} has no spread prefix {}", quote(prefix.as_bytes()));
            }
            !no_wait
        }
        Command::List(_) => false,
    };
    let state = if waits { wait_for_conversions(&admin).await? } else { admin.spread_prefixes().await? };
    Ok(print(&state, client.json)?)
}

fn keys_left(state: &ListSpreadPrefixesResponse) -> u64 {
    state.keys_to_make_whole + state.prefixes.iter().map(|prefix| prefix.keys_to_spread).sum::<u64>()
}

async fn wait_for_conversions(admin: &Client) -> Result<ListSpreadPrefixesResponse> {
    let mut state = admin.spread_prefixes().await?;
    let (total, mut last_change) = (keys_left(&state), Instant::now());
    let progress = progress_bar("Converting", Some(total), "keys");
    while let left @ 1.. = keys_left(&state) {
        if last_change.elapsed() > LONGEST_STALL {
            bail!("{left} keys have not converted for two minutes. The routers keep trying, and their logs say why");
        }
        progress.set_position(total.saturating_sub(left));
        sleep(POLL_PAUSE).await;
        state = admin.spread_prefixes().await?;
        if keys_left(&state) != left {
            last_change = Instant::now();
        }
    }
    Ok(state)
}

fn bytes_of(prefix: &SpreadPrefix) -> &[u8] {
    match prefix.prefix.as_ref().and_then(|name| name.form.as_ref()) {
        Some(Form::Text(text)) => text.as_bytes(),
        Some(Form::Binary(bytes)) => bytes,
        None => &[],
    }
}

fn print(state: &ListSpreadPrefixesResponse, as_json: bool) -> io::Result<()> {
    let out = &mut io::stdout().lock();
    if as_json {
        let describe = |prefix: &SpreadPrefix| {
            json!({
                "database": prefix.database,
                "prefix": String::from_utf8_lossy(bytes_of(prefix)),
                "spread_keys": prefix.spread_keys,
                "keys_to_spread": prefix.keys_to_spread,
            })
        };
        let prefixes: Value = state.prefixes.iter().map(describe).collect();
        return writeln!(out, "{}", json!({"prefixes": prefixes, "keys_to_make_whole": state.keys_to_make_whole}));
    }
    if state.prefixes.is_empty() {
        writeln!(out, "There is no spread prefix.")?;
    } else {
        let cells = |prefix: &SpreadPrefix| {
            let figures =
                [prefix.database.into(), prefix.spread_keys, prefix.keys_to_spread].map(grouped).map(Cell::Figure);
            [Cell::Text(quote(bytes_of(prefix)))].into_iter().chain(figures).collect()
        };
        let headings = ["Prefix", "Database", "Spread keys", "Still whole"].map(String::from).into();
        Table { headings, rows: state.prefixes.iter().map(cells).collect() }.print(out, Style::Plain)?;
    }
    if state.keys_to_make_whole > 0 {
        writeln!(out, "Keys that are still to be made whole: {}", grouped(state.keys_to_make_whole))?;
    }
    Ok(())
}
