"""Scoring a model, or a folder of its masks, against a data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from nightseg import ranks
from nightseg.data.class_groups import ClassGroups, match_grouped
from nightseg.data.dataset import Dataset
from nightseg.data.masks import count_pairs
from nightseg.data.matching import ClassMap, Match
from nightseg.errors import NightsegError
from nightseg.evaluation.boundaries import count_boundaries
from nightseg.evaluation.metrics import Score
from nightseg.evaluation.predictions import Predictions
from nightseg.parallel import threaded
from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter
from nightseg.progress import track

# Changes a picture before the model sees it, given the frame's index, the picture and its labels.
Alteration = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
# One frame's results of `_count` and `count_boundaries`.
_Counts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Scored:
    """A score, with what a report needs to show its frames again in the scored classes."""

    score: Score
    source: Segmenter | Predictions
    dataset: Dataset
    indices: Sequence[int]
    truth_table: np.ndarray
    predicted_table: np.ndarray


def score(
    source: Segmenter | Predictions,
    dataset: Dataset,
    renames: ClassMap | None = None,
    indices: Sequence[int] | None = None,
    alter: Alteration | None = None,
    groups: ClassGroups | None = None,
) -> Scored:
    """`groups` merges the labels, and predicted masks. A model whose classes were merged brings its own."""
    dataset.raise_faults()
    match = match_for(source, dataset, renames, groups)
    indices = range(len(dataset)) if indices is None else indices
    rank, processes = ranks.rank(), ranks.world_size()
    own, classes = indices[rank::processes], len(match.names)
    truth_table, predicted_table = _table(match.truth, -1), _table(match.predicted, classes)
    if isinstance(source, Predictions):
        predicted_table = predicted_table[source.table(_stored_values(source, own))]

    def count(truth: np.ndarray, predicted: np.ndarray) -> _Counts:
        if dataset.classifies:
            return _count(truth, predicted), np.zeros((3, classes), np.int64)
        ignored = _looked_up(truth_table < 0, truth).view(bool)
        scored = _looked_up(truth_table, truth), _looked_up(predicted_table, predicted)
        return _count(truth, predicted), count_boundaries(*scored, ignored, classes)

    def count_own() -> list[_Counts]:
        counts = (
            threaded(lambda index: count(*_read_masks(source, dataset, index)), own)
            if isinstance(source, Predictions)
            else threaded(lambda done: count(done[0], done[1].mask), _segment(source, dataset, own, alter))
        )
        return list(track(counts, f"Scoring on {dataset.name}", len(own)))

    shares = ranks.gather(count_own)
    counted = [shares[position % processes][position // processes] for position in range(len(indices))]

    confusion, boundaries = np.zeros((classes + 1, classes + 1), np.int64), np.zeros((3, classes), np.int64)
    frames = np.zeros((len(counted), 3, classes + 1), np.int64)
    for frame, ((truth, predicted, pixels), in_bands) in zip(frames, counted, strict=True):
        labelled = truth_table[truth] >= 0
        truth, predicted, pixels = truth_table[truth[labelled]], predicted_table[predicted[labelled]], pixels[labelled]
        np.add.at(confusion, (truth, predicted), pixels)
        np.add.at(frame[0], truth, pixels * (truth == predicted))
        np.add.at(frame[1], truth, pixels)
        np.add.at(frame[2], predicted, pixels)
        boundaries += in_bands
    result = Score(
        source.name,
        dataset.name,
        dataset.layout,
        match.names,
        confusion,
        frames[..., :-1],
        match.unscored,
        None if dataset.classifies else boundaries,
    )
    return Scored(result, source, dataset, indices, truth_table, predicted_table)


def match_for(
    source: Segmenter | Predictions, dataset: Dataset, renames: ClassMap | None, groups: ClassGroups | None
) -> Match:
    """The classes in which `source` is scored on `dataset`."""
    if isinstance(source, Segmenter):
        if dataset.classifies != source.card.classifies:
            raise NightsegError(f"Only one of {source.name} and {dataset.name} has one class for each whole picture.")
        groups = source.class_groups
    return match_grouped(source.classes, dataset.classes.names, renames, groups)


def _table(scored_classes: np.ndarray, fill: int) -> np.ndarray:
    """From every stored value to its scored class. Ignored truth is −1, and "no class" is the extra column."""
    return np.pad(scored_classes, (0, max(256 - len(scored_classes), 0)), constant_values=fill)


def _looked_up(table: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.LUT(mask.astype(np.uint8, copy=False), table[:256].astype(np.uint8))


def _stored_values(predictions: Predictions, indices: Sequence[int]) -> set[int]:
    """What a value means can depend on the whole folder, and outlines depend on what the values mean."""

    def values(index: int) -> list[int]:
        return np.flatnonzero(count_pairs(predictions.read(index), None).any(1)).tolist()

    return set().union(*ranks.gather(lambda: set().union(*threaded(values, indices))))


def _count(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Three rows: a true value, a predicted value, and how many pixels have that pair."""
    if truth.size == 1:
        return np.array([[truth.flat[0]], [predicted.flat[0]], [1]], np.int64)
    pairs = count_pairs(truth, predicted)
    return np.stack([*np.nonzero(pairs), pairs[pairs > 0]])


def _segment(
    model: Segmenter, dataset: Dataset, indices: Sequence[int], alter: Alteration | None
) -> Iterator[tuple[np.ndarray, Result]]:
    """Each frame's labels, with the model's result."""

    def read(index: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = model.read(dataset.frames[index].picture)
        return dataset.label(index, (pixels.shape[0], pixels.shape[1]))[0], pixels

    frames = threaded(read, indices)
    if alter:
        frames = ((truth, alter(index, pixels, truth)) for index, (truth, pixels) in zip(indices, frames, strict=True))
    return model.predict_tagged(frames)


def _read_masks(predictions: Predictions, dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    truth, predicted = dataset.label(index)[0], predictions.read(index)
    if truth.shape != predicted.shape:
        raise NightsegError(
            f"{predictions.files[index]} is {predicted.shape[1]}×{predicted.shape[0]}, but its label is "
            f"{truth.shape[1]}×{truth.shape[0]}. Predict at the picture's size."
        )
    return truth, predicted
