//! The families of keys in a database, as their names suggest them. Pages use them for links, suggestions and defaults,
//! and never for a figure of a report.
//!
//! Making a catalog walks all the keys in bounded memory. A large database's is kept for a while.

mod name;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use bitshard_client::{Bytes, Client, Code, v1::Kind};
use bitshard_core::limits::DATABASES;
use jiff::civil::Date;
use tokio::sync::Mutex;

use self::name::{Around, Dated};

/// A database of up to this many keys is walked for every page, so its catalog is always current.
const FEW_KEYS: u64 = 20_000;
const KEPT: Duration = Duration::from_secs(60);
/// The most keys that a walk looks at, and the most families of each kind that it notes.
const WALKED_KEYS: u64 = 2_000_000;
const FAMILIES: usize = 5_000;
/// The most keys of numbers, and the most dictionaries.
const LISTED: usize = 200;
const STEP_KEYS: u32 = 30_000;
/// The most names that are kept of one family and of all, and the longest.
const NAMES_OF_FAMILY: usize = 1_000;
const NAMES: usize = 50_000;
const NAME_BYTES: usize = 256;

#[derive(Default)]
pub struct Catalog {
    pub keys: u64,
    /// Whether some keys were not looked at, or fitted no family for want of room.
    pub is_partial: bool,
    pub daily: Vec<Daily>,
    pub groups: Vec<Group>,
    pub numbers: Vec<String>,
    pub dictionaries: Vec<String>,
    /// Some of the keys that are in no family.
    pub others: Vec<String>,
}

/// Keys that differ only in a date.
pub struct Daily {
    pub pattern: String,
    pub first: Date,
    pub last: Date,
    pub days: BTreeSet<Date>,
}

/// Keys that differ only in their last part, as those of a property do.
pub struct Group {
    pub glob: String,
    pub count: u64,
    /// In order. They are all of its keys only if they are `count`.
    pub keys: Vec<String>,
}

impl Catalog {
    pub fn daily_family(&self, pattern: &str) -> Option<&Daily> {
        self.daily.iter().find(|family| family.pattern.replace("%F", "%Y-%m-%d") == pattern.replace("%F", "%Y-%m-%d"))
    }

    /// Returns the family that most likely holds all activity.
    pub fn activity(&self) -> Option<&Daily> {
        let is_named_so = |family: &Daily| ["activ", "dau"].iter().any(|word| family.pattern.contains(word));
        self.daily.iter().rev().max_by_key(|family| (is_named_so(family), family.days.len()))
    }

    /// Yields the groups that are small enough to be a property's.
    pub fn properties(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.keys.len() as u64 == group.count)
    }
}

/// A catalog, and when it was made.
type Kept = Option<(Arc<Catalog>, Instant)>;

#[derive(Default)]
pub struct Catalogs([Mutex<Kept>; DATABASES as usize]);

impl Catalogs {
    pub async fn of(&self, client: &Client) -> Result<Arc<Catalog>> {
        let keys = client.db_size().await?;
        if keys <= FEW_KEYS {
            return Ok(Arc::new(make(client, keys).await?));
        }
        let mut kept = self.0[client.database() as usize].lock().await;
        match &*kept {
            Some((catalog, made)) if made.elapsed() < KEPT && catalog.keys.abs_diff(keys) < keys / 10 => {
                Ok(catalog.clone())
            }
            _ => Ok(kept.insert((Arc::new(make(client, keys).await?), Instant::now())).0.clone()),
        }
    }
}

async fn make(client: &Client, keys: u64) -> Result<Catalog> {
    let (numbers, dictionaries) = (of_kind(client, Kind::Numbers).await?, of_kind(client, Kind::Dictionary).await?);
    let mut sorter = Sorter::default();
    let is_whole = walk(client, Kind::Bitmap, |name| sorter.add(name)).await?;
    sorter.is_partial |= !is_whole;
    Ok(Catalog { keys, numbers, dictionaries, ..sorter.finish() })
}

