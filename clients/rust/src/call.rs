//! A request that has yet to be sent.

use futures_util::future::BoxFuture;

use crate::{
    Client, Error, Result, Rpc,
    routers::{Effect, Wait},
    wire::decode,
};

/// A request `R` whose answer is a `T`. Await it, or add it to a [`Batch`](crate::Batch).
#[must_use = "a call does nothing until it is awaited or added to a batch"]
pub struct Call<R: Rpc, T = <R as Rpc>::Response> {
    pub(crate) client: Client,
    pub(crate) request: R,
    pub(crate) read: fn(R::Response) -> T,
}

impl Client {
    /// Calls the unary rpc that takes this request, and answers with its whole response. The client's database replaces
    /// the request's.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// use bitshard_client::v1::QueryCountRequest;
    ///
    /// let request = QueryCountRequest { expression: "tuesdy".into(), explain: true, ..Default::default() };
    /// let explanation = client.call(request).await?.explanation.unwrap_or_default();
    /// assert_eq!(explanation.missing_keys, ["tuesdy"]);
    /// # Ok(()) }
    /// ```
    pub fn call<R: Rpc>(&self, request: R) -> Call<R> {
        self.ask(request, |response| response)
    }

    pub(crate) fn ask<R: Rpc, T>(&self, mut request: R, read: fn(R::Response) -> T) -> Call<R, T> {
        request.set_database(self.database);
        Call { client: self.clone(), request, read }
    }
}

impl<R: Rpc, T> Call<R, T> {
    /// Changes the request, to give it an option that the command's method has no argument for. A string that you set
    /// must be in the request's `encoding`, which is text unless an argument was not UTF-8.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// let seats = |count| client.claim("seats", count).with(|request| request.capacity = Some(3));
    /// assert_eq!(seats(2).await?, [0, 1]);
    /// assert!(seats(2).await?.is_empty());
    /// # Ok(()) }
    /// ```
    pub fn with(mut self, change: impl FnOnce(&mut R)) -> Self {
        change(&mut self.request);
        self
    }

    /// Gives a write an id, unless it has one or the client gives none.
    pub(crate) fn identify(&mut self) -> Effect {
        let Some(id) = self.request.request_id() else { return R::EFFECT };
        if id.is_empty() && self.client.gives_ids {
            *id = new_id();
        }
        if id.is_empty() { R::EFFECT } else { Effect::RepeatableWrite }
    }
}

/// The system's generator, because clients that were started together must not share a sequence.
fn new_id() -> String {
    let mut random = [0; 16];
    getrandom::fill(&mut random).expect("the system has a source of random numbers");
    format!("{:032x}", u128::from_le_bytes(random))
}

impl<R: Rpc, T: 'static> IntoFuture for Call<R, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(mut self) -> Self::IntoFuture {
        let effect = self.identify();
        let (client, request, read) = (self.client, self.request.encoded(), self.read);
        Box::pin(async move {
            let (mut responses, _) = client.send(R::PATH, vec![request], effect, Wait::End).await?;
            let response = responses.pop().ok_or_else(Error::unexpected_answer).and_then(decode);
            response.map(read).map_err(|error| error.with_doubt(effect != Effect::Read))
        })
    }
}
