"""Pipelines and transactions: their messages, and their answers. No I/O."""

import uuid
from collections.abc import Iterable
from functools import cache
from typing import Any, Generic

from ._api import Key, Message, many, rpc, spelled
from ._calls import Call, Effect, Sending, T
from ._commands import BatchCommands
from ._errors import Error, WatchError, code_name, error_of, invalid, leaves_doubt
from ._routers import Cluster

# What a pipeline's messages are filled to.
_MESSAGE_BYTES = 1 << 20


class Pending(Generic[T]):
    """The answer to one command of a batch."""

    def __init__(self, call: Call[T], effect: Effect) -> None:
        self._call = call
        self._effect = effect
        self._result: Message | None = None

    @property
    def value(self) -> T:
        """Is there once the batch has run. If the command failed, this raises its error."""
        if self._result is None:
            raise RuntimeError("the batch has not run")
        if not self._result.HasField("error"):
            return self._call.read(getattr(self._result, self._result.WhichOneof("response")))
        code = code_name(self._result.error.code)
        # A result that did not fit its transaction's response is out of range, though its command has run. A command
        # that finds its shard unavailable may have run in an earlier attempt.
        is_open = leaves_doubt(self._call.name, code) or code in ("OUT_OF_RANGE", "UNAVAILABLE")
        raise error_of(code, self._result.error.message, is_open and self._effect is not Effect.READ)


class Commands(BatchCommands):
    """The commands of a batch that has yet to run."""

    def __init__(self, cluster: Cluster, conditions: list[dict[str, Any]] | None) -> None:
        """`conditions` is None for a pipeline."""
        self._cluster = cluster
        self._conditions = conditions
        self._commands: list[dict[str, Message]] = []
        self._pending: list[Pending[Any]] = []
        self._has_run = False

    def __len__(self) -> int:
        return len(self._commands)

    def _run(self, call: Call[T]) -> Pending[T]:
        # A transaction has one id for all its commands.
        request, effect = call.request(self._cluster.database, self._cluster._gives_ids and self._conditions is None)
        self._commands.append({_field_name(call.name): request})
        self._pending.append(Pending(call, effect))
        return self._pending[-1]

    def _sending(self) -> Sending:
        if self._has_run:
            raise invalid("a batch runs only once")
        self._has_run = True
        effects = {pending._effect for pending in self._pending} or {Effect.READ}
        if self._conditions is not None:
            request = rpc("Transaction").build({"commands": self._commands, "conditions": self._conditions})
            effect = Effect.READ if effects == {Effect.READ} else Effect.WRITE
            if effect is Effect.WRITE and self._cluster._gives_ids:
                request.request_id, effect = uuid.uuid4().hex, Effect.REPEATABLE_WRITE
            return Sending(rpc("Transaction"), [request], effect)
        groups: list[list[dict[str, Message]]] = [[]]
        filled = 0
        for command in self._commands:
            size = sum(request.ByteSize() for request in command.values())
            if filled and filled + size > _MESSAGE_BYTES:
                groups.append([])
                filled = 0
            groups[-1].append(command)
            filled += size
        # If reads and writes were sent again together, a read could see a later write.
        effect = effects.pop() if len(effects) == 1 else Effect.WRITE
        return Sending(rpc("Pipeline"), [rpc("Pipeline").build({"commands": group}) for group in groups], effect)

    def _answers(self, responses: list[Message], raise_errors: bool) -> list[Any]:
        if self._conditions is not None and not responses[0].applied:
            raise WatchError("a watched key has changed", "ABORTED")
        results = [result for response in responses for result in response.results]
        answers: list[Any] = []
        for pending, result in zip(self._pending, results, strict=True):
            pending._result = result
            try:
                answers.append(pending.value)
            except Error as error:
                answers.append(error)
        failure = next((answer for answer in answers if isinstance(answer, Error)), None)
        if failure is not None and raise_errors:
            written = (
                it._effect is not Effect.READ
                for it, answer in zip(self._pending, answers, strict=True)
                if not isinstance(answer, Error) or answer.may_have_applied
            )
            failure.may_have_applied = any(written)
            raise failure
        return answers


@cache
def _field_name(rpc_name: str) -> str:
    return "".join("_" + letter.lower() if letter.isupper() else letter for letter in rpc_name)[1:]


def watching(keys: Iterable[Key], database: int) -> Call[list[dict[str, Any]]]:
    """Returns the call that gives a transaction's conditions."""
    fields = spelled(keys=many(keys))
    shared = {"database": database, "encoding": fields.get("encoding")}

    def read(response: Message) -> list[dict[str, Any]]:
        return [
            {"key": key, "version": version, **shared}
            for key, version in zip(fields["keys"], response.versions, strict=True)
        ]

    return Call("Versions", fields, read)
