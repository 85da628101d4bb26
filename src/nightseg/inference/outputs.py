"""The folder of results. It holds one model's, and a file in it is replaced only if it is as nightseg wrote it."""

import logging
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from nightseg.data.stamps import MARKER, Stamp, add_stamp, digest, is_unchanged, read_marker, read_stamp, write_marker
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.inference.jobs import Job, frame_folder_of
from nightseg.inference.users_files import is_unstamped_result, media_in, refuse_data_set

log = logging.getLogger(__name__)


class _UsersFile(Exception):
    """Abandons a write whose place has a file of the user's in it."""


@contextmanager
def claim(
    out: Path, maker: str, forms: Mapping[str, str], jobs: Sequence[Job], related: Collection[str] = ()
) -> Iterator["OutputFolder"]:
    """Hold `out` for one process, after refusing whatever would lose or mix results.

    `forms` names the subfolders to write, each with its files' form. `related` are those that the same command writes
    under other options, and so must not hold another maker's files either.
    """
    if file := next((path for path in (out, *(out / name for name in forms)) if path.is_file()), None):
        raise NightsegError(f"{file} is a file, and the results need a folder there. Choose another --out.")
    refuse_data_set(out, forms)
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / f"{MARKER}-lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise NightsegError(f"Another nightseg is writing to {out}. Wait for it, or choose another --out.") from None
    try:
        yield OutputFolder(out, maker, forms, jobs, related)
    finally:
        lock.release()


class OutputFolder:
    """Made by `claim`. `kept` lists the user's files that stood where a result should go."""

    def __init__(
        self, out: Path, maker: str, forms: Mapping[str, str], jobs: Sequence[Job], related: Collection[str]
    ) -> None:
        self.path, self._maker, self._forms = out, maker, forms
        self.kept: list[Path] = []
        self._results = {f"{job.name}{'.png' if job.frames is None else '.mp4'}" for job in jobs}
        self._frame_folders = {job.frames for job in jobs} - {None}
        self._marker = read_marker(out)
        self._outdated = [name for name in dict.fromkeys([*forms, *related]) if self._is_outdated(name)]
        self._refuse_inputs(jobs)
        self._earlier = {path: _modified(path) for name in self._outdated for path in self._earlier_results(name)}
        self._mutex, self._taken_over = threading.Lock(), False
        self._swept: set[Path] = set()

    @contextmanager
    def writing(self, job: Job, subfolder: str, name: str) -> Iterator[Path]:
        """Yield a path to write. If the block ends well, the file is stamped and becomes `subfolder/name`."""
        path = self.path / subfolder / name
        self._sweep(path.parent)
        with suppress(_UsersFile), atomic(path) as partial:
            yield partial
            add_stamp(partial, self._stamp(job, subfolder))
            self._take_over()
            if self.keeps(path):
                raise _UsersFile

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

    def _stamp(self, job: Job, subfolder: str) -> Stamp:
        return Stamp(self._maker, self._forms[subfolder], digest(job.source.name))

    def _is_outdated(self, subfolder: str) -> bool:
        """Whether it may hold files of another maker, or of another form than the one to be written there."""
        origin = self._marker.get(subfolder)
        if subfolder in self._forms:
            return origin != (self._maker, self._forms[subfolder])
        return origin is not None and origin[:1] != (self._maker,)

    def _is_redone(self, relative: Path) -> bool:
        """Whether a file is a result for one of the inputs."""
        frames = frame_folder_of(relative.with_suffix("").as_posix())
        return relative.as_posix() in self._results or frames in self._frame_folders

    def _refuse_inputs(self, jobs: Sequence[Job]) -> None:
        tops = [(self.path / name).resolve() for name in {*self._forms, *self._outdated}]
        for job in jobs:
            source = job.source.resolve()
            if any(source.is_relative_to(top) and self._is_redone(source.relative_to(top)) for top in tops):
                raise NightsegError(f"{job.source} is an input, and would be overwritten. Choose another --out.")

    def _earlier_results(self, subfolder: str) -> Iterator[Path]:
        """Another maker's files, which may go only if none was changed and every one is made again."""
        top, listed = self.path / subfolder, self._marker.get(subfolder)
        for path in media_in(top):
            stamp = read_stamp(path)
            if stamp and (stamp.maker, stamp.form) == (self._maker, self._forms.get(subfolder, stamp.form)):
                continue
            if path.is_symlink() or not (is_unchanged(path) or (listed == () and is_unstamped_result(path, subfolder))):
                raise NightsegError(
                    f"{path} was not written by nightseg, or has been changed since, so "
                    f"{'no results are put beside it' if listed is None else 'the results there are not replaced'}. "
                    "Choose another --out, or move the file away."
                )
            if not self._is_redone(path.relative_to(top)):
                raise NightsegError(
                    f"{path} comes from {'another model or format' if stamp else 'an earlier version of nightseg'}, "
                    "and these inputs would not replace it. To keep results from mixing, choose another --out, or "
                    "move the earlier ones away."
                )
            yield path

    def _take_over(self) -> None:
        """Earlier results go when the first new one is ready, and all at once, so a stopped run leaves no mixture."""
        with self._mutex:
            if self._taken_over:
                return
            for path, modified in self._earlier.items():
                if _modified(path) == modified:  # a long video leaves time for an edit
                    path.unlink()
            if self._earlier:
                log.info("These results replace the %d earlier files in %s.", len(self._earlier), self.path)
            marker = {name: origin for name, origin in self._marker.items() if name not in self._outdated}
            write_marker(self.path, marker | {name: (self._maker, form) for name, form in self._forms.items()})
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
