//! Writes each user's properties and numbers, once all the files have been read.
//!
//! Every step is safe to repeat. A property moves its users in transactions, so none is ever in two keys of the family. A
//! number is replaced, unless `--add-as` adds to it; the same transaction then marks the users who have had their addition.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bitshard_core::{Decimal, Scale};
use bitshard_proto::v1::{
    Breakdown, Command, CommandResult, CreateNumbersRequest, ExpireRequest, Expiry, GetBitsRequest, GetNumbersRequest,
    KeyVersion, Kind, ListBitsRequest, PipelineRequest, QueryCountRequest, Range, SetBitsRequest, TransactionRequest,
    TypeRequest, Unit, VersionsRequest, WriteNumbersRequest, command::Request, command_result::Response, expiry::When,
};
use bitshard_query::{breakdown::Grouped, quote};
use futures_util::{TryStreamExt, stream};

use super::{
    loader::Totals,
    options::Options,
    per_user::{Fact, Facts},
    template::Family,
};
use crate::{
    analytics::Client,
    client::{id_spaces, refused},
    transfer::quoted,
};

/// The users of one call are all within an aligned range of this many offsets. That is at most what one response can list,
/// and within one lane of a spread key.
const SPAN: u32 = 1 << 16;
/// A transaction moves users to and from at most twice as many keys.
const MOVES_PER_TRANSACTION: usize = 4096;

/// Returns the scale of each of the import's keys of numbers that exists.
pub async fn scales(client: &mut Client, options: &Options) -> Result<BTreeMap<String, Scale>> {
    let (mut scales, database) = (BTreeMap::new(), client.database);
    for key in options.numbers().map(|(number, _)| number.key.clone()) {
        let about = |status| refused(status).context(format!("cannot keep numbers in {}", quoted(&key)));
        let read = client.api.get_numbers(GetNumbersRequest { key: key.clone(), database, ..Default::default() });
        let scale = Scale::new(read.await.map_err(about)?.into_inner().scale).unwrap_or_default();
        let kind =
            client.api.r#type(TypeRequest { key: key.clone(), database, ..Default::default() }).await.map_err(about)?;
        if kind.into_inner().kind() == Kind::Numbers {
            let digits = scale.digits();
            ensure!(
                options.scale.is_none_or(|it| it == scale),
                "{} keeps {digits} decimal places, not those of --scale",
                quoted(&key)
            );
            scales.insert(key, scale);
        }
    }
    Ok(scales)
}

pub struct Store<'a> {
    pub client: Client,
    pub options: &'a Options,
    pub totals: &'a Totals,
    pub stored: Stored,
    /// The index of the last key of numbers that has been created.
    pub created: Option<usize>,
}

/// What has become of the users.
#[derive(Default)]
pub struct Stored {
    pub new_bits: u64,
    /// How many properties have changed from an earlier import's.
    pub moved: u64,
    /// For each key of `--sum`: how many users' earlier totals were replaced.
    pub replaced_totals: BTreeMap<String, u64>,
    /// How many additions an earlier run with the same `--add-as` had made.
    pub added_before: u64,
}

