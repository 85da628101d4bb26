"""`train`, `adapt` and `distil`: three ways to set up the same run."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec
import torch
from lightning.fabric import Fabric
from msgspec.structs import replace

from nightseg.data.dataset import Dataset
from nightseg.data.layouts import open_dataset, own_validation
from nightseg.errors import NightsegError, UsageError, unknown
from nightseg.files import PathLike
from nightseg.inference import ranks
from nightseg.inference.loading import load
from nightseg.inference.segmenter import Segmenter
from nightseg.model.locate import find, locate
from nightseg.model.store import read_model
from nightseg.training.assembly import ADAPTING, Parent, Parents
from nightseg.training.cluster import launch
from nightseg.training.folder import RunFolder
from nightseg.training.recipe import Recipe, Settings, make_recipe, parse_settings, recipe_content, recipes
from nightseg.training.run import Run

log = logging.getLogger(__name__)

# Settings that describe only the last stage of a recipe that trains other recipes first.
_LAST_STAGE_ONLY = ("init", "teacher", "experts", "objective", "model.input", "model.fusion", "model.beside")


class Options(TypedDict, total=False):
    """What all three commands take. `settings` is `{"optimiser.rate": 1e-3}` or `["optimiser.rate=1e-3"]`."""

    val: PathLike | None
    recipe: PathLike | None
    settings: Settings | None
    minutes: float | None
    steps: int | None
    seed: int | None
    resume: bool
    device: str | None
    devices: int
    report: bool


def train(
    data: PathLike,
    out: PathLike,
    *,
    init: PathLike | None = None,
    target: PathLike | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Train on labelled day frames into the run folder `out`, and return the model.

    `init` is a model to fine-tune. `target` is night footage, for a recipe that adapts.
    """
    return _start(data, out, target, "default", {"init": os.fspath(init)} if init else {}, options)


