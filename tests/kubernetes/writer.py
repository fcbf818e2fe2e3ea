"""Continuous writes through the Service, and the check that each took effect once.

Write number n adds 1 to a byte that no other write touches. So the byte is 1 if the write was acknowledged, 0 or 1 if
its connection broke first, and never more. A connection may break, as its router may restart, but no reply may be an
error.
"""

import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from release import Release, wait_for

KEYS = 128
BATCH = 8
BATCH_PAUSE_SECONDS = 0.03
MOST_WRITES = 1_000_000


@contextmanager
def connection(release: Release, token: str) -> Iterator[redis.Redis]:
    """A client that never sends a command twice."""
    with release.spawn("kubectl", "port-forward", "service/bitshard", ":6379", stdout=subprocess.PIPE) as tunnel:
        try:
            if not (port := re.search(r"127\.0\.0\.1:(\d+)", tunnel.stdout.readline())):
                raise redis.ConnectionError("no router to forward to")
            # Its line for each connection must never fill the pipe.
            threading.Thread(target=tunnel.stdout.read, daemon=True).start()
            yield redis.Redis("127.0.0.1", int(port[1]), password=token, socket_timeout=60, retry=Retry(NoBackoff(), 0))
        finally:
            tunnel.kill()


class Writer(threading.Thread):
    def __init__(self, release: Release, token: str) -> None:
        super().__init__(daemon=True)
        self.release, self.token = release, token
        self.sent = 0
        self.acknowledged: set[int] = set()
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.wait(0.2):
            try:
                with connection(self.release, self.token) as client:
                    while not self.stopping.wait(BATCH_PAUSE_SECONDS):
                        self.write_batch(client)
            except redis.ConnectionError as error:
                print(f"     connecting again: {error}", flush=True)

    def write_batch(self, client: redis.Redis) -> None:
        numbers = range(self.sent, self.sent + BATCH)
        self.sent += BATCH
        assert self.sent <= MOST_WRITES
        pipeline = client.pipeline(transaction=False)
        for n in numbers:
            pipeline.execute_command("BITFIELD", f"writes:{n % KEYS}", "INCRBY", "u8", f"#{n // KEYS}", 1)
        replies = pipeline.execute()
        assert replies == [[1]] * BATCH, f"the writes {numbers} were answered {replies}"
        self.acknowledged.update(numbers)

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
        with connection(self.release, self.token) as client:
            values = [client.get(f"writes:{key}") or b"" for key in range(KEYS)]
        counts = {at * KEYS + key: count for key, value in enumerate(values) for at, count in enumerate(value)}
        lost = sorted(n for n in acknowledged if not counts.get(n))
        doubled = sorted(n for n, count in counts.items() if count > 1)
        assert not lost and not doubled, f"lost: {lost[:20]}, doubled: {doubled[:20]}"
