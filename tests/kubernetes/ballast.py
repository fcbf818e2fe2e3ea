"""Data that several small shards have room for, but one has not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from release import Release
from writer import connection

MAX_DATA_MIB = 16
SMALL_NODES = f"node.maxData={MAX_DATA_MIB}Mi"
# A quarter of a MiB each, and so a quarter more than one shard's limit.
VALUES = 5 * MAX_DATA_MIB


@contextmanager
def ballast(release: Release) -> Iterator[None]:
    """Stores the data, and at the end checks and deletes it."""
    values = {f"ballast:{number}": os.urandom(2**18) for number in range(VALUES)}
    with connection(release, release.client) as client:
        for key, value in values.items():
            client.set(key, value)
    yield
    with connection(release, release.client) as client:
        assert [key for key, value in values.items() if client.get(key) != value] == []
        client.delete(*values)
