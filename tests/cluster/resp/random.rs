//! Random Redis commands: on a few keys, around the edges of chunks, and now and then malformed.
//!
//! No answer may depend on the clock, so a deadline is either past or far off, and no two are close together.

use fastrand::Rng;

pub type Command = Vec<Vec<u8>>;

/// Some share a slot, and the others are spread over the shards.
const KEYS: &[&str] = &["a", "b", "c", "d", "e", "f", "{t}a", "{t}b", "{t}c"];
const EDGES: &[i64] = &[0, 0, 64, 4096, 65_536, 65_536, 131_072, 262_144];
/// Stripes 64 and 65 are in the same lanes as the first two.
const STRIPE_EDGES: &[i64] = &[0, 1 << 18, 1 << 18, 2 << 18, 3 << 18, 5 << 18, 64 << 18, 65 << 18];
const JUNK: &[&str] = &[
    "",
    "x",
    "-1",
    "0",
    "+1",
    "01",
    "-0",
    "1.5",
    "#",
    "BIT",
    "NX",
    "GET",
    "9223372036854775807",
    "9223372036854775808",
];
/// Values that are used again and again, so that conditions are met, with their digests.
const WORDS: &[(&str, &str)] = &[("abc", "78af5f94892f3950"), ("plum", "3de0acf5d9716562"), ("", "2d06800538d394c2")];

pub struct Random(pub Rng, pub Variety);

#[derive(Clone, Copy, PartialEq)]
pub enum Variety {
    Chunks,
    /// Offsets are around the edges of stripes instead.
    Stripes,
    /// With the commands that Redis lacks too.
    StripesAndOwnCommands,
}

