"""One run from start to end: check the data, build, train, score, and write the folder."""

import logging
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.fabric import Fabric
from msgspec.structs import asdict, replace

from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.matching import match_classes
from nightseg.errors import NightsegError
from nightseg.inference import ranks
from nightseg.inference.pytorch import TorchSegmenter
from nightseg.inference.scoring import score
from nightseg.model.spec import Card
from nightseg.model.store import write_model
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.report.evaluation import write_report
from nightseg.training.assembly import Parents, assemble
from nightseg.training.augment import Lighting
from nightseg.training.feeding import Feed, checked_pixels
from nightseg.training.folder import RunFolder
from nightseg.training.guard import Conduct, harm, needless
from nightseg.training.loop import Hooks, Loop, Position
from nightseg.training.losses import LabelLoss
from nightseg.training.objectives import OBJECTIVES, Distil
from nightseg.training.recipe import Recipe

log = logging.getLogger(__name__)

_CURVE_FRAMES = 8
_LABELLING_SHARE, _ENCODING_SHARE = 0.4, 0.72
_DAY_FRAMES = 64
State = dict[str, Any]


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
        state = self.folder.read_state(feed.fingerprint)
        if self.recipe.objective == "self-train":
            self._self_train(network, card, feed, started, state)
        else:
            used = self._label_footage(feed, state)
            trained, position = self._train(network, card, feed, started, state, used)
            self._finish(trained, card, position, {})

    def _self_train(self, network: Network, card: Card, feed: Feed, started: float, state: State | None) -> None:
        recipe, original = self.recipe, self._segmenter(network, card)
        seconds, most = self._allowance(_ENCODING_SHARE, recipe.steps, state)
        day, night = feed.encode(
            original, seconds, state["used"] if state else (min(most or _DAY_FRAMES, _DAY_FRAMES), most)
        )
        log.info("Adapting with %d day frames and %d night frames.", day.count, night.count)
        log.debug("Steadiness by class: %s by day, %s at night.", day.steadiness.round(), night.steadiness.round())
        verdict = needless(day.steadiness, night.steadiness) if recipe.footage.guard else None
        if verdict:
            log.warning(
                "The unadapted model is kept: %s. A new run with --set footage.guard=false adapts anyway.", verdict
            )
            ranks.on_first(lambda: self.folder.write_recipe(recipe))
            self._finish(network, card, Position(), {"rejected": verdict})
            return
        adapted, position = self._train(deepcopy(network), card, feed, started, state, (day.count, night.count))
        if recipe.footage.guard and (verdict := self._judge(original, self._segmenter(adapted, card), feed)):
            log.warning("Adaptation did harm: %s. The unadapted model is kept.", verdict)
        self._finish(network if verdict else adapted, card, position, {"rejected": verdict})

    def _label_footage(self, feed: Feed, state: State | None) -> int | None:
        if not (self.parents.teacher and feed.target):
            return None
        seconds, most = self._allowance(_LABELLING_SHARE, self.recipe.steps * self.recipe.batch, state)
        teacher = self._segmenter(self.parents.teacher.network, self.parents.teacher.card)
        return feed.label_footage(teacher, seconds, state["used"] if state else most)

    def _allowance(self, share: float, draws: int, state: State | None) -> tuple[float | None, int | None]:
        """Seconds and frames for preparing footage. A resumed run takes the frames that it had time for at first."""
        minutes = self.recipe.minutes
        return 60 * minutes * share if minutes and not state else None, None if minutes or self.recipe.epochs else draws

    def _train(
        self, network: Network, card: Card, feed: Feed, started: float, state: State | None, used: object
    ) -> tuple[Network, Position]:
        recipe, folder = self.recipe, self.folder
        if recipe.objective == "statistics" and feed.target:  # more than one pass over the footage adds nothing
            recipe = replace(recipe, steps=min(recipe.steps, -(-len(feed.target.pixels) // recipe.batch)), epochs=None)
        parts = Lighting(recipe.augment, card.classes), LabelLoss(recipe.loss, feed.class_pixels)
        objective = OBJECTIVES[recipe.objective](recipe, network, *parts)
        if isinstance(objective, Distil) and (teacher := self.parents.teacher):
            objective.with_teacher(self._segmenter(teacher.network, teacher.card).network)

        def save(state: dict[str, Any]) -> None:
            folder.write_state(state | {"used": used}, feed.fingerprint)
            write_model(folder.model, objective.product, card)

        def validate() -> float:
            assert self.val is not None
            model = self._segmenter(objective.product, card)
            return score(
                model, self.val, indices=evenly_spaced(len(self.val), _CURVE_FRAMES * model.batch_size)
            ).score.miou

        hooks = Hooks(lambda state: ranks.on_first(lambda: save(state)), validate if self.val else None, folder.record)
        loop = Loop(self.fabric, objective, len(self.dataset), hooks)
        if state:
            loop.restore(state)
            log.info("Resuming after step %d.", loop.position.step)
        ranks.on_first(lambda: folder.write_recipe(self.recipe))
        loop.run(feed, started)
        usual = 50 if recipe.objective == "self-train" else 30  # seconds a minute; encoding is most of self-training
        if recipe.minutes and loop.position.setup_seconds > usual * recipe.minutes:
            log.warning(
                "Getting ready took most of the time, which left %d steps. Give more --minutes.", loop.position.step
            )
        return objective.product, loop.position

    def _judge(self, original: TorchSegmenter, adapted: TorchSegmenter, feed: Feed) -> str | None:
        assert feed.target is not None
        before, after = (Conduct.of(one, self.dataset, feed.target) for one in (original, adapted))
        return ranks.on_first(lambda: harm(before, after, original.classes))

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
            scored = score(model, self.dataset, indices=evenly_spaced(len(self.dataset), _CURVE_FRAMES))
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
