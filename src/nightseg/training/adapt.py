"""Adapting a model to unlabelled night footage."""

import logging
import os
from pathlib import Path
from typing import Any, Unpack

from nightseg.data.matching import read_class_map
from nightseg.errors import UsageError, unknown
from nightseg.files import PathLike
from nightseg.locate import locate
from nightseg.predict.segmenter import Segmenter
from nightseg.terms import is_non_commercial
from nightseg.training.folder import RunFolder
from nightseg.training.methods import METHODS
from nightseg.training.parents import Parent
from nightseg.training.settings import parse_settings, recipe_content
from nightseg.training.stages import is_stage
from nightseg.training.start import Data, Options, start
from nightseg.training.teachers import BUNDLED_TEACHER, choose_teacher

log = logging.getLogger(__name__)


def adapt(
    model: PathLike,
    data: Data | None = None,
    target: PathLike | None = None,
    out: PathLike | None = None,
    *,
    method: str | None = None,
    teacher: PathLike | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Adapt a model to the night footage `target`, into the run folder `out`, and return the new model.

    `method` is "teacher" (the default), "self-train", "adversarial" or "statistics". `teacher` replaces the larger
    model that would be chosen. `data` is the model's labelled day data, which a bundled model can do without.
    A recipe's name in place of a model starts from its pretrained encoder.
    """
    if target is None or out is None:
        raise UsageError("Adapting needs a target and a folder for the run: give `target` and `out`.")
    adapting = [name for name, kind in METHODS.items() if kind.needs_footage]
    if method is not None and method not in adapting:
        raise unknown("method", method, adapting)
    model = os.fspath(model)
    given: dict[str, Any] = {"objective": method, "teacher": teacher and os.fspath(teacher)}
    given = {key: value for key, value in given.items() if value} | ({} if is_stage(model) else {"init": model})
    folder = RunFolder(Path(out))
    if options.get("resume") and (folder.stored_recipe() or not folder.started):  # nothing is left to choose
        return start(data or (), out, target, "adapt", {"objective": "self-train"}, given, options)

    named = options.get("recipe") or (model if is_stage(model) else None)
    stated = (recipe_content(named) if named else {}) | parse_settings(options.get("settings")) | given
    implied = {"objective": stated.get("objective") if stated.get("objective") in adapting else "teacher"}
    if implied["objective"] == "teacher" and not stated.get("teacher") and not is_stage(model):
        implied = _with_teacher(Parent.read(locate(model), model), bool(data), "objective" in stated, options)
    base = model if is_stage(model) else "adapt-teacher" if implied["objective"] == "teacher" else "adapt"
    return start(data or (), out, target, base, implied, given, options)


def _with_teacher(model: Parent, has_day_data: bool, insisted: bool, options: Options) -> dict[str, Any]:
    """The method and its teacher, or self-training where no teacher is at hand."""
    teacher = choose_teacher(model, read_class_map(options.get("class_map")), has_day_data)
    if teacher is None:
        if insisted:
            raise UsageError(f"No larger teacher for {model.name} is at hand. Give its day DATA, or a --teacher.")
        log.warning("No larger teacher for %s is at hand, so it is adapted by self-training.", model.name)
        return {"objective": "self-train"}
    if teacher == BUNDLED_TEACHER and not is_non_commercial(model.card):
        log.warning(
            "The teacher is `accurate`, whose non-commercial terms pass to the adapted model. To keep your own terms, "
            "add --teacher teacher-base."
        )
    return {"objective": "teacher", "teacher": teacher}
