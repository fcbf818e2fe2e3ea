"""The commands of values.proto. Outside a batch, a value of any size up to 512 MiB moves as a stream."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from .._api import Duration, Key, Message, as_bytes, expiry, many, optional, rpc, spelled
from .._calls import Call, T, command
from .._errors import invalid

Value = str | bytes
_BLOCK_BYTES = 1 << 20


class Conditions(TypedDict, total=False):
    """At most one may be given. A digest is what `digest` returns."""

    if_equal: Value
    if_not_equal: Value
    if_digest_equal: str
    if_digest_not_equal: str


class SetOptions(Conditions, total=False):
    if_missing: bool
    if_present: bool
    ttl: Duration
    expire_at: datetime
    keep_ttl: bool


def _options(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - SetOptions.__optional_keys__:
        raise TypeError(
            f"unexpected arguments {sorted(unknown)}; the options are {sorted(SetOptions.__optional_keys__)}"
        )
    fields = {name: value for name, value in options.items() if value is not None and value is not False}
    if sum(name.startswith("if_") for name in fields) > 1:
        raise invalid("give at most one condition")
    fields.update({name: as_bytes(fields[name]) for name in ("if_equal", "if_not_equal") if name in fields})
    deadline = expiry(fields.pop("ttl", None), fields.pop("expire_at", None))
    return fields if deadline is None else {**fields, "expiry": deadline}


def _value(response: Message) -> bytes | None:
    return optional(response, "value")  # type: ignore[no-any-return]


def _joined(responses: list[Message]) -> bytes | None:
    return b"".join(response.data for response in responses) if responses[0].HasField("length") else None


def _blocks(kind: str, request: Message) -> list[Message]:
    """Moves a request's value into the messages of a stream."""
    value, message = request.value, rpc("SetStream").request
    request.ClearField("value")
    rest = [message(data=value[start : start + _BLOCK_BYTES]) for start in range(0, len(value), _BLOCK_BYTES)]
    return [message(**{kind: request}, length=len(value)), *rest]


def _write(name: str, kind: str, fields: dict[str, Any], value: Value, read: Callable[[Message], T]) -> Call[T]:
    call = Call(name, {**fields, "value": as_bytes(value)}, read)
    if len(call.fields["value"]) > 4 * _BLOCK_BYTES:
        call.streamed = lambda request: ("SetStream", _blocks(kind, request), lambda it: read(getattr(it[0], kind)))
    return call


