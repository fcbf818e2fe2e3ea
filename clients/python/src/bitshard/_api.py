"""The API's messages, and Python's values as their fields.

The message classes are made from `api.binpb`, the compiled .proto files. So installing needs no protoc, any version of
protobuf serves, and the classes do not clash with any that a program has generated itself.
"""

import base64
import math
import operator
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ._errors import invalid

# A key, a glob, an expression or a name. One that comes back is `bytes` only if it is not UTF-8.
Key = str | bytes
# A user's name in a dictionary. An integer stands for its decimal digits.
Name = str | bytes | int
# A time to live, in seconds.
Duration = float | timedelta
# Its class is made at run time.
Message = Any

_POOL: Any = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(files(__package__).joinpath("api.binpb").read_bytes()).file:
    _POOL.Add(_file)
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Rpc:
    def __init__(self, method: Any) -> None:
        self.name: str = method.name
        self.path = f"/{method.containing_service.full_name}/{method.name}"
        self.request: Any = message_factory.GetMessageClass(method.input_type)
        self.response: Any = message_factory.GetMessageClass(method.output_type)
        self.fields = frozenset(method.input_type.fields_by_name)
        self.streams_requests: bool = method.client_streaming
        self.streams_responses: bool = method.server_streaming

    def build(self, fields: dict[str, Any]) -> Message:
        try:
            return self.request(**fields)
        except (ValueError, OverflowError) as error:
            raise invalid(f"an argument of {self.name} is not valid: {error}") from None


@cache
def rpc(name: str) -> Rpc:
    services = (_POOL.FindServiceByName(f"bitshard.v1.{service}") for service in ("Bitmaps", "Admin"))
    return next(Rpc(service.methods_by_name[name]) for service in services if name in service.methods_by_name)


def spelled(**words: Key | Sequence[Key] | None) -> dict[str, Any]:
    """Returns a request's strings with its `encoding`: as they are, or all in base64 if any of them is bytes."""
    given = {name: value for name, value in words.items() if value is not None}
    if all(isinstance(word, str) for it in given.values() for word in ([it] if isinstance(it, Key) else it)):
        return given

    def encode(word: Any) -> str:
        return base64.b64encode(as_bytes(word)).decode()

    encoded = {name: encode(it) if isinstance(it, Key) else list(map(encode, it)) for name, it in given.items()}
    return {**encoded, "encoding": "ENCODING_BASE64"}


def as_bytes(value: str | bytes) -> bytes:
    if isinstance(value, str):
        return value.encode()
    # `bytes(5)` would be five zeros.
    return value if isinstance(value, bytes) else bytes(memoryview(value))


def many(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, Key):
        raise TypeError(f"expected a list, not the one {type(keys).__name__} {keys!r}")
    return list(keys)


def names_of(names: Iterable[Name]) -> list[Key]:
    """A float or a missing value is refused: it would make one user of many."""
    try:
        return [name if isinstance(name, Key) else str(operator.index(name)) for name in many(names)]  # type: ignore[arg-type]
    except TypeError as error:
        raise TypeError(f"a name must be text, bytes or an integer: {error}") from None


def name_in(name: Message) -> Key | None:
    form = name.WhichOneof("form")
    return None if form is None else getattr(name, form)


def keys_in(names: Iterable[Message]) -> list[Key]:
    return [name.binary or name.text for name in names]


def optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def expiry(ttl: Duration | None, at: datetime | None = None) -> dict[str, int] | None:
    if at is not None:
        if ttl is not None:
            raise invalid("give a time to live or a deadline, not both")
        return {"at_unix_ms": unix_ms(at)}
    if ttl is None:
        return None
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else float(ttl)
    if not math.isfinite(seconds):
        raise invalid(f"{ttl} is no time to live")
    # Upwards, since no time at all would remove the key.
    return {"ttl_ms": math.ceil(round(seconds * 1000, 3))}


def instant(unix_ms: int) -> datetime:
    return _EPOCH + unix_ms * _MILLISECOND


def unix_ms(time: datetime) -> int:
    """A time without a zone is local, as elsewhere in Python."""
    return (time.astimezone(UTC) - _EPOCH) // _MILLISECOND
