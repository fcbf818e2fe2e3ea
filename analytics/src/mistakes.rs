//! Finds the likely mistakes in a list or a store: keys that the cluster lacks, and keys of different dictionaries. A
//! mistyped key counts as empty, which can turn `paid & ~unsubscribed` into everyone who paid.
//!
//! The answers to a list and a store do not tell of these. Asking about each key moves no bitmap, so it costs far less
//! than the query.

use std::collections::BTreeMap;

use anyhow::Result;
use bitshard_client::{
    Bytes, Client,
    v1::{DictionaryUse, Kind, MissingKeys},
};
use bitshard_core::Db;
use bitshard_query::{compile, quote};

use crate::{
    findings::{missing_warning, mixed_warning},
    id_spaces,
};

/// How many of a glob's keys are asked for their dictionary.
const SAMPLED_KEYS: u32 = 100;

pub struct Mistakes {
    missing: MissingKeys,
    /// One key for each dictionary that the keys remember.
    uses: Vec<DictionaryUse>,
    /// The dictionary that is to name the members, and whether it exists.
    dictionary: Option<(String, bool)>,
}

impl Mistakes {
    pub async fn find(client: &Client, expression: &str, dictionary: Option<&str>) -> Result<Self> {
        // Which keys an expression names does not depend on the database.
        let query = compile(Db::default(), expression.as_bytes())?;
        let (mut operands, globs) = (query.keys, query.globs.map(|it| it.globs.clone()).unwrap_or_default());
        let dictionary = dictionary.map(|name| Bytes::copy_from_slice(name.as_bytes()));
        let exists =
            client.each(Vec::from_iter(operands.iter().chain(&dictionary).map(|key| client.exists([key])))).await?;
        let absent = operands.iter().zip(&exists).filter(|(_, exists)| **exists == 0);
        let mut keys: Vec<_> = absent.map(|(key, _)| quote(key)).collect();
        for glob in globs {
            let listing =
                client.list_keys(&glob, None, SAMPLED_KEYS).with(|request| request.kind = Kind::Bitmap.into());
            let (matches, _) = listing.await?;
            keys.extend(matches.is_empty().then(|| quote(&glob)));
            operands.extend(matches);
        }
        keys.sort();
        let mut uses = BTreeMap::new();
        for (key, ids) in operands.iter().zip(id_spaces(client, &operands).await) {
            ids.into_iter().flatten().for_each(|dictionary| _ = uses.entry(dictionary).or_insert_with(|| quote(key)));
        }
        Ok(Self {
            missing: MissingKeys { count: keys.len() as u32, keys },
            uses: uses.into_iter().map(|(dictionary, key)| DictionaryUse { dictionary, key }).collect(),
            dictionary: dictionary.map(|name| (quote(&name), exists.last() == Some(&1))),
        })
    }

    /// Returns the dictionary that the keys remember, written as in an expression, if there is exactly one.
    pub fn only_dictionary(&self) -> Option<&str> {
        if let [only] = &self.uses[..] { Some(&only.dictionary) } else { None }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        missing_warning(&self.missing).into_iter().chain(self.dictionary_warnings())
    }

    pub fn dictionary_warnings(&self) -> impl Iterator<Item = String> {
        let of_names = match (&self.dictionary, &self.uses[..]) {
            (Some((name, false)), _) => Some(format!("the dictionary is missing, so no member has a name: {name}")),
            (Some((name, true)), [DictionaryUse { dictionary, key }]) if dictionary != name => {
                Some(format!("{key} has ids of the dictionary {dictionary}, so the names from {name} may be wrong"))
            }
            _ => None,
        };
        mixed_warning(&self.uses).into_iter().chain(of_names)
    }
}
