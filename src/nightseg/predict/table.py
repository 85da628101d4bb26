"""frames.csv: a row for each picture and frame, written as the run goes."""

import codecs
import csv
import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from nightseg.data.ledger import checksum
from nightseg.data.stamps import MARKER
from nightseg.errors import NightsegError
from nightseg.predict.jobs import Job
from nightseg.predict.outputs import OutputFolder
from nightseg.predict.result import Result

TABLE = "frames.csv"
# The model's digest, and its checksums before and after the last row: a killed process may stop between the two.
_RECORD = f"{MARKER}-table"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


@dataclass(frozen=True)
class Row:
    frame: int
    seconds: float | None
    confidence: float
    shares: dict[str, float]

    @classmethod
    def of(cls, result: Result) -> "Row":
        return cls(result.frame or 0, result.seconds, result.mean_confidence, result.shares)


class FrameTable:
    """The same model's earlier rows stay, except those of the frames that this run does again."""

    def __init__(self, folder: OutputFolder, jobs: Sequence[Job], classes: Sequence[str]) -> None:
        self._folder, self._path, self._record_path = folder, folder.path / TABLE, folder.path / _RECORD
        self._header = ["source", "frame", "seconds", "confidence", *map(_as_text, classes)]
        # For each input that is not finished, the first frame that has no new row.
        self._reached = {_as_text(job.title): 0 for job in jobs}
        self._files, self._content = ExitStack(), hashlib.sha256()
        self._started = False
        self._table: IO[bytes] | None = None
        self._earlier: IO[str] | None = None
        record = self._record_path.read_text().split() if self._record_path.is_file() else []
        model_digest, *self._checksums = record or [""]
        self._same_model = model_digest == folder.model_digest
        if model_digest and not self._same_model:
            if self._is_users():
                raise NightsegError(
                    f"{self._path} comes from another model and has been changed since, so the results there are not "
                    "replaced. Choose another --out, or move the file away."
                )
            folder.remove_with_earlier(self._path)

    def add(self, job: Job, row: Row) -> None:
        if not self._started:
            self._start()
        source, seconds = _as_text(job.title), "" if row.seconds is None else f"{row.seconds:.3f}"
        shares = (f"{100 * share:.3f}" for share in row.shares.values())
        self._append(_line([source, str(row.frame), seconds, f"{row.confidence:.4f}", *shares]))
        self._reached[source] = row.frame + 1

    def finish(self, job: Job) -> None:
        """Say that an input has no more frames."""
        self._reached.pop(_as_text(job.title), None)

    def close(self) -> None:
        with self._files:
            for cells in self._earlier_rows():
                if cells[0] in self._reached and int(cells[1]) >= self._reached[cells[0]]:
                    self._append(_line(cells))

    def _is_users(self) -> bool:
        path = self._path
        return path.is_symlink() or (path.exists() and not (path.is_file() and checksum(path) in self._checksums))

    def _start(self) -> None:
        self._started = True
        self._folder.take_over()
        if self._is_users():
            self._folder.kept.append(self._path)
            return
        is_ascii = "".join([*self._header, *self._reached]).isascii()
        if self._same_model and self._path.exists():
            self._earlier = self._files.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))  # noqa: SIM115
            with self._path.open(encoding="utf-8", newline="") as earlier:
                is_ascii &= earlier.read(1).isascii()
                shutil.copyfileobj(earlier, self._earlier)
        self._path.unlink(missing_ok=True)
        self._record = self._files.enter_context(self._record_path.open("wb", buffering=0))
        self._table = self._files.enter_context(self._path.open("ab", buffering=0))
        # Excel needs the mark to read UTF-8, and simple CSV readers trip over it, so it is there only when needed.
        self._append((b"" if is_ascii else codecs.BOM_UTF8) + _line(self._header))
        for cells in self._earlier_rows():
            if cells[0] not in self._reached:
                self._append(_line(cells))

    def _earlier_rows(self) -> Iterator[list[str]]:
        if self._earlier:
            self._earlier.seek(0)
            rows = csv.reader(self._earlier)
            next(rows, None)
            yield from rows

    def _append(self, line: bytes) -> None:
        if self._table:
            before = self._content.hexdigest()
            self._content.update(line)
            self._record.seek(0)
            self._record.write(f"{self._folder.model_digest} {before} {self._content.hexdigest()}\n".encode())
            self._table.write(line)


def _line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _as_text(name: str) -> str:
    """A name that no spreadsheet takes for a formula."""
    name = name.encode(errors="backslashreplace").decode()
    return f"'{name}" if name.startswith(_FORMULA_STARTS) or name.lstrip().startswith(_FORMULA_STARTS) else name
