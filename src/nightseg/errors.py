"""The errors that users see as one plain message."""

from collections.abc import Iterable, Mapping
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
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    hint = f" Did you mean '{folded[nearest[0]]}'?" if nearest else ""
    return UsageError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(folded.values())}.")


def choose(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]
