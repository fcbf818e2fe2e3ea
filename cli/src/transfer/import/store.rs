//! Writes each user's properties and numbers, once all the files have been read.
//!
//! Every step is safe to repeat. A number is replaced, unless `--add-as` adds to it; the same transaction then
//! marks the users who have had their addition.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bitshard_client::{
    AddNumbers, Client, Code,
    v1::{GetNumbersRequest, Kind, WriteNumbersRequest},
};
use bitshard_core::{Decimal, Scale};

use super::{
    loader::Totals,
    options::Options,
    per_user::{Fact, Facts},
    properties::Properties,
};
use crate::transfer::quoted;

/// The users of one call are all within an aligned range of this many offsets. That is at most what one response can list,
/// and within one lane of a spread key.
const SPAN: u32 = 1 << 16;

/// Returns the scale of each of the import's keys of numbers that exists.
pub async fn scales(client: &Client, options: &Options) -> Result<BTreeMap<String, Scale>> {
    let mut scales = BTreeMap::new();
    for (number, is_sum) in options.numbers() {
        let (key, name) = (number.key.clone(), quoted(&number.key));
        let read = client.call(GetNumbersRequest { key: key.clone(), ..Default::default() }).await;
        let scale =
            Scale::new(read.with_context(|| format!("cannot keep numbers in {name}"))?.scale).unwrap_or_default();
        if client.kind(&key).await? == Kind::Numbers {
            ensure!(
                options.scale.is_none_or(|it| it == scale),
                "{name} keeps {} decimal places, not those of --scale; delete it, or use another key",
                scale.digits()
            );
            scales.insert(key, scale);
        } else if let Some(marks) = options.marks_of(number).filter(|_| is_sum) {
            ensure!(
                client.exists([&marks]).await? == 0,
                "{name} is gone, but {} says that it has had this addition; to add anew, delete that key",
                quoted(&marks)
            );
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
        let (client, dictionary) = (&self.client.clone(), self.options.dictionary.as_deref());
        let (properties, mut families) =
            (Properties { client, dictionary, keys: &self.totals.property_keys }, Vec::new());
        properties.check_kinds().await?;
        for family in &self.options.property {
            families.push(properties.earlier_keys(family).await.with_context(|| family.template.text.clone())?);
        }
        let (mut facts, mut span) = (facts.finish(), Vec::<Fact>::new());
        loop {
            let next = facts.next().transpose()?;
            let place = |fact: &Fact| (fact.target, fact.offset / SPAN);
            if let Some(first) = span.first().filter(|&first| next.as_ref().map(place) != Some(place(first))) {
                match families.get(first.target as usize) {
                    Some(earlier) => {
                        let moved = properties.move_users(earlier, &span).await?;
                        self.stored.new_bits += moved.new_bits;
                        self.stored.moved += moved.changed;
                    }
                    None => self.write_numbers(first.target as usize - families.len(), &span).await?,
                }
                span.clear();
            }
            let Some(next) = next else { break };
            span.push(next);
        }
        self.expire().await.map(|()| self.stored)
    }

    async fn write_numbers(&mut self, index: usize, facts: &[Fact]) -> Result<()> {
        let scale = self.totals.scales[index];
        let (number, is_sum) = self.options.numbers().nth(index).expect("a fact is about a target");
        let (key, about) = (&number.key, || format!("cannot write {}", quoted(&number.key)));
        let units = |fact: &Fact| {
            let (column, places) = (quoted(&number.column), scale.digits());
            let too_large =
                |_| anyhow!("for offset {}, {column} is too large to keep with {places} decimal places", fact.offset);
            Decimal::new(fact.value, Scale::FINEST).units_at(scale).map_err(too_large)
        };
        let request = WriteNumbersRequest {
            key: key.clone(),
            offsets: facts.iter().map(|fact| fact.offset.into()).collect(),
            values: facts.iter().map(units).collect::<Result<_>>()?,
            scale: scale.digits(),
            dictionary: self.options.dictionary.clone(),
            ..Default::default()
        };
        if self.created.replace(index) != Some(index) {
            self.client.create_numbers(key, scale.digits()).await.with_context(about)?;
        }
        if let Some(marks) = self.options.marks_of(number).filter(|_| is_sum) {
            return self.add_once(request, &marks, scale).await.with_context(about);
        }
        let added = self.client.call(request).await.with_context(about)?.added;
        if is_sum && added < facts.len() as u64 {
            *self.stored.replaced_totals.entry(key.clone()).or_default() += facts.len() as u64 - added;
        }
        Ok(())
    }

    /// Adds to the totals of the users who are not in `marks`, and puts them there.
    async fn add_once(&mut self, mut request: WriteNumbersRequest, marks: &str, scale: Scale) -> Result<()> {
        let (client, users) = (&self.client, request.offsets.len());
        let mut batch = client.watch([marks]).await?;
        let is_marked = client.get_bits(marks, request.offsets.clone()).await?;
        let unmarked = request.offsets.iter().zip(&request.values).zip(is_marked).filter(|(_, is_marked)| !is_marked);
        (request.offsets, request.values) = unmarked.map(|((&offset, &value), _)| (offset, value)).unzip();
        self.stored.added_before += (users - request.offsets.len()) as u64;
        if request.offsets.is_empty() {
            return Ok(());
        }
        self.check_sums(&request, scale).await?;
        let dictionary = request.dictionary.clone();
        batch
            .add(client.set_bits(marks, request.offsets.clone(), true).with(|request| request.dictionary = dictionary));
        batch.add(client.call(AddNumbers(request)));
        match batch.run().await {
            Err(error) if error.code() == Code::Aborted => {
                bail!("another import with the same --add-as is running, or the cluster is being resized")
            }
            replies => Ok(replies?.check().map(drop)?),
        }
    }

    /// A command that fails does not undo its transaction, so the users would be marked without their addition.
    async fn check_sums(&self, request: &WriteNumbersRequest, scale: Scale) -> Result<()> {
        let current = self.client.get_numbers(&request.key, request.offsets.clone()).await?;
        for ((offset, added), current) in request.offsets.iter().zip(&request.values).zip(current) {
            let current = current.and_then(|it| Decimal::parse(it.as_bytes()).ok()?.units_at(scale).ok()).unwrap_or(0);
            ensure!(current.checked_add(*added).is_some(), "the total of offset {offset} would overflow");
        }
        Ok(())
    }

    async fn expire(&self) -> Result<()> {
        let Some(ttl) = self.options.ttl_ms.map(|ms| Duration::from_millis(ms as u64)) else { return Ok(()) };
        // The marks of `--add-as` get no deadline: they must last as long as their total, which a later import may prolong.
        let keys = self.totals.property_keys.iter().chain(self.options.numbers().map(|(number, _)| &number.key));
        Ok(self.client.each(keys.map(|key| self.client.expire(key, ttl))).await.map(drop)?)
    }
}
