//! The commands of `numbers.proto`.

use crate::{AddNumbers, Call, Client, text::spell, v1::*};

/// Numbers: one for each offset. A value is written as an integer with a scale, so 1250 with a scale of 2 is 12.50. It is
/// read as exact decimal text.
impl Client {
    /// BITNUM CREATE: makes a key whose values have so many decimal places.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// client.create_numbers("spend", 2).await?;
    /// client.set_numbers("spend", [(7, 1250), (42, 99)], 2).await?;
    /// assert_eq!(client.number_stats("spend").await?.sum, "13.49");
    /// assert_eq!(client.count("spend > 10").await?, 1);
    /// # Ok(()) }
    /// ```
    pub fn create_numbers(&self, key: impl AsRef<[u8]>, scale: u32) -> Call<CreateNumbersRequest, ()> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(CreateNumbersRequest { key, scale, encoding, ..Default::default() }, drop)
    }

    /// BITNUM SET: gives each offset its value, and returns how many had none.
    pub fn set_numbers(
        &self,
        key: impl AsRef<[u8]>,
        pairs: impl IntoIterator<Item = (u64, i64)>,
        scale: u32,
    ) -> Call<WriteNumbersRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let (offsets, values) = pairs.into_iter().unzip();
        let request = WriteNumbersRequest { key, offsets, values, scale, encoding, ..Default::default() };
        self.ask(request, |it| it.added)
    }

    /// BITNUM INCRBY: adds to each offset's value, and returns the sums.
    pub fn add_numbers(
        &self,
        key: impl AsRef<[u8]>,
        pairs: impl IntoIterator<Item = (u64, i64)>,
        scale: u32,
    ) -> Call<AddNumbers, Vec<String>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let (offsets, values) = pairs.into_iter().unzip();
        let request = AddNumbers(WriteNumbersRequest { key, offsets, values, scale, encoding, ..Default::default() });
        self.ask(request, |it| it.values)
    }

    /// BITNUM GET: reads each offset's value.
    pub fn get_numbers(
        &self,
        key: impl AsRef<[u8]>,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Call<GetNumbersRequest, Vec<Option<String>>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = GetNumbersRequest { key, offsets: Vec::from_iter(offsets), encoding, ..Default::default() };
        self.ask(request, |it| it.values.into_iter().map(|it| (!it.is_empty()).then_some(it)).collect())
    }

    /// BITNUM DEL: removes values, and returns how many there were.
    pub fn delete_numbers(
        &self,
        key: impl AsRef<[u8]>,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Call<DeleteNumbersRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = DeleteNumbersRequest { key, offsets: Vec::from_iter(offsets), encoding, ..Default::default() };
        self.ask(request, |it| it.deleted)
    }

    /// BITNUM STATS: counts and adds up a key's values.
    pub fn number_stats(&self, key: impl AsRef<[u8]>) -> Call<NumberStatsRequest> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.call(NumberStatsRequest { key, encoding, ..Default::default() })
    }

    /// BITNUM TOP: lists the greatest values.
    pub fn top_numbers(&self, key: impl AsRef<[u8]>, count: u32) -> Call<TopNumbersRequest, Vec<RankedNumber>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(TopNumbersRequest { key, count, encoding, ..Default::default() }, |it| it.numbers)
    }
}
