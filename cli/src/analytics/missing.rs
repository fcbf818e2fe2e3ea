//! Finds the keys that a query names and the cluster lacks. A mistyped key counts as empty, which can turn
//! `paid & ~unsubscribed` into everyone who paid.
//!
//! The answers to a list and a store do not name such keys. Asking for each key moves no bitmap, so it costs far less
//! than the query.

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_core::Db;
use bitshard_proto::v1::{
    Command, Encoding, ExistsRequest, MissingKeys, PipelineRequest, command::Request, command_result::Response,
};
use bitshard_query::{compile, quote};
use bytes::Bytes;
use futures_util::stream;

use super::{Client, output::warn_of};
use crate::client::refused;

pub struct Missing {
    operands: MissingKeys,
    dictionary: Option<String>,
}

impl Missing {
    pub async fn find(client: &mut Client, expression: &str, dictionary: Option<&str>) -> Result<Self> {
        // Which keys an expression names does not depend on the database.
        let operands = compile(Db::default(), expression.as_bytes())?.keys;
        let dictionary = dictionary.map(|name| Bytes::copy_from_slice(name.as_bytes()));
        let exists = exist(client, operands.iter().chain(&dictionary)).await?;
        let absent = operands.iter().zip(&exists).filter(|(_, exists)| !**exists);
        let mut keys: Vec<_> = absent.map(|(key, _)| quote(key)).collect();
        keys.sort();
        Ok(Self {
            operands: MissingKeys { count: keys.len() as u32, keys },
            dictionary: dictionary.filter(|_| exists.last() == Some(&false)).map(|name| quote(&name)),
        })
    }

    pub fn warn(&self) {
        warn_of(&self.operands);
        if let Some(dictionary) = &self.dictionary {
            eprintln!("warning: the dictionary is missing, so no member has a name: {dictionary}");
        }
    }
}

async fn exist(client: &mut Client, keys: impl Iterator<Item = &Bytes>) -> Result<Vec<bool>> {
    let (database, encoding) = (client.database, Encoding::Base64.into());
    let ask = |key| Request::Exists(ExistsRequest { keys: vec![BASE64_STANDARD.encode(key)], database, encoding });
    let commands: Vec<_> = keys.map(|key| Command { request: Some(ask(key)) }).collect();
    let (count, mut exists) = (commands.len(), Vec::new());
    let batch = stream::iter([PipelineRequest { commands, transaction: false }]);
    let mut answers = client.api.pipeline(batch).await.map_err(refused)?.into_inner();
    while let Some(answer) = answers.message().await.map_err(refused)? {
        for response in answer.results.into_iter().filter_map(|result| result.response) {
            match response {
                Response::Exists(found) => exists.push(found.count > 0),
                Response::Error(error) => bail!(refused(tonic::Status::new(error.code.into(), error.message))),
                _ => {}
            }
        }
    }
    ensure!(exists.len() == count, "the router sent an unexpected answer");
    Ok(exists)
}
