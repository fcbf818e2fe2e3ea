"""The Python client of bitshard, a sharded bitmap store.

    client = bitshard.Client("127.0.0.1:50051")
    client.set_bits("monday", [7, 42])
    client.count("monday & ~tuesday")

`AsyncClient` has the same methods for asyncio. The names that this module exports are the API; its submodules are not.
"""

import pkgutil

from ._aio import AsyncBatch, AsyncClient
from ._batch import Pending
from ._commands.admin import Record, Replica, Restored, Shard, SpreadPrefix, Status
from ._commands.bits import Field
from ._commands.dictionaries import Erased
from ._commands.numbers import RankedUser
from ._errors import (
    AuthError,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
    WatchError,
)
from ._report import Report
from ._sync import Batch, Client

# Code that a program has generated from the .proto files is `bitshard.v1`, which this package must not hide.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AuthError",
    "Batch",
    "Client",
    "DeadlineExceeded",
    "Erased",
    "Error",
    "FailedPrecondition",
    "Field",
    "InvalidArgument",
    "NotFound",
    "Pending",
    "RankedUser",
    "Record",
    "Replica",
    "Report",
    "ResourceExhausted",
    "Restored",
    "Shard",
    "SpreadPrefix",
    "Status",
    "Unavailable",
    "WatchError",
]
