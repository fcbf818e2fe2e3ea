//! The scripts that a router knows, by the SHA-1 of their source. The least used go first, and clients send them again.

use std::sync::{Arc, Mutex};

use bitshard_core::within;
use lru::LruCache;
use sha1_smol::{Digest, Sha1};

use crate::resp::{
    args::ErrorReply,
    limits::{CACHED_SCRIPT_BYTES, SCRIPT_BYTES},
};

/// Redis's other flags are for states that a router does not have, or allow what is always allowed here.
const IDLE_FLAGS: [&[u8]; 4] = [b"allow-oom", b"allow-stale", b"no-cluster", b"allow-cross-slot-keys"];

pub struct Script {
    pub digest: Digest,
    /// Without its `#!lua` line, but with that line's end.
    pub code: Vec<u8>,
    /// Whether that line lacks the flag `no-writes`, if there is such a line.
    pub declares_writes: Option<bool>,
}

impl Script {
    pub fn new(source: &[u8]) -> Result<Self, ErrorReply> {
        within("a script's length", source.len(), SCRIPT_BYTES)?;
        let (code, declares_writes) = if source.starts_with(b"#!") {
            let end =
                source.iter().position(|&byte| byte == b'\n').ok_or(ErrorReply::new("ERR Invalid script shebang"))?;
            (&source[end..], Some(declares_writes(&source[..end])?))
        } else {
            (source, None)
        };
        Ok(Self { digest: Sha1::from(source).digest(), code: code.to_vec(), declares_writes })
    }

    fn bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 256;
        self.code.len() + ENTRY_BYTES
    }
}

fn declares_writes(first_line: &[u8]) -> Result<bool, ErrorReply> {
    let mut words = first_line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    if let Some(engine) = words.next().filter(|&engine| engine != b"#!lua") {
        return Err(ErrorReply::quoting("ERR Unexpected engine in script shebang: ", engine, ""));
    }
    let mut writes = true;
    for option in words {
        let unknown = || ErrorReply::quoting("ERR Unknown lua shebang option: ", option, "");
        for flag in option.strip_prefix(b"flags=").ok_or_else(unknown)?.split(|&byte| byte == b',') {
            match flag {
                b"no-writes" => writes = false,
                _ if flag.is_empty() || IDLE_FLAGS.contains(&flag) => {}
                _ => return Err(ErrorReply::quoting("ERR Unexpected flag in script shebang: ", flag, "")),
            }
        }
    }
    Ok(writes)
}

#[derive(Default)]
pub struct Cache(Mutex<Kept>);

struct Kept {
    scripts: LruCache<Digest, Arc<Script>>,
    bytes: usize,
}

impl Default for Kept {
    fn default() -> Self {
        Self { scripts: LruCache::unbounded(), bytes: 0 }
    }
}

impl Cache {
    pub fn keep(&self, script: Script) -> Arc<Script> {
        let (mut kept, script) = (self.0.lock().expect("no holder panics"), Arc::new(script));
        kept.bytes += script.bytes();
        kept.bytes -= kept.scripts.put(script.digest, script.clone()).map_or(0, |old| old.bytes());
        while kept.bytes > CACHED_SCRIPT_BYTES {
            kept.bytes -= kept.scripts.pop_lru().map_or(0, |(_, old)| old.bytes());
        }
        script
    }

    /// Takes the digest as 40 hexadecimal digits.
    pub fn find(&self, digits: &[u8]) -> Option<Arc<Script>> {
        let digits = str::from_utf8(digits).ok().filter(|_| digits.iter().all(u8::is_ascii_hexdigit))?;
        self.0.lock().expect("no holder panics").scripts.get(&digits.parse::<Digest>().ok()?).cloned()
    }

    pub fn remove(&self, script: &Script) {
        let mut kept = self.0.lock().expect("no holder panics");
        kept.bytes -= kept.scripts.pop(&script.digest).map_or(0, |old| old.bytes());
    }

    pub fn clear(&self) {
        *self.0.lock().expect("no holder panics") = Kept::default();
    }

    pub fn len(&self) -> usize {
        self.0.lock().expect("no holder panics").scripts.len()
    }
}
