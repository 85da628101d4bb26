"""From built-in recipes, recipe files and `--set` to one checked `Recipe`. Keys are dotted, as in `optimiser.rate`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from nightseg.card import Record, Spec, from_format_1
from nightseg.errors import UsageError, unknown
from nightseg.files import PathLike, parse_yaml, read_yaml
from nightseg.training.recipe import Recipe, SourceSettings

Settings = Mapping[str, Any] | Sequence[str]
BUDGETS = ("minutes", "epochs", "steps")
_SECTIONS = {name: value for name, value in asdict(Recipe()).items() if isinstance(value, Record)}
# What keeps a run of format 1 as it was, among the keys that it could not state.
_FORMAT_1 = {"format": 1, "model.statistics": "imagenet", "loss.points": None, "augment.glare": 0.0}


@dataclass(frozen=True)
class Request:
    """What a command was asked, with each field overriding those before it.

    `base` is the command's own recipe, `named` is `--recipe`, `implied` is what the command sets in any recipe, and
    `settings` are the flags. A resumed run starts from its `stored` recipe instead.
    """

    base: str
    named: PathLike | None
    implied: Mapping[str, Any]
    settings: Mapping[str, Any]
    weights: Sequence[float] = ()
    stored: Recipe | None = None

    def recipe(self, start: Spec | None = None) -> Recipe:
        """`start` describes a model to go on from, whose parts stay unless the request names others."""
        stated = recipe_content(self.named) if self.named else {}
        if self.stored:
            content = dotted(self.stored) | {key: stated[key] for key in stated.keys() - {*BUDGETS, "seed", "format"}}
        else:
            built_in = self.named in built_in_recipes()
            content = {} if built_in else recipe_content(self.base)
            model = dotted({"model": start}) if start else _section(content, "model")
            # A recipe that names another encoder, like a built-in one that names any part, describes a whole model.
            encoder = model.get("model.encoder", Spec().encoder)
            if stated.get("model.encoder", encoder) != encoder or (built_in and _section(stated, "model")):
                model = {}
            content = {key: value for key, value in content.items() if not key.startswith("model.")} | model
            content = overlay(content, stated) | dict(self.implied)
        recipe = make_recipe(content, self.settings)
        if not self.weights:
            return recipe
        sources = recipe.sources if len(recipe.sources) == len(self.weights) else [SourceSettings()] * len(self.weights)
        weighted = [replace(source, weight=weight) for source, weight in zip(sources, self.weights, strict=True)]
        return make_recipe(dotted(recipe), {"sources": weighted})

    def defaults(self, name: str) -> list[dict[str, Any]]:
        """The recipes whose values nobody asked for: `default`, the command's, and the built-in one called `name`."""
        names = [one for one in ("default", self.base, name) if one in built_in_recipes()]
        return [dotted(make_recipe(recipe_content(one))) for one in names]


def recipe_content(source: PathLike) -> dict[str, Any]:
    """What a built-in recipe or a YAML file states."""
    if source in built_in_recipes():
        return dotted(built_in_recipes()[str(source)]) | {"name": source}
    if not Path(source).is_file():
        if Path(source).suffix:
            raise UsageError(f"The recipe file {source} does not exist. Check the path.")
        raise unknown("recipe", str(source), built_in_recipes())
    stem = Path(source).stem.encode(errors="replace").decode()
    content = {"name": stem} | dotted(read_yaml(Path(source)))
    if "format" not in content and content.keys() >= {*BUDGETS, "checkpoint_seconds", "footage.guard"}:
        return _run_recipe_from_format_1(content)
    return content


def parse_settings(settings: Settings | None) -> dict[str, Any]:
    """From `["optimiser.rate=1e-3"]` to `{"optimiser.rate": "1e-3"}`."""
    if settings is None or isinstance(settings, Mapping):
        return dotted(settings or {}, replacing=True)
    if bare := [setting for setting in settings if "=" not in setting]:
        raise UsageError(f"--set takes KEY=VALUE, as in optimiser.rate=1e-3, not '{bare[0]}'.")
    pairs = (setting.split("=", 1) for setting in settings)
    return joined_settings(
        *(parse_settings({key.strip(): parse_yaml(value, f"The value of {key}")}) for key, value in pairs)
    )


def joined_settings(*parts: Mapping[str, Any]) -> dict[str, Any]:
    return _each_once(pair for part in parts for pair in part.items())


def dotted(content: Mapping[Any, Any] | Recipe, replacing: bool = False) -> dict[str, Any]:
    """Plain values by dotted key, whether sections were nested or not.

    With `replacing`, a section that is given whole also stays as an empty key, which tells `overlay` to clear it.
    """
    pairs = []
    for key, value in (asdict(content) if isinstance(content, Recipe) else content).items():
        value = msgspec.to_builtins(value, enc_hook=str) if isinstance(value, Record | Path) else value
        nested = key in _SECTIONS and isinstance(value, Mapping)
        pairs += [(f"{key}.{inner}", one) for inner, one in value.items()] if nested else [(str(key), value)]
        pairs += [(key, {})] if nested and replacing else []
    return _each_once(pairs)


def overlay(content: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` win, and a budget among them replaces the content's."""
    budgets = [key for key in BUDGETS if changes.get(key) is not None]
    if len(budgets) > 1:
        raise UsageError(f"Give {budgets[0]} or {budgets[1]}, not both: a run has one budget.")
    cleared = {section for section in _SECTIONS if changes.get(section) == {}}
    kept = {key: value for key, value in content.items() if key.partition(".")[0] not in cleared}
    changed = {key: value for key, value in changes.items() if key not in cleared}
    return kept | (dict.fromkeys(BUDGETS) if budgets else {}) | changed


def make_recipe(content: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Recipe:
    """Apply `settings` to a recipe's content, and check the result."""
    values = overlay(overlay({}, dotted(content)), parse_settings(settings))
    if all(values.get(key) is None for key in BUDGETS):
        values["steps"] = Recipe().steps
    nested: dict[str, Any] = {section: {} for section in _SECTIONS}
    for key, value in values.items():
        section, _, leaf = key.partition(".")
        if key in _SECTIONS:
            raise UsageError(f"'{key}' holds keys of its own, such as {next(iter(_section(_keys(), key)))}.")
        if key not in _keys():
            nearest = get_close_matches(key, _keys(), 1) or [one for one in _keys() if one.endswith(f".{key}")]
            hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
            raise UsageError(f"Unknown recipe key '{key}'.{hint} A run's recipe.yaml lists every key.")
        (nested[section] if leaf else nested)[leaf or key] = value
    try:
        return msgspec.convert(msgspec.to_builtins(nested, enc_hook=str), Recipe, strict=False)  # YAML's 1e-4 is text
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise UsageError(f"The recipe is wrong: {re.sub(r'[$][.]', '', str(error))}.") from None


def _run_recipe_from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Such a run wrote all three budgets, of which the first counted."""
    budget = next((key for key in BUDGETS if content[key] is not None), "steps")
    content = _FORMAT_1 | content | {key: None for key in BUDGETS if key != budget}
    experts = make_recipe(content).model.experts
    return content | {"model.experts": msgspec.to_builtins(tuple(map(from_format_1, experts)))}


def _section(content: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key.startswith(f"{name}.")}


def _each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise UsageError(f"'{key}' is given twice. Give it once.")
        content[key] = value
    return content


@cache
def _keys() -> dict[str, Any]:
    return dotted(Recipe())


@cache
def built_in_recipes() -> dict[str, dict[str, Any]]:
    return read_yaml(Path(__file__).with_name("recipes.yaml"))
