"""Recipes: everything about a run but its data. The defaults here are the `default` recipe."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from nightseg.errors import UsageError, unknown
from nightseg.files import PathLike, parse_yaml, read_yaml
from nightseg.model.spec import SHORTEST_SIDE, Record, Spec

Count = Annotated[int, Meta(ge=1)]
Side = Annotated[int, Meta(ge=SHORTEST_SIDE)]
Positive = Annotated[float, Meta(gt=0)]
Weight = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Settings = Mapping[str, Any] | Sequence[str]


class Optimiser(Record, frozen=True):
    name: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    rate: Positive = 3e-3
    encoder_factor: Weight = 0.1
    weight_decay: Weight = 0.05
    schedule: Literal["cosine", "poly", "step", "plateau", "constant"] = "cosine"
    # The share of the run that warms up; and, for "poly" and "step", that ends the decay or passes between drops.
    warmup: Share = 0.05
    period: Positive = 1.0
    clip: Positive | None = 5.0
    train_norms: bool = True


class Augment(Record, frozen=True):
    zoom: tuple[Positive, Positive] = (0.7, 1.4)
    rotate: Weight = 0.0
    flip: bool = True
    rare: Share = 0.75
    brightness: Share = 0.2
    contrast: Share = 0.2
    saturation: Share = 0.2
    hue: Share = 0.02
    night: Share = 0.5


class Loss(Record, frozen=True):
    class_balance: Share = 0.15
    dice: Weight = 1.0
    auxiliary: Weight = 0.1
    anchor: Weight = 0.0


class Distil(Record, frozen=True):
    temperature: Positive = 5.0
    soft: Weight = 0.0
    hard: Weight = 1.0


class Adversarial(Record, frozen=True):
    loss: Literal["vanilla", "least-squares"] = "vanilla"
    weights: tuple[Weight, ...] = (1e-3, 2e-4)
    rate: Positive = 1e-4


class Footage(Record, frozen=True):
    """How `adapt` and `distil` learn from unlabelled night frames."""

    weight: Weight = 1.0
    # For `distil`: the least confidence of a label, and the share of crops that get day objects pasted in.
    threshold: Share = 0.5
    mix: Share = 0.5
    # For self-training.
    temperature: Positive = 0.5
    dropout: Share = 0.5
    renewals: Positive = 6.0
    guard: bool = True


class Recipe(Record, frozen=True):
    name: str = "default"
    about: str = ""
    terms: str = ""
    model: Spec = Spec()
    # Other models, by name or path. A recipe's name is trained first.
    init: str | None = None
    teacher: str | None = None
    experts: tuple[str, ...] = ()
    stem: Literal["sum", "reset"] = "sum"
    reflectance: str | None = None
    objective: Literal["supervised", "distil", "adversarial", "self-train", "statistics"] = "supervised"
    size: tuple[Side, Side] = (480, 640)
    stretch: bool = False
    crop: tuple[Side, Side] | None = (224, 224)
    target_size: tuple[Side, Side] | None = None
    batch: Count = 4
    # The budget is the first of minutes, epochs and steps that is set.
    minutes: Positive | None = None
    epochs: Positive | None = None
    steps: Count = 1500
    seed: Annotated[int, Meta(ge=0)] = 0
    checkpoint_seconds: Weight = 60.0
    optimiser: Optimiser = Optimiser()
    augment: Augment = Augment()
    loss: Loss = Loss()
    distil: Distil = Distil()
    adversarial: Adversarial = Adversarial()
    footage: Footage = Footage()


def recipes() -> dict[str, str]:
    """The built-in recipes' names, each with a line about it."""
    return {name: content["about"] for name, content in _built_in().items()}


def recipe_content(source: PathLike) -> dict[str, Any]:
    """What a built-in recipe or a YAML file states."""
    if source in _built_in():
        return {**_built_in()[str(source)], "name": source}
    if Path(source).is_file():
        return {"name": Path(source).stem, **read_yaml(Path(source))}
    if Path(source).suffix:
        raise UsageError(f"The recipe file {source} does not exist. Check the path.")
    raise unknown("recipe", str(source), _built_in())


def parse_settings(settings: Settings | None) -> dict[str, Any]:
    """From `["optimiser.rate=1e-3"]` to `{"optimiser.rate": "1e-3"}`."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    if bare := [setting for setting in settings if "=" not in setting]:
        raise UsageError(f"--set takes KEY=VALUE, as in optimiser.rate=1e-3, not '{bare[0]}'.")
    pairs = (setting.split("=", 1) for setting in settings)
    return {key.strip(): parse_yaml(value, f"The value of {key}") for key, value in pairs}


def make_recipe(content: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Recipe:
    """Apply dotted `settings` to a recipe's content, and check the result."""
    content = msgspec.to_builtins(content, enc_hook=str)
    settings = settings or {}
    if any(settings.get(budget) is not None for budget in ("minutes", "epochs", "steps")):
        content = {**content, "minutes": None, "epochs": None}  # a budget that is set replaces the recipe's own
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        section: Any = content
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise UsageError(f"'{parent}' has no keys of its own, so '{key}' cannot be set.")
        section[leaf] = msgspec.to_builtins(value, enc_hook=str)
    try:
        return msgspec.convert(content, Recipe, strict=False)  # lax, since YAML reads 1e-4 as text
    except msgspec.ValidationError as error:
        if found := re.match(r"Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?", str(error)):
            key = f"{found[2]}.{found[1]}" if found[2] else found[1]
            nearest = str(unknown("recipe key", key, _keys())).partition(" Choose from")[0]
            raise UsageError(f"{nearest} A run's recipe.yaml lists every key.") from None
        raise UsageError(f"The recipe is wrong: {str(error).replace('$.', '')}.") from None


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(msgspec.json.decode(msgspec.json.encode(recipe)), sort_keys=False, allow_unicode=True)


def _keys() -> list[str]:
    top = msgspec.to_builtins(Recipe())
    return [*top, *(f"{key}.{inner}" for key, value in top.items() if isinstance(value, dict) for inner in value)]


@cache
def _built_in() -> dict[str, dict[str, Any]]:
    return read_yaml(Path(__file__).with_name("recipes.yaml"))