/// Visits the keys of one kind, and returns whether it has reached them all.
async fn walk(client: &Client, kind: Kind, mut visit: impl FnMut(&str)) -> Result<bool> {
    let (mut cursor, mut walked, mut count) = (0, 0, STEP_KEYS);
    loop {
        match client.scan(cursor, "*").with(|request| (request.count, request.kind) = (count, kind.into())).await {
            // The names are too long for so many to fit a response.
            Err(error) if error.code() == Code::OutOfRange && count > 1 => count = count.div_ceil(8),
            step => {
                let (next, names) = step?;
                names.iter().filter_map(short_text).for_each(&mut visit);
                (cursor, walked) = (next, walked + names.len() as u64);
                if cursor == 0 || walked >= WALKED_KEYS {
                    return Ok(cursor == 0);
                }
            }
        }
    }
}

async fn of_kind(client: &Client, kind: Kind) -> Result<Vec<String>> {
    match client.list_keys("*", None, LISTED as u32).with(|request| request.kind = kind.into()).await {
        // Below feature level 2 there are no numbers, and only a walk finds the dictionaries.
        Err(error) if error.code() == Code::FailedPrecondition => {
            let mut names = Vec::new();
            if kind == Kind::Dictionary {
                walk(client, kind, |name| names.extend((names.len() < LISTED).then(|| name.to_owned()))).await?;
            }
            Ok(names)
        }
        listed => Ok(listed?.0.iter().filter_map(short_text).map(String::from).collect()),
    }
}

/// Returns a name that can be typed into a form, which drops the spaces around it.
fn short_text(name: &Bytes) -> Option<&str> {
    str::from_utf8(name).ok().filter(|name| name.len() <= NAME_BYTES && name.trim() == *name)
}

#[derive(Default)]
struct Sorter {
    /// With whether any date is unpadded.
    daily: BTreeMap<Around, (BTreeSet<Date>, bool)>,
    /// The keys that have no colon are under an empty glob.
    groups: BTreeMap<String, (u64, Vec<String>)>,
    names: usize,
    is_partial: bool,
}

impl Sorter {
    fn add(&mut self, name: &str) {
        if let Some(Dated { around, date, is_unpadded }) = name::dated(name) {
            let Some(family) = entry(&mut self.daily, around, &mut self.is_partial) else { return };
            family.0.insert(date);
            family.1 |= is_unpadded;
        } else if let Some((count, keys)) =
            entry(&mut self.groups, name::glob_of(name).unwrap_or_default(), &mut self.is_partial)
        {
            *count += 1;
            if keys.len() < NAMES_OF_FAMILY && self.names < NAMES {
                keys.push(name.to_owned());
                self.names += 1;
            }
        }
    }

    fn finish(self) -> Catalog {
        let mut catalog = Catalog { is_partial: self.is_partial, ..Catalog::default() };
        let globs = BTreeSet::from_iter(self.groups.keys().cloned());
        for (glob, (count, mut keys)) in self.groups {
            // If other families begin as this one does, as demo:country:* does with demo:*, its keys share only an application.
            let prefix = glob.trim_end_matches('*');
            let mut longer_globs = globs.range(prefix.to_owned()..).take_while(|other| other.starts_with(prefix));
            let is_shared =
                longer_globs.any(|other| *other != glob) || self.daily.keys().any(|around| around.begins_with(prefix));
            keys.sort_unstable();
            if glob.is_empty() || count == 1 || (is_shared && keys.len() as u64 == count) {
                catalog.others.extend(keys);
            } else {
                catalog.groups.push(Group { glob, count, keys });
            }
        }
        catalog.others.sort_unstable();
        let daily = self.daily.into_iter().filter_map(|(around, (days, is_unpadded))| {
            Some(Daily { pattern: around.pattern(is_unpadded), first: *days.first()?, last: *days.last()?, days })
        });
        Catalog { daily: daily.collect(), ..catalog }
    }
}

fn entry<'a, K: Ord, V: Default>(families: &'a mut BTreeMap<K, V>, key: K, is_partial: &mut bool) -> Option<&'a mut V> {
    let has_room = families.len() < FAMILIES || families.contains_key(&key);
    *is_partial |= !has_room;
    has_room.then(|| families.entry(key).or_default())
}
