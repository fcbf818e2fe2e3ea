"""The client for asyncio. `Client` has the description of each method."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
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


class AsyncClient(Cluster, AllCommands):
    """A handle to one database of a cluster. Make it within the event loop that uses it."""

    _grpc = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(router.channel.close() for router in self._routers))

    def pipeline(self) -> "AsyncBatch":
        return AsyncBatch(self, None)

    def transaction(self) -> "AsyncBatch":
        return AsyncBatch(self, [])

    async def watch(self, *keys: Key) -> "AsyncBatch":
        conditions = await self._run(watching(keys, self.database))
        return AsyncBatch(self, conditions)

    async def load(
        self,
        key: Key,
        ids: Iterable[Any],
        *,
        column: str | None = None,
        dictionary: Key | None = None,
        ttl: Duration | None = None,
    ) -> int:
        sent: deque[asyncio.Task[list[Message]]] = deque()
        changed = started = 0
        try:
            for part in parts(key, ids, column, dictionary, ttl, self.database):
                sent.append(asyncio.create_task(self._send(part)))
                started += 1
                if len(sent) >= PARTS_IN_FLIGHT:
                    changed += (await sent.popleft())[0].changed
            while sent:
                changed += (await sent.popleft())[0].changed
            return changed
        except Error as error:
            raise (in_doubt(error) if sent or started > 1 else error) from None
        finally:
            for task in sent:
                task.cancel()
            await asyncio.gather(*sent, return_exceptions=True)

    async def restore(self, records: Iterable[Record], *, replace: bool = False) -> Restored:
        restoring = Restoring(records, replace)
        try:
            return restored((await self._send(restoring.sending))[0])
        finally:
            restoring.check()

    async def _run(self, call: Call[T]) -> T:
        sending, read = call.prepare(self.database, self._gives_ids)
        return read(await self._send(sending))

    async def _send(self, sending: Sending) -> list[Message]:
        attempts = Attempts(self, sending)
        while True:
            try:
                call = attempts.start()
                return [response async for response in call] if sending.rpc.streams_responses else [await call]
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure, may_repeat=isinstance(sending.messages, list)))

    async def _iterate(self, stream: Stream[T]) -> AsyncIterator[T]:
        attempts, has_begun = Attempts(self, stream.prepare(self.database)), False
        while True:
            call = attempts.start(is_timed=False)
            try:
                async for response in call:
                    has_begun = True
                    for item in stream.items(response):
                        yield item
                return
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure, may_repeat=not has_begun))
            finally:
                call.cancel()


class AsyncBatch(Commands):
    """A `Batch` for asyncio. Its commands are not awaited; only `run` is, or the end of its `async with` block."""

    _cluster: AsyncClient

    async def run(self, *, raise_errors: bool = True) -> list[Any]:
        return self._answers(await self._cluster._send(self._sending()), raise_errors)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._has_run:
            await self.run()
