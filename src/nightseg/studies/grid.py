"""A study's grid of experiments. Each cell is computed once, by one process, and stored with its data's fingerprint."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from nightseg.errors import NightsegError
from nightseg.files import read_text, write_text
from nightseg.studies import data_sets
from nightseg.training.folder import RunFolder
from nightseg.training.train import train

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Busy(Exception):
    """Another process is working on this cell."""


@dataclass
class Grid:
    name: str
    out: Path
    data: Path
    scale: str
    device: str | None
    _waits_for_locks: bool = True
    # Each data set's fingerprint, by the file that stores it.
    _fingerprints: dict[Path, str] = field(default_factory=dict)

    @property
    def work(self) -> Path:
        return self.out / self.scale / self.name

    def by_scale(self, smoke: T, small: T, paper: T, night: T | None = None) -> T:
        """The value for this grid's scale. Unless it is given, `night` is the same as `small`."""
        return {"smoke": smoke, "small": small, "night": small if night is None else night, "paper": paper}[self.scale]

    def dataset(self, name: str, *parts: str) -> Path:
        """The folder of a data set that the study needs, with the subfolders `parts`."""
        data_sets.require(self.data, name, parts)
        return self.optional_dataset(name)

    def optional_dataset(self, name: str) -> Path:
        """A data set's folder, which may be absent. It must be as it was when the results in `out` were made."""
        folder, stored = self.data / name, self.out / "data" / f"{name}.sha256"
        self._fingerprints[stored] = data_sets.fingerprint(folder)
        if stored.exists() and read_text(stored) != self._fingerprints[stored]:
            raise NightsegError(
                f"{self.out} holds results from other files than those now in {folder}. Give another --out."
            )
        return folder

    def prepared(self, name: str, make: Callable[[Path], None]) -> Path:
        """A folder of rendered or sampled data, made once for all the studies that share `out`."""
        folder = self.out / "data" / name
        with self._locked(folder):
            if not folder.exists():
                partial = folder.with_name(f".partial-{name}")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                make(partial)
                self._store_fingerprints()
                partial.rename(folder)
        return folder

    def cell(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The stored result, computed first if need be."""
        path = self.work / f"{name}.json"
        if not path.exists():
            with self._locked(path):
                if not path.exists():
                    log.info("%s: %s", self.name, name)
                    started = time.monotonic()
                    result = compute() | {"seconds": time.monotonic() - started}
                    self._store_fingerprints()
                    write_text(path, json.dumps(result))
        return json.loads(read_text(path))

    def run_unclaimed(self, jobs: Sequence[Callable[[], object]]) -> None:
        """Run the jobs whose cells no other process has locked. Asking for such a cell afterwards waits for it."""
        self._waits_for_locks = False
        try:
            for job in jobs:
                try:
                    job()
                except _Busy:
                    continue
        finally:
            self._waits_for_locks = True

    def train(self, name: str, data: Path, settings: Mapping[str, Any], **options: Any) -> Path:
        """Train in a run folder of the cell's name. A run that was stopped goes on with the recipe that it stored."""
        run = self.work / name
        if not (run / "metrics.json").exists():
            options |= {"recipe": None, "resume": True} if RunFolder(run).started else {"settings": settings}
            train(data, run, report=False, device=self.device, **options)
            (run / "resume.pt").unlink(missing_ok=True)
        return run

    def _store_fingerprints(self) -> None:
        """Called only once there is a result, so that a data set that was refused can still be mended."""
        for path, fingerprint in self._fingerprints.items():
            write_text(path, fingerprint)

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(path.with_name(f".{path.name}.lock"), timeout=-1 if self._waits_for_locks else 0):
                yield
        except Timeout:
            raise _Busy from None
