//! Keeps each user in one key of a family. A user leaves one key and enters another in the same transaction.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use bitshard_analytics::id_spaces;
use bitshard_client::{
    Client,
    v1::{Kind, Range, Unit},
};
use bitshard_query::{parse_date, quote};

use super::{per_user::Fact, template::Family};
use crate::{
    analytics::warn,
    transfer::{counted, quoted},
};

/// A move is from one key to another, so a transaction writes at most twice this many keys.
const MOVES_PER_TRANSACTION: usize = 4096;

pub struct Properties<'a> {
    pub client: &'a Client,
    pub dictionary: Option<&'a str>,
    /// The keys of all the import's properties. A fact's value is an index into these.
    pub keys: &'a [String],
}

#[derive(Default)]
pub struct Moved {
    pub new_bits: u64,
    /// How many users have left a key.
    pub changed: u64,
}

impl Properties<'_> {
    /// A command that fails does not undo its transaction, so a user who could not enter a key would be left in none.
    pub async fn check_kinds(&self) -> Result<()> {
        let kinds = self.client.each(self.keys.iter().map(|key| self.client.kind(key))).await?;
        for (key, kind) in self.keys.iter().zip(kinds) {
            ensure!(
                matches!(kind, Kind::Bitmap | Kind::Unspecified),
                "the key {} of a property is no bitmap",
                quoted(key)
            );
        }
        Ok(())
    }

    /// Returns the keys that the family's users may have to leave. Other keys may match its glob by chance. They are told
    /// by their kind of ids, or by the date that ends them.
    pub async fn earlier_keys(&self, family: &Family) -> Result<Vec<String>> {
        let matching = self.client.keys(family.glob()).await?.all().await?;
        let keys = Vec::from_iter(matching.into_iter().filter_map(|key| String::from_utf8(key.into()).ok()));
        let kinds = self.client.each(keys.iter().map(|key| self.client.kind(key))).await?;
        let own_keys = HashSet::<_>::from_iter(self.keys.iter().filter(|key| key.starts_with(&family.literals[0])));
        let (has_dates, own_ids) =
            (own_keys.iter().any(|key| ends_in_date(key)), self.dictionary.map(|name| quote(name.as_bytes())));
        let (mut earlier, mut foreign) = (Vec::new(), Vec::new());
        for ((key, kind), ids) in keys.iter().zip(kinds).zip(id_spaces(self.client, &keys).await) {
            let Some(ids) = ids.filter(|_| kind == Kind::Bitmap) else { continue };
            let has_own_ids = own_ids.as_ref().map_or(ids.is_empty(), |own| ids.contains(own));
            let is_own = own_keys.contains(key) || (has_own_ids && (has_dates || !ends_in_date(key)));
            if is_own { &mut earlier } else { &mut foreign }.push(key.clone());
        }
        warn(foreign.iter().min().map(|example| {
            let (keys, template) = (counted(foreign.len() as u64, "key"), &family.template.text);
            format!("{template} left alone {keys} with a date or with other ids, such as {}", quoted(example))
        }));
        Ok(earlier)
    }

    /// Puts each user into the key that their fact names, and takes them out of the `earlier` keys. The facts are in the
    /// order of their offsets.
    pub async fn move_users(&self, earlier: &[String], facts: &[Fact]) -> Result<Moved> {
        let key_of = |fact: &Fact| self.keys[fact.value as usize].as_str();
        let mut unplaced: HashMap<u64, &str> = facts.iter().map(|fact| (fact.offset.into(), key_of(fact))).collect();
        let (start, end) = (facts[0].offset.into(), Some(facts[facts.len() - 1].offset.into()));
        let range = Some(Range { start, end, unit: Unit::Bit.into() });
        let lists = earlier.iter().map(|key| self.client.list_bits(key).with(|request| request.range = range));

        // The users who go to a key, by that key and the one that they leave.
        let (mut moves, mut moved) = (BTreeMap::<(&str, Option<&str>), Vec<u64>>::new(), Moved::default());
        for (from, offsets) in earlier.iter().zip(self.client.each(lists).await?) {
            for offset in offsets {
                if let Some(&to) = unplaced.get(&offset).filter(|&to| to != from) {
                    moves.entry((to, Some(from))).or_default().push(offset);
                    moved.changed += 1;
                }
            }
        }
        moves.values().flatten().for_each(|offset| _ = unplaced.remove(offset));
        for fact in facts.iter().filter(|fact| unplaced.contains_key(&fact.offset.into())) {
            moves.entry((key_of(fact), None)).or_default().push(fact.offset.into());
        }

        for moves in Vec::from_iter(moves).chunks(MOVES_PER_TRANSACTION) {
            let (mut entering, mut leaving) = (BTreeMap::<&str, Vec<u64>>::new(), BTreeMap::<&str, Vec<u64>>::new());
            for ((to, from), offsets) in moves {
                entering.entry(to).or_default().extend(offsets);
                from.iter().for_each(|from| leaving.entry(from).or_default().extend(offsets));
            }
            let mut batch = self.client.transaction();
            leaving.into_iter().for_each(|(key, offsets)| _ = batch.add(self.client.set_bits(key, offsets, false)));
            let tickets = Vec::from_iter(entering.into_iter().map(|(key, offsets)| {
                let dictionary = self.dictionary.map(String::from);
                batch.add(self.client.set_bits(key, offsets, true).with(|request| request.dictionary = dictionary))
            }));
            let mut replies = batch.run().await?.check()?;
            for ticket in tickets {
                moved.new_bits += replies.take(ticket)?;
            }
        }
        Ok(moved)
    }
}

fn ends_in_date(key: &str) -> bool {
    let end = |letters: usize| key.get(key.len().checked_sub(letters)?..);
    let is_compact = |end: &str| end.starts_with("20") && jiff::civil::Date::strptime("%Y%m%d", end).is_ok();
    end(10).and_then(parse_date).is_some() || end(8).is_some_and(is_compact)
}
