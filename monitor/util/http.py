"""Describes the failures of HTTP requests without quoting their URLs, which may be secrets."""


def describe_transport_error(error: BaseException) -> str:
    """Return the operating system's message or the class name. `str(error)` may quote the URL."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
