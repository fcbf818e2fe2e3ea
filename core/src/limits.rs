//! The limits that routers and nodes must agree on. `docs/limits.md` lists them all.

use std::time::Duration;

/// Databases are numbered from 0 to one below this.
pub const DATABASES: u32 = 16;
/// The longest value, as in Redis.
pub const VALUE_BYTES: usize = 512 << 20;
/// The longest key.
pub const KEY_BYTES: usize = 64 << 10;
/// The longest name in a dictionary.
pub const NAME_BYTES: usize = 1024;
/// The most dictionaries that a key remembers, or that the answer to a query names.
pub const KEY_DICTIONARIES: usize = 16;
/// The longest `request_id`.
pub const REQUEST_ID_BYTES: usize = 128;
/// How long a write's `request_id` is remembered.
pub const REQUEST_ID_LIFETIME: Duration = Duration::from_secs(600);
/// The most offsets, names or fields in one command or one reply.
pub const ITEMS: usize = 1 << 20;
/// The most operands of one BITOP or query.
pub const OPERANDS: usize = 16_384;
/// The most steps that a query or report may compile to.
pub const PROGRAM_STEPS: usize = 250_000;
/// The largest shard batch: one command, or a transaction's commands for one shard. Large values are staged, and do
/// not count.
pub const SHARD_BATCH_BYTES: usize = 48 << 20;
/// The largest message between routers and nodes: room for one dense chunk of every operand.
pub const MESSAGE_BYTES: usize = 160 << 20;
/// A value above this size travels apart from its command, so that it holds up no other command.
pub const INLINE_VALUE_BYTES: usize = 64 << 10;
/// The size of the pieces that everything large travels in.
pub const PIECE_BYTES: usize = 1 << 20;
/// How long a transaction may hold its locks.
pub const TRANSACTION_TIME: Duration = Duration::from_secs(300);
/// The longest version of a key that a client may give back.
pub const VERSION_BYTES: usize = 64;
/// The most shards in a cluster.
pub const SHARDS: usize = 256;
/// The most prefixes of spread keys, in all databases together.
pub const SPREAD_PREFIXES: usize = 256;
/// The longest of those prefixes.
pub const PREFIX_BYTES: usize = 1024;
/// The most values that BITNUM TOP gives.
pub const TOP_VALUES: usize = 100_000;
/// The most percentiles of one BITNUM STATS.
pub const PERCENTILES: usize = 101;
/// The most globs of one query, in `keys(…)` and BY together.
pub const GLOBS: usize = 64;
/// The most keys that one of those may match.
pub const MATCHES: usize = 10_000;
/// The most keys of a sorted list, and the most bytes that they may have together.
pub const SORTED_KEYS: usize = 1000;
pub const SORTED_KEY_BYTES: usize = 2 << 20;
