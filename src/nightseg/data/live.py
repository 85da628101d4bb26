"""Cameras and network streams, of which only the newest frame is kept."""

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nightseg.data.video import Timing, VideoFrame, check_frame_size, to_rgb
from nightseg.errors import NightsegError, UsageError

RETRY_SECONDS = 15.0
_TIMEOUT_SECONDS = 5.0
_RETRY_PAUSE_SECONDS = 0.5
_MILLISECOND = Fraction(1, 1000)
_ASSUMED_FRAME_MILLISECONDS = 40
_SCHEMES = ("rtsp", "rtsps", "http", "https")
# One slash will do, since a Path makes one of the two.
_ADDRESS = re.compile(r"\s*([a-z][a-z0-9+.-]+):/{1,2}(.*)", re.IGNORECASE | re.DOTALL)
_NETWORK_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp,crypto",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "500000",  # microseconds; FFmpeg would watch for five seconds before the first frame
    "fpsprobesize": "0",
}
# By driver. AVFoundation's own rate of 29.97 is one that few cameras offer.
_OPTIONS = {None: _NETWORK_OPTIONS, "avfoundation": {"framerate": "30"}}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveSource:
    """`label` is for messages and `name` for files. Only `address` may hold a password.

    `driver` is FFmpeg's name for a camera's interface. `retry` and `duration` are in seconds.
    """

    label: str
    name: str
    address: str = field(repr=False)
    driver: str | None = None
    retry: float = RETRY_SECONDS
    duration: float | None = None

    def __post_init__(self) -> None:
        if not self.retry >= 0 or not (self.duration is None or self.duration > 0):
            raise UsageError("Give --retry as 0 seconds or more, and --duration as more than 0.")

    def __str__(self) -> str:
        return self.label


def live_source(source: object) -> LiveSource | None:
    """The camera or stream that `source` names, or None if it is a path. A file or folder called "0" is a path."""
    if isinstance(source, int):
        return _camera(str(source))
    if not isinstance(source, str | os.PathLike):
        return None
    text = os.fspath(source)
    if re.fullmatch(r"/dev/(video[0-9]+|v4l/.+)", text):
        return _camera(text)
    if os.path.lexists(text):
        return None
    if isinstance(source, str) and re.fullmatch(r"[0-9]{1,2}|video=.+", text):
        return _camera(text)
    address = _ADDRESS.fullmatch(text)
    return _stream(address[1].lower(), address[2]) if address else None


