"""Teaching a model from a few corrected frames."""

import os
from collections.abc import Callable
from typing import Protocol, Unpack

from nightseg.errors import Cancelled
from nightseg.files import PathLike
from nightseg.predict.segmenter import Segmenter
from nightseg.progress import watched
from nightseg.training.start import Data, Options, start

# About where each stage begins and ends within the whole job.
_SPANS = {
    "Checking": (0.0, 0.04),
    "Encoding the corrected": (0.05, 0.2),
    "Encoding the day": (0.2, 0.32),
    "Encoding the footage": (0.32, 0.38),
    "Training": (0.38, 0.96),
}


class Flag(Protocol):
    def is_set(self) -> bool: ...


def teach(
    model: PathLike,
    labels: Data,
    out: PathLike,
    *,
    target: PathLike | None = None,
    progress: Callable[[str, float], object] | None = None,
    cancel: Flag | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Teach a model from corrected frames into the run folder `out`, and return the new model.

    `labels` may be whole masks, or dabs with the rest ignored. Classes that the model lacks are added. On `target`,
    more footage of the same kind, the model keeps its answers as far as the corrections allow.
    `progress(stage, share)` hears how far the job is, from 0 to 1. Once `cancel` is set, such as a `threading.Event`,
    the job raises `Cancelled`.
    """
    reached = 0.0

    def watch(stage: str, share: float) -> None:
        nonlocal reached
        if cancel is not None and cancel.is_set():
            raise Cancelled("Teaching was cancelled.")
        known = next((name for name in _SPANS if stage.startswith(name)), None)
        begin, end = _SPANS[known] if known else (0, 0)
        reached = max(reached, begin + share * (end - begin))
        if progress:
            progress(stage if stage.startswith("Encoding") else stage.partition(" ")[0], reached)

    with watched(watch):
        watch("Starting", 0)
        taught = start(labels, out, target, "teach", {"objective": "corrections"}, {"init": os.fspath(model)}, options)
    if progress:
        progress("Done", 1.0)
    return taught
