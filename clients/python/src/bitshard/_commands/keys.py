"""The commands of keys.proto."""

from datetime import datetime, timedelta
from typing import Literal

from .._api import Duration, Key, Message, expiry, instant, keys_in, name_in, optional, spelled
from .._calls import Call, Stream, command, listing

Kind = Literal["bitmap", "dictionary", "numbers"]
_KINDS: dict[int, Kind] = {1: "bitmap", 2: "dictionary", 3: "numbers"}


def _kind(kind: Kind | None) -> str | None:
    return None if kind is None else f"KIND_{kind.upper()}"


def _keys(response: Message) -> list[Key]:
    return [*response.keys, *response.binary_keys]


class Commands:
    @command
    @staticmethod
    def delete(*keys: Key) -> Call[int]:
        """DEL: removes keys, and returns how many existed."""
        return Call("Delete", spelled(keys=keys), lambda it: it.deleted)

    @command
    @staticmethod
    def exists(*keys: Key) -> Call[int]:
        """EXISTS: counts the keys that exist."""
        return Call("Exists", spelled(keys=keys), lambda it: it.count)

    @command
    @staticmethod
    def rename(source: Key, destination: Key, *, if_missing: bool = False) -> Call[bool]:
        """RENAME: moves a value with its deadline. Returns False if `if_missing` stopped it."""
        return Call(
            "Rename",
            {**spelled(source=source, destination=destination), "if_missing": if_missing},
            lambda it: it.renamed,
        )

    @command
    @staticmethod
    def copy(source: Key, destination: Key, *, database: int | None = None, replace: bool = False) -> Call[bool]:
        """COPY: copies a value with its deadline, and returns whether it did."""
        fields = {
            **spelled(source=source, destination=destination),
            "destination_database": database,
            "replace": replace,
        }
        return Call("Copy", fields, lambda it: it.copied)

    @command
    @staticmethod
    def move_key(key: Key, database: int) -> Call[bool]:
        """MOVE: puts a key into another database, and returns whether it did."""
        return Call("MoveKey", {**spelled(key=key), "destination_database": database}, lambda it: it.moved)

    @command
    @staticmethod
    def kind(key: Key) -> Call[Kind | None]:
        """TYPE: tells what a key holds."""
        return Call("Type", spelled(key=key), lambda it: _KINDS.get(it.kind))

    @command
    @staticmethod
    def expire(
        key: Key,
        when: Duration | datetime,
        *,
        if_none: bool = False,
        if_some: bool = False,
        if_later: bool = False,
        if_earlier: bool = False,
    ) -> Call[bool]:
        """EXPIRE: gives a key a time to live or a deadline. The conditions are about the deadline that it has."""
        deadline = expiry(None, when) if isinstance(when, datetime) else expiry(when)
        conditions = {"if_none": if_none, "if_some": if_some, "if_later": if_later, "if_earlier": if_earlier}
        return Call("Expire", {**spelled(key=key), **conditions, "expiry": deadline}, lambda it: it.applied)

    @command
    @staticmethod
    def ttl(key: Key) -> Call[timedelta | None]:
        """PTTL: tells how long a key has left, or None if it is missing or has no deadline."""
        return Call(
            "Ttl", spelled(key=key), lambda it: timedelta(milliseconds=it.ttl_ms) if it.HasField("ttl_ms") else None
        )

    @command
    @staticmethod
    def expire_time(key: Key) -> Call[datetime | None]:
        """PEXPIRETIME: tells a key's deadline, or None if it is missing or has none."""
        return Call("ExpireTime", spelled(key=key), lambda it: instant(it.at_unix_ms) if it.at_unix_ms else None)

    @command
    @staticmethod
    def persist(key: Key) -> Call[bool]:
        """PERSIST: removes a key's deadline, and returns whether it had one."""
        return Call("Persist", spelled(key=key), lambda it: it.applied)

    @command
    @staticmethod
    def memory_usage(key: Key) -> Call[int | None]:
        """MEMORY USAGE: tells the bytes that a key takes, compressed as it is."""
        return Call("MemoryUsage", spelled(key=key), lambda it: optional(it, "memory_bytes"))

    @command
    @staticmethod
    def scan(
        cursor: int = 0, glob: Key | None = None, *, count: int = 1000, kind: Kind | None = None
    ) -> Call[tuple[int, list[Key]]]:
        """SCAN: returns the next cursor, and some keys. The first cursor and the last are 0."""
        fields = {**spelled(pattern=glob), "cursor": cursor, "count": count, "kind": _kind(kind)}
        return Call("Scan", fields, lambda it: (it.cursor, _keys(it)))

    @command
    @staticmethod
    def list_keys(
        glob: Key | None = None, *, after: Key | None = None, limit: int = 100, kind: Kind | None = None
    ) -> Call[tuple[list[Key], int]]:
        """Returns the first keys that match and follow `after`, in order, and how many such keys there are."""
        fields = {**spelled(pattern=glob, after=after), "limit": limit, "kind": _kind(kind)}
        return Call("ListKeys", fields, lambda it: (keys_in(it.keys), it.matching))

    @command
    @staticmethod
    def db_size() -> Call[int]:
        """DBSIZE: counts the database's keys."""
        return Call("DbSize", {}, lambda it: it.keys)

    @command
    @staticmethod
    def random_key() -> Call[Key | None]:
        """RANDOMKEY: picks one of the database's keys."""
        return Call("RandomKey", {}, lambda it: name_in(it.key))

    @command
    @staticmethod
    def swap_db(other_database: int) -> Call[None]:
        """SWAPDB: exchanges the keys of this database and another. It needs the admin token."""
        return Call("SwapDb", {"other_database": other_database}, lambda _: None)

    @command
    @staticmethod
    def flush_db() -> Call[None]:
        """FLUSHDB: empties the database. It needs the admin token."""
        return Call("FlushDb", {}, lambda _: None)

    @command
    @staticmethod
    def flush_all() -> Call[None]:
        """FLUSHALL: empties every database. It needs the admin token."""
        return Call("FlushAll", {}, lambda _: None)


class Lists:
    @listing
    @staticmethod
    def keys(glob: Key = "*") -> Stream[Key]:
        """KEYS: yields every key that matches, once, in no order."""
        return Stream("Keys", spelled(pattern=glob), _keys)
