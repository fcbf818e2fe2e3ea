//! `bitshard number get`, `set`, `incrby`, `del` and `create`: a few users' values at a time.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use bitshard_core::{Decimal, Offsets, command::NumberList};
use bitshard_proto::v1::{
    AssignNamesRequest, CreateNumbersRequest, DeleteNumbersRequest, FindNamesRequest, GetNumbersRequest,
    WriteNumbersRequest,
};
use serde_json::{Value, json};

use crate::{
    analytics::Client,
    client::{ClientArgs, refused},
};

#[derive(clap::Subcommand)]
pub enum Command {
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
        let (Self::Get(Users { client: flags, .. })
        | Self::Set(Users { client: flags, .. })
        | Self::Incrby(Users { client: flags, .. })
        | Self::Del(Users { client: flags, .. })
        | Self::Create { client: flags, .. }) = &self;
        let (client, database, out) = (&mut Client::connect(flags).await?, flags.db, &mut io::stdout());
        let spelled =
            |values: Vec<String>| Value::from_iter(values.into_iter().map(|it| (!it.is_empty()).then_some(it)));
        let (field, answer): (_, Value) = match &self {
            Self::Get(users) => {
                let (key, found) = (users.key.clone(), users.find(client).await?);
                let request = GetNumbersRequest {
                    key,
                    offsets: found.iter().flatten().copied().collect(),
                    database,
                    ..Default::default()
                };
                let mut values =
                    client.api.get_numbers(request).await.map_err(refused)?.into_inner().values.into_iter();
                (
                    "values",
                    spelled(
                        found.iter().map(|offset| offset.and_then(|_| values.next()).unwrap_or_default()).collect(),
                    ),
                )
            }
            Self::Set(users) => {
                let request = users.write_request(client).await?;
                ("added", client.api.set_numbers(request).await.map_err(refused)?.into_inner().added.into())
            }
            Self::Incrby(users) => {
                let request = users.write_request(client).await?;
                ("values", spelled(client.api.add_numbers(request).await.map_err(refused)?.into_inner().values))
            }
            Self::Del(users) => {
                let (key, offsets) = (users.key.clone(), users.find(client).await?.into_iter().flatten().collect());
                let request = DeleteNumbersRequest { key, offsets, database, ..Default::default() };
                ("deleted", client.api.delete_numbers(request).await.map_err(refused)?.into_inner().deleted.into())
            }
            &Self::Create { ref key, scale, .. } => {
                let request = CreateNumbersRequest { key: key.clone(), scale, database, ..Default::default() };
                client.api.create_numbers(request).await.map_err(refused)?;
                ("scale", scale.into())
            }
        };
        Ok(match &answer {
            _ if flags.json => writeln!(out, "{}", json!({field: answer})),
            Value::Array(values) => {
                values.iter().try_for_each(|value| writeln!(out, "{}", value.as_str().unwrap_or_default()))
            }
            count => writeln!(out, "{count}"),
        }?)
    }
}

impl Users {
    /// Returns each user's offset, or `None` for a name that has none.
    async fn find(&self, client: &mut Client) -> Result<Vec<Option<u64>>> {
        let Some(dictionary) = self.dictionary.clone() else {
            return self.words.iter().map(|it| offset(it).map(Some)).collect();
        };
        let request =
            FindNamesRequest { dictionary, names: self.words.clone(), database: client.database, ..Default::default() };
        Ok(client
            .api
            .find_names(request)
            .await
            .map_err(refused)?
            .into_inner()
            .results
            .iter()
            .map(|it| it.offset)
            .collect())
    }

    async fn write_request(&self, client: &mut Client) -> Result<WriteNumbersRequest> {
        let ((pairs, odd), database) = (self.words.as_chunks(), client.database);
        ensure!(odd.is_empty(), "each user needs a number after it");
        let number = |[user, text]: &[String; 2]| {
            Decimal::parse(text.as_bytes()).with_context(|| format!("the number for {user}"))
        };
        let NumberList { units, scale, .. } =
            NumberList::new(Offsets::default(), &pairs.iter().map(number).collect::<Result<Vec<_>>>()?)?;
        let names = Vec::from_iter(pairs.iter().map(|[user, _]| user.clone()));
        let offsets = match self.dictionary.clone() {
            None => names.iter().map(|name| offset(name)).collect::<Result<_>>()?,
            Some(dictionary) => {
                let request = AssignNamesRequest { dictionary, names, database, ..Default::default() };
                client.api.assign_names(request).await.map_err(refused)?.into_inner().offsets
            }
        };
        let (key, dictionary, scale) = (self.key.clone(), self.dictionary.clone(), scale.digits());
        Ok(WriteNumbersRequest { key, offsets, values: units, scale, dictionary, database, ..Default::default() })
    }
}

fn offset(text: &str) -> Result<u64> {
    text.parse().ok().with_context(|| format!("{text:?} is not an offset; use --dictionary for names"))
}
