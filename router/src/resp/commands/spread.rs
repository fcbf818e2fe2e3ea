//! BITSPREAD: the prefixes of the selected database's keys that are spread over all shards.

use super::{Context, Plan, Planned};
use crate::resp::{args::Args, value::Value};

pub fn set(cx: &mut Context, args: &mut Args, is_listed: bool) -> Planned {
    let (prefix, dispatcher) = (cx.key(args.bytes()?), cx.server.frontend.dispatcher.clone());
    Ok(Plan::Later(Box::pin(async move {
        let done = dispatcher.set_spread_prefix(&prefix, is_listed).await;
        done.map_or_else(|error| Value::Error(error.into()), |_| Value::Status("OK"))
    })))
}

pub fn list(cx: &mut Context, _: &mut Args) -> Planned {
    let (db, dispatcher) = (cx.client.db, cx.server.frontend.dispatcher.clone());
    Ok(Plan::Later(Box::pin(async move {
        match dispatcher.current_spread_prefixes().await {
            Ok(all) => {
                Value::array(all.list().iter().filter(|prefix| prefix.db() == db).map(|prefix| prefix.name().clone()))
            }
            Err(error) => Value::Error(error.into()),
        }
    })))
}
