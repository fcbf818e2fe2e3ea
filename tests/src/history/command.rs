//! The commands of the mixed workload, how they are chosen, and their words in the Redis protocol.

use bytes::Bytes;
use fastrand::Rng;

use super::blob::Blob;

/// So few that most commands conflict. The last shares a slot with the first.
pub const KEYS: [&str; 7] = ["k0", "k1", "k2", "k3", "k4", "k5", "k{k0}"];
pub const KEYS_PATTERN: &str = "k*";
pub const DICTIONARY: &str = "users";
pub const NAMES: [&str; 4] = ["ann", "bob", "cy", "di"];
/// How many offsets a list asks for.
pub const PAGE: usize = 32;
/// Too large to travel with its command, so it is staged.
const LARGE_BYTES: usize = 66 << 10;
/// Its second step depends on its first, and only the model's one order can explain both replies.
const SCRIPT: &str = "local sum = redis.call('BITFIELD', ARGV[1], 'INCRBY', 'u8', 8, 1)
    if sum[1] % 2 == 1 then return {sum, redis.call('BITFIELD', ARGV[2], 'INCRBY', 'u8', 8, 1)} end
    return {sum, redis.call('BITOP', 'XOR', ARGV[2], ARGV[1], ARGV[2])}";

const STRIPE_BITS: usize = 1 << 18;

/// How much of the keys the workload uses.
///
/// Outside a MULTI, a read of a spread key takes each shard's share at its own instant. One machine can explain that only if
/// the writes that stay within a lane all use the same lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Writes stay within the first stripe, or span several.
    OneLane,
    /// Writes go to any stripe, and every read of bits is in a MULTI.
    AnyLane,
}

/// An index into [`KEYS`].
pub type Key = usize;
/// An index into [`NAMES`].
pub type Name = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Xor,
}

#[derive(Clone, Debug)]
pub enum Command {
    SetBit(Key, usize, bool),
    /// Adds one to the eight bits from this offset on.
    Increment(Key, usize),
    Set(Key, Blob),
    Get(Key),
    GetAndDelete(Key),
    /// Runs [`SCRIPT`], which may or may not be told its keys.
    Script {
        from: Key,
        to: Key,
        declares_keys: bool,
    },
    /// Exchanges the keys with those of a database that nothing else uses.
    Swap,
    /// In Unix milliseconds.
    ExpireAt(Key, i64),
    Delete(Vec<Key>),
    Exists(Vec<Key>),
    GetMany(Vec<Key>),
    SetMany {
        pairs: Vec<(Key, Blob)>,
        if_all_missing: bool,
    },
    Rename {
        from: Key,
        to: Key,
        replace: bool,
    },
    Copy {
        from: Key,
        to: Key,
        replace: bool,
    },
    BitOp(Operator, Key, Vec<Key>),
    /// A query for the offsets that are set in an odd number of the keys.
    List(Vec<Key>),
    /// A query for how many offsets are set in any of the keys. A report is such a query, with more outputs.
    Count(Vec<Key>),
    Mark(Key, Name),
    /// Also clears the name's bit in every key.
    Forget(Name),
    LookUpNames,
    Flush,
}

/// Returns three random bytes. Now and then many zeros follow, with a few bits in each stripe.
fn some_value(random: &mut Rng) -> Blob {
    let mut bytes = vec![0; if random.u8(..12) == 0 { LARGE_BYTES } else { 3 }];
    bytes.iter_mut().step_by(STRIPE_BITS / 8).for_each(|byte| *byte = random.u8(..4));
    random.fill(&mut bytes[..3]);
    Blob::new(&bytes)
}

/// Returns the offset of some stripe's first bit.
fn some_stripe(random: &mut Rng, reach: Reach) -> usize {
    if reach == Reach::AnyLane { random.usize(..3) * STRIPE_BITS } else { 0 }
}

/// Returns two or three different keys.
pub fn some_keys(random: &mut Rng) -> Vec<Key> {
    let mut keys: Vec<Key> = (0..KEYS.len()).collect();
    random.shuffle(&mut keys);
    keys.truncate(random.usize(2..=3));
    keys
}

impl Command {
    pub fn random_read(random: &mut Rng) -> Self {
        let keys = some_keys(random);
        match random.u8(..16) {
            0..4 => Self::Get(keys[0]),
            4..8 => Self::GetMany(keys),
            8 => Self::Exists(keys),
            9..14 => Self::List(keys),
            14 => Self::Count(keys),
            _ => Self::LookUpNames,
        }
    }

    /// Returns an increment that stays within a stripe, or now and then crosses an edge.
    pub fn random_increment(random: &mut Rng, reach: Reach) -> Self {
        let offset = if random.u8(..6) == 0 { STRIPE_BITS - 7 } else { some_stripe(random, reach) + 8 };
        Self::Increment(random.usize(..KEYS.len()), offset)
    }

