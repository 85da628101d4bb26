"""The errors that users see as one plain message."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class NightsegError(ValueError):
    """A fault in what the user gave. The message names the cause and the way out."""


class UsageError(NightsegError):
    """Arguments that cannot be right, whatever the files hold."""


class Cancelled(NightsegError):
    """The caller asked a job to stop."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_casefold, n=1)
    hint = f" Did you mean '{by_casefold[nearest[0]]}'?" if nearest else ""
    return UsageError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(by_casefold.values())}.")


def choose(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


def until_error(items: Iterable[T], errors: list[NightsegError]) -> Iterator[T]:
    """Yield `items`, and put an error into `errors` instead of raising it, so that the items before it get finished."""
    try:
        yield from items
    except NightsegError as error:
        errors.append(error)
