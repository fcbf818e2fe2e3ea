"""The client whose calls block. It may be shared by threads."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import grpc

from ._api import Duration, Key, Message
from ._batch import Commands, watching
from ._calls import Call, Sending, Stream, T
from ._commands import AllCommands
from ._commands.admin import Record, Restored, Restoring, restored
from ._errors import Error
from ._load import PARTS_IN_FLIGHT, parts
from ._routers import Attempts, Cluster, in_doubt


class Client(Cluster, AllCommands):
    """A handle to one database of a cluster."""

    _grpc = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for router in self._routers:
            router.channel.close()

    def pipeline(self) -> "Batch":
        """Starts a batch that runs in order, and is far faster than a call for each command."""
        return Batch(self, None)

    def transaction(self) -> "Batch":
        """Starts a batch whose commands take effect at one instant, whatever shards their keys are on."""
        return Batch(self, [])

    def watch(self, *keys: Key) -> "Batch":
        """Starts a transaction that raises `WatchError` if any of these keys changes from now on."""
        return Batch(self, self._run(watching(keys, self.database)))

    def load(
        self,
        key: Key,
        ids: Iterable[Any],
        *,
        column: str | None = None,
        dictionary: Key | None = None,
        ttl: Duration | None = None,
    ) -> int:
        """Sets the bits of any number of ids, and returns how many of them were clear.

        The ids are an iterable, a numpy array, a Series, or a DataFrame with its `column`. With a dictionary they are
        names. A load is not atomic, but is safe to repeat. The count is too low if a part had to be sent again.
        """
        sent: deque[Future[list[Message]]] = deque()
        changed = started = 0
        with ThreadPoolExecutor(PARTS_IN_FLIGHT) as threads:
            try:
                for part in parts(key, ids, column, dictionary, ttl, self.database):
                    sent.append(threads.submit(self._send, part))
                    started += 1
                    if len(sent) > PARTS_IN_FLIGHT:
                        changed += sent.popleft().result()[0].changed
                while sent:
                    changed += sent.popleft().result()[0].changed
                return changed
            except Error as error:
                # Another part than the one that failed may have applied.
                raise (in_doubt(error) if sent or started > 1 else error) from None

    def restore(self, records: Iterable[Record], *, replace: bool = False) -> Restored:
        """Installs the records of `backup` or `dump`, with the admin token. It is not retried, but safe to repeat."""
        restoring = Restoring(records, replace)
        try:
            return restored((self._send(restoring.sending))[0])
        finally:
            restoring.check()

    def _run(self, call: Call[T]) -> T:
        sending, read = call.prepare(self.database, self._gives_ids)
        return read(self._send(sending))

    def _send(self, sending: Sending) -> list[Message]:
        attempts = Attempts(self, sending)
        while True:
            try:
                response = attempts.start()
                return list(response) if sending.rpc.streams_responses else [response]
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure, may_repeat=isinstance(sending.messages, list)))

    def _iterate(self, stream: Stream[T]) -> Iterator[T]:
        attempts, has_begun = Attempts(self, stream.prepare(self.database)), False
        while True:
            call = attempts.start(is_timed=False)
            try:
                for response in call:
                    has_begun = True
                    yield from stream.items(response)
                return
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure, may_repeat=not has_begun))
            finally:
                call.cancel()


class Batch(Commands):
    """Has the client's commands, each of which returns a `Pending`. Leaving its `with` block runs it."""

    _cluster: Client

    def run(self, *, raise_errors: bool = True) -> list[Any]:
        """Returns each command's answer. One that fails does not stop or undo the others.

        The first error is raised. Without `raise_errors`, each takes the place of its answer.
        """
        return self._answers(self._cluster._send(self._sending()), raise_errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._has_run:
            self.run()
