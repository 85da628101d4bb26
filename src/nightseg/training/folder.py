"""The run folder."""

import io
import json
import pickle
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from nightseg import ranks
from nightseg.errors import NightsegError
from nightseg.files import atomic, read_text, write_text
from nightseg.locate import MODEL_FILE
from nightseg.training.recipe import Recipe, to_yaml
from nightseg.training.settings import make_recipe, recipe_content

RESUME_VERSION = 2


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.report = path, path / MODEL_FILE, path / "report.html"
        self.scratch, self.cache = path / ".frame-cache", path / ".feature-cache"
        self.rejected_model = path / "rejected.safetensors"
        self.stages, self.parents = path / "stages", path / "parents"
        self._recipe, self._resume, self._metrics = path / "recipe.yaml", path / "resume.pt", path / "metrics.json"
        self._curves: Any = None

    def refuse_if_used(self, resume: bool) -> None:
        if self.path.is_file():
            raise NightsegError(f"{self.path} is a file, and a run needs a folder. Choose another --out.")
        holds_run = self._recipe.exists() or self.stages.exists()
        if holds_run and not resume:
            raise NightsegError(
                f"{self.path} already holds a run. Add --resume to go on with it, or choose another --out."
            )
        own = (self.model, self.rejected_model, self.report, self._resume, self._metrics, self.parents)
        in_the_way = [path for path in own if path.exists()]
        if in_the_way and not holds_run:
            raise NightsegError(f"A run would overwrite {in_the_way[0]}. Choose another --out.")
        if resume and not self.started:
            raise NightsegError(f"{self.path} holds no run to resume. Check --out, or leave out --resume to start one.")

    @property
    def started(self) -> bool:
        """Whether a run has begun here, even if it stopped before its first step."""
        return any(path.exists() for path in (self._recipe, self.stages, self.path / ".lock"))

    @property
    def lost_its_state(self) -> bool:
        """Whether there is a model here that training cannot go on from."""
        return self.model.exists() and not self._resume.exists()

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Hold the folder against a second run, and clear what a killed one left."""
        with ExitStack() as stack:

            def enter() -> None:
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.path / ".lock", timeout=0))
                except Timeout:
                    raise NightsegError(f"Another run is using {self.path} now. Choose another --out.") from None
                self._tidy()
                stack.callback(self._tidy)

            ranks.on_first(enter)
            yield

    def stored_recipe(self) -> Recipe | None:
        return make_recipe(recipe_content(self._recipe)) if self._recipe.exists() else None

    def write_recipe(self, recipe: Recipe) -> None:
        """From here until it has metrics again, the run is unfinished."""
        write_text(self._recipe, to_yaml(recipe))
        self._metrics.unlink(missing_ok=True)

    def read_state(self) -> dict[str, Any] | None:
        if not self._resume.exists():
            return None
        try:
            state = torch.load(self._resume, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise NightsegError(f"{self._resume} is damaged. Start a new run from its model, with --init.") from None
        if state["format"] > RESUME_VERSION:
            raise NightsegError(f"{self._resume} is from a newer nightseg. Upgrade nightseg.")
        return state

    def write_state(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch.save would turn a full disk into an obscure error
        torch.save(state | {"format": RESUME_VERSION}, buffer)
        with atomic(self._resume, durable=True) as partial:
            partial.write_bytes(buffer.getbuffer())

    def record(self, step: int, values: Mapping[str, float]) -> None:
        if ranks.rank():
            return
        if self._curves is None:
            from torch.utils.tensorboard import SummaryWriter

            self._curves = SummaryWriter(self.path / "tensorboard", purge_step=step, max_queue=1000, flush_secs=10)
        for name, value in values.items():
            self._curves.add_scalar(name, value, step)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        write_text(self._metrics, json.dumps(metrics, indent=1))
        shutil.rmtree(self.cache, ignore_errors=True)

    def read_metrics(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return json.loads(read_text(self._metrics)) if self._metrics.exists() else None

    def _tidy(self) -> None:
        if self._curves is not None:
            self._curves.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
        for partial in self.path.glob(".partial-*"):
            partial.unlink()
