"""One run from start to end: build, load the data, train, score, and write the folder."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.fabric import Fabric
from msgspec.structs import replace

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.evaluation.report import write_report
from nightseg.evaluation.scoring import Scored, score
from nightseg.model.store import read_model, write_model
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.assembly import assemble, short_name
from nightseg.training.folder import RunFolder
from nightseg.training.guard import Guard
from nightseg.training.loading import load_data
from nightseg.training.loop import Diverged, Hooks, Loop, Progress
from nightseg.training.methods import METHODS, Method
from nightseg.training.parents import Parents
from nightseg.training.recipe import Recipe
from nightseg.training.resuming import fingerprint, refuse_changed_data, refuse_changed_recipe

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
        network = network.to(self.fabric.device)
        teacher = self.parents.teacher
        setup = load_data(self.recipe, network, card, folder, self.datasets, self.val, self.target, teacher, started)
        state, data = folder.read_state(), fingerprint(setup)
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
        final = method.final_network
        if method.rejected and (start := self.parents.init):
            final, card = read_model(start.path)[0], replace(card, spec=start.card.spec)
        self._finish(final, card, loop.progress, {"rejected": method.rejected} | method.findings)

    def _loop(self, method: Method, extras: dict[str, Any]) -> Loop:
        folder, card, val = self.folder, method.setup.card, self.val

        def save(state: dict[str, Any]) -> None:
            folder.write_state(state | extras)
            write_model(folder.model, method.final_network, card)

        def validate() -> float:
            assert val is not None
            return self._score(method.final_network, card, val, _CURVE_FRAMES).score.miou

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
        if minutes and loop.progress.setup_seconds > 60 * method.expected_setup_share * minutes:
            log.warning(
                "Getting ready took most of the time, which left %d steps. Give more --minutes.", loop.progress.step
            )
        method.summarise()
        if guard and not method.rejected:
            method.rejected, method.findings["checks"] = guard.verdict(method.final_network)
            if method.rejected:
                ranks.on_first(lambda: write_model(self.folder.rejected_model, method.final_network, setup.card))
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
