"""The models on offer: those given at the start, those taught here, and the bundled ones."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec
from cachetools import LRUCache, cached

from nightseg.errors import NightsegError, UsageError, choose
from nightseg.files import read_json, subfolders
from nightseg.locate import MODEL_FILE, bundled_names
from nightseg.predict.load import ModelLike, load
from nightseg.predict.segmenter import Segmenter
from nightseg.predict.sizing import SizeLike

_TAUGHT = re.compile(r"taught-(\d{1,9})")
_MOST_LOADED = 3  # beside the given ones


@dataclass(frozen=True)
class LoadOptions:
    """What `load` gets for every model."""

    size: SizeLike | None = None
    ignore: str | None = None
    device: str | None = None


@dataclass(frozen=True)
class ModelEntry:
    """`name` is what `--model` would take. `summary` is how a taught model did on the frames held out from it."""

    name: str
    label: str
    kind: Literal["given", "taught", "bundled"]
    summary: str = ""


class _HeldOut(msgspec.Struct):
    summary: str


class _Metrics(msgspec.Struct):
    held_out: _HeldOut


class Models:
    """A request can name only what `entries` lists, and never a path of its own."""

    def __init__(self, given: Sequence[ModelLike], folder: Path, options: LoadOptions) -> None:
        if not given:
            raise UsageError("Give at least one model.")
        self._folder, self.options = folder, options
        self._given = {model.name: model for model in map(self._open, given)}
        self.first = next(iter(self._given.values()))
        self._open_once = cached(LRUCache(_MOST_LOADED), condition=threading.Condition())(self._open)

    def entries(self) -> dict[str, ModelEntry]:
        given = [ModelEntry(name, name, "given") for name in self._given]
        bundled = [ModelEntry(name, name, "bundled") for name in bundled_names()]
        entries: dict[str, ModelEntry] = {}
        for entry in (*given, *self._taught(), *bundled):
            entries.setdefault(entry.name, entry)
        return entries

    def load(self, name: str | None) -> Segmenter:
        if name is None:
            return self.first
        return self._given.get(name) or self._open_once(choose("model", name, self.entries()).name)

    def location(self, name: str) -> str:
        """What another process can load it from."""
        given = self._given.get(name)
        return given.__fspath__() if given else choose("model", name, self.entries()).name

    def load_arguments(self, name: str) -> dict[str, Any]:
        """With these, `load` gives the same model in another process."""
        model = self.load(name)
        if model.ignored_area and self.options.ignore is None:
            raise NightsegError("A zip is made in another process. Give the ignored area to `serve`, as a file.")
        return asdict(self.options) | {"model": self.location(name), "size": model.size}

    def new_run_folder(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        for number in count(max(self._run_folders(), default=0) + 1):
            with suppress(FileExistsError):  # another server may share the folder
                (run := self._folder / f"taught-{number}").mkdir()
                break
        return run

    def _open(self, model: ModelLike) -> Segmenter:
        return load(model, **asdict(self.options))

    def _run_folders(self) -> dict[int, Path]:
        return {int(found[1]): run for run in subfolders(self._folder) if (found := _TAUGHT.fullmatch(run.name))}

    def _taught(self) -> list[ModelEntry]:
        """The newest first. A run writes its metrics when it ends."""
        runs = [run for _, run in sorted(self._run_folders().items(), reverse=True)]
        finished = [run for run in runs if (run / MODEL_FILE).is_file() and (run / "metrics.json").is_file()]
        return [ModelEntry(str(run), run.name, "taught", _summary(run)) for run in finished]


def _summary(run: Path) -> str:
    try:
        return read_json(run / "metrics.json", _Metrics, "metrics").held_out.summary
    except NightsegError:
        return ""
