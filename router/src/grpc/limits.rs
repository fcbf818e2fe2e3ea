//! The limits of this frontend alone. `bitshard_core::limits` has those of the commands behind it.

use std::time::Duration;

/// The largest message from a client.
pub const REQUEST_BYTES: usize = 16 << 20;
/// The largest health check, which anybody may send.
pub const HEALTH_REQUEST_BYTES: usize = 4 << 10;
/// The largest response. With a pipeline's framing it still fits the 4 MiB that clients accept by default.
pub const RESPONSE_BYTES: usize = 4_000_000;
/// The most items that a command may ask to get back. That many integers always fit a response, so a write is never
/// applied and then left unanswered.
pub const RESPONSE_ITEMS: usize = 250_000;
/// What a stream's messages are filled to.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// The most that all streams together may hold of values that are still arriving.
pub const HELD_BYTES: usize = 4 << 30;

/// The most commands or restored keys that go to the dispatcher together.
pub const GROUP_COMMANDS: usize = 2048;
/// The most commands with a large response among them.
pub const GROUP_LARGE_READS: usize = 16;
/// The most commands of a transaction, which cannot be split into groups.
pub const TRANSACTION_COMMANDS: usize = 100_000;
/// The most commands with a large response among them.
pub const TRANSACTION_LARGE_READS: usize = 128;
/// How many requests of one ingest stream are applied at once.
pub const INGESTS_IN_FLIGHT: usize = 8;

/// The most calls in progress on one connection. A client queues any further ones.
pub const CALLS_PER_CONNECTION: u32 = 1024;
/// What a client may send ahead of the router's reading.
pub const UNREAD_BYTES_PER_CONNECTION: u32 = 128 << 20;
/// After this a client is asked to connect again, which spreads clients over routers that have started since.
pub const CONNECTION_AGE: Duration = Duration::from_secs(300);
pub const TLS_HANDSHAKE: Duration = Duration::from_secs(10);
/// How long a connection may send nothing. A live client answers pings, however idle it is.
pub const SILENCE: Duration = Duration::from_secs(60);
/// How long a client may leave a stream's next message unread, or a value half sent.
pub const STALL: Duration = Duration::from_secs(120);
/// How long calls may go on after the router was told to stop.
pub const DRAIN: Duration = Duration::from_secs(10);
