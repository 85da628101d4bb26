"""Reading and writing video a frame at a time."""

import logging
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from nightseg.data.colour_spaces import HDR_TRANSFERS, UNSPECIFIED, ToneMapper
from nightseg.data.pictures import check_size, resize_frame
from nightseg.data.sound import SoundTrack
from nightseg.errors import NightsegError

SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".3gp", ".lrv", ".insv", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv", ".mxf"}
    | {".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".dav", ".dv"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".m2v", ".mjpeg", ".mjpg", ".y4m", ".ivf"}  # bare streams
)
MAX_SIDE = 16_384  # what the encoders take
_MAX_PIXEL_ASPECT = 4
# From RGB to limited-range BT.709, with the offsets in the last column.
_TO_YUV = np.array(
    [[0.18259, 0.61423, 0.06201, 16], [-0.10064, -0.33857, 0.43922, 128], [0.43922, -0.39894, -0.04027, 128]]
)

log = logging.getLogger(__name__)


class DamagedVideo(NightsegError):
    """Raised after the last frame that could be read, if others could not."""


@dataclass(frozen=True)
class Timing:
    """When a frame starts and how long it shows, in units of `base` seconds. `origin` is start 0 in the file's time."""

    start: int
    length: int
    base: Fraction
    origin: int = 0


@dataclass(frozen=True)
class VideoFrame:
    """`dropped` counts the frames of a live source that were passed over just before this one."""

    pixels: np.ndarray
    index: int
    timing: Timing
    dropped: int = 0


@dataclass(frozen=True)
class VideoHeader:
    """`frames` is an estimate, or 0. `pixel_aspect` is an upright pixel's width over its height."""

    frames: int
    rate: Fraction
    pixel_aspect: Fraction


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def describe_video(path: Path) -> VideoHeader:
    with open_stream(path) as stream:
        rate = _fraction(stream.average_rate or stream.guessed_rate or 25)
        aspect = _fraction(stream.sample_aspect_ratio or 1)
        if not 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT:
            aspect = Fraction(1)
        if aspect != 1 and Orientation.of(next(_decode(stream, path))).transposed:
            aspect = 1 / aspect
        return VideoHeader(round((stream.container.duration or 0) / 1e6 * rate) or stream.frames, rate, aspect)


def count_frames(path: Path) -> int:
    """Counted without decoding, since a header may say nothing, or promise more than the file holds."""
    import av

    count = 0
    with open_stream(path) as stream, suppress(av.FFmpegError):  # reading the frames names the damage
        for packet in stream.container.demux(stream):
            count += packet.size > 0 and not packet.is_discard
    return count


def read_video(path: Path, wanted: Container[int] | None = None) -> Iterator[tuple[np.ndarray, Timing]]:
    """Upright, progressive RGB frames in standard range; 16-bit if the video is deeper than 8.

    `wanted` holds the numbers of the frames to yield. Damage raises DamagedVideo, after all the frames that it spared.
    """
    with open_stream(path) as stream:
        if (tracks := len(_tracks(stream.container))) > 1:
            log.warning("%s holds %d video tracks, and only the first is read.", path, tracks)
        damage: list[DamagedVideo] = []
        frames = _until_damage(_decode(stream, path), damage)
        first = next(frames)
        orientation, tone_mapper = Orientation.of(first), cache(ToneMapper)
        for index, (frame, timing) in enumerate(_progressive(_timed(chain([first], frames), stream))):
            if wanted is None or index in wanted:
                pixels = to_rgb(frame)
                if frame.color_trc in HDR_TRANSFERS:
                    pixels = tone_mapper(frame.height, frame.width, frame.color_trc, frame.color_primaries)(pixels)
                yield orientation.undo(pixels), timing
        if damage:
            raise damage[0]


def with_square_pixels(pixels: np.ndarray, pixel_aspect: Fraction) -> np.ndarray:
    """A frame in the shape in which a player shows it."""
    if pixel_aspect == 1:
        return pixels
    return cv2.resize(pixels, (max(round(pixels.shape[1] * pixel_aspect), 1), pixels.shape[0]))


