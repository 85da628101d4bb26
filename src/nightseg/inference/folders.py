"""Segmenting pictures, folders and videos into files. Reading, the model and writing overlap."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from nightseg.data.class_groups import ClassesLike
from nightseg.data.classes import CITYSCAPES_IDS, CITYSCAPES_NAMES, IGNORE, meaning
from nightseg.data.masks import write_mask
from nightseg.data.pictures import write_picture
from nightseg.data.video import Timing, VideoWriter, describe_video, is_video, read_video
from nightseg.errors import NightsegError, choose
from nightseg.files import PathLike, atomic
from nightseg.inference.loading import ModelLike, load
from nightseg.inference.outputs import Job, claim, find_jobs, raise_failures
from nightseg.inference.segmenter import Result, Segmenter
from nightseg.progress import threaded, track

Writer = Callable[[Path, Result], None]


def segment(
    inputs: PathLike | Sequence[PathLike],
    model: ModelLike = "default",
    out: PathLike = "out",
    *,
    classes: ClassesLike | None = None,
    overlays: bool = True,
    confidence: bool = False,
    video_masks: bool = False,
    format: str = "indices",
    device: str | None = None,
) -> int:
    """Write `out/masks` and `out/overlays` for pictures, folders and videos, and return how many inputs there were.

    `format` is "indices", "cityscapes" (label ids), or "dark-zurich" or "acdc" (their servers' layouts).
    An unreadable input does not stop the others; it is named in the error that is raised at the end.
    """
    out, make_writers = Path(out), choose("format", format, _FORMATS)
    jobs = find_jobs(inputs, out, videos=True)
    segmenter = load(model, classes=classes, device=device)
    labels = make_writers(segmenter.classes)
    extras: dict[str, Writer] = {"confidence": _write_confidence} if confidence else {}
    writers = labels | extras | ({"overlays": _write_overlay} if overlays else {})
    frame_writers = (labels if video_masks or not overlays or format != "indices" else {}) | extras

    def targets(job: Job) -> list[Path]:
        if is_video(job.source):
            return [out / "overlays" / f"{job.name}.mp4", *(out / tree / job.name for tree in frame_writers)]
        return [out / tree / f"{job.name}.png" for tree in writers]

    claim(out, writers, jobs, targets)
    failures: list[str] = []
    if pictures := [job for job in jobs if not is_video(job.source)]:
        results = segmenter.stream(read_all(pictures, segmenter.read, failures))
        for _ in track(
            threaded(lambda done: _write(out, writers, done[0].name, done[1]), results), "Segmenting", len(pictures)
        ):
            pass
    for job in (job for job in jobs if is_video(job.source)):
        try:
            _segment_video(segmenter, job, out, frame_writers, overlays)
        except NightsegError as error:
            failures.append(str(error))
    raise_failures(failures, len(jobs), out)
    return len(jobs)


def read_all(
    jobs: Sequence[Job], read: Callable[[Path], np.ndarray], failures: list[str]
) -> Iterator[tuple[Job, np.ndarray]]:
    """The readable pictures, a few ahead of time. The others' errors go to `failures`."""

    def attempt(job: Job) -> np.ndarray | str:
        try:
            return read(job.source)
        except NightsegError as error:
            return str(error)

    for job, outcome in zip(jobs, threaded(attempt, jobs), strict=True):
        if isinstance(outcome, str):
            failures.append(outcome)
        else:
            yield job, outcome


def _write(out: Path, writers: dict[str, Writer], name: str, result: Result) -> None:
    for tree, write in writers.items():
        with atomic(out / tree / f"{name}.png") as path:
            write(path, result)


def _segment_video(segmenter: Segmenter, job: Job, out: Path, writers: dict[str, Writer], overlay: bool) -> None:
    count, rate = describe_video(job.source)

    def finish(done: tuple[tuple[int, Timing], Result]) -> tuple[np.ndarray, Timing]:
        (index, timing), result = done
        _write(out, writers, f"{job.name}/{index:06}", result)
        return result.overlay_pixels() if overlay else result.mask, timing

    frames = (
        ((index, timing), segmenter.read(pixels)) for index, (pixels, timing) in enumerate(read_video(job.source))
    )
    finished = track(threaded(finish, segmenter.stream(frames)), job.source.name, count or None)
    if not overlay:
        for _ in finished:
            pass
        return
    with atomic(out / "overlays" / f"{job.name}.mp4") as path, closing(VideoWriter(path, rate)) as video:
        for _ in threaded(lambda frame: video.write(*frame), finished, threads=1):
            pass


def _write_overlay(path: Path, result: Result) -> None:
    write_picture(path, result.overlay_pixels())


def _write_confidence(path: Path, result: Result) -> None:
    write_picture(path, (result.confidence * 65535).round().astype(np.uint16))


def _write_through(table: np.ndarray, path: Path, result: Result) -> None:
    write_picture(path, table[result.mask])


def _train_ids(classes: Sequence[str]) -> np.ndarray:
    known = [meaning(name) for name in CITYSCAPES_NAMES]
    if strange := [name for name in classes if meaning(name) not in known]:
        raise NightsegError(f"Cityscapes has no class for {', '.join(strange)}, so this model cannot write its ids.")
    return np.array([known.index(meaning(name)) for name in classes], np.uint8)


def _indices(classes: Sequence[str]) -> dict[str, Writer]:
    if len(classes) > IGNORE:
        raise NightsegError(f"A mask file holds at most {IGNORE} classes, and this model has {len(classes)}.")
    return {"masks": lambda path, result: write_mask(path, result.mask, result.classes)}


def _cityscapes(classes: Sequence[str]) -> dict[str, Writer]:
    return {"masks": partial(_write_through, np.array(CITYSCAPES_IDS, np.uint8)[_train_ids(classes)])}


def _acdc(classes: Sequence[str]) -> dict[str, Writer]:
    return {"labelTrainIds": partial(_write_through, _train_ids(classes))}


def _dark_zurich(classes: Sequence[str]) -> dict[str, Writer]:
    # No pixel is declared invalid: the server derives that from the confidence, at each of its thresholds.
    labels = _acdc(classes)
    return labels | {"labelTrainIds_invalid": labels["labelTrainIds"], "confidence": _write_confidence}


_FORMATS = {"indices": _indices, "cityscapes": _cityscapes, "dark-zurich": _dark_zurich, "acdc": _acdc}
