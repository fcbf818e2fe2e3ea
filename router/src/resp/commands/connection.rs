//! Commands about the connection itself. None of them needs a shard.

use bitshard_cluster::socket::Ends;
use bitshard_core::parse_integer;
use bytes::Bytes;

use super::{Context, Plan, Planned, REDIS_VERSION};
use crate::{
    auth::Grant,
    resp::{
        args::{Args, ErrorReply, Keyword, SYNTAX},
        conversation::Client,
        limits::LABEL_BYTES,
        output::Protocol,
        value::Value,
    },
};

const DEFAULT_USER: &[u8] = b"default";

pub fn ping(cx: &mut Context, args: &mut Args) -> Planned {
    match args.len() {
        0 => Plan::answer(Value::Status("PONG")),
        1 => echo(cx, args),
        _ => Err(ErrorReply::wrong_arity(cx.definition.name)),
    }
}

pub fn echo(_: &mut Context, args: &mut Args) -> Planned {
    Plan::answer(args.bytes()?)
}

pub fn select(cx: &mut Context, args: &mut Args) -> Planned {
    cx.client.db = args.database()?;
    Plan::answer(Value::OK)
}

pub fn auth(cx: &mut Context, args: &mut Args) -> Planned {
    let user = match args.len() {
        1 if cx.server.frontend.tokens.is_open() => {
            return Err(ErrorReply::new(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        1 => Bytes::from_static(DEFAULT_USER),
        2 => args.bytes()?,
        _ => return Err(SYNTAX),
    };
    cx.client.grant = Some(grant_for(cx, &user, args.slice()?)?);
    Plan::answer(Value::OK)
}

/// There is one user, and its token decides the role.
fn grant_for(cx: &Context, user: &[u8], token: &[u8]) -> Result<Grant, ErrorReply> {
    let grant = cx.server.frontend.tokens.grant_for(token).filter(|_| user == DEFAULT_USER);
    grant.ok_or(ErrorReply::new("WRONGPASS invalid username-password pair or user is disabled."))
}

pub fn hello(cx: &mut Context, args: &mut Args) -> Planned {
    let protocol = match args.slice().map(parse_integer) {
        Err(_) => cx.client.protocol,
        Ok(Some(2)) => Protocol::Resp2,
        Ok(Some(3)) => Protocol::Resp3,
        Ok(Some(_)) => return Err(ErrorReply::new("NOPROTO unsupported protocol version")),
        Ok(None) => return Err(ErrorReply::new("ERR Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name) = (None, None);
    while let Ok(option) = args.bytes() {
        match (Keyword::of(&option).get(), args.len()) {
            (b"AUTH", 2..) => credentials = Some((args.bytes()?, args.bytes()?)),
            (b"SETNAME", 1..) => name = Some(label(b"Client names", args)?),
            _ => return Err(ErrorReply::quoting("ERR Syntax error in HELLO option '", &option, "'")),
        }
    }
    if let Some((user, token)) = credentials {
        cx.client.grant = Some(grant_for(cx, &user, &token)?);
    }
    if cx.client.grant.is_none() {
        return Err(ErrorReply::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
             the same time",
        ));
    }
    if let Some(name) = name {
        cx.client.name = name;
    }
    cx.client.protocol = protocol;
    Plan::answer(Value::map([
        ("server", "redis".into()),
        ("version", REDIS_VERSION.into()),
        ("proto", Value::Integer(protocol as i64)),
        ("id", cx.client.id.into()),
        ("mode", "standalone".into()),
        ("role", "master".into()),
        ("modules", Value::Array(Vec::new())),
    ]))
}

pub fn id(cx: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(cx.client.id)
}

pub fn describe(cx: &mut Context, _: &mut Args) -> Planned {
    let Client { id, ends: Ends { peer, local }, db, protocol, name, library_name, library_version, .. } = &*cx.client;
    let [name, library, version] = [name, library_name, library_version].map(|label| String::from_utf8_lossy(label));
    let resp = *protocol as u8;
    let line = format!(
        "id={id} addr={peer} laddr={local} name={name} db={db} user=default resp={resp} lib-name={library} lib-ver={version}\n"
    );
    Plan::answer(Value::Verbatim(line))
}

pub fn get_name(cx: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(Some(cx.client.name.clone()).filter(|name| !name.is_empty()))
}

pub fn set_name(cx: &mut Context, args: &mut Args) -> Planned {
    cx.client.name = label(b"Client names", args)?;
    Plan::answer(Value::OK)
}

pub fn set_info(cx: &mut Context, args: &mut Args) -> Planned {
    let attribute = args.bytes()?;
    let field = match Keyword::of(&attribute).get() {
        b"LIB-NAME" => &mut cx.client.library_name,
        b"LIB-VER" => &mut cx.client.library_version,
        _ => return Err(ErrorReply::quoting("ERR Unrecognized option '", &attribute, "'")),
    };
    *field = label(&attribute, args)?;
    Plan::answer(Value::OK)
}

/// NO-EVICT and NO-TOUCH. No client or key is evicted and no access is tracked, so both settings already hold.
pub fn accept_switch(_: &mut Context, args: &mut Args) -> Planned {
    if matches!(args.keyword()?.get(), b"ON" | b"OFF") { Plan::answer(Value::OK) } else { Err(SYNTAX) }
}

pub fn tracking(_: &mut Context, args: &mut Args) -> Planned {
    match args.keyword()?.get() {
        b"OFF" => Plan::answer(Value::OK),
        b"ON" => Err(ErrorReply::new("ERR bitshard has no client-side caching: turn that off in the client")),
        _ => Err(SYNTAX),
    }
}

pub fn reply_mode(_: &mut Context, args: &mut Args) -> Planned {
    match args.keyword()?.get() {
        b"ON" => Plan::answer(Value::OK),
        b"OFF" | b"SKIP" => Err(ErrorReply::new("ERR bitshard answers every command")),
        _ => Err(SYNTAX),
    }
}

/// Takes a name or a version that a client gives itself. The text is copied, since it outlives the input buffer.
fn label(what: &[u8], args: &mut Args) -> Result<Bytes, ErrorReply> {
    let label = args.slice()?;
    if label.len() > LABEL_BYTES {
        return Err(ErrorReply::quoting("ERR ", what, &format!(" cannot be longer than {LABEL_BYTES} bytes.")));
    }
    if !label.iter().all(u8::is_ascii_graphic) {
        return Err(ErrorReply::quoting("ERR ", what, " cannot contain spaces, newlines or special characters."));
    }
    Ok(Bytes::copy_from_slice(label))
}
