"""The commands of dictionaries.proto. A dictionary gives each name an offset that never changes."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._api import Key, Name, keys_in, name_in, names_of, optional, spelled
from .._calls import Call, command


@dataclass(frozen=True)
class Erased:
    """What `erase_names` has done. Each list of keys is cut off at 1 MiB, and its count is not."""

    forgotten: int
    offsets: list[int]
    cleared_keys: list[Key]
    cleared_count: int
    passed_over_keys: list[Key]
    passed_over_count: int


class Commands:
    @command
    @staticmethod
    def assign_names(dictionary: Key, names: Iterable[Name]) -> Call[list[int]]:
        """Returns each name's offset, and gives one to each new name."""
        return Call("AssignNames", spelled(dictionary=dictionary, names=names_of(names)), lambda it: list(it.offsets))

    @command
    @staticmethod
    def find_names(dictionary: Key, names: Iterable[Name]) -> Call[list[int | None]]:
        """Looks up names' offsets, and gives out none."""
        fields = spelled(dictionary=dictionary, names=names_of(names))
        return Call("FindNames", fields, lambda it: [optional(found, "offset") for found in it.results])

    @command
    @staticmethod
    def resolve_offsets(dictionary: Key, offsets: Iterable[int]) -> Call[list[Key | None]]:
        """Looks up offsets' names."""
        return Call(
            "ResolveOffsets",
            {**spelled(dictionary=dictionary), "offsets": offsets},
            lambda it: list(map(name_in, it.names)),
        )

    @command
    @staticmethod
    def mark_names(dictionary: Key, key: Key, names: Iterable[Name], value: bool = True) -> Call[int]:
        """Writes the names' bits in a key, and returns how many changed. If it fails, new names may have offsets."""
        fields = {**spelled(dictionary=dictionary, key=key, names=names_of(names)), "value": value}
        return Call("MarkNames", fields, lambda it: it.changed)

    @command
    @staticmethod
    def forget_names(dictionary: Key, names: Iterable[Name]) -> Call[int]:
        """Removes names and leaves their bits, and returns how many the dictionary held."""
        return Call("ForgetNames", spelled(dictionary=dictionary, names=names_of(names)), lambda it: it.forgotten)

    @command
    @staticmethod
    def erase_names(
        dictionary: Key, names: Iterable[Name], *, glob: Key | None = None, dry_run: bool = False
    ) -> Call[Erased]:
        """Removes names, and clears their bits in the dictionary's keys, or in those that match a glob.

        If it fails, some bits may be cleared: repeat it.
        """
        return Call(
            "EraseNames",
            {**spelled(dictionary=dictionary, names=names_of(names), clear_pattern=glob), "dry_run": dry_run},
            lambda it: Erased(
                it.forgotten,
                list(it.offsets),
                keys_in(it.cleared.keys),
                it.cleared.count,
                keys_in(it.passed_over.keys),
                it.passed_over.count,
            ),
        )

    @command
    @staticmethod
    def attach_dictionary(dictionary: Key, glob: Key, *, detach: bool = False) -> Call[int]:
        """Makes the bitmaps that match remember a dictionary, or forget it, and returns how many changed."""
        return Call(
            "AttachDictionary",
            {**spelled(dictionary=dictionary, pattern=glob), "detach": detach},
            lambda it: it.changed,
        )

    @command
    @staticmethod
    def key_dictionaries(key: Key) -> Call[list[Key]]:
        """Tells which dictionaries a key remembers."""
        return Call("KeyDictionaries", spelled(key=key), lambda it: keys_in(it.dictionaries))

    @command
    @staticmethod
    def count_names(dictionary: Key) -> Call[int]:
        """Counts a dictionary's names."""
        return Call("CountNames", spelled(dictionary=dictionary), lambda it: it.count)
