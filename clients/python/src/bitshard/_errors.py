"""The exceptions. Each says whether a write may have applied."""

from grpc import StatusCode

# The rpcs that may fail between two of their steps. Most do so only below feature level 2, which a client cannot see.
_IN_STEPS = {"Delete", "FlushDb", "FlushAll", "Rename", "MarkNames", "ForgetNames", "EraseNames", "Ingest"}


class Error(Exception):
    """A failed call.

    `code` is the name of its gRPC status, such as "UNAVAILABLE". `may_have_applied` is true if the call was a write
    that may have applied, or may yet. If it is false, the call has changed nothing.
    """

    def __init__(self, message: str, code: str = "UNKNOWN", may_have_applied: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.may_have_applied = may_have_applied

    def __str__(self) -> str:
        return self.message + (" (the write may have applied)" if self.may_have_applied else "")


class InvalidArgument(Error, ValueError):
    """An argument is wrong, or over a limit."""


class FailedPrecondition(Error):
    """A key holds the wrong kind of value, or the cluster must be upgraded first."""


class NotFound(Error):
    """A key that the command needs is missing."""


class AuthError(Error):
    """The token is missing, unknown or too weak."""


class ResourceExhausted(Error):
    """A shard's memory or disk is full, or it is too busy."""


class Unavailable(Error, ConnectionError):
    """No router could be reached, or a shard that is needed is down."""


class DeadlineExceeded(Error, TimeoutError):
    """No answer came in time."""


class WatchError(Error):
    """A watched key has changed, so the transaction did not run. Read again, and start another."""


_CLASSES: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgument,
    "OUT_OF_RANGE": InvalidArgument,
    "FAILED_PRECONDITION": FailedPrecondition,
    "NOT_FOUND": NotFound,
    "UNAUTHENTICATED": AuthError,
    "PERMISSION_DENIED": AuthError,
    "RESOURCE_EXHAUSTED": ResourceExhausted,
    "UNAVAILABLE": Unavailable,
    "DEADLINE_EXCEEDED": DeadlineExceeded,
}


def error_of(code: str, message: str, may_have_applied: bool = False) -> Error:
    return _CLASSES.get(code, Error)(message or code, code, may_have_applied)


def invalid(message: str) -> Error:
    return error_of("INVALID_ARGUMENT", message)


def code_name(number: int) -> str:
    return next((code.name for code in StatusCode if code.value[0] == number), "UNKNOWN")


def leaves_doubt(rpc: str, code: str) -> bool:
    """Whether a router that answers a write with this code may have applied it, or a part of it."""
    if rpc in _IN_STEPS and code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED"):
        return True
    return code in ("DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN", "INTERNAL", "DATA_LOSS")
