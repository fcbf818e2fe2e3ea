//! Deadlines, in the four ways that Redis writes them.

use bitshard_core::{
    Expiry,
    command::{Expire, Inspect, Persist},
    parse_integer,
};
use bytes::Bytes;

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply, Keyword, NOT_AN_INTEGER, SYNTAX},
    value::Value,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Unit {
    ms: i64,
    is_absolute: bool,
}

pub const SECONDS: Unit = Unit { ms: 1000, is_absolute: false };
pub const MILLISECONDS: Unit = Unit { ms: 1, is_absolute: false };
pub const UNIX_SECONDS: Unit = Unit { ms: 1000, is_absolute: true };
pub const UNIX_MILLISECONDS: Unit = Unit { ms: 1, is_absolute: true };

impl Unit {
    pub fn named(option: &[u8]) -> Option<Self> {
        match option {
            b"EX" => Some(SECONDS),
            b"PX" => Some(MILLISECONDS),
            b"EXAT" => Some(UNIX_SECONDS),
            b"PXAT" => Some(UNIX_MILLISECONDS),
            _ => None,
        }
    }

    /// Reads the deadline of a new value, whose amount must be positive.
    pub fn lifetime(self, cx: &Context, amount: &[u8]) -> Result<Expiry, ErrorReply> {
        match parse_integer(amount).ok_or(NOT_AN_INTEGER)? {
            ..=0 => Err(invalid_time(cx)),
            amount => self.expiry(cx, amount),
        }
    }

    /// Refuses a deadline that does not fit 64 bits of milliseconds.
    fn expiry(self, cx: &Context, amount: i64) -> Result<Expiry, ErrorReply> {
        let clock = &cx.server.frontend.dispatcher.environment().clock;
        let fits = |ms: i64| ms < i64::MAX / 2 || ms.checked_add_unsigned(clock.now().0).is_some();
        match amount.checked_mul(self.ms) {
            Some(ms) if self.is_absolute => Ok(Expiry::AtUnixMs(ms)),
            Some(ms) if fits(ms) => Ok(Expiry::AfterMs(ms)),
            _ => Err(invalid_time(cx)),
        }
    }
}

/// What the options of SET and its like say of the deadline. An option may be repeated, and then the last one counts.
#[derive(Default)]
pub enum Lifetime {
    #[default]
    Unsaid,
    /// KEEPTTL or PERSIST.
    Chosen(Expiry),
    Amount(Unit, Bytes),
}

impl Lifetime {
    pub fn choose(&mut self, expiry: Expiry) -> Result<(), ErrorReply> {
        if matches!(self, Self::Amount(..)) {
            return Err(SYNTAX);
        }
        *self = Self::Chosen(expiry);
        Ok(())
    }

    /// Takes the amount of an option such as EX. Any other word is a syntax error.
    pub fn take(&mut self, option: &[u8], args: &mut Args) -> Result<(), ErrorReply> {
        let fits =
            |unit: &Unit| matches!(self, Self::Unsaid) || matches!(self, Self::Amount(earlier, _) if earlier == unit);
        *self = Self::Amount(Unit::named(option).filter(fits).ok_or(SYNTAX)?, args.bytes()?);
        Ok(())
    }

    pub fn expiry(self, cx: &Context) -> Result<Option<Expiry>, ErrorReply> {
        match self {
            Self::Unsaid => Ok(None),
            Self::Chosen(expiry) => Ok(Some(expiry)),
            Self::Amount(unit, amount) => unit.lifetime(cx, &amount).map(Some),
        }
    }
}

fn invalid_time(cx: &Context) -> ErrorReply {
    format!("ERR invalid expire time in '{}' command", cx.definition.name).into()
}

pub fn set(cx: &mut Context, args: &mut Args, unit: Unit) -> Planned {
    let (key, amount) = (args.bytes()?, parse_integer(args.slice()?));
    let mut expire = Expire::default();
    while let Ok(option) = args.slice() {
        match Keyword::of(option).get() {
            b"NX" => expire.if_none = true,
            b"XX" => expire.if_some = true,
            b"GT" => expire.if_later = true,
            b"LT" => expire.if_earlier = true,
            _ => return Err(ErrorReply::quoting("ERR Unsupported option ", option, "")),
        }
    }
    if expire.if_none && (expire.if_some || expire.if_later || expire.if_earlier) {
        return Err(ErrorReply::new("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if expire.if_later && expire.if_earlier {
        return Err(ErrorReply::new("ERR GT and LT options at the same time are not compatible"));
    }
    expire.expiry = unit.expiry(cx, amount.ok_or(NOT_AN_INTEGER)?)?;
    Plan::ask(cx.on(key, expire))
}

pub fn get(cx: &mut Context, args: &mut Args, unit: Unit) -> Planned {
    let request = cx.on(args.bytes()?, if unit.is_absolute { Inspect::Deadline } else { Inspect::Ttl });
    if unit.ms == 1 {
        return Plan::ask(request);
    }
    // A negative reply says that the key is missing or has no deadline.
    Plan::shaped(request, |ms: i64| u64::try_from(ms).map_or(Value::Integer(ms), |ms| Value::from((ms + 500) / 1000)))
}

pub fn persist(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Persist))
}
