//! `BY glob [LIMIT count]`. With it, a command answers with a pair for each group: its key, and the usual reply for it.

use bitshard_query::{By, breakdown::Grouped};
use bytes::Bytes;

use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

#[derive(Default)]
pub struct ByOptions {
    glob: Option<Bytes>,
    limit: u32,
}

impl ByOptions {
    /// Takes the value of BY or LIMIT. Any other option is a syntax error.
    pub fn read(&mut self, option: &[u8], args: &mut Args) -> Result<(), ErrorReply> {
        match option {
            b"BY" if self.glob.is_none() => self.glob = Some(args.bytes()?),
            b"LIMIT" => self.limit = args.bounded("LIMIT", 1, u32::MAX.into())? as u32,
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Option<By>, ErrorReply> {
        if self.glob.is_none() && self.limit > 0 {
            return Err(ErrorReply::new("ERR LIMIT limits the groups of a breakdown, and needs BY"));
        }
        Ok(self.glob.map(|glob| By { glob, limit: self.limit }))
    }
}

pub fn reply<R: Grouped>(mut response: R, is_broken_down: bool, shape: impl Fn(R) -> Value) -> Value {
    if !is_broken_down {
        return shape(response);
    }
    Value::array(response.take_groups().0.into_iter().map(|(key, group)| Value::Array(vec![key.into(), shape(group)])))
}
