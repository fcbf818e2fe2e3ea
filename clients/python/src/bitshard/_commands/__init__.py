"""The commands, with Python's own values. Each only builds a request and reads its response.

bitmaps.proto has the full meaning of each.
"""

from . import admin, bits, dictionaries, keys, numbers, queries, reports, values


class BatchCommands(
    bits.Commands,
    values.Commands,
    keys.Commands,
    queries.Commands,
    reports.Commands,
    numbers.Commands,
    dictionaries.Commands,
):
    """The commands that may be in a batch."""


class AllCommands(BatchCommands, keys.Lists, queries.Lists, admin.Commands):
    """Those, and the ones that only a client has."""
