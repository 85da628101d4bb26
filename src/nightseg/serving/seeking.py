"""Reading a video's frames in any order."""

import threading
from bisect import bisect_right
from collections.abc import Generator
from contextlib import suppress
from functools import cache
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.data.colour_spaces import HDR_TRANSFERS, ToneMapper
from nightseg.data.video import Orientation, describe_video, open_stream, read_video, to_rgb, with_square_pixels
from nightseg.errors import NightsegError

# In a video that cannot seek, a jump further ahead than this starts again, which skips the conversion to RGB.
_MOST_FRAMES_READ_THROUGH = 300


class SeekableVideo:
    """Frames as `segment` numbers and sees them. Going on from the last frame is cheap, and a jump costs one GOP.

    A video that is interlaced, or whose frames have no usable times, is decoded from its start instead.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._header = path, describe_video(path)
        self.rate = float(self._header.rate)
        self.length, self._times, self._key_times = _index(path)
        self._lock, self._tone_mapper = threading.Lock(), cache(ToneMapper)
        self._decoded: Generator[Any, None, None] | None = None
        self._converted: Generator[tuple[np.ndarray, Any], None, None] | None = None
        self._next = 0

    def read(self, number: int) -> np.ndarray:
        if not 0 <= number < self.length:
            raise NightsegError(f"{self._path} has {self.length} frames, and no frame {number}.")
        with self._lock:
            pixels = self._by_seeking(number) if self._key_times else None
            if pixels is None:
                self._decoded = None
                pixels = self._from_the_start(number)
            self._next = number + 1
        return with_square_pixels(pixels, self._header.pixel_aspect)

    def _by_seeking(self, number: int) -> np.ndarray | None:
        time = self._times[number]
        key = max(bisect_right(self._key_times, time) - 1, 0)
        # MPEG streams seek only roughly, and may land after the key frame. The one before it is the second try.
        attempts = [_decode_from(self._path, start) for start in self._key_times[max(key - 1, 0) : key + 1][::-1]]
        if self._decoded and self._next <= number and self._key_times[key] <= self._times[self._next]:
            attempts.insert(0, self._decoded)
        for frames in attempts:
            frame = next((frame for frame in frames if frame.pts is None or frame.pts >= time), None)
            if frame is not None and frame.interlaced_frame:
                self._key_times = []
                return None
            if frame is not None and frame.pts == time:
                self._decoded, self._converted = frames, None
                return self._upright_rgb(frame)
        return None

    def _upright_rgb(self, frame: Any) -> np.ndarray:
        pixels = to_rgb(frame)
        if frame.color_trc in HDR_TRANSFERS:
            pixels = self._tone_mapper(frame.height, frame.width, frame.color_trc, frame.color_primaries)(pixels)
        return Orientation.of(frame).undo(pixels)

    def _from_the_start(self, number: int) -> np.ndarray:
        frames, skipped, self._converted = self._converted, number - self._next, None
        if frames is None or not 0 <= skipped <= _MOST_FRAMES_READ_THROUGH:
            frames, skipped = (frame for frame in read_video(self._path, range(number, self.length))), 0
        for pixels, _ in islice(frames, skipped, None):
            self._converted = frames
            return pixels
        raise NightsegError(f"Frame {number} of {self._path} cannot be read.")


def _index(path: Path) -> tuple[int, list[int], list[int]]:
    """The number of frames, their times, and the key frames' times. Both lists are empty if it cannot seek."""
    import av

    times: list[Any] = []
    key_times: list[Any] = []
    with open_stream(path) as stream:
        # AVI stores the order of decoding, which is not that of showing once there are B-frames.
        in_order = not (stream.container.format.name == "avi" and stream.codec_context.has_b_frames)
        with suppress(av.FFmpegError):  # reading the frames names the damage
            for packet in stream.container.demux(stream):
                if packet.size and packet.is_keyframe:
                    key_times.append(packet.pts)
                if packet.size and not packet.is_discard:
                    times.append(packet.pts)
    if not in_order or None in times + key_times or len(set(times)) < len(times) or key_times != sorted(key_times):
        return len(times), [], []
    return len(times), sorted(times), key_times


def _decode_from(path: Path, time: int) -> Generator[Any, None, None]:
    """The frames from a key frame on, until the end or any damage."""
    with suppress(NightsegError), open_stream(path) as stream:
        stream.codec_context.thread_type = "SLICE"
        stream.container.seek(time, stream=stream)
        packets = dropwhile(lambda packet: not packet.is_keyframe, stream.container.demux(stream))
        for packet in packets:
            yield from packet.decode()