@contextmanager
def open_stream(path: Path) -> Iterator[Any]:
    import av  # slow to import, and most jobs have no video

    try:
        # An open file, because FFmpeg would take part of a name such as "cam:1.mp4" for a protocol.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
            if not (tracks := _tracks(container)):
                raise NightsegError(f"{path} has no video in it that FFmpeg can decode.")
            check_frame_size(tracks[0].codec_context, path)
            yield tracks[0]
    except (av.FFmpegError, OSError) as error:
        raise NightsegError(f"{path} cannot be read as video ({error.strerror}). Replace it, or remove it.") from None


def _tracks(container: Any) -> list[Any]:
    import av

    cover = av.stream.Disposition.attached_pic
    return [track for track in container.streams.video if track.codec_context and not track.disposition & cover]


def check_frame_size(frame: Any, source: object) -> None:
    check_size(frame.height, frame.width, str(source))
    if max(frame.height, frame.width) > MAX_SIDE:
        raise NightsegError(f"{source} is over the limit of {MAX_SIDE:,} pixels a side. Scale it down first.")


def _fraction(number: Any) -> Fraction:
    return Fraction(number.numerator, number.denominator)


def _decode(stream: Any, path: Path) -> Iterator[Any]:
    """Every frame that decodes, going on past those that do not."""
    import av

    stream.codec_context.thread_type = "SLICE"  # frame threads swallow decoding errors
    frames, packets, end, damaged_at = 0, 0, 0.0, None

    def decoded(packet: Any) -> Iterator[Any]:
        nonlocal frames, damaged_at
        try:
            found = stream.codec_context.decode(packet)
            damaged = (packet is not None and packet.is_corrupt) or any(frame.is_corrupt for frame in found)
        except av.FFmpegError:
            found, damaged = [], True
        if damaged and damaged_at is None:
            damaged_at = frames
        for frame in found:
            check_frame_size(frame, path)
            frames += 1
            yield frame

    try:
        for packet in stream.container.demux():  # of every track, since the stated duration covers the sound too
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream.index == stream.index:
                packets += 1
                yield from decoded(packet)
        cut_short = _promises_more(stream, packets, end)
    except av.FFmpegError:
        cut_short = True
    yield from decoded(None)
    if not frames:
        raise NightsegError(f"{path} has no frame that can be read. Replace it with a whole copy, or remove it.")
    if cut_short or damaged_at is not None:
        fault = "is cut short" if cut_short else f"is damaged near frame {damaged_at}"
        raise DamagedVideo(f"{path} {fault}. The {frames} frames that could be read were used.")


def _promises_more(stream: Any, packets: int, end: float) -> bool:
    """Whether the header states more than `packets` frames, or a duration past `end` seconds."""
    formats = stream.container.format.name.split(",")
    if "mp4" in formats:
        return packets < len(stream.index_entries)  # unlike the frame count, the index follows an edit list
    if "avi" in formats:
        stated = float(stream.frames * stream.time_base)
    elif "matroska" in formats or "flv" in formats:
        stated = (stream.container.duration or 0) / 1e6
    else:
        return False  # FFmpeg estimates other durations from what the file holds
    return stated - end > max(2.5 / float(stream.guessed_rate or 25), 0.1)


def _until_damage(frames: Iterator[Any], damage: list[DamagedVideo]) -> Iterator[Any]:
    """Hold the error back, so that the frame that waits in the deinterlacer still comes out."""
    try:
        yield from frames
    except DamagedVideo as error:
        damage.append(error)


def _timed(frames: Iterable[Any], stream: Any) -> Iterator[tuple[Any, Timing]]:
    base = _fraction(stream.time_base)
    frame_duration = max(round(1 / (_fraction(stream.guessed_rate or 25) * base)), 1)
    first, last = None, -frame_duration
    for frame in frames:
        first = (frame.pts or 0) if first is None else first
        # Bare streams have no times, and AVI's can run backwards.
        last = frame.pts - first if frame.pts is not None and frame.pts - first > last else last + frame_duration
        yield frame, Timing(last, frame.duration or frame_duration, base, first)