impl Random {
    /// A command whose reply must be Redis's to the byte.
    pub fn command(&mut self) -> Command {
        let (key, other) = (self.pick(KEYS), self.pick(KEYS));
        let line = match self.0.u32(0..if self.1 == Variety::StripesAndOwnCommands { 76 } else { 60 }) {
            60.. => self.own_command(key, other),
            48..60 => self.string_command(key, other),
            0..=5 => format!("SETBIT {key} {} {}", self.offset(), self.pick(&["0", "1", "1"])),
            6 => format!("GETBIT {key} {}", self.offset()),
            7..=9 => format!("BITCOUNT {key} {}", self.range()),
            10..=12 => format!("BITPOS {key} {} {}", self.0.u8(0..2), self.range()),
            13..=17 => format!("BITFIELD {key} {}", self.some(4, Self::field)),
            18 => format!("BITFIELD_RO {key} {}", self.some(1, Self::field)),
            19..=23 => {
                let op = self.pick(&["AND", "OR", "XOR", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE"]);
                let more = self.some(if op == "NOT" { 0 } else { 3 }, |random| random.pick(KEYS).to_owned());
                format!("BITOP {op} {key} {other} {more}")
            }
            24..=25 => format!("{} {key}", self.pick(&["GET", "GET", "STRLEN", "TYPE", "PERSIST"])),
            26..=28 => format!("SET {key} VALUE {}", self.set_options()),
            29 => format!("GETRANGE {key} {} {}", self.index(8), self.index(8)),
            30..=31 => format!("SETRANGE {key} {} VALUE", self.offset() / 8),
            32 => format!("{} {key} VALUE", self.pick(&["APPEND", "APPEND", "SETNX", "GETSET"])),
            33 => format!("{} {key} {other}", self.pick(&["DEL", "UNLINK", "EXISTS"])),
            34 => format!("{} {key} {other}", self.pick(&["RENAME", "RENAMENX"])),
            35 => format!("COPY {key} {other} {}", self.pick(&["", "REPLACE", "DB 1", "DB 0 REPLACE"])),
            36..=37 => {
                let unit = self.0.usize(0..4);
                let options = self.some(2, |random| random.pick(&["NX", "XX", "GT", "LT"]).to_owned());
                format!("{} {key} {} {options}", ["EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"][unit], self.time(unit))
            }
            38 => {
                let unit = self.0.usize(0..2);
                format!("{} {key} {} VALUE", ["SETEX", "PSETEX"][unit], self.time(unit))
            }
            39 => format!("SET {key} {}", self.amount()),
            40 => format!("{} {key}", self.pick(&["INCR", "DECR"])),
            41..=42 => format!("{} {key} {}", self.pick(&["INCRBY", "DECRBY"]), self.amount()),
            43 => format!("MGET {key} {other}"),
            44..=45 => format!("{} {key} VALUE {other} VALUE", self.pick(&["MSET", "MSETNX"])),
            46 => format!("WATCH {key} {other}"),
            _ => {
                self.pick(&["SELECT 0", "SELECT 0", "SELECT 1", "DBSIZE", "PING", "ECHO VALUE", "NOTHING VALUE"]).into()
            }
        };
        let mut command: Command = line.split_whitespace().map(|word| self.expand(word)).collect();
        if self.0.u8(0..8) == 0 {
            self.damage(&mut command);
        }
        if self.0.u8(0..8) == 0 { self.in_a_script(command) } else { command }
    }

    /// Has a script run a command twice, with or without a declared key, and perhaps fail after that.
    fn in_a_script(&mut self, command: Command) -> Command {
        let script = self.pick(&[
            "return {redis.pcall(unpack(ARGV)), redis.pcall(unpack(ARGV))}",
            "redis.call(unpack(ARGV)) return redis.call('STRLEN', KEYS[1] or 'a')",
            "redis.setresp(3) local reply = redis.call(unpack(ARGV)) return reply",
            "redis.pcall(unpack(ARGV)) error('after the call')",
        ]);
        let keys = self.pick(&[&["0"][..], &["1", "b"], &["2", "a", "{t}a"]]);
        let start = [self.pick(&["EVAL", "EVAL", "EVAL", "EVAL_RO"]), script];
        start.iter().chain(keys).map(|&word| word.into()).chain(command).collect()
    }

    fn string_command(&mut self, key: &str, other: &str) -> String {
        let unit = self.0.usize(0..4);
        let deadline = format!("{} {}", ["EX", "PX", "EXAT", "PXAT"][unit], self.time(unit));
        match self.0.u8(..12) {
            0 => format!("{} {key}", self.pick(&["GETDEL", "DIGEST", "DIGEST", "TOUCH"])),
            1 => format!("GETEX {key} {}", self.pick(&["", "PERSIST", &deadline, &deadline])),
            2 => format!("DELEX {key} {} VALUE", self.pick(&["IFEQ", "IFNE"])),
            3 => format!("DELEX {key} {} {}", self.pick(&["IFDEQ", "IFDNE"]), self.pick(WORDS).1),
            4 => {
                let options = [self.pick(&["", "NX", "XX"]), self.pick(&["", "KEEPTTL", &deadline])];
                format!("MSETEX 2 {key} VALUE {other} VALUE {}", options.join(" "))
            }
            5 => format!("MOVE {key} {}", self.0.u8(..2)),
            6 => format!("SUBSTR {key} {} {}", self.index(8), self.index(8)),
            7 | 8 => format!("INCRBYFLOAT {} {}", self.pick(&["n", "n", key]), self.decimal()),
            _ => {
                let is_float = self.0.bool();
                let [by, least, most] =
                    [(); 3].map(|()| if is_float { self.decimal() } else { self.amount().to_string() });
                let (least, most) = (format!("LBOUND {least}"), format!("UBOUND {most}"));
                let options = [
                    self.pick(&["", &least]),
                    self.pick(&["", &most]),
                    self.pick(&["", "SATURATE"]),
                    self.pick(&["", "PERSIST", &deadline]),
                    self.pick(&["", "", "ENX"]),
                ];
                let (key, kind) = if is_float { ("n", "BYFLOAT") } else { ("i", "BYINT") };
                format!("INCREX {key} {kind} {by} {}", options.join(" "))
            }
        }
    }

    fn decimal(&mut self) -> String {
        format!("{}.{}e{}", self.amount(), self.0.u32(..), self.0.i32(-30..3))
    }

    fn own_command(&mut self, key: &str, other: &str) -> String {
        let (offsets, bit) =
            (self.offset().to_string() + " " + &self.some(4, |random| random.offset().to_string()), self.0.u8(..2));
        let operator = self.pick(&["|", "&", "^", "&~", "|~"]);
        let expression = format!("\"{key}\"{operator}(\"{other}\"^\"{}\")", self.pick(KEYS));
        match self.0.u8(..12) {
            0 => format!("GETBITS {key} {offsets}"),
            1 => format!("SETBITS {key} {bit} {offsets}"),
            2 => format!("SETBITRANGE {key} {bit} {} {}", self.offset(), self.offset()),
            3 | 4 => {
                let (start, end, zeros) = (self.index(1), self.index(1), self.pick(&["", "ZEROS"]));
                format!("BITRANGEINTARRAY {key} {start} {end} BIT LIMIT {} {zeros}", self.pick(&[1, 5, 300]))
            }
            5 => format!("BITCLAIM {key} LIMIT {} COUNT {}", self.offset(), self.pick(&[1, 3, 80])),
            6 | 7 => format!("BITQUERY COUNT {expression}"),
            8 => format!("BITQUERY LIST {expression} START {} LIMIT 20", self.offset()),
            9 => format!("BITQUERY STORE {} {expression}", self.pick(KEYS)),
            10 => format!("BITDICT MARK {} {key} {bit} ann bob", self.pick(&["users", "users", "f"])),
            _ => {
                self.pick(&["BITDICT OF a", "BITDICT OF b", "BITDICT FORGET users CLEAR * NAMES bob", "FLUSHDB"]).into()
            }
        }
    }

    /// Commands that set two values of few letters, and compare them.
    pub fn comparison(&mut self) -> [Command; 2] {
        let [first, second] =
            [(); 2].map(|()| (0..self.0.usize(1..200)).map(|_| self.0.char('a'..'e')).collect::<String>());
        let options = self.pick(&["", "LEN", "IDX", "IDX MINMATCHLEN 2 WITHMATCHLEN"]);
        [format!("MSET x {first} y {second}"), format!("LCS x y {options}")]
            .map(|line| line.split_whitespace().map(Vec::from).collect())
    }

    /// A command whose reply may differ from Redis's in its order, or by the time between the two.
    pub fn inexact_command(&mut self) -> Command {
        let name = self.pick(&["KEYS", "TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME"]);
        let argument = self.pick(if name == "KEYS" { &["*", "?", "{t}*", "[a-c]", "*[^a]"] } else { KEYS });
        vec![name.into(), argument.into()]
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn some(&mut self, most: usize, make: impl Fn(&mut Self) -> String) -> String {
        (0..self.0.usize(0..=most)).map(|_| make(self) + " ").collect()
    }

    fn offset(&mut self) -> i64 {
        let spread = self.pick(&[2, 9, 70]);
        (self.pick(if self.1 == Variety::Chunks { EDGES } else { STRIPE_EDGES }) + self.0.i64(-spread..=spread)).abs()
    }

    fn index(&mut self, unit_bits: i64) -> i64 {
        let index = self.offset() / unit_bits;
        if self.0.u8(0..3) == 0 { -1 - index } else { index }
    }

    fn range(&mut self) -> String {
        match self.0.u8(0..7) {
            0 => String::new(),
            1 => self.index(8).to_string(),
            2..=3 => format!("{} {} {}", self.index(8), self.index(8), self.pick(&["", "BYTE"])),
            _ => format!("{} {} bit", self.index(1), self.index(1)),
        }
    }

    /// Never i64::MIN, on which Redis's own BITFIELD arithmetic overflows.
    fn amount(&mut self) -> i64 {
        self.0.i64(-i64::MAX..=i64::MAX) >> self.0.u32(0..64)
    }

    fn field(&mut self) -> String {
        let (sign, widest) = self.pick(&[("i", 64), ("u", 63)]);
        let any_width = self.0.i64(1..=widest);
        let bits = self.pick(&[1, 8, widest, any_width, any_width]);
        let offset =
            if self.0.u8(0..4) == 0 { format!("#{}", self.offset() / bits) } else { self.offset().to_string() };
        let amount = self.amount();
        match self.0.u8(0..7) {
            0..=1 => format!("GET {sign}{bits} {offset}"),
            2 => format!("SET {sign}{bits} {offset} {amount}"),
            3..=4 => format!("INCRBY {sign}{bits} {offset} {amount}"),
            _ => format!("OVERFLOW {}", self.pick(&["WRAP", "SAT", "fail"])),
        }
    }

    fn set_options(&mut self) -> String {
        let digest = self.pick(WORDS).1;
        let (same, other) = (format!("IFDEQ {digest}"), format!("IFDNE {digest}"));
        let condition = self.pick(&["", "", "NX", "XX", "IFEQ VALUE", "IFNE VALUE", &same, &other]);
        let unit = self.0.usize(0..4);
        let deadline = format!("{} {}", ["EX", "PX", "EXAT", "PXAT"][unit], self.time(unit));
        let mut options = [condition, self.pick(&["", "GET"]), self.pick(&["", "", "KEEPTTL", &deadline])];
        self.0.shuffle(&mut options);
        options.join(" ")
    }

    /// In seconds, milliseconds, Unix seconds or Unix milliseconds.
    fn time(&mut self, unit: usize) -> i64 {
        let far = self.0.i64(10_000_000..90_000_000) * 1000;
        let past = if unit < 2 { -5 } else { 1000 };
        self.pick(&[far, far, far, past]) * if unit % 2 == 1 { 1000 } else { 1 }
    }

    fn expand(&mut self, word: &str) -> Vec<u8> {
        if word != "VALUE" {
            return word.into();
        }
        let mut value = vec![self.pick(&[0, 0xff]); self.pick(&[1, 9, 8191, 8192, 8193, 70_000])];
        match self.0.u8(0..5) {
            0..=2 => return self.pick(WORDS).0.into(),
            3 => self.0.fill(&mut value),
            _ => {}
        }
        value
    }

    fn damage(&mut self, command: &mut Command) {
        // The few differences in SET's conditions are on purpose, and have a case of their own.
        if command.iter().any(|word| word.starts_with(b"IF")) {
            return;
        }
        for _ in 0..self.0.u8(1..=2) {
            let (at, junk) = (self.0.usize(1..=command.len()), self.pick(JUNK).into());
            match self.0.u8(0..3) {
                0 if at < command.len() => command[at] = junk,
                1 if at < command.len() => command.truncate(at),
                _ => command.push(junk),
            }
        }
    }
}
