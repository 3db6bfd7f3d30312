"""The failures that offby explains to its user, each with the exit code it ends in."""

from typing import Any


class OffbyError(Exception):
    """A failure whose message names the cause, so that no traceback is needed."""

    exit_code = 1


class PassingFault(OffbyError):
    """An I/O fault that may be gone on the next attempt. It is the only kind that a flow retries."""


class ConfigError(OffbyError, ValueError):
    """The settings or the command are wrong."""

    exit_code = 2


class InputRefused(OffbyError, ValueError):
    """The data cannot be scored as it is."""

    exit_code = 3


class GateFailed(OffbyError):
    """A flow run's end when a gate fails. The results are written, and `result` holds them."""

    exit_code = 4
    result: Any = None
