"""Which router gets a call, and when the call is sent again. No I/O.

A call is repeated only if that cannot apply a write twice. Once an attempt has left a write's outcome open, only a
success settles it: a later error still says that the write may have applied.
"""

import itertools
import os
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from ._api import Rpc
from ._calls import Effect, Sending
from ._errors import Error, error_of, invalid, leaves_doubt

# A router puts this header on the answer to every call that it has admitted. A proxy's own answer lacks it.
_TRACE_HEADER = "bitshard-trace"
# How gRPC says that a request never left.
_UNSENT = (
    "failed to connect to all addresses",
    "connections to all backends failing",
    "errors resolving",
    "DNS resolution failed",
)
# For how many seconds a router is passed over after its connection has failed.
_SHUNNED = 2.0
# No attempt starts later than this after the first. A cluster remembers a request's id for twice as long.
_MOST_PATIENCE = 300.0
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # One name may stand for many routers, as a headless Service does.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # This is also how long a connection may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    # Otherwise a new client would inherit another's failed connection.
    ("grpc.use_local_subchannel_pool", 1),
]


class Router:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.shunned_until = 0.0
        self._stubs: dict[str, Any] = {}

    def start(self, sending: Sending, **options: Any) -> Any:
        """Returns what gRPC gives for this kind of rpc: a response, or a call to await or to iterate."""
        messages = iter(sending.messages)
        return self._stub(sending.rpc)(messages if sending.rpc.streams_requests else next(messages), **options)

    def _stub(self, rpc: Rpc) -> Any:
        if rpc.path not in self._stubs:
            kind = "_".join(
                "stream" if streams else "unary" for streams in (rpc.streams_requests, rpc.streams_responses)
            )
            make = getattr(self.channel, kind)
            self._stubs[rpc.path] = make(rpc.path, rpc.request.SerializeToString, rpc.response.FromString)
        return self._stubs[rpc.path]


class Cluster:
    """What the two clients share: their settings, and their routers."""

    # The module that makes channels: `grpc` or `grpc.aio`.
    _grpc: Any

    def __init__(
        self,
        routers: str | Sequence[str] = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        tls_server_name: str | None = None,
        database: int = 0,
        timeout: float | None = None,
        patience: float = 10.0,
        request_ids: bool = True,
    ) -> None:
        """Makes a client, which connects when it is first used.

        routers: each as HOST:PORT. Calls take turns among them.
        tls: the path of a PEM file of authorities to trust, or True to trust the usual public ones.
        tls_server_name: the name to expect in the certificate, if not the host that is dialled.
        timeout: the seconds after which an attempt is given up. By default it lasts while its router answers pings.
        patience: no retry starts later than so many seconds after a call began. The most is 300.
        request_ids: without them, a write is sent again only if it surely has not applied.
        """
        addresses = [routers] if isinstance(routers, str) else list(routers)
        if not addresses or any("://" in address or not address.rpartition(":")[2].isdigit() for address in addresses):
            raise invalid(f"expected routers as HOST:PORT, not {routers!r}")
        if token is not None and not (token.isascii() and token.isprintable()):
            raise invalid("a token may hold only printable ASCII; does it end in a line break?")
        if tls is False:
            if tls_server_name is not None:
                raise invalid("tls_server_name needs tls")
            channels = [self._grpc.insecure_channel(address, _OPTIONS) for address in addresses]
        else:
            credentials = grpc.ssl_channel_credentials(None if tls is True else Path(tls).read_bytes())
            options = _OPTIONS + ([("grpc.ssl_target_name_override", tls_server_name)] if tls_server_name else [])
            channels = [self._grpc.secure_channel(address, credentials, options) for address in addresses]
        self._routers = [Router(channel) for channel in channels]
        # Short-lived clients would otherwise all go to the first.
        self._turns = itertools.count(random.randrange(len(channels)))
        self._metadata = () if token is None else (("authorization", f"Bearer {token}"),)
        self._timeout = timeout
        self._patience = min(patience, _MOST_PATIENCE)
        self._gives_ids = request_ids
        self.database = database

    def _next_router(self) -> Router:
        for _ in self._routers:
            router = self._routers[next(self._turns) % len(self._routers)]
            if router.shunned_until <= time.monotonic():
                return router
        return self._routers[next(self._turns) % len(self._routers)]


class Attempts:
    """The attempts at one call."""

    def __init__(self, cluster: Cluster, sending: Sending) -> None:
        self._cluster = cluster
        self._sending = sending
        self._started = time.monotonic()
        self._untried = len(cluster._routers)
        self._pause = 0.02
        self._is_in_doubt = False

    def start(self, is_timed: bool = True) -> Any:
        """A list is not timed, since it lasts as long as its reader takes."""
        self._router = self._cluster._next_router()
        timeout = self._cluster._timeout if is_timed else None
        return self._router.start(self._sending, timeout=timeout, metadata=self._cluster._metadata)

    def pause_after(self, failure: Any, may_repeat: bool = True) -> float:
        """Returns the seconds to wait before the next attempt, or raises the call's error."""
        code, details = failure.code().name, failure.details() or ""
        was_admitted = any(name == _TRACE_HEADER for name, _ in failure.trailing_metadata() or ())
        is_unsent = code == "UNAVAILABLE" and not was_admitted and details.startswith(_UNSENT)
        is_of_connection = code in ("UNAVAILABLE", "DEADLINE_EXCEEDED") and not was_admitted
        rpc = self._sending.rpc.name
        # A token may be removed during a call.
        is_open = leaves_doubt(rpc, code) or is_of_connection or (code == "UNAUTHENTICATED" and was_admitted)
        # These apply each message by itself, so the earlier ones may have run.
        is_open |= rpc in ("Pipeline", "Restore") and code not in ("UNAUTHENTICATED", "PERMISSION_DENIED")
        self._is_in_doubt |= is_open and not is_unsent and self._sending.effect is not Effect.READ
        if is_of_connection:
            self._router.shunned_until = time.monotonic() + _SHUNNED

        self._untried -= 1
        has_other_router = is_of_connection and self._untried > 0
        is_safe = may_repeat and not (self._is_in_doubt and self._sending.effect is Effect.WRITE)
        may_pass = code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
        patience = _MOST_PATIENCE if has_other_router else self._cluster._patience
        if not (is_safe and may_pass and time.monotonic() - self._started < patience):
            raise error_of(code, details, self._is_in_doubt) from None
        if has_other_router:
            return 0.0
        self._pause = min(2 * self._pause, 1.0)
        return self._pause * random.uniform(0.5, 1.0)


def in_doubt(error: Error) -> Error:
    error.may_have_applied = True
    return error
