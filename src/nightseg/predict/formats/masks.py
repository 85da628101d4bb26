"""Results as PNGs: nightseg's own masks, those of the benchmarks, overlays and confidence maps."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from nightseg.data.classes import CITYSCAPES_IDS, CITYSCAPES_NAMES, IGNORE, meaning
from nightseg.data.masks import write_mask
from nightseg.data.pictures import write_picture
from nightseg.data.stamps import INDICES, LABEL_IDS, PICTURE, TRAIN_IDS
from nightseg.errors import NightsegError
from nightseg.predict.formats.base import Writer
from nightseg.predict.overlays import Style
from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter

_UNLABELLED_ID = 0


def overlay_writer(style: Style, legend: bool) -> Writer:
    return Writer(PICTURE, lambda path, result: write_picture(path, result.draw(style, legend)))


CONFIDENCE = Writer(
    PICTURE, lambda path, result: write_picture(path, (result.confidence * 65535).round().astype(np.uint16))
)


def indices(model: Segmenter) -> tuple[Segmenter, dict[str, Writer]]:
    if len(model.classes) > IGNORE:
        raise NightsegError(f"A mask file holds at most {IGNORE} classes, and this model has {len(model.classes)}.")
    return model, {"masks": Writer(INDICES, lambda path, result: write_mask(path, result.mask, result.classes))}


def cityscapes(model: Segmenter) -> tuple[Segmenter, dict[str, Writer]]:
    model = _in_cityscapes_classes(model)
    return model, {"masks": _id_writer(LABEL_IDS, model, CITYSCAPES_IDS, _UNLABELLED_ID)}


def acdc(model: Segmenter) -> tuple[Segmenter, dict[str, Writer]]:
    model = _in_cityscapes_classes(model)
    return model, {"labelTrainIds": _id_writer(TRAIN_IDS, model, range(len(CITYSCAPES_NAMES)), IGNORE)}


def dark_zurich(model: Segmenter) -> tuple[Segmenter, dict[str, Writer]]:
    # No pixel is declared invalid: the server derives that from the confidence, at each of its thresholds.
    model, labels = acdc(model)
    return model, labels | {"labelTrainIds_invalid": labels["labelTrainIds"], "confidence": CONFIDENCE}


def _in_cityscapes_classes(model: Segmenter) -> Segmenter:
    """The benchmarks score 19 classes, so a model that knows them all chooses among those alone."""
    known, own = set(map(meaning, CITYSCAPES_NAMES)), set(map(meaning, model.classes))
    if own > known:
        return model.with_classes("cityscapes")
    if strange := [name for name in model.classes if meaning(name) not in known]:
        raise NightsegError(f"Cityscapes has no class for {', '.join(strange)}, so this model cannot write its ids.")
    return model


def _id_writer(form: str, model: Segmenter, ids: Sequence[int], transparent: int) -> Writer:
    by_meaning = dict(zip(map(meaning, CITYSCAPES_NAMES), ids, strict=True))
    table = np.full(256, transparent, np.uint8)
    table[: len(model.classes)] = [by_meaning[meaning(name)] for name in model.classes]
    return Writer(form, partial(_write_through, table))


def _write_through(table: np.ndarray, path: Path, result: Result) -> None:
    write_picture(path, table[result.mask])
