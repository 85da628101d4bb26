"""Adapting a model to unlabelled night footage."""

import os
from pathlib import Path
from typing import Unpack

from nightseg.errors import unknown
from nightseg.files import PathLike
from nightseg.predict.segmenter import Segmenter
from nightseg.training.folder import RunFolder
from nightseg.training.methods import METHODS
from nightseg.training.settings import recipe_content
from nightseg.training.stages import is_stage
from nightseg.training.start import Data, Options, start


def adapt(
    model: PathLike,
    data: Data,
    target: PathLike,
    out: PathLike,
    *,
    method: str | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Adapt a model to unlabelled night footage by "self-train" (the default), "adversarial" or "statistics".

    `data` is the model's labelled day data. A recipe's name in place of a model starts from its pretrained encoder.
    """
    adapting = [name for name, kind in METHODS.items() if kind.adapts]
    if method is not None and method not in adapting:
        raise unknown("method", method, adapting)
    model = os.fspath(model)
    base = model if is_stage(model) else "adapt"
    stored = RunFolder(Path(out)).stored_recipe() if options.get("resume") else None
    stated = stored.objective if stored else recipe_content(options.get("recipe") or base).get("objective")
    defaults = {"objective": stated if stated in adapting else "self-train"}
    given = ({"objective": method} if method else {}) | ({} if is_stage(model) else {"init": model})
    return start(data, out, target, base, defaults, given, options)