def adapt(
    model: PathLike,
    data: PathLike,
    target: PathLike,
    out: PathLike,
    *,
    method: str | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Adapt a model to unlabelled night footage by "self-train" (the default), "adversarial" or "statistics".

    `data` is the model's labelled day data. A recipe's name in place of a model starts from its pretrained encoder.
    """
    if method is not None and method not in ADAPTING:
        raise unknown("method", method, ADAPTING)
    model = os.fspath(model)
    untrained = find(model) is None and model in recipes()
    recipe = options.get("recipe") or (model if untrained else "adapt")
    stated = recipe_content(recipe).get("objective")
    stored = RunFolder(Path(out)).stored_recipe() if options.get("resume") else None
    objective = method or (stored.objective if stored else stated if stated in ADAPTING else "self-train")
    return _start(data, out, target, recipe, {"objective": objective} | ({} if untrained else {"init": model}), options)


def distil(
    teacher: PathLike, data: PathLike, out: PathLike, *, target: PathLike | None = None, **options: Unpack[Options]
) -> Segmenter:
    """Teach a new network, by default the real-time `student`, from a model, its day data and any night footage."""
    fixed: dict[str, Any] = {"objective": "distil", "teacher": os.fspath(teacher)}
    recipe = options.get("recipe") or "student"
    if target is None and not recipe_content(recipe).get("distil", {}).get("soft"):
        fixed |= {"distil.soft": 1.0, "distil.temperature": 1.0}  # or the teacher would teach nothing
    return _start(data, out, target, "student", fixed, options)


def _start(
    data: PathLike, out: PathLike, target: PathLike | None, usual: PathLike, fixed: dict[str, Any], options: Options
) -> Segmenter:
    started = time.monotonic()
    if strange := sorted(options.keys() - Options.__annotations__.keys()):
        raise unknown("argument", strange[0], Options.__annotations__)
    settings = parse_settings(options.get("settings")) | _budget(options)
    folder = RunFolder(Path(out))
    stored = folder.stored_recipe() if options.get("resume") else None
    named = options.get("recipe")
    content = msgspec.to_builtins(stored) if stored and not named else recipe_content(named or usual)
    if stored:
        content |= {"minutes": stored.minutes, "epochs": stored.epochs, "steps": stored.steps, "seed": stored.seed}
    recipe = make_recipe(content, fixed | settings)
    dataset = open_dataset(data, "train")
    val = open_dataset(given) if (given := options.get("val")) else own_validation(data)

    fabric = launch(options.get("device"), options.get("devices", 1))
    ranks.on_first(lambda: folder.refuse_if_used(options.get("resume", False)))
    if fabric.global_rank:
        logging.getLogger("nightseg").setLevel(logging.ERROR)
    with folder.occupied(), torch.random.fork_rng([fabric.device] if fabric.device.type == "cuda" else []):
        stages = _Stages(folder, fabric, dataset, settings, _count_stages(recipe))
        parents = stages.parents(recipe)
        if parents.init and not named and not stored:  # fine-tuning keeps the model's own parts, unless told otherwise
            recipe = make_recipe(content | {"model": parents.init.card.spec}, fixed | settings)
        recipe = _with_target(recipe, target)
        if parents.init and recipe.objective in ADAPTING and any(key.startswith("model.") for key in settings):
            log.warning("Adapting keeps the model's own parts, so the model.* settings are not used.")
        run = Run(
            recipe, folder, fabric, dataset, val, Path(target) if target else None, parents, options.get("report", True)
        )
        run.execute(started)
    return load(folder.path, device=str(fabric.device))


def _budget(options: Options) -> dict[str, Any]:
    given = {key: options.get(key) for key in ("minutes", "steps", "seed") if options.get(key) is not None}
    if "minutes" in given and "steps" in given:
        raise UsageError("Give --minutes or --steps, not both.")
    return given


def _with_target(recipe: Recipe, target: PathLike | None) -> Recipe:
    if recipe.objective == "distil" and not recipe.teacher:
        raise UsageError("Distillation needs a teacher. Use `nightseg distil`, or set teacher.")
    if target and recipe.objective == "supervised":
        raise UsageError(
            f"The recipe '{recipe.name}' does not use night footage. Train first, then use `nightseg adapt`."
        )
    if target and recipe.objective in ("self-train", "statistics") and not recipe.init:
        raise UsageError(f"The {recipe.objective} method needs a trained model. Train first, then adapt the result.")
    if not target and recipe.objective in ADAPTING:
        log.warning("No --target, so this trains on the day data alone. `nightseg adapt` can adapt the result.")
        return replace(recipe, objective="supervised")
    return recipe


def _named_models(recipe: Recipe) -> list[str]:
    return [name for name in (recipe.init, recipe.teacher, *recipe.experts) if name]


def _is_stage(name: str) -> bool:
    return find(name) is None and name in recipes()


def _count_stages(recipe: Recipe) -> int:
    found, queue = set(), _named_models(recipe)
    while queue:
        if (name := queue.pop()) not in found and _is_stage(name):
            found.add(name)
            queue += _named_models(make_recipe(recipe_content(name)))
    return len(found) + (not recipe.experts or recipe.model.fusion == "cmode")


@dataclass
class _Stages:
    """Opens the models that a recipe names. One that is itself a recipe is trained first, in `stages/` of the run."""

    folder: RunFolder
    fabric: Fabric
    dataset: Dataset
    settings: Mapping[str, Any]
    count: int

    def parents(self, recipe: Recipe) -> Parents:
        init, teacher = (self._open(name) if name else None for name in (recipe.init, recipe.teacher))
        return Parents(init, teacher, [self._open(name) for name in recipe.experts])

    def _open(self, name: str) -> Parent:
        path = locate(self._trained(name) if _is_stage(name) else name)
        if path.suffix.lower() == ".onnx":
            raise NightsegError(f"{name} is an exported file, which cannot take part in training. Give its run folder.")
        return Parent(*read_model(path), name)

    def _trained(self, name: str) -> Path:
        folder = RunFolder(self.folder.stages / name)
        if ranks.on_first(folder.read_metrics) is None:
            log.info("Training %s first.", name)
            settings = {key: value for key, value in self.settings.items() if key not in _LAST_STAGE_ONLY}
            recipe = make_recipe(recipe_content(name), settings)
            recipe = replace(recipe, minutes=recipe.minutes and recipe.minutes / self.count)
            parents = self.parents(recipe)
            with folder.occupied():
                Run(
                    _with_target(recipe, None), folder, self.fabric, self.dataset, parents=parents, report=False
                ).execute(time.monotonic())
        return folder.path