    pub fn random_write(random: &mut Rng, reach: Reach) -> Self {
        let (keys, name, replace) = (some_keys(random), random.usize(..NAMES.len()), random.u8(..4) > 0);
        let (from, to) = (keys[0], keys[1]);
        match random.u8(..64) {
            0..6 => Self::SetBit(to, some_stripe(random, reach) + random.usize(..24), random.bool()),
            6..16 => Self::random_increment(random, reach),
            16..18 => Self::GetAndDelete(to),
            18..24 => Self::Set(to, some_value(random)),
            24..27 => Self::Delete(keys),
            27..41 => Self::SetMany {
                pairs: keys.into_iter().map(|key| (key, some_value(random))).collect(),
                if_all_missing: random.u8(..6) == 0,
            },
            41..46 => Self::Rename { from, to, replace },
            46..50 => Self::Copy { from, to, replace },
            50..56 => {
                let operator = [Operator::And, Operator::Or, Operator::Xor, Operator::Xor][random.usize(..4)];
                Self::BitOp(operator, to, some_keys(random))
            }
            56..61 => Self::Mark(to, name),
            61..63 => Self::Forget(name),
            _ => Self::Flush,
        }
    }

    pub fn random_script(random: &mut Rng) -> Self {
        let keys = some_keys(random);
        Self::Script { from: keys[0], to: keys[1], declares_keys: random.u8(..3) > 0 }
    }

    pub fn writes(&self) -> bool {
        use Command::*;
        !matches!(self, Get(_) | Exists(_) | GetMany(_) | List(_) | Count(_) | LookUpNames)
    }

    /// Returns the keys whose values the command's reply or effect depends on.
    pub fn keys(&self) -> Vec<Key> {
        use Command::*;
        match self {
            SetBit(key, ..)
            | Increment(key, _)
            | Set(key, _)
            | Get(key)
            | GetAndDelete(key)
            | ExpireAt(key, _)
            | Mark(key, _) => {
                vec![*key]
            }
            Delete(keys) | Exists(keys) | GetMany(keys) | List(keys) | Count(keys) | BitOp(_, _, keys) => keys.clone(),
            SetMany { pairs, .. } => pairs.iter().map(|(key, _)| *key).collect(),
            Rename { from, to, .. } | Copy { from, to, .. } | Script { from, to, .. } => vec![*from, *to],
            Forget(_) | LookUpNames | Flush | Swap => Vec::new(),
        }
    }

    pub fn words(&self) -> Vec<Bytes> {
        let named = |keys: &[Key]| keys.iter().map(|&key| KEYS[key]).collect::<Vec<_>>().join(" ");
        let quoted = |keys: &[Key], between| {
            keys.iter().map(|&key| format!("\"{}\"", KEYS[key])).collect::<Vec<_>>().join(between)
        };
        let with_values = |name: &'static str, pairs: &[(Key, Blob)]| {
            let pairs = pairs.iter().flat_map(|(key, value)| [KEYS[*key].into(), value.bytes()]);
            [name.into()].into_iter().chain(pairs).collect()
        };
        let line = match self {
            Self::Set(key, value) => return with_values("SET", &[(*key, value.clone())]),
            Self::SetMany { pairs, if_all_missing } => {
                return with_values(if *if_all_missing { "MSETNX" } else { "MSET" }, pairs);
            }
            Self::SetBit(key, offset, bit) => format!("SETBIT {} {offset} {}", KEYS[*key], u8::from(*bit)),
            Self::Increment(key, offset) => format!("BITFIELD {} INCRBY u8 {offset} 1", KEYS[*key]),
            Self::Get(key) => format!("GET {}", KEYS[*key]),
            Self::GetAndDelete(key) => format!("GETDEL {}", KEYS[*key]),
            Self::Script { from, to, declares_keys } => {
                let keys = [KEYS[*from], KEYS[*to]];
                let declared = if *declares_keys { &["2", keys[0], keys[1]][..] } else { &["0"] };
                return ["EVAL", SCRIPT].iter().chain(declared).chain(&keys).map(|&word| word.into()).collect();
            }
            Self::Swap => "SWAPDB 0 1".into(),
            Self::ExpireAt(key, time) => format!("PEXPIREAT {} {time}", KEYS[*key]),
            Self::Delete(keys) => format!("DEL {}", named(keys)),
            Self::Exists(keys) => format!("EXISTS {}", named(keys)),
            Self::GetMany(keys) => format!("MGET {}", named(keys)),
            Self::Rename { from, to, replace } => {
                format!("RENAME{} {}", if *replace { "" } else { "NX" }, named(&[*from, *to]))
            }
            Self::Copy { from, to, replace } => {
                format!("COPY {} {}", named(&[*from, *to]), if *replace { "REPLACE" } else { "" })
            }
            Self::BitOp(operator, to, keys) => format!("BITOP {operator:?} {} {}", KEYS[*to], named(keys)),
            Self::List(keys) => format!("BITQUERY LIST {} LIMIT {PAGE}", quoted(keys, "^")),
            Self::Count(keys) => format!("BITQUERY COUNT {}", quoted(keys, "|")),
            Self::Mark(key, name) => format!("BITDICT MARK {DICTIONARY} {} 1 {}", KEYS[*key], NAMES[*name]),
            Self::Forget(name) => format!("BITDICT FORGET {DICTIONARY} CLEAR {KEYS_PATTERN} NAMES {}", NAMES[*name]),
            Self::LookUpNames => format!("BITDICT LOOKUP {DICTIONARY} {}", NAMES.join(" ")),
            Self::Flush => "FLUSHALL".into(),
        };
        line.split_whitespace().map(|word| word.to_owned().into()).collect()
    }
}
