//! What the streaming rpcs share: their tasks, the size of their messages, and the memory that they may hold.

use std::{future::ready, iter, mem, sync::Arc};

use bitshard_core::Error;
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    commands::arguments::at_most,
    limits::{HELD_BYTES, MESSAGE_BYTES, STALL},
};

/// How far a stream's work may run ahead of its client.
const QUEUED_MESSAGES: usize = 4;

/// Starts `work` as a task that lasts as long as the returned future.
///
/// A response stream is not polled while its client does not read. Work that lived in it would be suspended halfway,
/// with whatever it holds in the dispatcher.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async { task.await.map_err(|error| Error::Internal(error.to_string().into()))? }
}

/// Returns a stream of the messages that `work` sends, then its error if it fails.
pub fn produce<T, F>(work: impl FnOnce(Responses<T>) -> F) -> BoxStream<T>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
    let failure = stream::once(spawn(work(Responses(sender)))).filter_map(|end| ready(end.err().map(Err)));
    ReceiverStream::new(receiver).map(Ok).chain(failure).boxed()
}

/// Where a stream's work sends its messages.
pub struct Responses<T>(mpsc::Sender<T>);

impl<T> Responses<T> {
    pub async fn send(&self, message: T) -> Result<()> {
        let sent = self.0.send_timeout(message, STALL).await;
        sent.map_err(|_| Status::deadline_exceeded(format!("the client read nothing for {STALL:?}")))
    }
}

/// Returns the next message of a stream that has no reason to pause.
pub async fn receive<T>(messages: &mut Streaming<T>) -> Result<Option<T>> {
    let received = timeout(STALL, messages.message()).await;
    received.map_err(|_| Status::deadline_exceeded(format!("the client sent nothing for {STALL:?}")))?
}

/// Makes a stream that its client may keep open for good fail between two messages, when the router stops.
pub fn until_shutdown<T: Send + 'static>(messages: Streaming<T>, shutdown: &CancellationToken) -> BoxStream<T> {
    let shutdown = shutdown.clone();
    let messages = messages.take_until(shutdown.clone().cancelled_owned());
    let stopping = || Err(Status::unavailable("the router is stopping: send what was not answered to another"));
    let end = stream::once(async move { shutdown.is_cancelled().then(stopping) }).filter_map(ready);
    messages.chain(end).boxed()
}

/// Groups items into messages of about `MESSAGE_BYTES`. A larger item gets a message of its own.
pub struct Packer<T> {
    items: Vec<T>,
    bytes: usize,
}

impl<T> Packer<T> {
    /// More than the tag and the length that go before an item.
    const FRAMING_BYTES: usize = 8;

    pub fn new() -> Self {
        Self { items: Vec::new(), bytes: 0 }
    }

    /// Groups a whole list, whose items each come with their size.
    pub fn groups(mut sized: impl Iterator<Item = (usize, T)>) -> impl Iterator<Item = Vec<T>> {
        let mut packer = Self::new();
        iter::from_fn(move || sized.find_map(|(bytes, item)| packer.push(bytes, item)).or_else(|| packer.take()))
    }

    /// Adds an item. If it does not fit with those before it, they are returned.
    pub fn push(&mut self, bytes: usize, item: T) -> Option<Vec<T>> {
        let bytes = bytes + Self::FRAMING_BYTES;
        let full = if self.bytes + bytes > MESSAGE_BYTES { self.take() } else { None };
        self.items.push(item);
        self.bytes += bytes;
        full
    }

    /// Returns the items so far, if there are any.
    pub fn take(&mut self) -> Option<Vec<T>> {
        self.bytes = 0;
        Some(mem::take(&mut self.items)).filter(|items| !items.is_empty())
    }
}

/// The memory that all streams together may fill with values that are still arriving.
#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(HELD_BYTES)))
    }
}

/// Bytes of the budget, which return to it when this is dropped.
#[derive(Default)]
pub struct Held(Option<OwnedSemaphorePermit>);

impl Held {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    /// Refuses rather than waits, since streams that each hold some of the budget could wait for each other for ever.
    pub fn grow(&mut self, budget: &Budget, bytes: usize) -> Result<()> {
        at_most("the size of one key", self.bytes() + bytes, HELD_BYTES)?;
        let more = u32::try_from(bytes).ok().and_then(|bytes| budget.0.clone().try_acquire_many_owned(bytes).ok());
        let more = more.ok_or(Error::Busy("large values being sent"))?;
        match &mut self.0 {
            Some(held) => held.merge(more),
            None => self.0 = Some(more),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;
    use tonic::Code;

    use super::*;

    #[test]
    fn a_large_item_travels_alone() {
        let mut packer = Packer::new();
        assert_eq!(packer.push(10, "a"), None);
        assert_eq!(packer.push(10, "b"), None);
        assert_eq!(packer.push(3 * MESSAGE_BYTES, "large"), Some(vec!["a", "b"]));
        assert_eq!(packer.push(10, "c"), Some(vec!["large"]));
        assert_eq!((packer.take(), packer.take()), (Some(vec!["c"]), None));
    }

    #[test]
    fn the_budget_is_shared_and_returned() {
        let (budget, mut first, mut second) = (Budget::default(), Held::default(), Held::default());
        first.grow(&budget, HELD_BYTES / 2).unwrap();
        first.grow(&budget, HELD_BYTES / 2).unwrap();
        assert_eq!(first.grow(&budget, 1).unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(second.grow(&budget, 1).unwrap_err().code(), Code::ResourceExhausted);
        drop(first);
        second.grow(&budget, 1).unwrap();
    }

    #[tokio::test]
    async fn a_failure_follows_the_messages_before_it() {
        let stream = produce(|out| async move {
            for number in 0..10 {
                out.send(number).await?;
            }
            Err(Status::unavailable("a shard is down"))
        });
        let items: Vec<_> = stream.map(|item| item.map_err(|status| status.code())).collect().await;
        assert_eq!(items, (0..10).map(Ok).chain([Err(Code::Unavailable)]).collect::<Vec<_>>());
    }

    #[tokio::test]
    async fn dropping_a_stream_stops_its_work() {
        let (alive, stopped) = oneshot::channel::<()>();
        let mut stream = produce(|out| async move {
            let _alive = alive;
            out.send(()).await?;
            std::future::pending().await
        });
        stream.next().await.unwrap().unwrap();
        drop(stream);
        assert!(stopped.await.is_err());
    }
}
