//! What one Redis client may cost a router. `docs/limits.md` lists these with the rest.

use std::time::Duration;

use bitshard_core::limits::{ITEMS, VALUE_BYTES};

/// The limits that depend on whether a client has shown a token.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most arguments of one command, its name included.
    pub arguments: usize,
    pub argument_bytes: usize,
    /// With this much of its replies unsent, none of a client's commands run until it reads.
    pub unread_bytes: usize,
    /// Whether these are the limits of a client that has shown no token. Redis has its own error texts for those.
    pub is_stranger: bool,
}

impl Limits {
    pub const STRANGER: Self =
        Self { arguments: 10, argument_bytes: 16 << 10, unread_bytes: 64 << 10, is_stranger: true };
    pub const AUTHENTICATED: Self =
        Self { arguments: 2 * ITEMS, argument_bytes: VALUE_BYTES, unread_bytes: 64 << 20, is_stranger: false };
}

/// The longest inline command.
pub const INLINE_BYTES: usize = 64 << 10;
/// The longest command: room for a SET that compares one of the largest values with another.
pub const COMMAND_BYTES: usize = 2 * VALUE_BYTES + (1 << 20);
/// The most commands between MULTI and EXEC.
pub const TRANSACTION_COMMANDS: usize = 1 << 20;
/// The most that they may take, with their queries compiled.
pub const TRANSACTION_BYTES: usize = COMMAND_BYTES;
/// The most that the keys which one client watches may take.
pub const WATCHED_BYTES: usize = 32 << 20;
/// The longest name or library version that a client may give itself.
pub const LABEL_BYTES: usize = 1024;
/// The longest value that LCS compares.
pub const LCS_BYTES: usize = 1 << 20;
pub const SLOW_LOG_ENTRIES: usize = 128;

/// The longest script. Nothing can stop Lua's compiler, whose time can grow with the square of this.
pub const SCRIPT_BYTES: usize = 128 << 10;
/// The most that a router keeps of all scripts.
pub const CACHED_SCRIPT_BYTES: usize = 64 << 20;
/// How many scripts a router runs at once. Others wait.
pub const RUNNING_SCRIPTS: usize = 128;
/// How deeply the tables that a script returns may nest.
pub const SCRIPT_REPLY_DEPTH: usize = 128;

/// A group ends at any of these three, and the commands that follow wait for the next.
pub const GROUP_COMMANDS: usize = 4096;
pub const GROUP_BYTES: usize = 1 << 20;
/// Commands that are short to send, but may be long to compile or to answer.
pub const GROUP_COSTLY_COMMANDS: usize = 16;
/// How much is read from a client beyond the commands that are running.
pub const READ_AHEAD_BYTES: usize = 256 << 10;

/// How long a client may take over its TLS handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may stay without a token, where one is needed.
pub const AUTH_TIMEOUT: Duration = Duration::from_secs(60);
/// A client is dropped if it reads nothing for this long, while it is over `unread_bytes` or is being closed.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a router that is stopping waits for its clients' last replies.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
