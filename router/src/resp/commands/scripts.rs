//! EVAL and SCRIPT. `resp::script` runs the scripts.
//!
//! Each command uses the cache as soon as it is read, so they all see it in the order in which they were sent.

use std::sync::Arc;

use bitshard_core::{command::check_items, request::Request};

use super::{Context, Plan, Planned, keys::is_flush_mode};
use crate::resp::{
    args::{Args, ErrorReply},
    script::{Call, Script, Scripts},
    value::Value,
};

/// How a command names its script.
#[derive(Clone, Copy)]
pub enum By {
    Source,
    Digest,
}

fn enabled(cx: &Context) -> Result<Arc<Scripts>, ErrorReply> {
    cx.server.scripts.clone().ok_or(ErrorReply::new("ERR scripts are off: start the router with --enable-scripts"))
}

pub fn eval(cx: &mut Context, args: &mut Args, by: By, is_read_only: bool) -> Planned {
    let (scripts, named) = (enabled(cx)?, args.bytes()?);
    let key_count =
        usize::try_from(args.integer()?).map_err(|_| ErrorReply::new("ERR Number of keys can't be negative"))?;
    if key_count > args.len() {
        return Err(ErrorReply::new("ERR Number of keys can't be greater than number of args"));
    }
    check_items(args.len())?;
    let script = match by {
        By::Source => scripts.cache.keep(Script::new(&named)?),
        By::Digest => {
            scripts.cache.find(&named).ok_or(ErrorReply::new("NOSCRIPT No matching script. Please use EVAL."))?
        }
    };
    if is_read_only && script.declares_writes == Some(true) {
        return Err(ErrorReply::new("ERR Can not execute a script with write flag using *_ro command."));
    }
    let (keys, arguments): (Vec<_>, _) = (args.rest().take(key_count).collect(), args.rest().collect());
    let declared = keys.iter().map(|name| cx.key(name.clone())).collect();
    let call = Arc::new(Call {
        server: cx.server.clone(),
        scripts,
        client: cx.client.clone(),
        is_read_only: is_read_only || script.declares_writes == Some(false),
        script,
        keys,
        arguments,
        result: Default::default(),
    });
    Plan::shaped(Request::Routine { keys: declared, routine: call.clone() }, move |()| call.take_result())
}

/// The script is dropped again if it does not compile.
pub fn load(cx: &mut Context, args: &mut Args) -> Planned {
    let scripts = enabled(cx)?;
    let script = scripts.cache.keep(Script::new(args.slice()?)?);
    Ok(Plan::Later(Box::pin(async move {
        scripts.compile(&script).await.map_or_else(Value::Error, |()| script.digest.to_string().into())
    })))
}

pub fn exists(cx: &mut Context, args: &mut Args) -> Planned {
    let scripts = enabled(cx)?;
    Plan::answer(Value::Integers(
        args.rest().map(|digest| Some(scripts.cache.find(&digest).is_some().into())).collect(),
    ))
}

/// It works with scripts off too, since test harnesses send it.
pub fn flush(cx: &mut Context, args: &mut Args) -> Planned {
    if !is_flush_mode(args) {
        return Err(ErrorReply::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.server.scripts.iter().for_each(|scripts| scripts.cache.clear());
    Plan::answer(Value::OK)
}

pub fn kill(cx: &mut Context, _: &mut Args) -> Planned {
    let (scripts, idle) = (enabled(cx)?, ErrorReply::new("NOTBUSY No scripts in execution right now."));
    Ok(Plan::Later(Box::pin(async move { if scripts.kill_longest() { Value::OK } else { Value::Error(idle) } })))
}
