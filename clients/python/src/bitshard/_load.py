"""Cuts a bulk load into requests of about a megabyte. Each is a call of its own, so each can be retried. No I/O."""

import array
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ._api import Duration, Key, Message, expiry, names_of, rpc, spelled
from ._calls import Effect, Sending
from ._errors import invalid

PARTS_IN_FLIGHT = 4
_PART_OFFSETS = 1 << 18
# So many of the longest names, in base64, fit a request.
_PART_NAMES = 10_000
# The tag of IngestBatch's packed field `offsets`.
_OFFSETS_TAG = b"\x12"
_NO_OFFSET = "an id must be an integer from 0 to 2^32 - 1; give a dictionary for other ids"


def parts(
    key: Key, ids: Iterable[Any], column: str | None, dictionary: Key | None, ttl: Duration | None, database: int
) -> Iterator[Sending]:
    if isinstance(ids, Key):
        raise TypeError("expected an iterable of ids, not one string")
    ids = _column_of(ids, column)

    def request(names: list[Key] | None) -> Message:
        batch = spelled(key=key, dictionary=dictionary, names=names)
        fields = {"encoding": batch.pop("encoding", None), "database": database}
        return rpc("Ingest").build({**fields, "batches": [{**batch, "expiry": expiry(ttl)}]})

    if dictionary is not None:
        for names in _chunks(ids, _PART_NAMES):
            yield Sending(rpc("Ingest"), [request(_names(names))], Effect.REPEATABLE_WRITE)
        return
    for packed in _packed_array(ids) if hasattr(ids, "__array__") else map(_packed, _chunks(ids, _PART_OFFSETS)):
        message = request(None)
        # Parsing the field's bytes is a copy. Setting it would make a Python integer of each offset.
        message.batches[0].MergeFromString(_OFFSETS_TAG + _varint(len(packed)) + packed)
        yield Sending(rpc("Ingest"), [message], Effect.REPEATABLE_WRITE)


def _column_of(ids: Any, column: str | None) -> Any:
    if not hasattr(ids, "columns"):
        if column is not None:
            raise invalid("only a DataFrame has columns")
        return ids
    columns = list(ids.columns)
    if column not in columns and (column is not None or len(columns) != 1):
        raise invalid(f"name the column of ids, which is one of {columns}")
    return ids[columns[0] if column is None else column]


def _chunks(ids: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(ids)
    while chunk := list(itertools.islice(rest, size)):
        yield chunk


def _names(ids: list[Any]) -> list[Key]:
    try:
        return names_of(ids)
    except TypeError as error:
        raise invalid(f"{error}; is a value missing?") from None


def _packed(offsets: list[int]) -> bytes:
    try:
        words = array.array("I", sorted(offsets))
    except (TypeError, OverflowError) as error:
        raise invalid(f"{_NO_OFFSET} ({error})") from None
    if sys.byteorder == "big":
        words.byteswap()
    return words.tobytes()


def _packed_array(ids: Any) -> Iterator[bytes]:
    """Checks the whole array before any of it is sent."""
    import numpy

    if numpy.ma.is_masked(ids):
        raise invalid("some ids are masked; drop them with compressed()")
    offsets = numpy.asarray(ids)
    if offsets.ndim != 1:
        raise invalid(f"the ids must have one dimension, not the shape {offsets.shape}")
    if offsets.dtype.kind == "O":
        yield from map(_packed, _chunks(offsets, _PART_OFFSETS))
    elif offsets.size:
        if offsets.dtype.kind not in "iu":
            raise invalid(f"{_NO_OFFSET} (these are {offsets.dtype}; a missing value turns integers into floats)")
        least, greatest = int(offsets.min()), int(offsets.max())
        if least < 0 or greatest >= 1 << 32:
            raise invalid(f"{_NO_OFFSET} (there is {least if least < 0 else greatest})")
        for start in range(0, offsets.size, _PART_OFFSETS):
            part = offsets[start : start + _PART_OFFSETS].astype("<u4")
            part.sort()
            yield part.tobytes()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