def _progressive(timed: Iterable[tuple[Any, Timing]]) -> Iterator[tuple[Any, Timing]]:
    """Deinterlace the frames that are marked as interlaced, one frame out for each that goes in."""
    import av
    from av.filter import Graph

    for (interlaced, width, height, format), run in groupby(
        timed, lambda item: (item[0].interlaced_frame, item[0].width, item[0].height, item[0].format.name)
    ):
        if not interlaced:
            yield from run
            continue
        graph: Any = Graph()
        source = graph.add_buffer(width=width, height=height, format=format, time_base=Fraction(1))
        graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        timings: deque[Any] = deque()
        for frame, timing in chain(run, [(None, None)]):  # None flushes the filter
            graph.push(frame)
            timings.append(timing)
            with suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.pull(), timings.popleft()


def to_rgb(frame: Any) -> np.ndarray:
    hdr, matrix = frame.color_trc in HDR_TRANSFERS, None
    if frame.colorspace == UNSPECIFIED:  # FFmpeg would assume BT.601 at any size, where players go by the size
        high_definition = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
        matrix = "bt2020" if hdr else "itu709" if high_definition else None
    deep = hdr or frame.format.components[0].bits > 8
    return frame.to_ndarray(format="rgb48le" if deep else "rgb24", src_colorspace=matrix)


@dataclass(frozen=True)
class Orientation:
    """A display matrix, as a transposition and then flips: these give every quarter turn and mirror."""

    transposed: bool = False
    flip_across: bool = False
    flip_down: bool = False

    @classmethod
    def of(cls, frame: Any) -> "Orientation":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def undo(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flip_down else 1, :: -1 if self.flip_across else 1])


class VideoWriter:
    """An MP4 that browsers play, with the given frames' own size and times, and the sound of the file `sound`."""

    def __init__(
        self, path: Path, rate: Fraction, pixel_aspect: Fraction = Fraction(1), sound: Path | None = None
    ) -> None:
        import av

        self._file = av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "faststart"})
        self._rate, self._pixel_aspect = rate, pixel_aspect
        self._stream: Any = None
        self._sound_source = sound
        self._sound: SoundTrack | None = None
        self.frames = 0
        self._lengths: dict[int, int] = {}

    def write(self, pixels: np.ndarray, timing: Timing) -> None:
        stream = self._stream or self._start(pixels.shape[0], pixels.shape[1], timing)
        frame = _to_yuv420(resize_frame(pixels, (stream.codec_context.height, stream.codec_context.width)))
        frame.pts, frame.time_base = timing.start, timing.base
        self._lengths[timing.start] = timing.length
        self._mux(stream.encode(frame))
        if self._sound:
            self._sound.write_until(float((timing.start + timing.length) * timing.base))
        self.frames += 1

    def write_remaining_sound(self) -> None:
        """Sound may outlast the last frame."""
        if self._sound:
            self._sound.write_until()

    def close(self) -> None:
        try:
            if self._stream is not None:
                self._mux(self._stream.encode())
        finally:
            if self._sound:
                self._sound.close()
            self._file.close()

    def _start(self, height: int, width: int, timing: Timing) -> Any:
        # H.264 has no odd sizes in the 4:2:0 form that browsers play. VP9 has, but encodes more slowly.
        if height % 2 or width % 2:
            codec, options = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}
        else:
            codec, options = "libx264", {"preset": "ultrafast", "crf": "23"}
        stream: Any = self._file.add_stream(codec, self._rate, options=options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = height, width, "yuv420p"
        stream.time_base = context.time_base = timing.base
        context.sample_aspect_ratio = self._pixel_aspect
        context.colorspace = context.color_primaries = context.color_trc = context.color_range = 1  # BT.709, limited
        self._stream = stream
        if self._sound_source:
            self._sound = SoundTrack(self._sound_source, self._file, timing.origin * timing.base)
        return stream

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._lengths.pop(packet.pts, 0)
            self._file.mux(packet)


def _to_yuv420(pixels: np.ndarray) -> Any:
    """An FFmpeg frame in limited-range BT.709. FFmpeg's own conversion takes three times as long."""
    import av

    frame: Any = av.VideoFrame(pixels.shape[1], pixels.shape[0], "yuv420p")
    frame.colorspace = frame.color_range = 1
    for plane, values in zip(frame.planes, cv2.split(cv2.transform(pixels, _TO_YUV)), strict=True):
        stored = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        stored[:] = resize_frame(values, (plane.height, plane.width))
    return frame
