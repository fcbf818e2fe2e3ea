//! `bitshard number`. In JSON a value is a string, since most readers would round a long or decimal number.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use bitshard_analytics::question::{Stats, Top};
use bitshard_client::{AddNumbers, Client, v1::WriteNumbersRequest};
use bitshard_core::{Decimal, Offsets, command::NumberList};
use serde_json::{Value, json};

use super::Ask;
use crate::client::ClientArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the count, sum, least, greatest, mean and percentiles of a key's values
    Stats(Ask<Stats>),
    /// Print the users with the greatest values
    Top(Ask<Top>),
    /// Print each user's value, or an empty line: KEY USER...
    Get(Users),
    /// Give users values, and print how many had none: KEY USER VALUE...
    Set(Users),
    /// Add to users' values, and print the new ones: KEY USER AMOUNT...
    Incrby(Users),
    /// Remove users' values, and print how many had one: KEY USER...
    Del(Users),
    /// Make a key whose values have decimal places
    Create {
        key: String,
        /// How many decimal places, up to 18
        #[arg(long, value_name = "DIGITS")]
        scale: u32,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(clap::Args)]
pub struct Users {
    /// The key of numbers
    key: String,
    /// Offsets, or names with --dictionary. To set or add, each is followed by its number
    #[arg(value_name = "USER", required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    /// Take the users as names in this dictionary
    #[arg(long, value_name = "KEY")]
    dictionary: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Stats(ask) => ask.run().await,
            Self::Top(ask) => ask.run().await,
            Self::Get(users) => {
                let client = users.client.connect().await?;
                let found = users.find(&client).await?;
                let mut values = client.get_numbers(&users.key, found.iter().flatten().copied()).await?.into_iter();
                print(&users.client, "values", found.iter().map(|offset| offset.and_then(|_| values.next()?)).collect())
            }
            Self::Set(users) => {
                let client = users.client.connect().await?;
                print(&users.client, "added", client.call(users.write_request(&client).await?).await?.added.into())
            }
            Self::Incrby(users) => {
                let client = users.client.connect().await?;
                let sums = client.call(AddNumbers(users.write_request(&client).await?)).await?;
                print(&users.client, "values", sums.values.into())
            }
            Self::Del(users) => {
                let client = users.client.connect().await?;
                let offsets = users.find(&client).await?.into_iter().flatten();
                print(&users.client, "deleted", client.delete_numbers(&users.key, offsets).await?.into())
            }
            Self::Create { key, scale, client } => {
                client.connect().await?.create_numbers(key, scale).await?;
                print(&client, "scale", scale.into())
            }
        }
    }
}

fn print(flags: &ClientArgs, field: &str, answer: Value) -> Result<()> {
    let out = &mut io::stdout();
    Ok(match &answer {
        _ if flags.json => writeln!(out, "{}", json!({field: answer})),
        Value::Array(values) => {
            values.iter().try_for_each(|value| writeln!(out, "{}", value.as_str().unwrap_or_default()))
        }
        count => writeln!(out, "{count}"),
    }?)
}

impl Users {
    /// Returns each user's offset, or `None` for a name that has none.
    async fn find(&self, client: &Client) -> Result<Vec<Option<u64>>> {
        match &self.dictionary {
            Some(dictionary) => Ok(client.find_names(dictionary, &self.words).await?),
            None => self.words.iter().map(|it| offset(it).map(Some)).collect(),
        }
    }

    async fn write_request(&self, client: &Client) -> Result<WriteNumbersRequest> {
        let (pairs, odd) = self.words.as_chunks();
        ensure!(odd.is_empty(), "each user needs a number after it");
        let number = |[user, text]: &[String; 2]| {
            Decimal::parse(text.as_bytes()).with_context(|| format!("the number for {user}"))
        };
        let NumberList { units, scale, .. } =
            NumberList::new(Offsets::default(), &pairs.iter().map(number).collect::<Result<Vec<_>>>()?)?;
        let names = Vec::from_iter(pairs.iter().map(|[user, _]| user.clone()));
        let offsets = match self.dictionary.clone() {
            None => names.iter().map(|name| offset(name)).collect::<Result<_>>()?,
            Some(dictionary) => client.assign_names(dictionary, names).await?,
        };
        let (key, dictionary, scale) = (self.key.clone(), self.dictionary.clone(), scale.digits());
        Ok(WriteNumbersRequest { key, offsets, values: units, scale, dictionary, ..Default::default() })
    }
}

fn offset(text: &str) -> Result<u64> {
    text.parse().ok().with_context(|| format!("{text:?} is not an offset; use --dictionary for names"))
}
