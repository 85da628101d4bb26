"""The one predictor. It owns size, tiles and classes, whichever runtime is behind it."""

import copy
import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, cast, overload

import cv2
import numpy as np
from msgspec.structs import replace

from nightseg.card import Card
from nightseg.data.class_groups import ClassesLike, ClassGroups, read_class_groups
from nightseg.data.live import RETRY_SECONDS, LiveSource, live_source
from nightseg.data.media import find_media
from nightseg.data.pictures import Picture, is_grey, read_picture, read_with_transparency, resize_frame
from nightseg.data.video import is_video
from nightseg.errors import NightsegError, UsageError, until_error
from nightseg.files import PathLike
from nightseg.parallel import cores, threaded
from nightseg.predict.clips import segment_clip
from nightseg.predict.ignoring import IgnoredArea, filled_in
from nightseg.predict.key_frames import Propagator
from nightseg.predict.logits import merge_logits
from nightseg.predict.result import Result
from nightseg.predict.sizing import MAX_UNTILED_PIXELS, AskedSize, SizeLike, parse_size, seen_size
from nightseg.predict.smoothing import Smoother
from nightseg.predict.tiles import blend, tile_windows
from nightseg.runtimes.base import Runtime

if TYPE_CHECKING:
    from nightseg.nn.network import Network

T = TypeVar("T")
# Pixels, and a map of the transparent ones.
_Frame = tuple[np.ndarray, np.ndarray | None]

_FEWEST_FOR_TWO_WORKERS = 4
_MOST_PIXELS_IN_BATCH = 20_000_000
_MOST_DISTORTION = 1.35  # from 4:3 to 16:9

cv2.setNumThreads(min(cv2.getNumThreads(), cores()))  # OpenCV's own pool does not read OMP_NUM_THREADS


