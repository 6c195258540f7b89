"""The errors that have an external cause, as opposed to bugs."""


class MonitorError(Exception):
    """A failure with a known cause. Commands print its message and no traceback."""


class UnavailableError(MonitorError):
    """A server or disk is temporarily unavailable. `run` retries the operation."""