class Commands:
    @command
    @staticmethod
    def get(key: Key) -> Call[bytes | None]:
        """GET: reads a value."""
        return Call(
            "Get", spelled(key=key), _value, lambda it: ("GetStream", [rpc("GetStream").request(get=it)], _joined)
        )

    @command
    @staticmethod
    def get_range(key: Key, start: int, end: int) -> Call[bytes]:
        """GETRANGE: reads the bytes from `start` to `end`, both included. A negative index counts from the end."""
        call: Call[bytes] = Call("GetRange", {**spelled(key=key), "start": start, "end": end}, lambda it: it.value)
        call.streamed = lambda it: (
            "GetStream",
            [rpc("GetStream").request(get_range=it)],
            lambda all: _joined(all) or b"",
        )
        return call

    @command
    @staticmethod
    def set(key: Key, value: Value, **options: Unpack[SetOptions]) -> Call[bool]:
        """SET: replaces a key, and returns False if a condition does not hold.

        The options are ttl, expire_at, keep_ttl, if_missing, if_present, if_equal, if_not_equal, if_digest_equal and
        if_digest_not_equal.
        """
        return _write("Set", "set", {**spelled(key=key), **_options(options)}, value, lambda it: bool(it.applied))

    @command
    @staticmethod
    def get_set(key: Key, value: Value, **options: Unpack[SetOptions]) -> Call[bytes | None]:
        """SET with GET: does what `set` does, and returns the previous value."""
        fields = {**spelled(key=key), **_options(options), "value": as_bytes(value)}
        return Call("GetSet", fields, _value, lambda request: ("GetSetStream", _blocks("set", request), _joined))

    @command
    @staticmethod
    def set_range(key: Key, offset: int, value: Value) -> Call[int]:
        """SETRANGE: overwrites from a byte on, and returns the new length."""
        return _write("SetRange", "set_range", {**spelled(key=key), "offset": offset}, value, lambda it: int(it.length))

    @command
    @staticmethod
    def append(key: Key, value: Value) -> Call[int]:
        """APPEND: adds bytes at the end, and returns the new length."""
        return _write("Append", "append", spelled(key=key), value, lambda it: int(it.length))

    @command
    @staticmethod
    def str_len(key: Key) -> Call[int]:
        """STRLEN: tells a value's length in bytes."""
        return Call("StrLen", spelled(key=key), lambda it: it.length)

    @command
    @staticmethod
    def incr_by(key: Key, increment: int = 1) -> Call[int]:
        """INCRBY: adds to an integer in decimal digits, and returns the sum."""
        return Call("IncrBy", {**spelled(key=key), "increment": increment}, lambda it: it.value)

    @command
    @staticmethod
    def incr_by_float(key: Key, increment: float | Decimal) -> Call[Decimal]:
        """INCRBYFLOAT: adds to a decimal number, and returns the sum as the key now holds it."""
        return Call("IncrByFloat", {**spelled(key=key), "increment": str(increment)}, lambda it: Decimal(it.value))

    @command
    @staticmethod
    def incr_ex(
        key: Key,
        increment: int = 1,
        *,
        least: int | None = None,
        most: int | None = None,
        saturate: bool = False,
        ttl: Duration | None = None,
        keep_ttl: bool = False,
    ) -> Call[tuple[int, int]]:
        """INCREX: adds within bounds, as a rate limiter does. Returns the number, and what was added to it.

        With `keep_ttl`, a key that has a deadline ignores `ttl`.
        """
        bounds = {"increment": increment, "least": least, "most": most, "saturate": saturate}
        fields = {**spelled(key=key), **bounds, "expiry": expiry(ttl), "keep_ttl": keep_ttl}
        return Call("IncrEx", fields, lambda it: (it.value, it.added))

    @command
    @staticmethod
    def get_del(key: Key) -> Call[bytes | None]:
        """GETDEL: reads a value, and removes its key."""
        return Call("GetDel", spelled(key=key), _value)

    @command
    @staticmethod
    def get_ex(key: Key, ttl: Duration | None, *, expire_at: datetime | None = None) -> Call[bytes | None]:
        """GETEX: reads a value, and gives its key this deadline, or none."""
        return Call("GetEx", {**spelled(key=key), "expiry": expiry(ttl, expire_at)}, _value)

    @command
    @staticmethod
    def delete_if(key: Key, **condition: Unpack[Conditions]) -> Call[bool]:
        """DELEX: removes a key if if_equal, if_not_equal, if_digest_equal or if_digest_not_equal holds."""
        return Call("DeleteIf", {**spelled(key=key), **_options(condition)}, lambda it: it.deleted)

    @command
    @staticmethod
    def digest(key: Key) -> Call[str | None]:
        """DIGEST: tells a value's hash, for the conditions of `set` and `delete_if`."""
        return Call("Digest", spelled(key=key), lambda it: optional(it, "digest"))

    @command
    @staticmethod
    def get_many(*keys: Key) -> Call[list[bytes | None]]:
        """MGET: reads several values at one instant."""
        return Call("GetMany", spelled(keys=keys), lambda it: list(map(_value, it.values)))

    @command
    @staticmethod
    def set_many(
        pairs: Mapping[str, Value] | Mapping[bytes, Value] | Mapping[Key, Value],
        *,
        if_all_missing: bool = False,
        if_all_present: bool = False,
        ttl: Duration | None = None,
        keep_ttl: bool = False,
    ) -> Call[bool]:
        """MSET: sets several values at one instant, and returns False if a condition does not hold."""
        fields = spelled(pairs=many(pairs))
        fields["pairs"] = [
            {"key": key, "value": as_bytes(value)} for key, value in zip(fields["pairs"], pairs.values(), strict=True)
        ]
        fields.update(
            if_all_missing=if_all_missing, if_all_present=if_all_present, expiry=expiry(ttl), keep_ttl=keep_ttl
        )
        return Call("SetMany", fields, lambda it: it.applied)
