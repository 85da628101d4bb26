"""Segmenting pictures, folders and videos into files. Reading, the model and writing overlap."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from nightseg.data.class_groups import ClassesLike
from nightseg.data.pictures import read_with_transparency
from nightseg.data.stamps import digest
from nightseg.data.video import (
    Timing,
    VideoHeader,
    VideoWriter,
    count_frames,
    describe_video,
    read_video,
    with_square_pixels,
)
from nightseg.errors import NightsegError, choose
from nightseg.files import PathLike
from nightseg.locate import find
from nightseg.predict.formats import CONFIDENCE, FORMATS, OVERLAY, Writer
from nightseg.predict.jobs import Job, find_jobs, raise_failures, read_all
from nightseg.predict.load import ModelLike, load
from nightseg.predict.outputs import OutputFolder, Plan, claim
from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter
from nightseg.predict.sizing import SizeLike, parse_size
from nightseg.predict.users_files import LABEL_SUBFOLDERS
from nightseg.progress import threaded, track

_SUBFOLDERS = (*LABEL_SUBFOLDERS, "overlays", "confidence")

log = logging.getLogger(__name__)


def segment(
    inputs: PathLike | Sequence[PathLike],
    model: ModelLike = "default",
    out: PathLike = "out",
    *,
    classes: ClassesLike | None = None,
    size: SizeLike | None = None,
    overlays: bool = True,
    confidence: bool = False,
    video_masks: bool = False,
    format: str = "indices",
    device: str | None = None,
) -> int:
    """Write `out/masks` and `out/overlays` for pictures, folders and videos, and return how many inputs there were.

    `classes` merges the model's classes, and `size` sets what it sees, as in `load`.
    `format` is "indices", "cityscapes" (label ids), or "dark-zurich" or "acdc" (their servers' layouts).
    An unreadable input does not stop the others; it is named in the error that is raised at the end. So is a result
    that was changed since it was written, which is kept.
    """
    out, in_format = Path(out), choose("format", format, FORMATS)
    size = None if size is None else parse_size(size)
    failures: list[str] = []
    jobs = find_jobs(inputs, videos=True, failures=failures)
    loaded = load(model, classes=classes, size=size, device=device)
    segmenter, labels = in_format(loaded)
    extras = {"confidence": CONFIDENCE} if confidence else {}
    writers = labels | extras | ({"overlays": OVERLAY} if overlays else {})
    frame_writers = (labels if video_masks or not overlays or format != "indices" else {}) | extras
    forms = {subfolder: writer.form for subfolder, writer in writers.items()}
    total = len(jobs) + len(failures)

    with claim(out, Plan(_identity(loaded), jobs, forms, frame_writers, _SUBFOLDERS)) as folder:
        _segment_pictures(segmenter, [job for job in jobs if job.frames is None], folder, writers, failures)
        for job in (job for job in jobs if job.frames is not None):
            try:
                _segment_video(segmenter, job, folder, frame_writers, overlays)
            except NightsegError as error:
                failures.append(str(error))
    raise_failures(failures, folder.kept, total, out)
    return len(jobs)


def _identity(model: Segmenter) -> str:
    """A digest of the weights, classes and size. A name would not do: weights change, and files are moved."""
    weights = model.name
    if file := find(model.name):
        with file.open("rb") as content:
            weights = hashlib.file_digest(content, "sha256").hexdigest()
    groups = model.class_groups
    merging = groups and (sorted(groups.stated.items()), sorted(groups.implied.items()))
    return digest(weights, model.card, merging, *([model.size] if model.size else []))


def _segment_pictures(
    segmenter: Segmenter, jobs: Sequence[Job], folder: OutputFolder, writers: dict[str, Writer], failures: list[str]
) -> None:
    def read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
        pixels, transparent = read_with_transparency(path)
        return segmenter.checked(pixels, path), transparent

    def finish(done: tuple[tuple[Job, np.ndarray | None], Result]) -> None:
        (job, transparent), result = done
        result.ignored = transparent
        _write(folder, writers, job, job.name, result)

    if jobs:
        pictures = (((job, transparent), pixels) for job, (pixels, transparent) in read_all(jobs, read, failures))
        _run(track(threaded(finish, segmenter.predict_tagged(pictures)), "Segmenting", len(jobs)))


def _segment_video(
    segmenter: Segmenter, job: Job, folder: OutputFolder, writers: dict[str, Writer], overlay: bool
) -> None:
    header = describe_video(job.source)
    overlay = overlay and not folder.keeps(folder.path / "overlays" / f"{job.name}.mp4")
    faults: list[NightsegError] = []
    count = 0

    def read() -> Iterator[tuple[tuple[int, Timing, np.ndarray], np.ndarray]]:
        nonlocal count
        try:
            for stored, timing in read_video(job.source):
                shown = segmenter.checked(with_square_pixels(stored, header.pixel_aspect), job.source)
                yield (count, timing, stored), shown
                count += 1
        except NightsegError as error:
            if not count:
                raise
            faults.append(error)  # held back until the frames before it are written

    def finish(done: tuple[tuple[int, Timing, np.ndarray], Result]) -> tuple[np.ndarray, Timing]:
        (index, timing, stored), result = done
        if stored.shape != result.picture.shape:
            result.mask = cv2.resize(result.mask, stored.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            result.picture = stored
        _write(folder, writers, job, f"{job.frames}/{index:06}", result)
        return result.overlay_pixels() if overlay else result.mask, timing

    finished = track(threaded(finish, segmenter.predict_tagged(read())), job.source.name, header.frames or None)
    if overlay:
        _write_overlay_video(folder, job, header, finished)
    elif writers:
        _run(finished)
    if faults:
        raise faults[0]
    for subfolder in writers:
        folder.remove_frames(job, subfolder, count)


def _write_overlay_video(
    folder: OutputFolder, job: Job, header: VideoHeader, frames: Iterable[tuple[np.ndarray, Timing]]
) -> None:
    """After Ctrl-C the frames so far are kept, unless an earlier run got further."""
    name = f"{job.name}.mp4"
    path = folder.path / "overlays" / name
    with ExitStack() as open_file:
        partial = open_file.enter_context(folder.writing(job, "overlays", name))
        video = open_file.enter_context(closing(VideoWriter(partial, header.rate, header.pixel_aspect)))
        try:
            _run(threaded(lambda frame: video.write(*frame), frames, threads=1))
        except KeyboardInterrupt:
            if video.frames > (count_frames(path) if folder.holds_result(job, "overlays", name) else 0):
                _uninterrupted(open_file.pop_all().close)
                log.warning("%s holds the first %d frames.", path, video.frames)
            raise
        _uninterrupted(open_file.pop_all().close)


def _write(folder: OutputFolder, writers: dict[str, Writer], job: Job, name: str, result: Result) -> None:
    for subfolder, writer in writers.items():
        with folder.writing(job, subfolder, f"{name}.png") as path:
            writer.write(path, result)


def _run(steps: Any) -> None:
    """Run a generator to its end. If that is interrupted, its threads finish before this returns."""
    with closing(steps):
        for _ in steps:
            pass


def _uninterrupted(work: Callable[[], object]) -> None:
    """Signals reach only the main thread, which waits for the other even then."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
