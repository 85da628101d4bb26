"""Errors, in words for the page and with a status for HTTP."""

from nightseg.errors import NightsegError


class Refusal(NightsegError):
    """An error with its own HTTP status."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def describe_fault(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    if isinstance(error, MemoryError):
        return "The server is out of memory. Scale very large pictures down."
    return str(error) or type(error).__name__
