"""Teaching a new network from a trained one."""

import os
from typing import Any, Unpack

from nightseg.files import PathLike
from nightseg.predict.segmenter import Segmenter
from nightseg.training.settings import recipe_content
from nightseg.training.start import Data, Options, start


def distil(
    teacher: PathLike, data: Data | None, out: PathLike, *, target: PathLike | None = None, **options: Unpack[Options]
) -> Segmenter:
    """Teach a new network, by default the real-time `student`, from a model, its day data and any night footage.

    Given footage, a bundled teacher can do without day data.
    """
    defaults: dict[str, Any] = {"objective": "distil"}
    if target is None and not recipe_content(options.get("recipe") or "student").get("distil.soft"):
        defaults |= {"distil.soft": 1.0, "distil.temperature": 1.0}  # or the teacher would teach nothing
    return start(data or (), out, target, "student", defaults, {"teacher": os.fspath(teacher)}, options)
