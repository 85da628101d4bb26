"""Whether a recipe suits its method: that it gives all the method needs, and changes nothing that would be ignored."""

import logging

from msgspec.structs import replace

from nightseg.card import Spec
from nightseg.errors import UsageError, choose
from nightseg.files import PathLike
from nightseg.model.build import ENCODERS, resolve
from nightseg.training.methods import METHODS
from nightseg.training.recipe import Recipe
from nightseg.training.settings import Request, dotted

log = logging.getLogger(__name__)


def suited_to_target(recipe: Recipe, target: PathLike | None, warn: bool = False) -> Recipe:
    """Without footage, a recipe that adapts trains on the day data alone."""
    method = choose("objective", recipe.objective, METHODS)
    if not target and method.needs_footage:
        if warn:
            log.warning("No --target, so this trains on the day data alone. `nightseg adapt` can adapt the result.")
        return replace(recipe, objective=Recipe().objective)
    if method.needs_model and not recipe.init:
        raise UsageError(f"The {recipe.objective} method needs a trained model. Train first, then adapt the result.")
    if method.needs_teacher and not recipe.teacher:
        raise UsageError(f"The {recipe.objective} method needs a teacher. Use `nightseg distil`, or set teacher.")
    if target and not method.takes_footage:
        raise UsageError(
            f"The recipe '{recipe.name}' does not use night footage. Train first, then use `nightseg adapt`."
        )
    return recipe


def refuse_unused_keys(recipe: Recipe, request: Request, has_footage: bool, start: Spec | None, staged: bool) -> None:
    """`start` describes the model that the run goes on from. A `staged` run's settings also serve its stages."""
    if request.stored or recipe.format < Recipe().format:  # such a run was accepted once, and stays as it was
        return
    defaults = request.defaults(recipe.name) + ([dotted({"model": start})] if start else [])
    reasons = _unused_keys(recipe, has_footage, staged)
    for key, value in dotted(recipe).items():
        reason = reasons.get(key) or reasons.get(key.partition(".")[0])
        if reason and not any(key in default and default[key] == value for default in defaults):
            raise UsageError(f"'{key}' would have no effect, since {reason}. Leave it out.")


def _unused_keys(recipe: Recipe, has_footage: bool, staged: bool) -> dict[str, str]:
    """Keys and whole sections, each with the reason."""
    method, reason = METHODS[recipe.objective], f"the {recipe.objective} method does not use it"
    special = {key for other in METHODS.values() for key in other.keys_read()}
    unused = {key: reason for key in dotted(recipe) if _among(key, special) and not _among(key, method.keys_read())}
    if staged:
        return {key: reason for key in unused if not _among(key, METHODS[Recipe().objective].keys_read())}
    spec = resolve(recipe.model)
    conditions = [
        (True, method.ignored_keys, reason),
        (
            method.adapts and recipe.init,
            ("model", "size", "stretch", "stem"),
            "adapting keeps the model as it is built",
        ),
        (not has_footage, ("target_size", "augment.camera", "distil.features"), "there is no --target"),
        (not (has_footage or method.adapts), ("footage",), "there is no --target"),
        (not (has_footage and recipe.distil.features), ("distil.day_size",), "no features are matched"),
        (not recipe.footage.guard, ("footage.judge",), "footage.guard is false"),
        (not recipe.init, ("stem",), "there is no model to start from"),
        (not spec.adapters, ("loss.anchor",), "the model has no adapters"),
        (not recipe.loss.points, ("loss.boundary",), "loss.points is null"),
        (
            not recipe.experts and spec.encoder in ENCODERS,
            ("optimiser.encoder_factor",),
            f"{spec.encoder} learns at the head's rate",
        ),
        (spec.frozen and not spec.adapters, ("optimiser.encoder_factor",), "the encoder is frozen, without adapters"),
        ("dlinv" not in repr(spec), ("reflectance",), "the model does not read dlinv"),
    ]
    return {key: why for holds, keys, why in reversed(conditions) if holds for key in keys} | unused


def _among(key: str, keys_and_sections: set[str]) -> bool:
    return bool({key, key.partition(".")[0]} & keys_and_sections)
