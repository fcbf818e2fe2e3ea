//! Finds the likely mistakes in a list or a store: keys that the cluster lacks, and keys of different dictionaries. A
//! mistyped key counts as empty, which can turn `paid & ~unsubscribed` into everyone who paid.
//!
//! The answers to a list and a store do not tell of these. Asking about each key moves no bitmap, so it costs far less
//! than the query.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_core::Db;
use bitshard_proto::v1::{
    Command, DictionaryUse, Encoding, ExistsRequest, MissingKeys, PipelineRequest, QueryCountRequest, command::Request,
    command_result::Response,
};
use bitshard_query::{compile, quote};
use bytes::Bytes;
use futures_util::stream;

use super::{
    Client,
    output::{warn_of, warn_of_mixed},
};
use crate::client::{id_spaces, refused};

pub struct Mistakes {
    missing: MissingKeys,
    /// One key for each dictionary that the keys remember.
    uses: Vec<DictionaryUse>,
    /// The dictionary that is to name the members, and whether it exists.
    dictionary: Option<(String, bool)>,
}

impl Mistakes {
    pub async fn find(client: &mut Client, expression: &str, dictionary: Option<&str>) -> Result<Self> {
        // Which keys an expression names does not depend on the database.
        let query = compile(Db::default(), expression.as_bytes())?;
        let (operands, globs) = (query.keys, query.globs.map(|it| it.globs.clone()).unwrap_or_default());
        let dictionary = dictionary.map(|name| Bytes::copy_from_slice(name.as_bytes()));
        let exists = exist(client, operands.iter().chain(&dictionary)).await?;
        let absent = operands.iter().zip(&exists).filter(|(_, exists)| !**exists);
        let mut keys: Vec<_> = absent.map(|(key, _)| quote(key)).collect();
        for glob in globs {
            let (expression, database) = (format!("any(keys({}))", quote(&glob)), client.database);
            let request = QueryCountRequest { expression, explain: true, database, ..Default::default() };
            let explanation = client.api.query_count(request).await.map_err(refused)?.into_inner().explanation;
            keys.extend(explanation.iter().flat_map(|it| &it.missing_keys).map(|glob| quote(glob.as_bytes())));
        }
        keys.sort();
        let mut uses = BTreeMap::new();
        for (key, ids) in operands.iter().zip(id_spaces(&mut client.api, client.database, &operands).await) {
            ids.into_iter().flatten().for_each(|dictionary| _ = uses.entry(dictionary).or_insert_with(|| quote(key)));
        }
        Ok(Self {
            missing: MissingKeys { count: keys.len() as u32, keys },
            uses: uses.into_iter().map(|(dictionary, key)| DictionaryUse { dictionary, key }).collect(),
            dictionary: dictionary.map(|name| (quote(&name), exists.last() == Some(&true))),
        })
    }

    pub fn warn(&self) {
        warn_of(&self.missing);
        self.warn_of_dictionaries();
    }

    pub fn warn_of_dictionaries(&self) {
        warn_of_mixed(&self.uses);
        match (&self.dictionary, &self.uses[..]) {
            (Some((name, false)), _) => {
                eprintln!("warning: the dictionary is missing, so no member has a name: {name}")
            }
            (Some((name, true)), [DictionaryUse { dictionary, key }]) if dictionary != name => {
                eprintln!(
                    "warning: {key} has ids of the dictionary {dictionary}, so the names from {name} may be wrong"
                );
            }
            _ => {}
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
