"""The commands of bits.proto. An offset is below 2^32."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from .._api import Key, Message, many, optional, spelled
from .._calls import Call, command
from .._errors import invalid

Unit = Literal["byte", "bit"]


@dataclass(frozen=True)
class Field:
    """One operation of `bit_field`. Without `set` or `increment` it only reads.

    type: such as "u8" or "i16".
    offset: in bits, or as "#3" in fields of this width.
    """

    type: str
    offset: int | str
    set: int | None = None
    increment: int | None = None
    overflow: Literal["wrap", "sat", "fail"] = "wrap"

    def _fields(self) -> dict[str, Any]:
        offset = str(self.offset).removeprefix("#")
        if self.type[:1] not in ("i", "u") or not self.type[1:].isdecimal() or not offset.isdecimal():
            raise invalid(f"expected a type such as u8 and an offset such as 16 or #2, not {self}")
        if self.set is not None and self.increment is not None:
            raise invalid("a field is set or incremented, not both")
        shape = {
            "signed": self.type[0] == "i",
            "bits": int(self.type[1:]),
            "overflow": f"OVERFLOW_{self.overflow.upper()}",
        }
        place = {"offset": int(offset), "offset_in_fields": offset != str(self.offset)}
        return {**shape, **place, "set": self.set, "increment": self.increment}


def _range(start: int | None, end: int | None, unit: Unit) -> dict[str, Any] | None:
    return None if start is None and end is None else {"start": start, "end": end, "unit": f"UNIT_{unit.upper()}"}


def _offsets(response: Message) -> list[int]:
    return list(response.offsets)


class Commands:
    @command
    @staticmethod
    def set_bit(key: Key, offset: int, value: bool = True) -> Call[bool]:
        """SETBIT: writes one bit, and returns its previous value."""
        return Call("SetBit", {**spelled(key=key), "offset": offset, "value": value}, lambda it: it.previous)

    @command
    @staticmethod
    def get_bit(key: Key, offset: int) -> Call[bool]:
        """GETBIT: reads one bit."""
        return Call("GetBit", {**spelled(key=key), "offset": offset}, lambda it: it.value)

    @command
    @staticmethod
    def bit_count(key: Key, start: int | None = None, end: int | None = None, unit: Unit = "byte") -> Call[int]:
        """BITCOUNT: counts the set bits. A range includes both ends, and a negative index counts from the end."""
        return Call("BitCount", {**spelled(key=key), "range": _range(start, end, unit)}, lambda it: it.count)

    @command
    @staticmethod
    def bit_pos(
        key: Key, value: bool = True, start: int | None = None, end: int | None = None, unit: Unit = "byte"
    ) -> Call[int | None]:
        """BITPOS: finds the first bit that has this value."""
        fields = {**spelled(key=key), "value": value, "range": _range(start, end, unit)}
        return Call("BitPos", fields, lambda it: optional(it, "offset"))

    @command
    @staticmethod
    def bit_field(key: Key, *operations: Field) -> Call[list[int | None]]:
        """BITFIELD: runs operations on packed integers as one step. If they only read, so does the call."""
        writes = any(it.set is not None or it.increment is not None for it in operations)
        fields = {**spelled(key=key), "operations": [operation._fields() for operation in operations]}
        return Call(
            "BitField" if writes else "BitFieldRo", fields, lambda it: [optional(one, "value") for one in it.results]
        )

    @command
    @staticmethod
    def bit_op(
        op: Literal["and", "or", "xor", "not", "diff", "diff1", "andor", "one"], destination: Key, *sources: Key
    ) -> Call[int]:
        """BITOP: combines keys of any shards into the destination, and returns its length in bytes."""
        fields = {**spelled(destination=destination, sources=many(sources)), "op": f"OPERATOR_{op.upper()}"}
        return Call("BitOp", fields, lambda it: it.length)

    @command
    @staticmethod
    def set_bits(key: Key, offsets: Iterable[int], value: bool = True, *, dictionary: Key | None = None) -> Call[int]:
        """Writes up to 1,048,576 bits in one step, and returns how many changed. `load` takes any number.

        The key remembers `dictionary` as the one that gave the offsets.
        """
        fields = {**spelled(key=key, dictionary=dictionary), "offsets": offsets, "value": value}
        return Call("SetBits", fields, lambda it: it.changed)

    @command
    @staticmethod
    def get_bits(key: Key, offsets: Iterable[int]) -> Call[list[bool]]:
        """Reads many bits at one instant."""
        return Call("GetBits", {**spelled(key=key), "offsets": offsets}, lambda it: list(it.values))

    @command
    @staticmethod
    def set_bit_range(key: Key, first: int, last: int, value: bool = True) -> Call[int]:
        """Writes a run of bits, both ends included, and returns how many changed."""
        return Call(
            "SetBitRange", {**spelled(key=key), "first": first, "last": last, "value": value}, lambda it: it.changed
        )

    @command
    @staticmethod
    def list_bits(
        key: Key,
        start: int | None = None,
        end: int | None = None,
        unit: Unit = "byte",
        *,
        limit: int | None = None,
        zeros: bool = False,
    ) -> Call[list[int]]:
        """Lists up to 250,000 set bits, or clear ones. `members` lists any number."""
        fields = {**spelled(key=key), "range": _range(start, end, unit), "limit": limit, "zeros": zeros}
        return Call("ListBits", fields, _offsets)

    @command
    @staticmethod
    def claim(key: Key, count: int = 1, *, capacity: int | None = None) -> Call[list[int]]:
        """Sets the first clear bits below `capacity`, all or none, and returns them. No two callers get the same."""
        return Call("Claim", {**spelled(key=key), "count": count, "capacity": capacity}, _offsets)
