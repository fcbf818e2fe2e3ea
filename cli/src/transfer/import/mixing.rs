//! Warns when an import adds ids to a key that holds ids of another kind. The same offset then stands for two users.
//!
//! Each key is looked at once, before its first ids are sent.

use std::collections::{BTreeMap, HashSet};

use bitshard_analytics::id_spaces;
use bitshard_client::Client;
use bitshard_query::{printable, quote};

use crate::transfer::counted;

pub struct Mixing {
    /// The import's dictionary, if it has one.
    added: Vec<String>,
    seen: HashSet<String>,
    /// The keys that held other ids, by the dictionaries of those.
    mixed: BTreeMap<Vec<String>, Vec<String>>,
}

impl Mixing {
    pub fn new(dictionary: Option<&str>) -> Self {
        let added = dictionary.iter().map(|name| quote(name.as_bytes())).collect();
        Self { added, seen: HashSet::new(), mixed: BTreeMap::new() }
    }

    pub async fn look_at(&mut self, client: &Client, keys: impl Iterator<Item = &String>) {
        let new_keys: Vec<_> = keys.filter(|&key| !self.seen.contains(key) && self.seen.insert(key.clone())).collect();
        if new_keys.is_empty() {
            return;
        }
        for (key, had) in new_keys.iter().zip(id_spaces(client, &new_keys).await) {
            if let Some(had) = had.filter(|had| *had != self.added) {
                self.mixed.entry(had).or_default().push(quote(key.as_bytes()));
            }
        }
    }

    pub fn warn(&self) {
        for (had, keys) in &self.mixed {
            let subject = match &keys[..] {
                [only] => only.clone(),
                all => format!("{}, such as {},", counted(all.len() as u64, "key"), all[0]),
            };
            let doubt = if had.is_empty() { " (or ids from before keys remembered their dictionary)" } else { "" };
            let (had, added) = (describe(had), describe(&self.added));
            let warning = format!("{subject} held {had}{doubt}, and this import adds {added}");
            eprintln!("warning: {}; one offset may now stand for unrelated users", printable(&warning));
        }
    }
}

fn describe(dictionaries: &[String]) -> String {
    match dictionaries {
        [] => "raw offsets".into(),
        [only] => format!("ids of the dictionary {only}"),
        several => format!("ids of the dictionaries {}", several.join(" and ")),
    }
}
