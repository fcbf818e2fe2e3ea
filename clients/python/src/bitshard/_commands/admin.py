"""The commands of admin.proto, which need the admin token, and `dump`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, TypeVar

from .._api import Key, Message, instant, keys_in, optional, rpc, spelled, unix_ms
from .._calls import Call, Effect, Sending, Stream, command, listing

D = TypeVar("D")
_MESSAGE_BYTES = 1 << 20
_MESSAGE_RECORDS = 2048


@dataclass(frozen=True)
class Record:
    """A key in its compressed form, or a part of a large one. Every later release can restore it."""

    database: int
    key: bytes
    kind: int
    expires_at_unix_ms: int
    piece: bytes
    more: bool
    dictionaries: list[bytes]


@dataclass(frozen=True)
class Restored:
    restored: int
    skipped: int
    continued_dictionaries: int
    uncounted_bitmaps: int
    restarted_dictionaries: list[str]


@dataclass(frozen=True)
class Replica:
    """`role` is leader, follower, learner, starting, lost or unreachable."""

    address: str
    role: str
    lag: int | None
    cause: str
    version: str
    disk_full: bool
    damage: str


@dataclass(frozen=True)
class Shard:
    """`leader` is empty if the shard has none, and so does not serve."""

    slots: int
    keys: int
    memory_bytes: int
    heap_bytes: int
    disk_bytes: int
    leader: str
    feature_level: int
    replicas: list[Replica]


@dataclass(frozen=True)
class Status:
    shards: list[Shard]
    slots_to_move: int
    obstacle: str
    upgrade_steps: str
    last_backup: datetime | None


@dataclass(frozen=True)
class SpreadPrefix:
    database: int
    prefix: Key
    spread_keys: int
    keys_to_spread: int


def _read(kind: type[D], message: Message, **converted: Any) -> D:
    """Fills a dataclass from the message's fields of the same names."""
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: converted[name] if name in converted else getattr(message, name) for name in names})


def _replica(it: Message) -> Replica:
    role = it.DESCRIPTOR.fields_by_name["role"].enum_type.values_by_number.get(it.role)
    name = role.name.removeprefix("REPLICA_ROLE_").lower() if role else "unspecified"
    return _read(Replica, it, role=name, lag=optional(it, "lag"))


def _status(it: Message) -> Status:
    shards = [_read(Shard, shard, replicas=list(map(_replica, shard.replicas))) for shard in it.shards]
    return _read(Status, it, shards=shards, last_backup=instant(it.last_backup_ms) if it.last_backup_ms else None)


def _records(response: Message) -> list[Record]:
    return [_read(Record, record, dictionaries=list(record.dictionaries)) for record in response.records]


class Restoring:
    """The messages of one restore."""

    def __init__(self, records: Iterable[Record], replace: bool) -> None:
        self._failure: Exception | None = None
        self.sending = Sending(rpc("Restore"), self._messages(records, replace), Effect.WRITE)

    def _messages(self, records: Iterable[Record], replace: bool) -> Iterator[Message]:
        message, filled = rpc("Restore").request(replace=replace), 0
        try:
            for record in records:
                message.records.add(**vars(record))
                filled += len(record.key) + len(record.piece)
                if filled >= _MESSAGE_BYTES or len(message.records) == _MESSAGE_RECORDS:
                    yield message
                    message, filled = rpc("Restore").request(replace=replace), 0
        except Exception as failure:
            # gRPC would swallow it, and report only that the call was cancelled.
            self._failure = failure
        yield message

    def check(self) -> None:
        """Raises what reading the records has raised."""
        if self._failure is not None:
            raise self._failure


def restored(response: Message) -> Restored:
    return _read(Restored, response, restarted_dictionaries=list(response.restarted_dictionaries))


class Commands:
    @command
    @staticmethod
    def status() -> Call[Status]:
        """Tells how each shard is doing."""
        return Call("Status", {}, _status)

    @command
    @staticmethod
    def add_spread_prefix(prefix: Key) -> Call[bool]:
        """Spreads the keys that have a prefix over all shards, and returns whether the prefix is new."""
        return Call("AddSpreadPrefix", spelled(prefix=prefix), lambda it: it.added)

    @command
    @staticmethod
    def remove_spread_prefix(prefix: Key) -> Call[bool]:
        """Makes those keys whole again, and returns whether there was such a prefix."""
        return Call("RemoveSpreadPrefix", spelled(prefix=prefix), lambda it: it.removed)

    @command
    @staticmethod
    def spread_prefixes() -> Call[list[SpreadPrefix]]:
        """Lists every database's spread prefixes."""
        return Call(
            "ListSpreadPrefixes",
            {},
            lambda all: [_read(SpreadPrefix, it, prefix=keys_in([it.prefix])[0]) for it in all.prefixes],
        )

    @command
    @staticmethod
    def record_backup(started: datetime) -> Call[bool]:
        """Tells the cluster that a backup which began at this time is stored whole."""
        return Call("RecordBackup", {"started_ms": unix_ms(started)}, lambda it: it.recorded)

    @listing
    @staticmethod
    def dump(key: Key) -> Stream[Record]:
        """Yields one key as `restore` takes it. The read token is enough."""
        return Stream("Dump", spelled(key=key), _records)

    @listing
    @staticmethod
    def backup() -> Stream[Record]:
        """Yields every key of every database, as of one instant."""
        return Stream("Backup", {}, _records)
