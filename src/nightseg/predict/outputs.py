"""The folder of results. It holds one model's, and a file in it is replaced only if it is as nightseg wrote it."""

import logging
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from nightseg.data.ledger import Entry, Ledger, checksum
from nightseg.data.stamps import MARKER, Stamp, add_stamp, digest, is_unchanged, read_marker, read_stamp, write_marker
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.predict.jobs import Job, frame_folder_of
from nightseg.predict.users_files import is_unstamped_result, media_in, refuse_data_set, replaceable_data_set

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What a run will write.

    `forms` names the subfolders, each with its files' form, and those in `per_frame`
    get a file for each frame of a video. `related` are the subfolders that the command writes under other options,
    which must not hold another model's files either. `data_set_files` are the files at the top of the data set
    that the run writes, if it does. A run that `picks` cannot say beforehand which frames get files.
    """

    model_digest: str
    jobs: Sequence[Job]
    forms: Mapping[str, str]
    per_frame: Collection[str] = ()
    related: Collection[str] = ()
    data_set_files: Collection[str] = ()
    picks: bool = False

    def writes(self, subfolder: str, relative: Path) -> bool:
        if subfolder == "plots":
            return relative.as_posix() in self._plot_names
        if self.picks:
            return False
        if subfolder in self.forms and relative.as_posix() in self._file_names:
            return True
        return (
            subfolder in self.per_frame and frame_folder_of(relative.with_suffix("").as_posix()) in self._frame_folders
        )

    @cached_property
    def _file_names(self) -> set[str]:
        return {f"{job.name}{'.png' if job.frames is None else '.mp4'}" for job in self.jobs}

    @cached_property
    def _plot_names(self) -> set[str]:
        return {f"{job.name}.png" for job in self.jobs if job.frames is not None}

    @cached_property
    def _frame_folders(self) -> set[str]:
        return {job.frames for job in self.jobs if job.frames is not None}


class _UsersFile(Exception):
    """Abandons a write whose place has a file of the user's in it."""


@contextmanager
def claim(out: Path, plan: Plan) -> Iterator["OutputFolder"]:
    """Hold `out` for one process, after refusing whatever would lose or mix results."""
    if file := next((path for path in (out, *(out / name for name in plan.forms)) if path.is_file()), None):
        raise NightsegError(f"{file} is a file, and the results need a folder there. Choose another --out.")
    refuse_data_set(out, plan.forms)
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / f"{MARKER}-lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise NightsegError(f"Another nightseg is writing to {out}. Wait for it, or choose another --out.") from None
    try:
        yield OutputFolder(out, plan)
    finally:
        lock.release()


