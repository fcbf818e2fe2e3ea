"""The commands of queries.proto. An expression is such as `monday & ~plan:pro & spend > 100`."""

from datetime import datetime
from typing import Any

from .._api import Duration, Key, Message, expiry, name_in, spelled
from .._calls import Call, Stream, command, listing


def _explanation(response: Message) -> dict[str, Any]:
    it = response.explanation
    return {
        "count": response.count,
        "missing_keys": [*it.missing_keys, *it.missing_binary_keys],
        "evaluator": it.evaluator,
        "shards": [
            {name: getattr(read, name) for name in ("shard", "keys", "moved_bytes", "cached")} for read in it.shards
        ],
        "spread_keys": it.spread_keys,
        "spreading_would_help": it.spreading_would_help,
    }


class Commands:
    @command
    @staticmethod
    def count(expression: Key) -> Call[int]:
        """Counts the members of an expression. A missing key counts as empty; `explain` names those."""
        return Call("QueryCount", spelled(expression=expression), lambda it: it.count)

    @command
    @staticmethod
    def explain(expression: Key) -> Call[dict[str, Any]]:
        """Counts, and tells the missing keys, the shards that were asked and the bytes that they moved."""
        return Call("QueryCount", {**spelled(expression=expression), "explain": True}, _explanation)

    @command
    @staticmethod
    def store(
        destination: Key, expression: Key, *, ttl: Duration | None = None, expire_at: datetime | None = None
    ) -> Call[int]:
        """Replaces a key with the members of an expression, and returns how many they are."""
        fields = {**spelled(destination=destination, expression=expression), "expiry": expiry(ttl, expire_at)}
        return Call("QueryStore", fields, lambda it: it.count)


class Lists:
    @listing
    @staticmethod
    def members(expression: Key, *, start: int = 0, limit: int | None = None) -> Stream[int]:
        """Yields the members' offsets in ascending order, all from one evaluation."""
        return Stream(
            "QueryList", {**spelled(expression=expression), "start": start, "limit": limit}, lambda it: it.offsets
        )

    @listing
    @staticmethod
    def named_members(
        expression: Key, dictionary: Key, *, start: int = 0, limit: int | None = None
    ) -> Stream[tuple[int, Key | None]]:
        """Yields each member's offset with its name in the dictionary."""
        fields = {**spelled(expression=expression, dictionary=dictionary), "start": start, "limit": limit}
        return Stream("QueryList", fields, lambda it: zip(it.offsets, map(name_in, it.names), strict=True))
