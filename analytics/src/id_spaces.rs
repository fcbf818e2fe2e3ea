//! Asking which dictionaries some keys remember, in order to warn before unrelated users are mixed.

use bitshard_client::{Client, bytes_of, v1::KeyDictionariesResponse};
use bitshard_query::quote;

/// Returns each key's dictionaries, written as in an expression. The list is empty for a key of raw offsets, and absent
/// for one with no bits.
///
/// A cluster below feature level 2 cannot tell, and no work may fail for want of a warning. So after any error, a key
/// counts as having no bits.
pub async fn id_spaces(client: &Client, keys: &[impl AsRef<[u8]>]) -> Vec<Option<Vec<String>>> {
    let mut batch = client.pipeline();
    let tickets = Vec::from_iter(keys.iter().map(|key| batch.add(client.key_dictionaries(key))));
    let mut replies = batch.run().await.ok();
    let space = |KeyDictionariesResponse { dictionaries, raw }| {
        let names = Vec::from_iter(dictionaries.into_iter().filter_map(bytes_of).map(|name| quote(&name)));
        (raw || !names.is_empty()).then_some(names)
    };
    tickets.into_iter().map(|ticket| space(replies.as_mut()?.take(ticket).ok()?)).collect()
}