class OutputFolder:
    """Made by `claim`. `kept` lists the user's files that stood where a result should go."""

    def __init__(self, out: Path, plan: Plan) -> None:
        self.path, self._plan, self.model_digest, self._forms = out, plan, plan.model_digest, plan.forms
        self.kept: list[Path] = []
        self._marker = read_marker(out)
        self._outdated = [name for name in dict.fromkeys([*plan.forms, *plan.related]) if self._is_outdated(name)]
        self._ledger = Ledger(out)
        self._earlier_data_set = self._data_set_to_replace()
        self._refuse_inputs()
        earlier = [path for name in self._outdated for path in self._earlier_results(name)]
        self._earlier = {path: _modified(path) for path in (*earlier, *self._earlier_data_set)}
        self._mutex, self._taken_over = threading.Lock(), False
        self._swept: set[Path] = set()

    @contextmanager
    def writing(self, job: Job, subfolder: str, name: str, picked: bool = False) -> Iterator[Path]:
        """Yield a path to write. If the block ends well, the file is stamped and becomes `subfolder/name`.

        A `picked` frame's file is a part of the data set, unless a run over all frames had made it before.
        """
        path = self.path / subfolder / name
        self._sweep(path.parent)
        with suppress(_UsersFile), atomic(path) as partial:
            yield partial
            add_stamp(partial, self._stamp(job, subfolder))
            self.take_over()
            if self.keeps(path):
                raise _UsersFile
            if picked and not path.exists():
                self._record(job, path, partial)

    @contextmanager
    def recording(self, job: Job | None, name: str) -> Iterator[Path]:
        """Like `writing`, for a file of a data set. It gets no stamp, and goes into the ledger instead."""
        path = self.path / name
        self._sweep(path.parent)
        with suppress(_UsersFile), atomic(path) as partial:
            yield partial
            self.take_over()
            if os.path.lexists(path):
                if not path.is_file() or checksum(path) != checksum(partial):
                    self.kept.append(path)
                raise _UsersFile
            self._record(job, path, partial)

    def remove_with_earlier(self, path: Path) -> None:
        """Have a file go when another model's results do."""
        if path.exists():
            self._earlier[path] = _modified(path)

    def keeps(self, path: Path) -> bool:
        """Whether a file of the user's is at `path`. If so, it joins `kept`."""
        users = path.is_symlink() or (path.exists() and not is_unchanged(path) and path not in self._earlier)
        if users:
            self.kept.append(path)
        return users

    def holds_result(self, job: Job, subfolder: str, name: str) -> bool:
        """Whether the same model has already written this file, from an input of the same name."""
        return read_stamp(self.path / subfolder / name) == self._stamp(job, subfolder)

    def remove_frames(self, job: Job, subfolder: str, first: int) -> None:
        """Remove what an earlier, longer video of the same name left from frame `first` on."""
        for name in (f"{job.frames}/{index:06}.png" for index in count(first)):
            if not (path := self.path / subfolder / name).exists():
                return
            if self.holds_result(job, subfolder, name) and is_unchanged(path):
                path.unlink()

    def _record(self, job: Job | None, path: Path, content: Path) -> None:
        entry = Entry(
            path.relative_to(self.path).as_posix(), self.model_digest, job.name if job else None, checksum(content)
        )
        with self._mutex:
            self._ledger.append(entry)

    def _data_set_to_replace(self) -> set[Path]:
        """A data set is one run's work, and is replaced as a whole or not at all."""
        if not self._plan.data_set_files:
            others = (path for path, entry in self._ledger.entries.items() if entry.model_digest != self.model_digest)
            if self._plan.related and (other := next(filter(Path.exists, others), None)):
                raise NightsegError(
                    f"{other} comes from another model, and this run would not replace it. To keep results from "
                    "mixing, choose another --out."
                )
            return set()
        files = set(replaceable_data_set(self.path, self._ledger, {job.name for job in self._plan.jobs}))
        for path in (self.path / name for name in self._plan.data_set_files):
            if os.path.lexists(path) and path not in files:
                raise NightsegError(f"{path} was not written by nightseg. Choose another --out, or move the file away.")
        return files

    def _stamp(self, job: Job, subfolder: str) -> Stamp:
        return Stamp(self.model_digest, self._forms[subfolder], digest(job.source.name))

    def _is_outdated(self, subfolder: str) -> bool:
        """Whether it may hold files of another model, or of another form than the one to be written there."""
        origin = self._marker.get(subfolder)
        if subfolder in self._forms:
            return origin != (self.model_digest, self._forms[subfolder])
        return origin is not None and origin[:1] != (self.model_digest,)

    def _refuse_inputs(self) -> None:
        tops = {subfolder: (self.path / subfolder).resolve() for subfolder in self._forms}
        replaced = {path.resolve() for path in self._earlier_data_set}
        for job in self._plan.jobs:
            if not isinstance(job.source, Path):
                continue
            source = job.source.resolve()
            for subfolder, top in tops.items():
                written = source.is_relative_to(top) and self._plan.writes(subfolder, source.relative_to(top))
                if written or source in replaced:
                    raise NightsegError(f"{job.source} is an input, and would be overwritten. Choose another --out.")

    def _earlier_results(self, subfolder: str) -> Iterator[Path]:
        """Another model's files, which may go only if none was changed and every one is made again."""
        top, listed = self.path / subfolder, self._marker.get(subfolder)
        for path in media_in(top):
            if path in self._earlier_data_set:
                continue
            stamp = read_stamp(path)
            if stamp and (stamp.model_digest, stamp.form) == (
                self.model_digest,
                self._forms.get(subfolder, stamp.form),
            ):
                continue
            if path.is_symlink() or not (is_unchanged(path) or (listed == () and is_unstamped_result(path, subfolder))):
                raise NightsegError(
                    f"{path} was not written by nightseg, or has been changed since, so "
                    f"{'no results are put beside it' if listed is None else 'the results there are not replaced'}. "
                    "Choose another --out, or move the file away."
                )
            if not self._plan.writes(subfolder, path.relative_to(top)):
                raise NightsegError(
                    f"{path} comes from {'another model or format' if stamp else 'an earlier version of nightseg'}, "
                    "and this run would not replace it. To keep results from mixing, choose another --out, or "
                    "move the earlier ones away."
                )
            yield path

    def take_over(self) -> None:
        """Earlier results go when the first new one is ready, and all at once, so a stopped run leaves no mixture."""
        with self._mutex:
            if self._taken_over:
                return
            for path, modified in self._earlier.items():
                if modified is not None and _modified(path) == modified:  # a long video leaves time for an edit
                    path.unlink()
            if self._plan.data_set_files:
                self._ledger.clear()
            if self._earlier:
                log.info("These results replace the %d earlier files in %s.", len(self._earlier), self.path)
            marker = {name: origin for name, origin in self._marker.items() if name not in self._outdated}
            write_marker(self.path, marker | {name: (self.model_digest, form) for name, form in self._forms.items()})
            self._earlier, self._taken_over = {}, True

    def _sweep(self, folder: Path) -> None:
        """Remove the half-written files of a process that was killed outright."""
        with self._mutex:
            if folder not in self._swept:
                self._swept.add(folder)
                for partial in folder.glob(f".partial-{'[0-9a-f]' * 12}.*"):
                    partial.unlink()


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
