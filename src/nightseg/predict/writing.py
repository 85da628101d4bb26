"""One run of `segment`: from each input through the model to its files. Reading, the model and writing overlap."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from nightseg.data.live import LiveSource
from nightseg.data.pictures import read_with_transparency
from nightseg.data.video import MAX_SIDE, VideoFrame, VideoHeader, VideoWriter, count_frames, describe_video
from nightseg.errors import NightsegError, until_error
from nightseg.parallel import threaded
from nightseg.predict.annotations import Annotated, Annotator
from nightseg.predict.clips import segment_clip
from nightseg.predict.data_set import DataSetWriter, safe_name
from nightseg.predict.formats.base import Writer
from nightseg.predict.jobs import Job, read_all
from nightseg.predict.outputs import OutputFolder
from nightseg.predict.overlays import Legend, Style, draw_overlay
from nightseg.predict.picking import Picker
from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter
from nightseg.predict.table import FrameTable, Row
from nightseg.predict.timeline import Timeline
from nightseg.progress import track

_LIVE_HEADER = VideoHeader(frames=0, rate=Fraction(25), pixel_aspect=Fraction(1))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputOptions:
    """What to write. The writers are by subfolder, and `video_style` is None if videos get no overlay."""

    picture_writers: dict[str, Writer]
    frame_writers: dict[str, Writer]
    video_style: Style | None
    legend: bool
    smooth: bool
    annotator: Annotator | None
    pick: int | None
    realtime: bool = False


@dataclass(frozen=True)
class _Done:
    """A picture or frame whose own files are written, with what remains to be recorded in order."""

    job: Job
    name: str
    row: Row
    annotated: Annotated | None = None
    candidate: Result | None = None


class Pipeline:
    """Takes each input through the model to its files. `close` completes the files that cover all inputs."""

    def __init__(self, model: Segmenter, jobs: Sequence[Job], folder: OutputFolder, options: OutputOptions) -> None:
        self._model, self._folder, self._options = model, folder, options
        self._table = FrameTable(folder, jobs, model.classes)
        self._data_set = DataSetWriter(folder, options.annotator) if options.annotator else None
        self._picker: Picker[tuple[Job, str]] | None = Picker(options.pick) if options.pick else None
        self.has_results = False

    def segment_pictures(self, jobs: Sequence[Job], failures: list[str]) -> None:
        def read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
            pixels, transparent = read_with_transparency(path)
            return self._model.checked(pixels, path), transparent

        def finish(done: tuple[tuple[Job, np.ndarray | None], Result]) -> _Done:
            (job, transparent), result = done
            result.ignore(transparent)
            return self._finish(job, job.name, result, self._options.picture_writers)

        pictures = (((job, transparent), pixels) for job, (pixels, transparent) in read_all(jobs, read, failures))
        _in_order(self._record, threaded(finish, self._model.predict_tagged(pictures)), "Segmenting", len(jobs))

    def segment_clip(self, job: Job) -> None:
        """After Ctrl-C or a fault, the frames so far are kept."""
        folder, options, source, classes = self._folder, self._options, job.source, self._model.card.class_list
        header = _LIVE_HEADER if isinstance(source, LiveSource) else describe_video(source)
        video_name, timeline = f"{job.name}.mp4", Timeline(classes)
        video_path = folder.path / "overlays" / video_name
        style = options.video_style if options.video_style and not folder.keeps(video_path) else None
        legend = Legend(classes, style) if style and options.legend else None
        faults: list[NightsegError] = []

        def finish(done: tuple[VideoFrame, Result]) -> tuple[_Done, VideoFrame, np.ndarray | None]:
            frame, result = done
            _fit_to_stored(result, frame.pixels)
            overlay = draw_overlay(result.picture, result.mask, classes, style) if style else None
            return self._finish(job, f"{job.frames}/{frame.index:06}", result, options.frame_writers), frame, overlay

        def record(finished: tuple[_Done, VideoFrame, np.ndarray | None]) -> None:
            done, frame, overlay = finished
            if video and overlay is not None:
                if overlay.shape[1] > MAX_SIDE:
                    raise NightsegError(f"Side by side, {source} is over the limit of {MAX_SIDE:,} pixels a side.")
                if legend:
                    legend.draw(overlay, done.row.shares)
                video.write(overlay, frame.timing)
            self._record(done)
            timeline.add(done.row)

        def keep(open_files: ExitStack, whole: bool) -> None:
            with open_files:
                if video and whole:
                    video.write_remaining_sound()
            with folder.writing(job, "plots", f"{job.name}.png") as path:
                timeline.draw(path, job.title)

        with ExitStack() as open_files:
            video = None
            if style:
                partial = open_files.enter_context(folder.writing(job, "overlays", video_name))
                sound = source if isinstance(source, Path) else None
                video = open_files.enter_context(closing(VideoWriter(partial, header.rate, header.pixel_aspect, sound)))
            try:
                with closing(segment_clip(self._model, source, options.smooth, options.realtime)) as clip:
                    results = until_error(clip, faults)
                    # Threads would hold a live frame back until the next ones came.
                    live = isinstance(source, LiveSource)
                    finished = (finish(one) for one in results) if live else threaded(finish, results)
                    _in_order(record, finished, job.title, header.frames or None)
            except KeyboardInterrupt:
                earlier = count_frames(video_path) if folder.holds_result(job, "overlays", video_name) else 0
                if timeline.frames > earlier and (video or not folder.holds_result(job, "plots", f"{job.name}.png")):
                    uninterrupted(keep, open_files.pop_all(), False)
                    if video:
                        log.warning("%s holds the first %d frames.", video_path, video.frames)
                raise
            if faults and not timeline.frames:
                raise faults[0]
            uninterrupted(keep, open_files.pop_all(), True)
        if faults:
            raise faults[0]
        self._table.finish(job)
        if not self._picker:
            for subfolder in options.frame_writers:
                folder.remove_frames(job, subfolder, timeline.frames)

    def close(self) -> None:
        with ExitStack() as closers:
            closers.callback(self._table.close)
            if self._data_set:
                closers.callback(self._data_set.close)
            if self._picker:
                closers.callback(self._picker.close)
                self._write_picks(self._picker)

    def _write_picks(self, picker: Picker[tuple[Job, str]]) -> None:
        count = 0
        for (job, name), result in picker.picked():
            # The plain layout pairs a mask with its picture by name.
            annotated = self._write(job, safe_name(name), result, self._options.picture_writers)
            if self._data_set and annotated:
                self._data_set.add(annotated)
                count += 1
        if count:
            log.info("The %d frames most worth labelling are in %s.", count, self._folder.path / "images")

    def _finish(self, job: Job, name: str, result: Result, writers: dict[str, Writer]) -> _Done:
        if self._picker:
            return _Done(job, name, Row.of(result), candidate=result)
        return _Done(job, name, Row.of(result), self._write(job, name, result, writers))

    def _write(self, job: Job, name: str, result: Result, writers: dict[str, Writer]) -> Annotated | None:
        for subfolder, writer in writers.items():
            with self._folder.writing(job, subfolder, f"{name}.png", picked=self._picker is not None) as path:
                writer.write(path, result)
        return self._data_set.write_picture(job, name, result) if self._data_set else None

    def _record(self, done: _Done) -> None:
        self._table.add(done.job, done.row)
        self.has_results = True
        if self._data_set and done.annotated:
            self._data_set.add(done.annotated)
        if self._picker and done.candidate:
            self._picker.offer((done.job, done.name), done.candidate)


def _fit_to_stored(result: Result, stored: np.ndarray) -> None:
    """Where pixels are not square, the model saw the true shape, and the files get the stored one."""

    def fitted(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane.view(np.uint8), stored.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    if stored.shape != result.picture.shape:
        result.mask, result.picture = fitted(result.mask), stored
        result.ignored = None if result.ignored is None else fitted(result.ignored).view(bool)


def _in_order(record: Callable[[Any], None], items: Any, label: str, total: int | None) -> None:
    """Record a generator's items in another thread, where no signal can stop one halfway.

    If this is interrupted, all threads end before it returns.
    """
    steps: Any = threaded(record, items, threads=1)
    with closing(items), closing(steps):
        for _ in track(steps, label, total):
            pass


def uninterrupted(work: Callable[..., object], *arguments: object) -> None:
    """Signals reach only the main thread, which waits for the other even then."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work, *arguments).result()
