"""Training on labelled day data."""

import os
from typing import Unpack

from nightseg.files import PathLike
from nightseg.predict.segmenter import Segmenter
from nightseg.training.start import Data, Options, start


def train(
    data: Data,
    out: PathLike,
    *,
    init: PathLike | None = None,
    target: PathLike | None = None,
    **options: Unpack[Options],
) -> Segmenter:
    """Train on one or several labelled day data sets into the run folder `out`, and return the model.

    `init` is a model to fine-tune. `target` is night footage, for a recipe that adapts or distils.
    """
    return start(data, out, target, "default", {}, {"init": os.fspath(init)} if init else {}, options)
