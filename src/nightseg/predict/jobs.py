"""The inputs of `segment` and `invariant`: finding them, naming their results, and reporting those that failed."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar, cast

from nightseg.data.layouts.pairing import caseless
from nightseg.data.ledger import Ledger
from nightseg.data.live import LiveSource, live_source
from nightseg.data.media import find_media
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.files import PathLike
from nightseg.parallel import threaded

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """An input, and its results' path under each output folder, without a suffix.

    `frames` is the folder for the results of a video's single frames, and None for a picture.
    """

    source: Path | LiveSource
    name: str
    frames: str | None = None

    @property
    def title(self) -> str:
        """The name with the input's suffix, as in tables and plots."""
        if isinstance(self.source, LiveSource) or PurePosixPath(self.name).name == self.source.name:
            return self.name
        return self.name + self.source.suffix


def find_jobs(
    inputs: PathLike | Sequence[PathLike], videos: bool, failures: list[str], out: Path | None = None
) -> list[Job]:
    """A file that is named is always a job. The errors of folders that cannot be listed go to `failures`.

    A folder that holds `out` does not give the pictures that nightseg copied there.
    """
    roots = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(entry) for entry in inputs]
    found: dict[Path, tuple[Path, Path, int]] = {}
    for number, root in enumerate(roots, 1):
        if live := live_source(root):
            raise NightsegError(f"{live} is live, and this command takes pictures only.")
        if not root.exists():
            raise NightsegError(f"{root} does not exist. Check the path.")
        if root.is_dir():
            copies = Ledger(out.resolve()).entries if out and out.resolve().is_relative_to(root.resolve()) else {}
            for path in find_media(root, videos, failures.append):
                if not copies or path.resolve() not in copies:
                    found.setdefault(path.absolute(), (path, path.relative_to(root), number))
        elif is_video(root) and not videos:
            raise NightsegError(f"{root} is a video, and this command takes pictures only.")
        else:
            found.setdefault(root.absolute(), (root, Path(root.name), number))
    if not found:
        kinds = "pictures or videos" if videos else "pictures"
        raise NightsegError(
            "\n  ".join(failures) or f"There are no {kinds} in {', '.join(map(str, roots))}. Check the path."
        )
    return _named(list(found.values()))


def frame_folder_of(name: str) -> str | None:
    """The folder in `name`, if the rest could be the number of a video's frame."""
    folder, _, last = name.rpartition("/")
    return folder if len(last) >= 6 and last.isdecimal() else None


def read_all(
    jobs: Sequence[Job], read: Callable[[Path], T], failures: list[str], threads: int | None = None
) -> Iterator[tuple[Job, T]]:
    """The readable pictures, a few ahead of time. The others' errors go to `failures`."""

    def attempt(job: Job) -> T | NightsegError:
        try:
            return read(cast(Path, job.source))
        except NightsegError as error:
            return error

    for job, outcome in zip(jobs, threaded(attempt, jobs, threads), strict=True):
        if isinstance(outcome, NightsegError):
            failures.append(str(outcome))
        else:
            yield job, outcome


def raise_failures(failures: Sequence[str], kept: Sequence[Path], total: int, out: Path) -> None:
    """`kept` are the user's files that stood where results should go."""
    lines = list(failures)
    if len(failures) > 1 or (failures and total > 1):
        lines.insert(0, f"{len(failures)} of {total} inputs failed; the other results are in {out}.")
    if kept:
        more = f" So were {len(kept) - 1} more files." if len(kept) > 1 else ""
        lines.append(
            f"{min(kept)} was changed since nightseg wrote it, and was kept.{more} The other results are in {out}. "
            "To have a file written again, delete or move it."
        )
    if lines:
        raise NightsegError("\n  ".join(lines))


def _named(entries: Sequence[tuple[Path, Path, int]]) -> list[Job]:
    """Inputs that would share a name keep their own suffix in it, and then their argument's number."""
    names = [relative.with_suffix("").as_posix() for _, relative, _ in entries]
    are_videos = [is_video(source) for source, _, _ in entries]
    while clashes := _clashing(list(zip(map(caseless, names), are_videos, strict=True))):
        for index in clashes:
            _, relative, number = entries[index]
            longer = [relative.as_posix(), f"input-{number}/{relative.as_posix()}"]
            names[index] = next((name for name in longer if len(name) > len(names[index])), f"{names[index]}~{index}")

    # A video often lies beside a folder of its extracted frames, numbered as its masks would be.
    extracted = {frame_folder_of(caseless(name)) for name, video in zip(names, are_videos, strict=True) if not video}
    taken = extracted | {caseless(name) for name, video in zip(names, are_videos, strict=True) if video}
    jobs = []
    for (source, _, _), name, video in zip(entries, names, are_videos, strict=True):
        frames = name
        if video and caseless(name) in extracted:
            while caseless(frames) in taken:
                frames += source.suffix
            taken.add(caseless(frames))
        jobs.append(Job(source, name, frames if video else None))
    return jobs


def _clashing(keys: Sequence[tuple[str, bool]]) -> list[int]:
    counts = Counter(keys)
    return [index for index, key in enumerate(keys) if counts[key] > 1]
