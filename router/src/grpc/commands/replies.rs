//! Turns the dispatcher's replies into the parts of responses.

use bitshard_core::{
    Kind,
    request::{FromReply, Reply},
};
use bitshard_proto::v1::{self, name::Form};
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
    }
}

fn form(bytes: Bytes) -> Form {
    String::from_utf8(bytes.into()).map_or_else(|error| Form::Binary(error.into_bytes().into()), Form::Text)
}

pub fn name(name: Option<Bytes>) -> v1::Name {
    v1::Name { form: name.map(form) }
}

pub fn names(names: impl IntoIterator<Item = Bytes>) -> Vec<v1::Name> {
    names.into_iter().map(Some).map(name).collect()
}

/// Returns the keys that are UTF-8, and the others.
pub fn split_keys(keys: Vec<Bytes>) -> (Vec<String>, Vec<Bytes>) {
    let (mut texts, mut binaries) = (Vec::with_capacity(keys.len()), Vec::new());
    for key in keys {
        match form(key) {
            Form::Text(text) => texts.push(text),
            Form::Binary(binary) => binaries.push(binary),
        }
    }
    (texts, binaries)
}
