//! Asking which dictionaries some keys remember, in order to warn before unrelated users are mixed.

use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_proto::v1::{
    Command, Encoding, KeyDictionariesRequest, Name, PipelineRequest, bitmaps_client::BitmapsClient, command::Request,
    command_result::Response, name::Form,
};
use bitshard_query::quote;
use futures_util::{TryStreamExt, stream};

use super::Connection;

/// Returns each key's dictionaries, written as in an expression. The list is empty for a key of raw offsets, and absent
/// for one with no bits.
///
/// A cluster below feature level 2 cannot tell, and no work may fail for want of a warning. So after any error, the
/// keys count as having no bits.
pub async fn id_spaces(
    api: &mut BitmapsClient<Connection>,
    database: u32,
    keys: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Vec<Option<Vec<String>>> {
    let ask = |key| {
        let request =
            KeyDictionariesRequest { key: BASE64_STANDARD.encode(key), database, encoding: Encoding::Base64.into() };
        Command { request: Some(Request::KeyDictionaries(request)) }
    };
    let commands: Vec<_> = keys.into_iter().map(ask).collect();
    let mut spaces = vec![None; commands.len()];
    let Ok(answers) = api.pipeline(stream::iter([PipelineRequest { commands, transaction: false }])).await else {
        return spaces;
    };
    let results = answers.into_inner().map_ok(|answer| answer.results).try_concat().await.unwrap_or_default();
    for (space, result) in spaces.iter_mut().zip(results) {
        if let Some(Response::KeyDictionaries(known)) = result.response {
            *space =
                (known.raw || !known.dictionaries.is_empty()).then(|| known.dictionaries.iter().map(text).collect());
        }
    }
    spaces
}

fn text(name: &Name) -> String {
    quote(match &name.form {
        Some(Form::Text(text)) => text.as_bytes(),
        Some(Form::Binary(bytes)) => bytes,
        None => &[],
    })
}
