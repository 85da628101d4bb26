"""Deciding where each input's results go, so that none overwrites another, an input, or a file of the user's."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightseg.data.layouts.pairing import fold
from nightseg.data.pictures import is_picture
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.files import PathLike, read_text, walk, write_text

# Lists the folders that nightseg made, and so may write over.
_OWNED = ".nightseg"


@dataclass(frozen=True)
class Job:
    """An input, and its results' path under each output tree, without a suffix."""

    source: Path
    name: str


def find_jobs(inputs: PathLike | Sequence[PathLike], out: Path, videos: bool) -> list[Job]:
    """Pictures that would share a name keep their own suffix in it, and then their input's number."""
    roots = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(entry) for entry in inputs]
    found: dict[Path, tuple[Path, Path, int]] = {}
    for number, root in enumerate(roots, 1):
        if not root.exists():
            raise NightsegError(f"{root} does not exist. Check the path.")
        if not root.is_dir():
            found.setdefault(root.absolute(), (root, Path(root.name), number))
            continue
        earlier = [tree for name in _owned(out) if not root.resolve().is_relative_to(tree := (out / name).resolve())]
        for path in walk(root):
            if (is_picture(path) or (videos and is_video(path))) and not any(
                map(path.resolve().is_relative_to, earlier)
            ):
                found.setdefault(path.absolute(), (path, path.relative_to(root), number))
    if not found:
        kinds = "pictures or videos" if videos else "pictures"
        raise NightsegError(f"There are no {kinds} in {', '.join(map(str, roots))}. Check the path.")

    entries = list(found.values())
    names = [relative.with_suffix("").as_posix() for _, relative, _ in entries]
    are_videos = [is_video(source) for source, _, _ in entries]  # a video's results never share a file with a picture's
    while clashes := _clashing(list(zip(map(fold, names), are_videos, strict=True))):
        for index in clashes:
            _, relative, number = entries[index]
            longer = [relative.as_posix(), f"input-{number}/{relative.as_posix()}"]
            names[index] = next((name for name in longer if len(name) > len(names[index])), f"{names[index]}~{index}")
    return [Job(source, name) for (source, _, _), name in zip(entries, names, strict=True)]


def claim(out: Path, trees: Iterable[str], jobs: Sequence[Job], targets: Callable[[Job], Iterable[Path]]) -> None:
    """Refuse, before any work, to overwrite an input or anything in a folder that nightseg did not make."""
    if out.exists() and not out.is_dir():
        raise NightsegError(f"{out} is a file, and the results need a folder. Choose another --out.")
    owned = _owned(out)
    owned += [tree for tree in trees if tree not in owned and not any((out / tree).glob("*"))]
    sources = {job.source.resolve() for job in jobs}
    existing = [target for job in jobs for target in targets(job) if target.exists()]
    if taken := next((target for target in existing if target.resolve() in sources), None):
        raise NightsegError(f"{taken} is an input, and would be overwritten. Choose another --out.")
    for target in existing:
        if target.relative_to(out).parts[0] not in owned:
            raise NightsegError(
                f"{target} was not written by nightseg, and would be overwritten. Choose another --out."
            )
    write_text(out / _OWNED, "\n".join(owned))


def raise_failures(failures: Sequence[str], total: int, out: Path) -> None:
    if len(failures) == total == 1:
        raise NightsegError(failures[0])
    if failures:
        summary = f"{len(failures)} of {total} inputs failed; the other results are in {out}."
        raise NightsegError("\n  ".join([summary, *failures]))


def _owned(out: Path) -> list[str]:
    return read_text(out / _OWNED).splitlines() if (out / _OWNED).is_file() else []


def _clashing(keys: Sequence[tuple[str, bool]]) -> list[int]:
    counts = Counter(keys)
    return [index for index, key in enumerate(keys) if counts[key] > 1]
