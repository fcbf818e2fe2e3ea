"""The commands of numbers.proto. A value comes back as an int, or as a Decimal if its key has decimal places."""

from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from .._api import Key, Message, name_in, spelled
from .._calls import Call, command
from .._errors import invalid

Number = int | Decimal
# Offsets with their values. A float stands for the digits that it prints as.
Values = Mapping[int, Number | float | str] | Iterable[tuple[int, Number | float | str]]
_DIGITS = 19


class RankedUser(NamedTuple):
    offset: int
    value: Number
    name: Key | None


def number_in(text: str) -> Number:
    return Decimal(text) if "." in text else int(text)


def _decimal(value: Any) -> tuple[int, int]:
    """Returns a value's digits, and how many of them follow the point. Decimal's own arithmetic could round."""
    if isinstance(value, int):
        return value, 0
    try:
        sign, digits, exponent = Decimal(str(value)).as_tuple()
    except InvalidOperation:
        raise invalid(f"{value!r} is not a number") from None
    if not isinstance(exponent, int) or abs(exponent) > 2 * _DIGITS:
        raise invalid(f"{value!r} is not a number that a key can keep")
    units, places = (-1) ** sign * int("".join(map(str, digits))) * 10 ** max(exponent, 0), max(-exponent, 0)
    while places and units % 10 == 0:
        units, places = units // 10, places - 1
    return units, places


def _written(key: Key, values: Values, dictionary: Key | None) -> dict[str, Any]:
    pairs = list(values.items() if hasattr(values, "items") else values)
    decimals = [_decimal(value) for _, value in pairs]
    scale = max((places for _, places in decimals), default=0)
    units = [units * 10 ** (scale - places) for units, places in decimals]
    if any(not -(2**63) <= it < 2**63 for it in units):
        raise invalid(f"with {scale} decimal places, a value does not fit 64 bits; round floats first")
    return {
        **spelled(key=key, dictionary=dictionary),
        "offsets": [offset for offset, _ in pairs],
        "values": units,
        "scale": scale,
    }


def _ranked(response: Message) -> list[RankedUser]:
    return [RankedUser(it.offset, number_in(it.value), name_in(it.name)) for it in response.numbers]


class Commands:
    @command
    @staticmethod
    def create_numbers(key: Key, scale: int) -> Call[None]:
        """BITNUM CREATE: makes a key whose values have so many decimal places."""
        return Call("CreateNumbers", {**spelled(key=key), "scale": scale}, lambda _: None)

    @command
    @staticmethod
    def set_numbers(key: Key, values: Values, *, dictionary: Key | None = None) -> Call[int]:
        """BITNUM SET: gives each offset its value, and returns how many had none. Nothing is rounded."""
        return Call("SetNumbers", _written(key, values, dictionary), lambda it: it.added)

    @command
    @staticmethod
    def add_numbers(key: Key, amounts: Values, *, dictionary: Key | None = None) -> Call[list[Number]]:
        """BITNUM INCRBY: adds to each offset's value, and returns the sums."""
        return Call("AddNumbers", _written(key, amounts, dictionary), lambda it: list(map(number_in, it.values)))

    @command
    @staticmethod
    def get_numbers(key: Key, offsets: Iterable[int]) -> Call[list[Number | None]]:
        """BITNUM GET: reads each offset's value."""
        fields = {**spelled(key=key), "offsets": offsets}
        return Call("GetNumbers", fields, lambda it: [number_in(text) if text else None for text in it.values])

    @command
    @staticmethod
    def delete_numbers(key: Key, offsets: Iterable[int]) -> Call[int]:
        """BITNUM DEL: removes values, and returns how many there were."""
        return Call("DeleteNumbers", {**spelled(key=key), "offsets": offsets}, lambda it: it.deleted)

    @command
    @staticmethod
    def top_numbers(
        key: Key, count: int = 10, *, filter: Key | None = None, ascending: bool = False, dictionary: Key | None = None
    ) -> Call[list[RankedUser]]:
        """BITNUM TOP: lists the users with the greatest values, or the least."""
        fields = {**spelled(key=key, filter=filter, dictionary=dictionary), "count": count, "ascending": ascending}
        return Call("TopNumbers", fields, _ranked)