impl Store<'_> {
    pub async fn write(mut self, facts: Facts) -> Result<Stored> {
        let mut families = Vec::new();
        for family in &self.options.property {
            families.push(self.keys_of(family).await.with_context(|| family.template.text.clone())?);
        }
        let (mut facts, mut span) = (facts.finish(), Vec::<Fact>::new());
        loop {
            let next = facts.next().transpose()?;
            let place = |fact: &Fact| (fact.target, fact.offset / SPAN);
            if let Some(first) = span.first().filter(|&first| next.as_ref().map(place) != Some(place(first))) {
                match families.get(first.target as usize) {
                    Some(earlier) => self.move_users(earlier, &span).await?,
                    None => self.write_numbers(first.target as usize - families.len(), &span).await?,
                }
                span.clear();
            }
            let Some(next) = next else { break };
            span.push(next);
        }
        self.expire().await.map(|()| self.stored)
    }

    /// Returns the keys of a family that have users, unless those are another dictionary's.
    async fn keys_of(&mut self, family: &Family) -> Result<Vec<String>> {
        let (pattern, database) = (family.glob(), self.client.database);
        let expression = format!("any(keys({}))", quote(pattern.as_bytes()));
        let request =
            QueryCountRequest { expression, by: Some(Breakdown { pattern, limit: 0 }), database, ..Default::default() };
        let groups = self.client.api.query_count(request).await.map_err(refused)?.into_inner().take_groups().0;
        let used = groups.into_iter().filter(|(_, group)| group.count > 0);
        let keys = Vec::from_iter(used.filter_map(|(key, _)| String::from_utf8(key.into()).ok()));
        let own = self.options.dictionary.as_ref().map(|name| quote(name.as_bytes()));
        let is_own = |ids: &Vec<String>| ids.is_empty() || own.as_ref().is_some_and(|own| ids.contains(own));
        let spaces = id_spaces(&mut self.client.api, database, &keys).await;
        Ok(keys
            .into_iter()
            .zip(spaces)
            .filter(|(_, ids)| ids.as_ref().is_none_or(is_own))
            .map(|(key, _)| key)
            .collect())
    }

    /// Puts each user into the key that their fact names, and takes them out of the family's `earlier` keys.
    async fn move_users(&mut self, earlier: &[String], facts: &[Fact]) -> Result<()> {
        let (database, totals) = (self.client.database, self.totals);
        let key_of = |fact: &Fact| totals.property_keys[fact.value as usize].as_str();
        let wanted: HashMap<u64, &str> = facts.iter().map(|fact| (fact.offset.into(), key_of(fact))).collect();
        let (start, end) = (facts[0].offset.into(), Some(facts[facts.len() - 1].offset.into()));
        let range = Some(Range { start, end, unit: Unit::Bit.into() });
        let list = |key: &String| {
            Request::ListBits(ListBitsRequest { key: key.clone(), range, database, ..Default::default() })
        };
        // By the key that they go to, each key that users leave.
        let mut moves = BTreeMap::<(&str, Option<&str>), Vec<u64>>::new();
        facts.iter().for_each(|fact| moves.entry((key_of(fact), None)).or_default().push(fact.offset.into()));
        for (key, listed) in earlier.iter().zip(self.pipeline(earlier.iter().map(list)).await?) {
            let Response::ListBits(listed) = listed else { bail!(UNEXPECTED) };
            for offset in listed.offsets {
                if let Some(&to) = wanted.get(&offset).filter(|&to| to != key) {
                    moves.entry((to, Some(key))).or_default().push(offset);
                    self.stored.moved += 1;
                }
            }
        }
        // Those who leave a key come first, and enter their new one in the same transaction.
        let (leaving, entering): (Vec<_>, Vec<_>) = moves.into_iter().partition(|((_, from), _)| from.is_some());
        for moves in [leaving, entering].concat().chunks(MOVES_PER_TRANSACTION) {
            let mut writes = BTreeMap::<(bool, &str), Vec<u64>>::new();
            for ((to, from), offsets) in moves {
                for write in [Some((true, *to)), from.map(|from| (false, from))].into_iter().flatten() {
                    writes.entry(write).or_default().extend(offsets);
                }
            }
            let values = Vec::from_iter(writes.keys().map(|&(value, _)| value));
            let commands =
                writes.into_iter().map(|((value, key), offsets)| self.set_bits(key, offsets, value)).collect();
            for (response, value) in self.transact(commands, Vec::new()).await?.into_iter().zip(values) {
                let Response::SetBits(set) = response else { bail!(UNEXPECTED) };
                self.stored.new_bits += if value { set.changed } else { 0 };
            }
        }
        Ok(())
    }

    async fn write_numbers(&mut self, index: usize, facts: &[Fact]) -> Result<()> {
        let (database, scale) = (self.client.database, self.totals.scales[index]);
        let (number, is_sum) = self.options.numbers().nth(index).expect("a fact is about a target");
        let (key, about) = (&number.key, || format!("cannot write {}", quoted(&number.key)));
        let units = |fact: &Fact| {
            let (column, places) = (quoted(&number.column), scale.digits());
            let too_large =
                |_| anyhow!("for offset {}, {column} is too large to keep with {places} decimal places", fact.offset);
            Decimal::new(fact.value, Scale::FINEST).units_at(scale).map_err(too_large)
        };
        let mut request = WriteNumbersRequest {
            key: key.clone(),
            offsets: facts.iter().map(|fact| fact.offset.into()).collect(),
            values: facts.iter().map(units).collect::<Result<_>>()?,
            scale: scale.digits(),
            dictionary: self.options.dictionary.clone(),
            database,
            ..Default::default()
        };
        if self.created.replace(index) != Some(index) {
            let create =
                CreateNumbersRequest { key: key.clone(), scale: scale.digits(), database, ..Default::default() };
            self.client.api.create_numbers(create).await.map_err(refused).with_context(about)?;
        }
        let Some(marks) = self.options.marks_of(number).filter(|_| is_sum) else {
            let added =
                self.client.api.set_numbers(request).await.map_err(refused).with_context(about)?.into_inner().added;
            if is_sum && added < facts.len() as u64 {
                *self.stored.replaced_totals.entry(key.clone()).or_default() += facts.len() as u64 - added;
            }
            return Ok(());
        };

        let versions = VersionsRequest { keys: vec![marks.clone()], database, ..Default::default() };
        let version = self
            .client
            .api
            .versions(versions)
            .await
            .map_err(refused)?
            .into_inner()
            .versions
            .pop()
            .context(UNEXPECTED)?;
        let look =
            GetBitsRequest { key: marks.clone(), offsets: request.offsets.clone(), database, ..Default::default() };
        let is_marked = self.client.api.get_bits(look).await.map_err(refused)?.into_inner().values;
        let unmarked = request.offsets.iter().zip(&request.values).zip(is_marked).filter(|(_, is_marked)| !is_marked);
        (request.offsets, request.values) = unmarked.map(|((&offset, &value), _)| (offset, value)).unzip();
        self.stored.added_before += (facts.len() - request.offsets.len()) as u64;
        if !request.offsets.is_empty() {
            self.check_sums(&request, scale).await.with_context(about)?;
            let commands = vec![self.set_bits(&marks, request.offsets.clone(), true), Request::AddNumbers(request)];
            let unchanged = KeyVersion { key: marks, version, database, ..Default::default() };
            self.transact(commands, vec![unchanged]).await.with_context(about)?;
        }
        Ok(())
    }

    /// A command that fails does not undo its transaction, so the users would be marked without their addition.
    async fn check_sums(&mut self, request: &WriteNumbersRequest, scale: Scale) -> Result<()> {
        let (key, offsets, database) = (request.key.clone(), request.offsets.clone(), request.database);
        let current = self.client.api.get_numbers(GetNumbersRequest { key, offsets, database, ..Default::default() });
        let current = current.await.map_err(refused)?.into_inner().values;
        for ((offset, added), current) in request.offsets.iter().zip(&request.values).zip(current) {
            let current = Decimal::parse(current.as_bytes()).ok().and_then(|it| it.units_at(scale).ok()).unwrap_or(0);
            ensure!(current.checked_add(*added).is_some(), "the total of offset {offset} would overflow");
        }
        Ok(())
    }

    async fn expire(&mut self) -> Result<()> {
        let Some(ttl_ms) = self.options.ttl_ms else { return Ok(()) };
        let (expiry, database) = (Some(Expiry { when: Some(When::TtlMs(ttl_ms)) }), self.client.database);
        // The marks of `--add-as` get no deadline: they must last as long as their total, which a later import may prolong.
        let numbers = self.options.numbers().map(|(number, _)| &number.key);
        let expire =
            |key: &String| Request::Expire(ExpireRequest { key: key.clone(), expiry, database, ..Default::default() });
        self.pipeline(self.totals.property_keys.iter().chain(numbers).map(expire)).await.map(drop)
    }

    fn set_bits(&self, key: &str, offsets: Vec<u64>, value: bool) -> Request {
        let (key, dictionary) = (key.to_owned(), self.options.dictionary.clone().filter(|_| value));
        Request::SetBits(SetBitsRequest {
            key,
            offsets,
            value,
            dictionary,
            database: self.client.database,
            ..Default::default()
        })
    }

    async fn pipeline(&mut self, requests: impl Iterator<Item = Request>) -> Result<Vec<Response>> {
        let commands = Vec::from_iter(requests.map(|request| Command { request: Some(request) }));
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.client.api.pipeline(stream::iter([PipelineRequest { commands, transaction: false }])).await;
        responses(
            answers
                .map_err(refused)?
                .into_inner()
                .map_ok(|answer| answer.results)
                .try_concat()
                .await
                .map_err(refused)?,
        )
    }

    async fn transact(&mut self, requests: Vec<Request>, conditions: Vec<KeyVersion>) -> Result<Vec<Response>> {
        let commands = requests.into_iter().map(|request| Command { request: Some(request) }).collect();
        let request = TransactionRequest { commands, conditions, ..Default::default() };
        let done = self.client.api.transaction(request).await.map_err(refused)?.into_inner();
        ensure!(done.applied, "another import with the same --add-as is running, or the cluster is being resized");
        responses(done.results)
    }
}

const UNEXPECTED: &str = "the router sent an unexpected answer";

fn responses(results: Vec<CommandResult>) -> Result<Vec<Response>> {
    let response = |result: CommandResult| match result.response.context(UNEXPECTED)? {
        Response::Error(error) => Err(refused(tonic::Status::new(error.code.into(), error.message))),
        response => Ok(response),
    };
    results.into_iter().map(response).collect()
}
