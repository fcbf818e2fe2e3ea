//! Turns the dispatcher's replies into the parts of responses.

use bitshard_core::{
    Kind,
    request::{FromReply, Reply},
};
use bitshard_proto::v1;
pub use bitshard_query::breakdown::name;
use bytes::Bytes;

use super::Finish;

/// Takes the reply as the type that `respond` asks for.
pub fn respond<T: FromReply, R>(respond: impl FnOnce(T) -> R + Send + 'static) -> impl Finish<R> {
    |reply: Reply| Ok(respond(reply.expect()?))
}

pub fn kind(kind: Kind) -> v1::Kind {
    match kind {
        Kind::Bitmap => v1::Kind::Bitmap,
        Kind::Dictionary => v1::Kind::Dictionary,
        Kind::Numbers => v1::Kind::Numbers,
    }
}

pub fn names(names: impl IntoIterator<Item = Bytes>) -> Vec<v1::Name> {
    names.into_iter().map(Some).map(name).collect()
}

/// Returns the keys that are UTF-8, and the others.
pub fn split_keys(keys: Vec<Bytes>) -> (Vec<String>, Vec<Bytes>) {
    let (mut texts, mut binaries) = (Vec::with_capacity(keys.len()), Vec::new());
    for key in keys {
        match String::from_utf8(key.into()) {
            Ok(text) => texts.push(text),
            Err(error) => binaries.push(error.into_bytes().into()),
        }
    }
    (texts, binaries)
}