class Segmenter:
    """A model that is ready to use, from any number of threads. `nightseg.load` makes one."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        self.runtime, self.name, self.batch_size = runtime, name, runtime.batch_size
        self.card: Card = runtime.card
        """How it was made, from what data, and on what terms."""
        self.size: AskedSize | None = None
        self.class_groups: ClassGroups | None = None
        self.ignored_area: IgnoredArea | None = None
        # For each of `classes`, the network's outputs that it sums. None unless classes were merged.
        self._members: list[list[int]] | None = None

    def __fspath__(self) -> str:
        """Where it came from, so that `adapt`, `distil` and `export` take a loaded model too."""
        if self._members is not None:
            raise NightsegError(f"The file of {self.name} does not hold the merged classes. Give the model as loaded.")
        return self.name

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of a mask's values."""
        return list(self.card.classes)

    @property
    def device(self) -> str:
        """Where it runs, such as "cpu" or "cuda:0"."""
        return self.runtime.device_name

    @property
    def precision(self) -> str:
        """The narrowest type that its network computes in: "int8", "float16", "bfloat16" or "float32"."""
        return self.runtime.precision

    @property
    def network(self) -> "Network":
        """A PyTorch module from N×3×H×W RGB in [0, 1] to logits. It needs the `train` extra."""
        return self.runtime.pytorch_network()

    def with_classes(self, classes: ClassesLike) -> Self:
        """This model with its classes merged by summing their probabilities. The two share their weights.

        `classes` is "cityscapes", "camvid", "categories", a file, a list of names, or a mapping from each new class to
        the classes that it holds.
        """
        merged = copy.copy(self)
        merged.class_groups = read_class_groups(classes)
        class_list, members = merged.class_groups.assign(self.card.class_list, self.name)
        outputs = self._members or [[index] for index in range(len(self.classes))]
        merged._members = [[output for index in group for output in outputs[index]] for group in members]
        merged.card = replace(self.card, classes=class_list.names, colours=class_list.colours)
        return merged

    def with_size(self, size: SizeLike | None) -> Self:
        """This model seeing pictures at `(width, height)`, or at their own size with "full". None changes nothing.

        A picture of another shape keeps its shape, and gets as many pixels. The two models share their weights.
        """
        if size is None:
            return self
        sized = copy.copy(self)
        sized.size = parse_size(size)
        if not self.runtime.resizable:
            way_out = "Use the model that it came from" if self.card.stretch else "Export it again, without --size"
            raise NightsegError(f"{self.name} resizes inside its graph, so --size cannot change that. {way_out}.")
        if sized.size != "full" and not self.card.works_in_tiles and math.prod(sized.size) > MAX_UNTILED_PIXELS:
            raise UsageError(f"{self.name} must see a picture in one piece. Give a size of at most 3840x2160.")
        return sized

    def with_ignored(self, mask: Picture | None) -> Self:
        """This model blind to where `mask` is white or true. Those pixels get 255, and count in no statistic.

        The mask has the frames' shape, at any size. None changes nothing. The two models share their weights.
        """
        if mask is None:
            return self
        masked = copy.copy(self)
        masked.ignored_area = IgnoredArea(mask)
        return masked

    @overload
    def segment(  # type: ignore[overload-overlap]  # a path is a sequence too, and is taken as one picture
        self, picture: Picture, *, size: SizeLike | None = None, bgr: bool = False
    ) -> Result: ...

    @overload
    def segment(
        self, picture: Sequence[Picture], *, size: SizeLike | None = None, bgr: bool = False
    ) -> list[Result]: ...

    def segment(
        self, picture: Picture | Sequence[Picture], *, size: SizeLike | None = None, bgr: bool = False
    ) -> Result | list[Result]:
        """Segment a path, bytes, a file object, a PIL image, an array or a tensor. A list gives a list.

        `size` is as in `with_size`. `bgr` says that arrays and tensors are in OpenCV's order; files need no such help.
        """
        model = self.with_size(size)
        if isinstance(picture, list | tuple):
            return list(model._finished(model._read(one, bgr) for one in picture))
        return next(model._finished([model._read(cast(Picture, picture), bgr)]))

    def stream(
        self,
        source: PathLike | int | Iterable[Picture],
        *,
        size: SizeLike | None = None,
        bgr: bool = False,
        smooth: bool = True,
        realtime: bool = False,
        retry: float = RETRY_SECONDS,
    ) -> Iterator[Result]:
        """A result for each frame of a video, a folder or any iterable of pictures, in order and with flat memory.

        Frames are smoothed over time unless `smooth` is off; a folder's pictures never are. A camera's index or device,
        or a stream's address, gives its newest frame each time, and is retried for `retry` seconds when it is lost.
        An iterable is asked for a frame only when its result is wanted. With `realtime`, the model sees only key
        frames, and the others get its result carried along their motion; a folder's pictures are all key frames.
        """
        model = self.with_size(size)
        if live := live_source(source):
            return model._clip(dataclasses.replace(live, retry=retry), smooth, realtime)
        if isinstance(source, str | os.PathLike):
            return model._results_of(_files_in(Path(source)), smooth, realtime)
        one_picture = isinstance(source, bytes | bytearray) or getattr(source, "ndim", 4) < 4 or hasattr(source, "read")
        if one_picture or not isinstance(source, Iterable):
            kind = type(source).__name__
            raise UsageError(f"stream takes a video's path, a folder or an iterable of frames, not one {kind}.")
        # Copied, since a camera may fill the same array again.
        pictures = (one.copy() if isinstance(one, np.ndarray) else one for one in source)
        if realtime:
            return model._propagated((model._read(one, bgr) for one in pictures), smooth)
        results = (model.segment(one, bgr=bgr) for one in pictures)
        return map(Smoother(), results) if smooth else results

    def _read(self, picture: Picture, bgr: bool = False) -> _Frame:
        pixels, transparent = read_with_transparency(picture, bgr)
        return self.checked(pixels, picture), transparent

    def _results_of(self, files: Iterable[Path], smooth: bool, realtime: bool) -> Iterator[Result]:
        for are_videos, group in groupby(files, is_video):
            if are_videos:
                for video in group:
                    yield from self._clip(video, smooth, realtime)
            else:
                yield from self._finished(map(self._read, group))

    def _clip(self, source: Path | LiveSource, smooth: bool, realtime: bool) -> Iterator[Result]:
        with closing(segment_clip(self, source, smooth, realtime)) as clip:
            for _, result in clip:
                yield result

    def _propagated(self, frames: Iterable[_Frame], smooth: bool) -> Iterator[Result]:
        propagator = Propagator(self, smooth)
        for pixels, transparent in frames:
            result = propagator(pixels)
            result.ignore(transparent)
            yield result

    def _finished(self, frames: Iterable[_Frame]) -> Iterator[Result]:
        """Results with their masks. A frame that cannot be read is raised after the results before it."""
        faults: list[NightsegError] = []
        tagged = ((transparent, pixels) for pixels, transparent in frames)
        for transparent, result in self.predict_tagged(until_error(tagged, faults)):
            result.ignore(transparent)
            _ = result.mask
            yield result
        if faults:
            raise faults[0]

    def read(self, picture: Picture) -> np.ndarray:
        return self.checked(read_picture(picture), picture)

    def checked(self, pixels: np.ndarray, picture: Picture) -> np.ndarray:
        """`pixels`, if the model can see them. `picture` is where they came from."""
        name = str(picture) if isinstance(picture, str | os.PathLike) else "The picture"
        if self.card.needs_colour and is_grey(pixels):
            raise NightsegError(
                f"{name} is grey, and this model's invariant sees nothing without colour. Use a model on rgb, W or E."
            )
        if self.ignored_area:
            self.ignored_area.check_fits(pixels, name)
        self._seen_size(pixels, name)
        return pixels

    def predict_tagged(self, items: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Result]]:
        """Segment tagged pictures from `read` in order. Nothing is enlarged yet, so other threads can do that.

        A CPU takes two frames at once, since threads that share one frame all stall whenever a reader or writer runs.
        """
        items = iter(items)
        first = list(islice(items, _FEWEST_FOR_TWO_WORKERS))
        if self.batch_size > 1 or len(first) < _FEWEST_FOR_TWO_WORKERS:
            yield from self._in_batches(chain(first, items))
            return
        with self.runtime.two_workers() as set_up_worker:
            if set_up_worker is None:
                yield from self._in_batches(chain(first, items))
                return

            def in_worker(item: tuple[T, np.ndarray]) -> tuple[T, Result]:
                set_up_worker()
                return item[0], self.predict([item[1]])[0]

            yield from threaded(in_worker, chain(first, items), threads=2)

    def _in_batches(self, items: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Result]]:
        for (shape, _), alike in groupby(items, lambda item: (item[1].shape, item[1].dtype)):
            count = min(self.batch_size, _MOST_PIXELS_IN_BATCH // (shape[0] * shape[1]) + 1)
            while batch := list(islice(alike, count)):
                results = self.predict([pixels for _, pixels in batch])
                yield from zip([tag for tag, _ in batch], results, strict=True)

    def predict(self, pictures: Sequence[np.ndarray]) -> list[Result]:
        """Segment pictures from `read`, of one size and type."""
        size = self._seen_size(pictures[0], "The picture")
        frames = [resize_frame(picture, size) for picture in pictures]
        ignored = self.ignored_area.at(pictures[0].shape) if self.ignored_area else None
        if ignored is not None:
            frames = [filled_in(frame, ignored) for frame in frames]
        windows = tile_windows(size, self.card.size)
        if len(windows) > 1 and self.runtime.resizable and self.card.works_in_tiles:
            batch = [blend(self.runtime.tile_logits(frame, windows), windows, size) for frame in frames]
        else:
            batch = list(self.runtime.logits(np.stack(frames)))
        if self._members is not None:
            batch = [merge_logits(logits, self._members) for logits in batch]
        classes = self.card.class_list
        return [Result(picture, classes, logits, ignored) for picture, logits in zip(pictures, batch, strict=True)]

    def _seen_size(self, pixels: np.ndarray, name: str) -> tuple[int, int]:
        height, width = pixels.shape[:2]
        if self.runtime.resizable:
            return seen_size(self.card, height, width, self.size, name)
        own = self.card.working_size(height, width)
        if (fixed := self.runtime.fixed_size) is None:
            return own
        if abs(math.log(own[0] / own[1] * fixed[1] / fixed[0])) > math.log(_MOST_DISTORTION):
            raise NightsegError(
                f"{name} is {width}x{height}, and {self.name} was exported for frames of another shape. "
                f"Export it again with --size {width}x{height}, or without --size."
            )
        return fixed


def _files_in(source: Path) -> list[Path]:
    if not source.exists():
        raise NightsegError(f"{source} does not exist. Check the path.")
    if files := find_media(source) if source.is_dir() else [source]:
        return files
    raise NightsegError(f"There are no pictures or videos in {source}. Check the path.")
