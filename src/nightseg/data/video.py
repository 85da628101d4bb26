"""Reading and writing video a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.errors import NightsegError

SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".wmv"})


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@dataclass(frozen=True)
class Timing:
    """When a frame starts and how long it shows, in units of `base` seconds."""

    start: int
    length: int
    base: Fraction


@contextmanager
def _stream(path: Path) -> Iterator[Any]:
    import av  # slow to import, and most jobs have no video

    try:
        # An open file, because FFmpeg would take part of a name such as "cam:1.mp4" for a protocol.
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise NightsegError(f"{path} has no video in it.")
            yield container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise NightsegError(f"{path} cannot be read as video ({error.strerror}). Replace it, or remove it.") from None


def describe_video(path: Path) -> tuple[int, Fraction]:
    """The number of frames, estimated if the header does not say, and the frame rate."""
    with _stream(path) as stream:
        rate = stream.average_rate or stream.guessed_rate or Fraction(25)
        return stream.frames or round((stream.container.duration or 0) / 1e6 * rate), rate


def read_video(path: Path, every: int = 1) -> Iterator[tuple[np.ndarray, Timing]]:
    """Upright RGB frames; 16-bit if the video is deeper than 8."""
    with _stream(path) as stream:
        stream.thread_type = "SLICE"  # frame threads swallow decoding errors
        usual = max(round(1 / ((stream.guessed_rate or 25) * stream.time_base)), 1)
        first, last, packets = None, -usual, 0
        for packet in stream.container.demux(stream):
            packets += packet.size > 0
            for frame in packet.decode():
                if first is None:
                    first, index = frame.pts or 0, 0
                # Raw streams have no times, and AVI's can run backwards.
                last = frame.pts - first if frame.pts is not None and frame.pts - first > last else last + usual
                if index % every == 0:
                    deep = frame.format.components[0].bits > 8
                    pixels = np.rot90(
                        frame.to_ndarray(format="rgb48le" if deep else "rgb24"), round(frame.rotation / 90)
                    )
                    yield np.ascontiguousarray(pixels), Timing(last, frame.duration or usual, stream.time_base)
                index += 1
        if first is None or ("mp4" in stream.container.format.name and packets < stream.frames):
            raise NightsegError(f"{path} is cut short after {packets} frames. Replace it with a whole copy.")


class VideoWriter:
    """An MP4 that browsers play, with the given frames' own size and times."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        import av

        self._file = av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "faststart"})
        self._rate, self._stream = rate, None
        self._lengths: dict[int, int] = {}

    def write(self, pixels: np.ndarray, timing: Timing) -> None:
        import av

        stream: Any = self._stream or self._start(pixels.shape[0], pixels.shape[1], timing.base)
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
            stream.width, stream.height, "yuv420p", dst_colorspace="itu709", dst_color_range="MPEG"
        )
        frame.pts, frame.time_base = timing.start, timing.base
        self._lengths[timing.start] = timing.length
        self._mux(stream.encode(frame))

    def close(self) -> None:
        try:
            if self._stream is not None:
                self._mux(self._stream.encode())
        finally:
            self._file.close()

    def _start(self, height: int, width: int, base: Fraction) -> Any:
        # H.264 has no odd sizes in the 4:2:0 form that browsers play. VP9 has, but encodes more slowly.
        if height % 2 or width % 2:
            codec, options = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}
        else:
            codec, options = "libx264", {"preset": "ultrafast", "crf": "23"}
        stream: Any = self._file.add_stream(codec, self._rate, options=options)
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        stream.time_base = stream.codec_context.time_base = base
        context = stream.codec_context
        context.colorspace = context.color_primaries = context.color_trc = context.color_range = 1  # BT.709, limited
        self._stream = stream
        return stream

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._lengths.pop(packet.pts, 0)
            self._file.mux(packet)
