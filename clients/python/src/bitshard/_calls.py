"""What a command is, apart from how it is sent.

A command is written once, as a function that returns a `Call` or a `Stream`. Its decorator makes it a method of each
client: `Client` returns its answer, `AsyncClient` a coroutine, and a batch a `Pending`.
"""

from __future__ import annotations

import enum
import functools
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from ._api import Message, Rpc, rpc

if TYPE_CHECKING:
    from ._aio import AsyncClient
    from ._batch import Commands, Pending
    from ._sync import Client

P = ParamSpec("P")
T = TypeVar("T")

# These writes have no `request_id`, or need none: their second run changes nothing.
_REPEATABLE = {"AssignNames", "AttachDictionary", "Ingest", "AddSpreadPrefix", "RemoveSpreadPrefix", "RecordBackup"}


class Effect(enum.Enum):
    """What sending a request twice would do."""

    READ = enum.auto()
    REPEATABLE_WRITE = enum.auto()
    WRITE = enum.auto()


@dataclass
class Sending:
    """The messages of one rpc. They are a list if they may be sent again."""

    rpc: Rpc
    messages: Iterable[Message]
    effect: Effect


@dataclass
class Call(Generic[T]):
    """A unary rpc, and how to read its response."""

    name: str
    fields: dict[str, Any]
    read: Callable[[Message], T]
    # Turns the request into a streaming rpc if it is too large, with how to read all of that rpc's responses.
    streamed: Callable[[Message], tuple[str, list[Message], Callable[[list[Message]], T]]] | None = None

    def request(self, database: int, gives_id: bool) -> tuple[Message, Effect]:
        own = rpc(self.name)
        fields = {"database": database, **self.fields} if "database" in own.fields else dict(self.fields)
        if self.name in _REPEATABLE:
            return own.build(fields), Effect.REPEATABLE_WRITE
        # The API gives every other write this field.
        if "request_id" not in own.fields:
            return own.build(fields), Effect.READ
        if gives_id:
            fields["request_id"] = uuid.uuid4().hex
        return own.build(fields), Effect.REPEATABLE_WRITE if gives_id else Effect.WRITE

    def prepare(self, database: int, gives_id: bool) -> tuple[Sending, Callable[[list[Message]], T]]:
        request, effect = self.request(database, gives_id)
        if self.streamed is None:
            return Sending(rpc(self.name), [request], effect), lambda responses: self.read(responses[0])
        name, messages, read = self.streamed(request)
        return Sending(rpc(name), messages, effect), read


@dataclass
class Stream(Generic[T]):
    """An rpc that only reads, and the items in each of its responses."""

    name: str
    fields: dict[str, Any]
    items: Callable[[Message], Iterable[T]]

    def prepare(self, database: int) -> Sending:
        request, effect = Call(self.name, self.fields, list).request(database, False)
        return Sending(rpc(self.name), [request], effect)


class _Method(Generic[P, T]):
    def __init__(self, plan: Callable[P, Any]) -> None:
        self._plan = plan
        self.__doc__ = plan.__doc__

    def _bind(self, client: Any, runner: str) -> Any:
        if client is None:
            return self._plan
        run = getattr(client, runner)

        def method(*args: P.args, **kwargs: P.kwargs) -> Any:
            return run(self._plan(*args, **kwargs))

        return functools.update_wrapper(method, self._plan)


class Command(_Method[P, T]):
    @overload
    def __get__(self, client: Client, owner: object) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: Commands, owner: object) -> Callable[P, Pending[T]]: ...
    def __get__(self, client: object, owner: object) -> Any:
        return self._bind(client, "_run")


class Listing(_Method[P, T]):
    @overload
    def __get__(self, client: Client, owner: object) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: object) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, client: object, owner: object) -> Any:
        return self._bind(client, "_iterate")


def command(plan: Callable[P, Call[T]]) -> Command[P, T]:
    return Command(plan)


def listing(plan: Callable[P, Stream[T]]) -> Listing[P, T]:
    return Listing(plan)
