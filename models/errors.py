"""Failures that have a message fit for users. Anything else is a bug, and keeps its traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class PixrinseError(Exception):
    """`code` is stable: programs may rely on it. The message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class CallerError(PixrinseError):
    """The input is at fault, and sending it again will not help."""


class ServiceError(PixrinseError):
    """The service is at fault, or busy."""


class SetupError(PixrinseError):
    """The operator has something to fix before the service can start."""


def explain(error: ValidationError) -> str:
    """Describes a validation error in one line, without the offending values, which may be secrets."""
    return "; ".join(": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in error.errors())