def _camera(device: str) -> LiveSource:
    label, name = f"Camera {device}", "camera-" + re.sub(r"\W+", "-", Path(device).name.removeprefix("video="))
    if sys.platform == "win32" and not device.startswith("video="):
        raise UsageError('On Windows, give a camera by its name, as in "video=Integrated Camera".')
    if sys.platform == "linux" and device.isdecimal():
        device = f"/dev/video{device}"
    return LiveSource(label, name, device, {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2"))


def _stream(scheme: str, rest: str) -> LiveSource:
    """Only the host and port are ever shown: cameras take passwords in the path and the query too."""
    if scheme not in _SCHEMES:
        raise UsageError(f"A stream's address starts with rtsp://, rtsps://, http:// or https://, not {scheme}://.")
    address = f"{scheme}://{rest}"
    with suppress(ValueError):
        parts = urlsplit(address)
        # After a password with a slash in it, what looks like the host is a part of that password.
        if parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            host = f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
            return LiveSource(f"The stream at {scheme}://{host}", re.sub(r"[^\w.]+", "-", host).strip(".-"), address)
    return LiveSource(f"The {scheme} stream", "stream", address)


def read_live(source: LiveSource) -> Generator[VideoFrame, None, None]:
    """The newest frame, each time one is asked for. Its index counts the dropped frames too, and its time is that of
    its arrival. An address that states a length is a recording, and gives every frame.
    """
    receiver = _Receiver(source)
    receiver.start()
    taken, last_index, last_start = 0, -1, -_ASSUMED_FRAME_MILLISECONDS
    try:
        while newest := receiver.take():
            index, seconds, frame = newest
            if source.duration is not None and seconds >= source.duration:
                return
            check_frame_size(frame, source)
            start = max(round(seconds * 1000), last_start + 1)
            timing = Timing(start, min(start - last_start, 1000), _MILLISECOND)
            dropped, taken, last_index, last_start = index - last_index - 1, taken + 1, index, start
            yield VideoFrame(to_rgb(frame), index, timing, dropped)
    finally:
        receiver.stop()
        if taken:
            log.info(
                "%s gave %d frames, and %d were dropped to keep up.", source, last_index + 1, last_index + 1 - taken
            )


class _Receiver(threading.Thread):
    """Decodes as fast as frames come, so that no buffer fills, and connects again when they stop."""

    def __init__(self, source: LiveSource) -> None:
        super().__init__(name="nightseg-live", daemon=True)
        self._source = source
        self._changed = threading.Condition()
        self._newest: tuple[int, float, Any] | None = None
        self._failure: Exception | None = None
        self._ended = self._is_recording = False
        self._received, self._first_arrival = 0, 0.0

    def take(self) -> tuple[int, float, Any] | None:
        """Wait for a frame's index, seconds and pixels. None at the end."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._newest or self._ended, 0.2):
                pass  # on Windows, Ctrl-C cannot interrupt an endless wait
            newest, self._newest = self._newest, None
            self._changed.notify_all()
        if newest is None and self._failure:
            raise self._failure
        return newest

    def stop(self) -> None:
        self._end()
        self.join(1)  # one that waits on a silent connection ends at its timeout

    def run(self) -> None:
        try:
            self._receive_with_retries()
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _receive_with_retries(self) -> None:
        source, give_up_at = self._source, 0.0
        while not self._ended:
            before, cause = self._received, self._receive()
            if self._ended or (self._is_recording and self._received and cause is None):
                return
            if not self._received:
                advice = "that it is connected and free" if source.driver else "the address, the login and the network"
                raise NightsegError(f"{source} does not open: {cause or 'it sends no pictures'}. Check {advice}.")
            cause = cause or "it ended"
            if self._is_recording:
                raise NightsegError(f"{source} broke off: {cause}. The frames so far were used.")
            if self._received > before:
                give_up_at = time.monotonic() + source.retry
                log.warning("%s was lost: %s. Trying again for %g seconds.", source, cause, source.retry)
            if time.monotonic() >= give_up_at:
                raise NightsegError(
                    f"{source} was lost, and did not come back in {source.retry:g} seconds: {cause}. "
                    "The frames so far were used."
                )
            with self._changed:
                self._changed.wait_for(lambda: self._ended, _RETRY_PAUSE_SECONDS)

    def _receive(self) -> str | None:
        """Read one connection to its end, and return the cause if that was a fault. FFmpeg's error holds the address,
        so it goes no further.
        """
        import av

        source = self._source
        options, last_sign = _OPTIONS.get(source.driver, {}), time.monotonic()
        try:
            with av.open(source.address, "r", source.driver, dict(options), timeout=_TIMEOUT_SECONDS) as container:
                self._is_recording = not source.driver and (container.duration or 0) > 0
                for frame in self._frames(container):
                    self._offer(frame)
                    last_sign = time.monotonic()
        except (av.FFmpegError, OSError) as error:
            # By the clock, since RTSP reports a timeout as invalid data.
            silent = time.monotonic() - last_sign >= _TIMEOUT_SECONDS
            return f"no answer in {_TIMEOUT_SECONDS:g} seconds" if silent else str(error.strerror)
        except ValueError:
            return "FFmpeg cannot read this kind of source here"
        return None

    def _frames(self, container: Any) -> Iterator[Any]:
        import av

        if not container.streams.video:
            return
        damaged_since = None
        for packet in container.demux(container.streams.video[0]):
            if self._ended:
                return
            try:
                yield from packet.decode()
                damaged_since = None
            except av.InvalidDataError:  # a stream that is joined between key frames starts so
                damaged_since = damaged_since or time.monotonic()
                if time.monotonic() - damaged_since > 2 * _TIMEOUT_SECONDS:
                    raise

    def _offer(self, frame: Any) -> None:
        now = (frame.time or 0.0) if self._is_recording else time.monotonic()
        with self._changed:
            if self._is_recording:
                self._changed.wait_for(lambda: self._newest is None or self._ended)
            if not self._received:
                self._first_arrival = now
            self._newest = self._received, now - self._first_arrival, frame
            self._received += 1
            self._changed.notify_all()
