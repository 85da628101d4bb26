"""Everything that one server works on, and its folders under `--out`."""

import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Literal

from cachetools import LRUCache, cached

from nightseg.errors import NightsegError
from nightseg.extras import require_extra
from nightseg.predict.load import ModelLike
from nightseg.predict.result import Result
from nightseg.predict.users_files import refuse_data_set
from nightseg.serving.corrections import Corrections
from nightseg.serving.jobs import Job
from nightseg.serving.library import CACHE_BYTES, Frame, Library, Source
from nightseg.serving.models import LoadOptions, Models
from nightseg.serving.ranking import Ranking, predict
from nightseg.serving.refusals import Refusal

JobKind = Literal["relearn", "download"]

_FOLDERS = ("corrections", "models", "uploads", "downloads")
_BYTES_FOR_EACH_PIXEL = 8  # of a result: its picture, mask and confidence


class Workspace:
    """Nothing is written under `out` until there is something to keep. `budget` is for `teach`."""

    def __init__(
        self, input: Path | None, models: Sequence[ModelLike], out: Path, options: LoadOptions, budget: dict[str, float]
    ) -> None:
        folders = [out / name for name in _FOLDERS]
        if file := next((path for path in (*out.parents, out, *folders) if path.is_file()), None):
            raise NightsegError(f"{file} is a file, and corrections need a folder there. Choose another --out.")
        refuse_data_set(out, ())
        self.out, self._budget = out, budget
        corrections, taught, self.uploads, self.downloads = folders
        self.library = Library(input, self.uploads, folders)
        self.models = Models(models, taught, options)
        self.corrections = Corrections(corrections, self.models.first.card.class_list)
        self.corrections.classes()  # a list that cannot be used is refused now, not at the first mark
        self.jobs: dict[JobKind, Job] = {}
        self.ranking = Ranking(self.library, self.models, lambda: any(map(self._is_running, list(self.jobs))))
        results: LRUCache = LRUCache(CACHE_BYTES, lambda result: result.picture.size // 3 * _BYTES_FOR_EACH_PIXEL)
        self.result = cached(results, condition=threading.Condition())(self._predict)
        self._starting = threading.Lock()

    def check_relearning(self) -> None:
        require_extra("train", "Relearning", " and start the server again.")

    def relearn(self, model: str) -> None:
        """Teach `model` from all the corrections. The run folder keeps a copy of them."""
        self.check_relearning()
        with self._starting_job("relearn"):
            location, run = self.models.location(model), self.models.new_run_folder()
            try:
                self.corrections.copy_to(run / "corrections")
            except BaseException:
                shutil.rmtree(run)
                raise
            device = {"device": self.models.options.device} if self.models.options.device else {}
            arguments = {"model": location, "labels": str(run / "corrections"), "out": str(run)}
            self.jobs["relearn"] = Job("teach", arguments | device | self._budget, run, run)

    def prepare_download(self, model: str, source: Source | None, options: dict[str, Any]) -> None:
        """Run `segment` with `options` on one source or on all, and pack what it writes."""
        if source:
            source.revision()  # refuses what may not be served
        inputs = [source.path] if source else self.library.as_inputs()
        if not inputs:
            raise NightsegError("There are no pictures or clips yet.")
        with self._starting_job("download"):
            arguments = self.models.load_arguments(model) | {"inputs": [str(path.absolute()) for path in inputs]}
            self.downloads.mkdir(parents=True, exist_ok=True)
            folder = Path(mkdtemp(prefix=".partial-", dir=self.downloads))
            archive = self.downloads / f"results-{time.strftime('%Y%m%d-%H%M%S')}-{folder.name[-4:]}.zip"
            arguments |= {"out": str(folder), "archive": str(archive)}
            self.jobs["download"] = Job("segment", arguments | options, folder, archive)

    def close(self) -> None:
        for job in self.jobs.values():
            job.cancel()
        for job in self.jobs.values():
            job.wait()
        self.ranking.close()

    @contextmanager
    def _starting_job(self, kind: JobKind) -> Iterator[None]:
        with self._starting:
            if self._is_running(kind):
                raise Refusal(409, "One is running already. Wait for it, or cancel it.")
            yield

    def _is_running(self, kind: JobKind) -> bool:
        return kind in self.jobs and self.jobs[kind].state == "running"

    def _predict(self, model: str | None, frame: Frame) -> Result:
        return predict(self.models.load(model), self.library.pixels(frame), frame.source)
