"""The pictures and clips that the page shows: those of the input, and those dropped on it."""

import hashlib
import logging
import os
import threading
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached

from nightseg.data.live import live_source
from nightseg.data.media import find_media
from nightseg.data.pictures import is_picture, read_with_transparency
from nightseg.data.stamps import digest
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.predict.data_set import safe_name
from nightseg.serving.refusals import Refusal
from nightseg.serving.seeking import SeekableVideo
from nightseg.serving.uploads import portable_stem

CACHE_BYTES = 200_000_000
_MOST_OPEN_VIDEOS = 4
_BYTES_THAT_IDENTIFY_A_VIDEO = 2**20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A picture or a clip. `id` stays the same when the server starts again. `root` is where it must really lie."""

    id: str
    name: str
    path: Path
    root: Path

    @classmethod
    def at(cls, path: Path, name: str, root: Path) -> "Source":
        return cls(digest(str(root), name), safe_name(name), path, root)

    @property
    def is_clip(self) -> bool:
        return is_video(self.path)

    @cached_property
    def stem(self) -> str:
        return portable_stem(self.name)

    def leads_outside(self) -> bool:
        return not Path(os.path.realpath(self.path)).is_relative_to(self.root)

    def revision(self) -> tuple[int, int]:
        """It changes when the file does. A file that may not be served has none."""
        if self.leads_outside():
            raise NightsegError(f"{self.path} is a link to a file outside the input, and is not served.")
        if not self.path.is_file():
            raise NightsegError(f"{self.path} is gone, or is not a file.")
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def fingerprint(self) -> str:
        """A digest of the content, which stays the same if the file is moved."""
        return _fingerprint(self.path, self.revision())

    def has_fingerprint(self, fingerprint: str) -> bool:
        try:
            return self.fingerprint() == fingerprint
        except (NightsegError, OSError):
            return False  # opening it reports the fault


@dataclass(frozen=True)
class Frame:
    """`number` is 0 for a picture. `revision` is the source's, so a changed file is never taken from a cache."""

    source: Source
    number: int
    revision: tuple[int, int]

    @classmethod
    def of(cls, source: Source, number: int) -> "Frame":
        if number < 0 or (number and not source.is_clip):
            raise Refusal(404, f"{source.name} has no frame {number}.")
        return cls(source, number, source.revision())


@dataclass(frozen=True)
class Pixels:
    rgb: np.ndarray
    transparent: np.ndarray | None = None


class Library:
    """`own_folders` are the server's, and are left out if the input holds them."""

    def __init__(self, input: Path | None, uploads: Path, own_folders: Collection[Path]) -> None:
        self.is_sample, self.input = input is None, input or _sample()
        self._uploads = uploads
        self._left_out = _names_within(self.input, own_folders)
        self._from_input = [source for source in _sources_in(self.input) if not source.name.startswith(self._left_out)]
        self._copies: dict[tuple[str, str], list[Source]] = {}
        dropped = _sources_in(uploads) if uploads.is_dir() else []
        self._sources = {source.id: source for source in (*self._from_input, *dropped)}
        self._video = cached(LRUCache(_MOST_OPEN_VIDEOS), condition=threading.Condition())(_open_video)
        cache: LRUCache = LRUCache(CACHE_BYTES, getsizeof=lambda pixels: pixels.rgb.nbytes)
        self.pixels = cached(cache, condition=threading.Condition())(self._read)

    def sources(self) -> list[Source]:
        return list(self._sources.values())

    def source(self, id: str) -> Source:
        if id not in self._sources:
            raise Refusal(404, "This server has no such file. Reload the page.")
        return self._sources[id]

    def add_upload(self, path: Path) -> Source:
        source = Source.at(path, path.name, self._uploads.resolve())
        self._sources.setdefault(source.id, source)
        self._copies = {}
        return source

    def copies_of(self, stem: str, fingerprint: str) -> list[Source]:
        """The sources of this stem and content. The page asks every second, so all are searched only once."""
        copies, key = self._copies, (stem, fingerprint)
        candidates = copies[key] if key in copies else [source for source in self.sources() if source.stem == stem]
        copies[key] = [source for source in candidates if source.has_fingerprint(fingerprint)]
        return copies[key]

    def video(self, frame: Frame) -> SeekableVideo:
        return self._video(frame.source.path, frame.revision)

    def as_inputs(self) -> list[Path]:
        """All the sources, for `segment`. It keeps the tree of a folder, so it gets the input whole if it may."""
        served = [source for source in self._from_input if not source.leads_outside()]
        whole = served and len(served) == len(self._from_input) and not self._left_out
        dropped = [source for source in self.sources()[len(self._from_input) :] if not source.leads_outside()]
        return ([self.input] if whole else [source.path for source in served]) + [source.path for source in dropped]

    def _read(self, frame: Frame) -> Pixels:
        if frame.source.is_clip:
            return Pixels(self.video(frame).read(frame.number))
        return Pixels(*read_with_transparency(frame.source.path))


def _sample() -> Path:
    """A wheel has its own copy of the source tree's sample."""
    packaged = Path(__file__).with_name("sample")
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "sample/night/images"


def _sources_in(input: Path) -> list[Source]:
    if live := live_source(input):
        raise NightsegError(f"{live} is live, and the page takes files. Record it with `nightseg segment` first.")
    if not input.exists():
        raise NightsegError(f"{input} does not exist. Check the path.")
    root = input.resolve()
    if input.is_dir():
        paths, depth = find_media(input, on_unreadable=log.warning), len(input.parts)
        return [Source.at(path, "/".join(path.parts[depth:]), root) for path in paths]
    if not (is_picture(input) or is_video(input)):
        raise NightsegError(f"{input} is not a picture or a video of a known kind. Give one, or a folder.")
    return [Source.at(input, input.name, root)]


def _names_within(input: Path, folders: Collection[Path]) -> tuple[str, ...]:
    """How the names of the sources in `folders` start, for those that lie in `input`."""
    root = input.resolve()
    inside = [real.relative_to(root) for real in map(Path.resolve, folders) if real.is_relative_to(root)]
    return tuple(f"{safe_name(folder.as_posix())}/" for folder in inside)


def _open_video(path: Path, revision: tuple[int, int]) -> SeekableVideo:
    return SeekableVideo(path)


@lru_cache(4096)
def _fingerprint(path: Path, revision: tuple[int, int]) -> str:
    with path.open("rb") as file:
        if not is_video(path):
            return hashlib.file_digest(file, "sha256").hexdigest()[:8]
        size, total = revision[1], hashlib.sha256(str(revision[1]).encode())
        for start in (0, size // 2, max(size - _BYTES_THAT_IDENTIFY_A_VIDEO, 0)):
            file.seek(start)
            total.update(file.read(_BYTES_THAT_IDENTIFY_A_VIDEO))
        return total.hexdigest()[:8]
