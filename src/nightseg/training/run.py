"""One run from start to end: check the data, build, train, score, and write the folder."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from lightning.fabric import Fabric
from msgspec.structs import replace

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.label_space import LabelSpace
from nightseg.data.matching import check_class_map, match_classes
from nightseg.errors import NightsegError, UsageError
from nightseg.evaluation.report import write_report
from nightseg.evaluation.scoring import Scored, score
from nightseg.model.store import read_model, write_model
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.assembly import assemble, short_name
from nightseg.training.folder import RunFolder
from nightseg.training.frames import FrameStore
from nightseg.training.guard import Guard
from nightseg.training.loop import Diverged, Hooks, Loop, Progress
from nightseg.training.methods import METHODS, Method, Setup
from nightseg.training.parents import Parents
from nightseg.training.recipe import Recipe, SourceSettings
from nightseg.training.resuming import fingerprint, refuse_changed_data, refuse_changed_recipe
from nightseg.training.sources import RENDERED_DAY, checked_pixels, footage_source, labelled_source

log = logging.getLogger(__name__)

_CURVE_FRAMES = 8


@dataclass
class Run:
    recipe: Recipe
    folder: RunFolder
    fabric: Fabric
    datasets: Sequence[Dataset]
    val: Dataset | None = None
    target: Path | None = None
    parents: Parents = field(default_factory=Parents)
    report: bool = True

    def execute(self, started: float) -> None:
        """`started` is when the minutes began, on the monotonic clock."""
        folder = self.folder
        network, card = assemble(self.recipe, self.datasets, self.parents)
        self.recipe = replace(self.recipe, model=card.spec)
        if stored := folder.stored_recipe():
            refuse_changed_recipe(stored, self.recipe, folder)
        setup, state = self._set_up(network.to(self.fabric.device), card, started), folder.read_state()
        data = fingerprint(setup)
        if state:
            refuse_changed_data(state, data, setup.card, folder)
        ranks.on_first(lambda: folder.write_recipe(self.recipe))
        ranks.on_first(lambda: self.parents.keep_in(folder.parents))
        if isinstance(network, Average) and self.parents.experts:  # an average has nothing to learn
            self._finish(network, card, Progress(), {"rejected": None})
            return
        guard = Guard.of(setup, self.parents.init)
        method = METHODS[self.recipe.objective](setup)
        if guard:
            method.chance_loss = None  # the harm check then keeps the starting model instead
        extras = {"used": method.prepare(state["used"] if state else None), "data": data}
        loop = self._loop(method, extras)
        if not method.rejected:
            self._train(loop, method, state, guard)
        product = method.product
        if method.rejected and (start := self.parents.init):
            product = read_model(start.path)[0]
        self._finish(product, card, loop.progress, {"rejected": method.rejected} | method.findings)

    def _set_up(self, network: Network, card: Card, started: float) -> Setup:
        """Match the class lists, which is quick, and only then read the frames."""
        recipe, folder, datasets, val = self.recipe, self.folder, self.datasets, self.val
        settings = recipe.sources or [SourceSettings()] * len(datasets)
        if len(settings) != len(datasets):
            raise UsageError(f"There are {len(datasets)} data sets, but weights or `sources` for {len(settings)}.")
        named = [*datasets, *([val] if val else [])]
        check_class_map(recipe.class_map, [*card.classes, *(name for one in named for name in one.classes.names)])
        space = LabelSpace(card.classes)
        tables = [self._table(space, one, own) for one, own in zip(datasets, settings, strict=True)]
        if val:
            match_classes(card.classes, val.classes.names, recipe.class_map)
        if len(datasets) > 1:
            log.info("The model learns %d classes: %s.", len(card.classes), ", ".join(card.classes))

        sources = []
        for number, (dataset, table, own) in enumerate(zip(datasets, tables, settings, strict=True)):
            store = FrameStore(folder.scratch / f"source-{number}", card.working_size, dataset.load)
            weight = own.weight or math.sqrt(len(dataset))
            sources.append(labelled_source(dataset, table, weight, store, network.needs_colour))
        if val:
            ranks.on_first(lambda: checked_pixels(val, network.needs_colour))
        footage, teacher = None, self.parents.teacher
        if self.target:
            seen_by = METHODS[recipe.objective].footage_card(recipe, card, teacher.card if teacher else None, datasets)
            footage = footage_source(self.target, folder.scratch / "target", seen_by.working_size)
        cache = Path(recipe.cache.folder or folder.cache)
        return Setup(recipe, network, card, space, folder.scratch, cache, datasets, sources, footage, teacher, started)

    def _table(self, space: LabelSpace, dataset: Dataset, settings: SourceSettings) -> np.ndarray:
        try:
            return space.add(dataset, self.recipe.class_map, settings.complete or dataset.partial)
        except NightsegError:
            if dataset.name == str(RENDERED_DAY):
                raise UsageError("This model has classes of its own, so give its labelled day DATA too.") from None
            raise

    def _loop(self, method: Method, extras: dict[str, Any]) -> Loop:
        folder, card, val = self.folder, method.setup.card, self.val

        def save(state: dict[str, Any]) -> None:
            folder.write_state(state | extras)
            write_model(folder.model, method.product, card)

        def validate() -> float:
            assert val is not None
            return self._score(method.product, card, val, _CURVE_FRAMES).score.miou

        hooks = Hooks(lambda state: ranks.on_first(lambda: save(state)), validate if val else None, folder.record)
        return Loop(self.fabric, method, sum(map(len, self.datasets)), hooks)

    def _train(self, loop: Loop, method: Method, state: dict[str, Any] | None, guard: Guard | None) -> None:
        setup, minutes = method.setup, self.recipe.minutes
        if state:
            loop.restore(state)
            log.info("Resuming after step %d.", loop.progress.step)
        try:
            loop.run(method.batch, setup.started)
        except Diverged:
            if not guard:
                raise
            method.rejected = "its loss turned NaN or infinite, which a lower optimiser.rate may avoid"
        if minutes and loop.progress.setup_seconds > 60 * method.usual_setup_share * minutes:
            log.warning(
                "Getting ready took most of the time, which left %d steps. Give more --minutes.", loop.progress.step
            )
        method.judge()
        if guard and not method.rejected:
            method.rejected, method.findings["checks"] = guard.verdict(method.product)
            if method.rejected:
                ranks.on_first(lambda: write_model(self.folder.rejected_model, method.product, setup.card))
        if method.rejected:
            log.warning("Adaptation did harm: %s. The unadapted model is kept.", method.rejected)

    def _finish(self, network: Network, card: Card, progress: Progress, findings: dict[str, Any]) -> None:
        folder = self.folder
        ranks.on_first(lambda: write_model(folder.model, network, card))
        if self.val:
            scored = self._score(network, card, self.val)
            scored_card = replace(card, scores={short_name(self.val): scored.score.miou})
            ranks.on_first(lambda: write_model(folder.model, network, scored_card))
            progress.curve.append((progress.step, progress.seconds, scored.score.miou))
            log.info("mIoU on %s: %.1f", self.val.name, scored.score.miou)
        elif self.report:
            scored = self._score(network, card, self.datasets[0], _CURVE_FRAMES)
        metrics = {
            "steps": progress.step,
            "seconds": progress.seconds,
            "setup_seconds": progress.setup_seconds,
            "waiting_seconds": progress.waiting_seconds,
            "curve": [dict(zip(("step", "seconds", "miou"), point, strict=True)) for point in progress.curve],
            "validation": scored.score.summary() if self.val else None,
            "scales": [layer.scale.item() for layer in network.scale_layers()],
        } | findings
        ranks.on_first(lambda: folder.write_metrics(metrics))
        if self.report:
            note = "" if self.val else "These are a few of the training frames, since the run had no --val."
            ranks.on_first(lambda: write_report(folder.report, [scored], note))

    def _score(self, network: Network, card: Card, dataset: Dataset, batches: int | None = None) -> Scored:
        model = Segmenter(TorchRuntime(deepcopy(network).to(self.fabric.device), card), str(self.folder.path))
        indices = evenly_spaced(len(dataset), batches * model.batch_size) if batches else None
        return score(model, dataset, self.recipe.class_map, indices)
