"""Carrying a video's sound over into an MP4 that is being written."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

_PLAYED_BY_BROWSERS = ("aac", "mp3")
_SAMPLE_RATE = 48_000

log = logging.getLogger(__name__)


class SoundTrack:
    """The first sound track of `source`, if it has one. `origin` is the second in it at which the output starts.

    AAC and MP3 are copied as they are, and any other kind becomes AAC. Make it before anything is written to `output`.
    """

    def __init__(self, source: Path, output: Any, origin: Fraction) -> None:
        self._source, self._output, self._origin = source, output, origin
        self._packets = self._read()
        self._next = next(self._packets, None)

    def write_until(self, seconds: float = math.inf) -> None:
        while self._next is not None and self._next.dts * self._next.time_base < seconds:
            self._output.mux(self._next)
            self._next = next(self._packets, None)

    def close(self) -> None:
        self._packets.close()

    def _read(self) -> Generator[Any, None, None]:
        import av

        with ExitStack() as open_files:
            try:
                file = open_files.enter_context(self._source.open("rb"))
                container = open_files.enter_context(av.open(file, "r", options={"protocol_whitelist": "file"}))
                if not container.streams.audio:
                    return
                track, last = container.streams.audio[0], -math.inf
                if not track.codec_context or not track.codec_context.sample_rate:
                    log.warning("The sound of %s is of a kind that FFmpeg cannot read, and is left out.", self._source)
                    return
                copied = track.codec_context.codec.canonical_name in _PLAYED_BY_BROWSERS
                for packet in self._copied(track) if copied else self._encoded(track):
                    if packet.dts > last:  # an MP4 takes no other order
                        last = packet.dts
                        yield packet
            except av.FFmpegError as error:
                log.warning("The sound of %s is damaged (%s), and ends early.", self._source, error.strerror)

    def _copied(self, track: Any) -> Iterator[Any]:
        stream, shift = self._output.add_stream_from_template(track), round(self._origin / track.time_base)
        for packet in track.container.demux(track):
            if packet.size and packet.dts is not None and not (packet.is_discard and packet.dts > shift):
                packet.pts = packet.dts = packet.dts - shift
                packet.stream = stream
                yield packet

    def _encoded(self, track: Any) -> Iterator[Any]:
        layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
        stream = self._output.add_stream("aac", _SAMPLE_RATE, layout=layout)
        end = Fraction(0)
        for frame in chain(track.container.decode(track), [None]):  # None flushes the encoder
            if frame is not None:
                stated = end if frame.pts is None else frame.pts * track.time_base - self._origin
                start = end if end and abs(stated - end) < 0.05 else stated  # some containers round their times
                frame.pts, frame.time_base = round(start * frame.sample_rate), Fraction(1, frame.sample_rate)
                end = start + Fraction(frame.samples, frame.sample_rate)
            yield from stream.encode(frame)
