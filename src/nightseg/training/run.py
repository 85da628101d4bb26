"""One run from start to end: check the data, build, train, score, and write the folder."""

import logging
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.fabric import Fabric
from msgspec.structs import asdict, replace

from nightseg.data.dataset import Dataset
from nightseg.data.matching import match_classes
from nightseg.errors import NightsegError
from nightseg.inference import ranks
from nightseg.inference.pytorch import TorchSegmenter
from nightseg.inference.scoring import score, spread
from nightseg.model.spec import Card
from nightseg.model.store import write_model
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.report.evaluation import write_report
from nightseg.training.assembly import Parents, assemble
from nightseg.training.augment import Lighting
from nightseg.training.feeding import Feed, checked_pixels
from nightseg.training.folder import RunFolder
from nightseg.training.guard import Conduct, harm
from nightseg.training.loop import Hooks, Loop, Position
from nightseg.training.losses import LabelLoss
from nightseg.training.objectives import OBJECTIVES, Distil
from nightseg.training.recipe import Recipe

log = logging.getLogger(__name__)

_CURVE_FRAMES = 8
_LABELLING_SHARE = 0.3


@dataclass
class Run:
    recipe: Recipe
    folder: RunFolder
    fabric: Fabric
    dataset: Dataset
    val: Dataset | None = None
    target: Path | None = None
    parents: Parents = field(default_factory=Parents)
    report: bool = True

    def execute(self, started: float) -> None:
        """`started` is when the minutes began, on the monotonic clock."""
        network, card = assemble(self.recipe, self.dataset, self.parents)
        self.recipe = replace(self.recipe, model=card.spec)
        self._refuse_changed_recipe()
        network.to(self.fabric.device)
        feed = Feed(self.recipe, card, self.dataset, self.folder.cache, network.needs_colour)
        if val := self.val:
            match_classes(card.classes, val.classes.names)
            ranks.on_first(lambda: checked_pixels(val, network.needs_colour))
        if self.target:
            feed.add_footage(self.target, self.parents.teacher.card if self.parents.teacher else None)
        if isinstance(network, Average) and self.parents.experts:  # an average has nothing to learn
            ranks.on_first(lambda: self.folder.write_recipe(self.recipe))
            self._finish(network, card, Position(), {})
            return
        guarded = self.recipe.objective == "self-train" and self.recipe.footage.guard
        original = deepcopy(network) if guarded else None
        trained, position = self._train(network, card, feed, started)
        verdict = self._judge(original, trained, card, feed) if original else None
        if original and verdict:
            log.warning("Adaptation did harm: %s. The unadapted model is kept.", verdict)
        self._finish(
            original if original and verdict else trained, card, position, {"rejected": verdict} if original else {}
        )

    def _train(self, network: Network, card: Card, feed: Feed, started: float) -> tuple[Network, Position]:
        recipe, folder = self.recipe, self.folder
        state = folder.read_state(feed.fingerprint)
        labelled = None
        parent = self.parents.teacher or (self.parents.init if recipe.objective == "self-train" else None)
        teacher = self._segmenter(parent.network, parent.card) if parent else None
        if teacher and feed.target:
            # A resumed run must use the frames that the first sitting had time for.
            seconds = 60 * recipe.minutes * _LABELLING_SHARE if recipe.minutes and not state else None
            most = (
                state["labelled"] if state else None if recipe.minutes or recipe.epochs else recipe.steps * recipe.batch
            )
            labelled = feed.label_footage(teacher, seconds, most)
        if recipe.objective == "statistics" and feed.target:  # more than one pass over the footage adds nothing
            recipe = replace(recipe, steps=min(recipe.steps, -(-len(feed.target.pixels) // recipe.batch)), epochs=None)
        parts = Lighting(recipe.augment, card.classes), LabelLoss(recipe.loss, feed.class_pixels)
        objective = OBJECTIVES[recipe.objective](recipe, network, *parts)
        if isinstance(objective, Distil) and teacher:
            objective.with_teacher(teacher.network)

        def save(state: dict[str, Any]) -> None:
            folder.write_state(state | {"labelled": labelled}, feed.fingerprint)
            write_model(folder.model, objective.product, card)

        def validate() -> float:
            assert self.val is not None
            model = self._segmenter(objective.product, card)
            return score(model, self.val, indices=spread(len(self.val), _CURVE_FRAMES * model.batch_size)).score.miou

        hooks = Hooks(lambda state: ranks.on_first(lambda: save(state)), validate if self.val else None, folder.record)
        loop = Loop(self.fabric, objective, len(self.dataset), hooks)
        if state:
            loop.restore(state)
            log.info("Resuming after step %d.", loop.position.step)
        ranks.on_first(lambda: folder.write_recipe(self.recipe))
        loop.run(feed, started)
        if recipe.minutes and loop.position.setup_seconds > 30 * recipe.minutes:
            log.warning(
                "Getting ready took most of the time, which left %d steps. Give more --minutes.", loop.position.step
            )
        return objective.product, loop.position

    def _judge(self, original: Network, adapted: Network, card: Card, feed: Feed) -> str | None:
        assert feed.target is not None
        before, after = (
            Conduct.of(self._segmenter(one, card), self.dataset, feed.target) for one in (original, adapted)
        )
        return ranks.on_first(lambda: harm(before, after, list(card.classes)))

    def _finish(self, network: Network, card: Card, position: Position, extras: dict[str, Any]) -> None:
        model, folder = self._segmenter(network, card), self.folder
        ranks.on_first(lambda: write_model(folder.model, network, card))
        if self.val:
            scored = score(model, self.val)
            scored_card = replace(card, scores={"/".join(Path(self.val.name).parts[-2:]): scored.score.miou})
            ranks.on_first(lambda: write_model(folder.model, network, scored_card))
            position.curve.append((position.step, position.seconds, scored.score.miou))
            log.info("mIoU on %s: %.1f", self.val.name, scored.score.miou)
        elif self.report:
            scored = score(model, self.dataset, indices=spread(len(self.dataset), _CURVE_FRAMES))
        metrics = {
            "steps": position.step,
            "seconds": position.seconds,
            "setup_seconds": position.setup_seconds,
            "waiting_seconds": position.waiting_seconds,
            "curve": [dict(zip(("step", "seconds", "miou"), point, strict=True)) for point in position.curve],
            "validation": scored.score.summary() if self.val else None,
            "scales": [layer.scale.item() for layer in network.scale_layers()],
        }
        ranks.on_first(lambda: folder.write_metrics(metrics | extras))
        if self.report:
            note = "" if self.val else "These are a few of the training frames, since the run had no --val."
            ranks.on_first(lambda: write_report(folder.report, [scored], note))

    def _segmenter(self, network: Network, card: Card) -> TorchSegmenter:
        return TorchSegmenter(deepcopy(network).to(self.fabric.device), card, str(self.folder.path))

    def _refuse_changed_recipe(self) -> None:
        stored = self.folder.stored_recipe()
        if stored is None:
            return
        free = ("name", "about", "minutes", "epochs", "steps", "checkpoint_seconds")
        if changed := [
            key for key, value in asdict(stored).items() if key not in free and value != getattr(self.recipe, key)
        ]:
            raise NightsegError(
                f"{self.folder.path} was started with another {' and '.join(changed)}. Resume it as it was, or start a "
                "new run from its model with --init."
            )
