"""The `--json` and `--report` files of `evaluate` and `stress`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightseg import ranks
from nightseg.errors import NightsegError, UsageError
from nightseg.files import PathLike
from nightseg.result_files import blank_seal, check_destination, write_sealed


class UnsavedResults(NightsegError):
    """The scoring ended, but a file could not be written. `results` is what the function would have returned."""

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = results


@dataclass(frozen=True)
class Destinations:
    json: Path | None
    report: Path | None

    @classmethod
    def checked(cls, json: PathLike | None, report: PathLike | None) -> "Destinations":
        """Refuse now what would fail after the scoring, or destroy a file."""
        if json and report:
            first, second = Path(os.path.realpath(json)), Path(os.path.realpath(report))
            if first.is_relative_to(second) or second.is_relative_to(first):
                raise UsageError(f"--json and --report both need the path {min(first, second)}. Name a file for each.")
        if json:
            check_destination(Path(json), "scores")
        if report:
            check_destination(Path(report), "page")
        return cls(Path(json) if json else None, Path(report) if report else None)

    def save(
        self, results: Sequence[Any], records: Callable[[], list[dict[str, Any]]], write_report: Callable[[Path], None]
    ) -> None:
        """Write both files. A failure of one costs neither the other nor the `results`."""

        def write_scores(path: Path) -> None:
            check_destination(path, "scores")  # again, since the scoring may have taken hours
            sealed = [record | {"seal": blank_seal("scores")} for record in records()]
            write_sealed(path, f"{json.dumps(sealed, indent=1)}\n".encode(), "scores")

        def write_page(path: Path) -> None:
            check_destination(path, "page")
            write_report(path)

        failures = ranks.on_first(lambda: [_attempt(write_scores, self.json), _attempt(write_page, self.report)])
        if any(failures):
            raise UnsavedResults(" ".join(filter(None, failures)), results)


def _attempt(write: Callable[[Path], None], path: Path | None) -> str | None:
    """Why `path` could not be written, if so."""
    try:
        if path:
            write(path)
    except Exception as error:  # whatever a plot or a picture raises, the scores are still good
        if os.environ.get("NIGHTSEG_DEBUG"):
            raise
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return f"The scoring is done, but {path} was not written: {reason.rstrip('.')}."
    return None
