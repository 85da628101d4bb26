"""The results of a video or a live source, in order."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nightseg.data.live import LiveSource, read_live
from nightseg.data.video import VideoFrame, describe_video, read_video, with_square_pixels
from nightseg.errors import NightsegError, until_error
from nightseg.predict.key_frames import Propagator, interpolate
from nightseg.predict.result import Result
from nightseg.predict.smoothing import Smoother

if TYPE_CHECKING:
    from nightseg.predict.segmenter import Segmenter

Clip = Generator[tuple[VideoFrame, Result], None, None]


def segment_clip(model: "Segmenter", source: Path | LiveSource, smooth: bool, realtime: bool = False) -> Clip:
    """Each stored frame, with the result for its true shape. A fault is raised after the results before it."""
    smoother = Smoother() if smooth and not realtime else None  # in real time, the key frames are smoothed
    if isinstance(source, LiveSource):
        clip = _from_live(model, source, smooth, realtime)
    else:
        clip = _from_file(model, source, smooth, realtime)
    with closing(clip):
        for frame, result in clip:
            result = smoother(result) if smoother else result
            result.frame, result.dropped = frame.index, frame.dropped
            result.seconds = float(frame.timing.start * frame.timing.base)
            yield frame, result


def _from_live(model: "Segmenter", source: LiveSource, smooth: bool, realtime: bool) -> Clip:
    """One frame at a time, since any that waited for the model would grow old."""
    with closing(read_live(source)) as frames, ThreadPoolExecutor(1) as background:
        propagator = Propagator(model, smooth, background) if realtime else None
        for frame in frames:
            pixels = model.checked(frame.pixels, source.label)
            yield frame, propagator(pixels) if propagator else model.predict([pixels])[0]


def _from_file(model: "Segmenter", path: Path, smooth: bool, realtime: bool) -> Clip:
    pixel_aspect = describe_video(path).pixel_aspect
    faults: list[NightsegError] = []

    def read() -> Iterator[tuple[VideoFrame, np.ndarray]]:
        for index, (stored, timing) in enumerate(read_video(path)):
            yield VideoFrame(stored, index, timing), model.checked(with_square_pixels(stored, pixel_aspect), path)

    frames = until_error(read(), faults)
    yield from interpolate(model, frames, smooth) if realtime else model.predict_tagged(frames)
    if faults:
        raise faults[0]
