//! Loading ids in bulk. Each part of about a megabyte is a call of its own, so each can be retried.

use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{
    Client, Result,
    routers::{Effect, Wait},
    text::{spell, spell_with},
    v1::{IngestBatch, IngestRequest, IngestResponse},
    wire::{decode, encode},
};

pub const INGEST: &str = "/bitshard.v1.Bitmaps/Ingest";
const PART_OFFSETS: usize = 1 << 18;
/// So many of the longest names, in base64, fit a request.
const PART_NAMES: usize = 10_000;
const PARTS_IN_FLIGHT: usize = 4;

/// Bulk loads.
impl Client {
    /// Sets any number of bits in a key, in bounded memory, and returns how many of them were clear. That count is too low
    /// if a part had to be sent again. A load is not atomic, but is safe to repeat.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// assert_eq!(client.load("even", (0..2_000_000).step_by(2)).await?, 1_000_000);
    /// assert_eq!(client.load_names("users", "paid", ["ann", "bob", "ann"]).await?, 2);
    /// # Ok(()) }
    /// ```
    pub async fn load(&self, key: impl AsRef<[u8]>, offsets: impl IntoIterator<Item = u32>) -> Result<u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.load_parts(offsets, PART_OFFSETS, |mut offsets| {
            offsets.sort_unstable();
            (encoding, IngestBatch { key: key.clone(), offsets, ..Default::default() })
        })
        .await
    }

    /// Does the same by name. New names get their offsets in the dictionary.
    pub async fn load_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<u64> {
        self.load_parts(names, PART_NAMES, |names| {
            let (encoding, [dictionary, key], names) = spell_with([dictionary.as_ref(), key.as_ref()], names);
            (encoding, IngestBatch { key, names, dictionary: Some(dictionary), ..Default::default() })
        })
        .await
    }

    async fn load_parts<T>(
        &self,
        ids: impl IntoIterator<Item = T>,
        part_ids: usize,
        batch_of: impl Fn(Vec<T>) -> (i32, IngestBatch),
    ) -> Result<u64> {
        let (mut ids, mut in_flight, mut changed) = (ids.into_iter().peekable(), FuturesUnordered::new(), 0_u64);
        let mut parts = 0;
        loop {
            while in_flight.len() < PARTS_IN_FLIGHT && ids.peek().is_some() {
                let (encoding, batch) = batch_of(ids.by_ref().take(part_ids).collect());
                let request = encode(&IngestRequest { batches: vec![batch], database: self.database, encoding });
                in_flight.push(self.send(INGEST, vec![request], Effect::RepeatableWrite, Wait::End));
                parts += 1;
            }
            let Some(sent) = in_flight.next().await else { return Ok(changed) };
            // Another part than the one that failed may have applied.
            for response in sent.map_err(|error| if parts > 1 { error.with_doubt(true) } else { error })?.0 {
                changed = changed.saturating_add(decode::<IngestResponse>(response)?.changed);
            }
        }
    }
}
