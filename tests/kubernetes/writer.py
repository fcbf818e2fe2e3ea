"""Continuous writes through the Service, and the check that each took effect once.

Write number n adds 1 to a byte that no other write touches. So the byte is 1 if the write was acknowledged, 0 or 1 if
its connection broke first, and never more. No reply may be an error, and a connection may break only in a step that
restarts routers.
"""

import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from release import Client, Release, wait_for

KEYS = 128
BATCH = 8
BATCH_PAUSE_SECONDS = 0.03
MOST_WRITES = 1_000_000


def restarts_routers(step: Callable[[Release], None]) -> Callable[[Release], None]:
    step.may_break_connections = True
    return step


@contextmanager
def connection(release: Release, client: Client) -> Iterator[redis.Redis]:
    """A connection that never sends a command twice."""
    tls = {"ssl": True, "ssl_ca_data": client.authority, "ssl_check_hostname": False} if client.authority else {}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with release.spawn("kubectl", "port-forward", "service/bitshard", ":6379", **output) as tunnel:
        try:
            if not (port := re.search(r"127\.0\.0\.1:(\d+)", line := tunnel.stdout.readline())):
                raise redis.ConnectionError(f"no router to forward to: {line}")
            # Its line for each connection must never fill the pipe.
            threading.Thread(target=tunnel.stdout.read, daemon=True).start()
            options = {"password": client.token, "socket_timeout": 60, "retry": Retry(NoBackoff(), 0)}
            yield redis.Redis("127.0.0.1", int(port[1]), **options, **tls)
        finally:
            tunnel.kill()


@dataclass
class Tally:
    """What the writer has seen during one step."""

    acknowledged: int = 0
    unanswered: int = 0
    slowest_seconds: float = 0
    breaks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        writes = f"{self.acknowledged} of {self.acknowledged + self.unanswered} writes"
        return f"{writes}, slowest {self.slowest_seconds:.2f} s, connections closed: {len(self.breaks)}"


class Writer(threading.Thread):
    def __init__(self, release: Release) -> None:
        super().__init__(daemon=True)
        self.release = release
        self.tally = Tally()
        self.sent = 0
        self.acknowledged: set[int] = set()
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.wait(0.2):
            try:
                with connection(self.release, settings := self.release.client) as client:
                    while settings == self.release.client and not self.stopping.wait(BATCH_PAUSE_SECONDS):
                        self.write_batch(client)
            except redis.AuthenticationError:
                raise
            except redis.ConnectionError as error:
                self.tally.breaks.append(str(error))

    def write_batch(self, client: redis.Redis) -> None:
        numbers = range(self.sent, self.sent + BATCH)
        self.sent += BATCH
        assert self.sent <= MOST_WRITES
        pipeline = client.pipeline(transaction=False)
        for n in numbers:
            pipeline.execute_command("BITFIELD", f"writes:{n % KEYS}", "INCRBY", "u8", f"#{n // KEYS}", 1)
        began = time.monotonic()
        try:
            replies = pipeline.execute()
        except redis.ConnectionError:
            self.tally.unanswered += BATCH
            raise
        assert replies == [[1]] * BATCH, f"the writes {numbers} were answered {replies}"
        self.acknowledged.update(numbers)
        self.tally.acknowledged += BATCH
        self.tally.slowest_seconds = max(self.tally.slowest_seconds, time.monotonic() - began)

    def new_tally(self) -> Tally:
        self.tally = Tally()
        return self.tally

    def await_progress(self) -> None:
        """Waits until every key has been written again."""
        goal = len(self.acknowledged) + 2 * KEYS
        wait_for("more writes", lambda: len(self.acknowledged) >= goal or not self.is_alive())
        assert self.is_alive(), "a write failed"

    def finish(self) -> None:
        self.stopping.set()
        self.join()

    def verify(self) -> None:
        acknowledged = self.acknowledged.copy()
        with connection(self.release, self.release.client) as client:
            values = [client.get(f"writes:{key}") or b"" for key in range(KEYS)]
        counts = {at * KEYS + key: count for key, value in enumerate(values) for at, count in enumerate(value)}
        lost = sorted(n for n in acknowledged if not counts.get(n))
        doubled = sorted(n for n, count in counts.items() if count > 1)
        assert not lost and not doubled, f"lost: {lost[:20]}, doubled: {doubled[:20]}"
