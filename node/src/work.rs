//! Keeping long computations off the threads that serve small commands.

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::{Stream, stream};
use tokio::sync::oneshot;

/// Work that reads fewer bytes than this takes less time than handing it to another thread.
pub const LIGHT_BYTES: usize = 256 << 10;

/// Runs `work` on the evaluator's pool if it is heavy, and otherwise here.
pub async fn compute<T: Send + 'static>(is_heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if !is_heavy {
        return work();
    }
    let (sender, result) = oneshot::channel();
    rayon::spawn(move || {
        if !sender.is_closed() {
            let _ = sender.send(work());
        }
    });
    result.await.expect("a panic on the pool ends the process")
}

/// An iterator's items, each computed when it is asked for.
pub fn compute_each<I>(is_heavy: bool, items: I) -> impl Stream<Item = I::Item> + Send
where
    I: Iterator<Item: Send + 'static> + Send + 'static,
{
    stream::unfold(items, move |mut items| compute(is_heavy, move || items.next().map(|item| (item, items))))
}

/// Runs `work`, which borrows and so cannot move. If it is heavy, this thread's other tasks move instead.
pub fn in_place<T>(is_heavy: bool, work: impl FnOnce() -> T) -> T {
    if is_heavy { tokio::task::block_in_place(work) } else { work() }
}

/// In Unix milliseconds.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
