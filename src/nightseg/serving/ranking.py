"""Going through the frames in the background, to find those that a model is least sure of."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from nightseg.data.pictures import read_with_transparency
from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter
from nightseg.serving.library import Library, Pixels, Source
from nightseg.serving.models import Models
from nightseg.serving.refusals import describe_fault
from nightseg.serving.seeking import SeekableVideo
from nightseg.serving.views import thumbnail

# It runs only while a page keeps asking, so a server that only answers the API does no work of its own.
_SECONDS_AFTER_LAST_ASKED = 5
_SECONDS_AFTER_A_REQUEST = 0.3
_SECONDS_TO_STOP = 10
_LEAST_FRAMES_OF_A_CLIP = 50
_THUMBNAIL_BYTES = 100_000_000


def predict(model: Segmenter, pixels: Pixels, source: Source) -> Result:
    (result,) = model.predict([model.checked(pixels.rgb, source.path)])
    result.ignore(pixels.transparent)
    return result


@dataclass
class Scores:
    """One model's. A row is a source's id, a frame's number, and its mean confidence or why it cannot be read."""

    rows: list[tuple[str, int, float | str]] = field(default_factory=list)
    finished: set[str] = field(default_factory=set)
    next_frames: dict[str, int] = field(default_factory=dict)


class Ranking:
    """It takes one frame at a time, and waits for every request, and for as long as `must_wait` says."""

    def __init__(self, library: Library, models: Models, must_wait: Callable[[], bool]) -> None:
        self._library, self._models, self._must_wait = library, models, must_wait
        self._scores: dict[str, Scores] = defaultdict(Scores)
        self._thumbnails: LRUCache = LRUCache(_THUMBNAIL_BYTES, getsizeof=len)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._wanted: tuple[str, str | None, int] | None = None
        self._asked_at = self._last_request_at = 0.0
        self._requests = 0
        self._thread: threading.Thread | None = None

    def scores(self, model: str, start: str | None) -> Scores:
        """The scores so far. Asking keeps the work going, from the source `start` on."""
        with self._lock:
            self._wanted, self._asked_at = (model, start, len(self._library.sources())), time.monotonic()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="nightseg-ranking", daemon=True)
                self._thread.start()
            return self._scores[model]

    def thumbnail(self, model: str, source: Source, number: int) -> bytes | None:
        with self._lock:
            return self._thumbnails.get((model, source.id, number))

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._requests += 1
        try:
            yield
        finally:
            with self._lock:
                self._requests, self._last_request_at = self._requests - 1, time.monotonic()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(_SECONDS_TO_STOP)  # it may be downloading an encoder

    def _run(self) -> None:
        wanted, steps = None, iter([True])
        while not self._closed.is_set():
            if self._wanted and self._wanted != wanted:
                wanted = self._wanted
                steps = self._steps(*wanted[:2])
            if not (self._may_work() and next(steps, False)):
                self._closed.wait(0.1)

    def _may_work(self) -> bool:
        now = time.monotonic()
        idle = not self._requests and now - self._last_request_at > _SECONDS_AFTER_A_REQUEST
        return idle and now - self._asked_at < _SECONDS_AFTER_LAST_ASKED and not self._must_wait()

    def _steps(self, model: str, start: str | None) -> Iterator[bool]:
        """Yield after each frame."""
        try:
            segmenter = self._models.load(model)
        except Exception:  # the page hears why when it asks this model for a frame
            return
        scores, sources = self._scores[model], self._library.sources()
        first = next((index for index, source in enumerate(sources) if source.id == start), 0)
        for source in sources[first:] + sources[:first]:
            if source.id in scores.finished:
                continue
            try:
                for number, pixels in _sampled_frames(source, scores.next_frames.get(source.id, 0)):
                    result = predict(segmenter, pixels, source)
                    picture = thumbnail(pixels.rgb, result)
                    with self._lock:
                        self._thumbnails[model, source.id, number] = picture
                    scores.rows.append((source.id, number, round(result.mean_confidence, 4)))
                    scores.next_frames[source.id] = number + 1
                    yield True
            except Exception as error:  # whatever is wrong with one file, the others go on
                scores.rows.append((source.id, scores.next_frames.get(source.id, 0), describe_fault(error)))
            scores.finished.add(source.id)


def _sampled_frames(source: Source, first: int) -> Iterator[tuple[int, Pixels]]:
    """From the frame `first` on: a picture, or a frame for each second of a clip, and more of a short one."""
    source.revision()  # refuses what may not be served
    if source.is_clip:
        video = SeekableVideo(source.path)  # its own, so that the page's keeps its place
        step = max(min(round(video.rate), video.length // _LEAST_FRAMES_OF_A_CLIP), 1)
        numbers = (number for number in range(0, max(video.length, 1), step) if number >= first)
        yield from ((number, Pixels(video.read(number))) for number in numbers)
    elif first == 0:
        yield 0, Pixels(*read_with_transparency(source.path))
