"""Scoring a model, or a folder of its masks, against a data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nightseg.data.dataset import Dataset
from nightseg.data.masks import count_pairs
from nightseg.data.matching import ClassMap, Match, match_classes
from nightseg.errors import NightsegError
from nightseg.inference import ranks
from nightseg.inference.metrics import Score
from nightseg.inference.predictions import Predictions
from nightseg.inference.segmenter import Segmenter
from nightseg.progress import threaded, track

# Changes a picture before the model sees it, given the frame's index, the picture and its labels.
Alteration = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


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
) -> Scored:
    dataset.raise_faults()
    match = match_classes(source.classes, dataset.classes.names, renames)
    if isinstance(source, Segmenter) and dataset.classifies != source.card.spec.head.startswith("classifier"):
        raise NightsegError(f"Only one of {source.name} and {dataset.name} has one class for each whole picture.")
    indices = range(len(dataset)) if indices is None else indices
    rank, processes = ranks.position()

    def count_own() -> list[np.ndarray]:
        own = indices[rank::processes]
        counts = (
            _of_files(source, dataset, own)
            if isinstance(source, Predictions)
            else _of_model(source, dataset, own, alter)
        )
        return list(track(counts, f"Scoring on {dataset.name}", len(own)))

    shares = ranks.gather(count_own)
    counted = [shares[position % processes][position // processes] for position in range(len(indices))]
    truth_table, predicted_table = _tables(match, source, counted)

    size = len(match.names) + 1
    confusion, frames = np.zeros((size, size), np.int64), np.zeros((len(counted), 3, size), np.int64)
    for frame, (truth, predicted, pixels) in zip(frames, counted, strict=True):
        labelled = truth_table[truth] >= 0
        truth, predicted, pixels = truth_table[truth[labelled]], predicted_table[predicted[labelled]], pixels[labelled]
        np.add.at(confusion, (truth, predicted), pixels)
        np.add.at(frame[0], truth, pixels * (truth == predicted))
        np.add.at(frame[1], truth, pixels)
        np.add.at(frame[2], predicted, pixels)
    result = Score(source.name, dataset.name, dataset.layout, match.names, confusion, frames[..., :-1], match.unscored)
    return Scored(result, source, dataset, indices, truth_table, predicted_table)


def _tables(match: Match, source: Segmenter | Predictions, counted: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """From stored values to scored classes. Ignored truth is −1, and "no class" is the extra column."""
    truth, predicted = (
        np.full(max(len(match.truth), 256), -1),
        np.full(max(len(match.predicted), 256), len(match.names)),
    )
    truth[: len(match.truth)], predicted[: len(match.predicted)] = match.truth, match.predicted
    if isinstance(source, Predictions):
        predicted = predicted[source.table({value for frame in counted for value in frame[1].tolist()})]
    return truth, predicted


def _count(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Three rows: a true value, a predicted value, and how many pixels have that pair."""
    if truth.size == 1:
        return np.array([[truth.flat[0]], [predicted.flat[0]], [1]], np.int64)
    pairs = count_pairs(truth, predicted)
    return np.stack([*np.nonzero(pairs), pairs[pairs > 0]])


def _of_model(
    model: Segmenter, dataset: Dataset, indices: Sequence[int], alter: Alteration | None
) -> Iterator[np.ndarray]:
    def read(index: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = model.read(dataset.frames[index].picture)
        return dataset.label(index, (pixels.shape[0], pixels.shape[1]))[0], pixels

    frames = threaded(read, indices)
    if alter:
        frames = ((truth, alter(index, pixels, truth)) for index, (truth, pixels) in zip(indices, frames, strict=True))
    return threaded(lambda done: _count(done[0], done[1].mask), model.stream(frames))


def _of_files(predictions: Predictions, dataset: Dataset, indices: Sequence[int]) -> Iterator[np.ndarray]:
    def count(index: int) -> np.ndarray:
        truth, predicted = dataset.label(index)[0], predictions.read(index)
        if truth.shape != predicted.shape:
            raise NightsegError(
                f"{predictions.files[index]} is {predicted.shape[1]}×{predicted.shape[0]}, but its label is "
                f"{truth.shape[1]}×{truth.shape[0]}. Predict at the picture's size."
            )
        return _count(truth, predicted)

    return threaded(count, indices)
