"""Live input, from servers that these tests start on the loopback address."""

import base64
import contextlib
import os
import re
import signal
import socket
import socketserver
import struct
import threading
import time
from itertools import count, islice
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from colour_model import COLOURS, colour_model, street, table
from helpers import ROOT, save
from media import decoded, files, write_video

import nightseg
from nightseg import NightsegError
from nightseg.data import live

EXPORTED = ROOT / "tests/fixtures/format-1/model.onnx"
PASSWORD = "s3cr3t"
RATE = 50


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.setattr(live, "_RETRY_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr("nightseg.predict.timeline.Timeline.draw", lambda _, path, title: save(path, COLOURS))


def numbered(number):
    """A frame that shows its number as ten bars."""
    bars = 255 * (number >> np.arange(10) & 1).astype(np.uint8)
    return np.broadcast_to(bars.repeat(16)[None, :, None], (48, 160, 3)).copy()


def number_of(pixels):
    return int((pixels[24, 8::16, 0] > 128) @ (1 << np.arange(10)))


class Camera(socketserver.ThreadingTCPServer):
    """Motion JPEG over HTTP, or H.264 over RTSP, behind a password. `sessions` are the frames for each connection."""

    daemon_threads = True

    def __init__(self, sessions, recording):
        super().__init__(("127.0.0.1", 0), Connection)
        self.sessions, self.recording, self.sent = list(sessions), recording, []
        self.host = f"127.0.0.1:{self.server_address[1]}"

    def address(self, scheme="http", password=PASSWORD):
        return f"{scheme}://admin:{password}@{self.host}/live/{password}?token={password}"


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while lines := list(iter(lambda: self.rfile.readline().decode().strip(), "")):
                self.answer(lines[0].split()[0], "\n".join(lines))

    def answer(self, method, request):
        sequence = re.search(r"CSeq: \d+", request)

        def reply(status, *headers, body=b""):
            start = [f"RTSP/1.0 {status}", sequence[0]] if sequence else [f"HTTP/1.0 {status}"]
            length = [f"Content-Length: {len(body)}"] if body else []
            self.wfile.write("\r\n".join([*start, *headers, *length, "", ""]).encode() + body)

        if base64.b64encode(f"admin:{PASSWORD}".encode()).decode() not in request:
            reply("401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', body=b"no")
        elif self.server.recording:
            reply("200 OK", body=self.server.recording)
        elif not self.server.sessions:
            reply("503 Service Unavailable", body=b"no")
        elif method == "GET":
            reply("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=frame")
            self.send_jpegs()
        elif method == "DESCRIBE":
            lines = b"v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
            reply("200 OK", "Content-Type: application/sdp", body=lines)
        else:
            reply("200 OK", "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            if method == "PLAY":
                self.send_h264()
        if not sequence or method == "PLAY":
            raise ConnectionAbortedError

    def frames(self):
        for _ in range(self.server.sessions.pop(0)):
            self.server.sent.append(time.monotonic())
            yield numbered(len(self.server.sent) - 1)
            time.sleep(1 / RATE)

    def send_jpegs(self):
        for pixels in self.frames():
            jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
            self.wfile.write(
                b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            )

    def send_h264(self):
        encoder, sequence = av.CodecContext.create("libx264", "w"), count()
        encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 160, 48, "yuv420p", RATE
        encoder.options, encoder.thread_count = {"preset": "ultrafast", "tune": "zerolatency"}, 1
        for index, pixels in enumerate(self.frames()):
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for unit in units:
                kind = 96 | (unit is units[-1]) << 7
                rtp = struct.pack(">BBHII", 0x80, kind, next(sequence), index * 90000 // RATE, 1) + unit
                self.wfile.write(b"$\0" + struct.pack(">H", len(rtp)) + rtp)


@pytest.fixture
def camera():
    servers = []

    def start(*sessions, recording=None):
        servers.append(Camera(sessions, recording))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
@pytest.mark.slow
def test_a_slow_model_gets_the_newest_frame_and_its_delay_does_not_grow(scheme, camera):
    server, delays, results = camera(1000), [], []
    with contextlib.closing(colour_model((64, 200), delay=0.1).stream(server.address(scheme))) as stream:
        for result in islice(stream, 20):
            delays.append(time.monotonic() - server.sent[number_of(result.picture)])
            results.append(result)
    assert np.median(delays[-5:]) < 0.7  # taking every frame, it would be 1.5 seconds behind by now
    assert [result.frame for result in results] == [number_of(result.picture) for result in results]
    assert sum(result.dropped for result in results) == results[-1].frame + 1 - 20 > 20


@pytest.mark.slow
def test_in_real_time_a_slow_model_answers_more_frames_than_it_sees(camera, monkeypatch):
    monkeypatch.setattr("nightseg.predict.key_frames._MOST_CHANGED", 1)  # the frames' numbers are no scene
    with contextlib.closing(
        colour_model((64, 200), delay=0.1).stream(camera(1000).address("http"), realtime=True)
    ) as stream:
        results = list(islice(stream, 20))
    assert [result.frame for result in results] == [number_of(result.picture) for result in results]
    assert [result.key_frame for result in results] == [True] + [False] * 19


@pytest.mark.slow
def test_a_lost_stream_is_retried_and_no_password_is_written(camera, tmp_path, cli):
    server, out = camera(30, 30), tmp_path / "out"
    outcome = cli("segment", server.address(), "--model", EXPORTED, "--out", out, "--retry", 1, "--masks")
    assert (outcome.status, outcome.err.count("Trying again for 1 seconds")) == (1, 2)
    assert f"The stream at http://{server.host} was lost, and did not come back in 1 seconds" in outcome.err
    (video,), rows = (out / "overlays").iterdir(), table(out)
    assert f"gave 60 frames, and {60 - len(rows)} were dropped" in outcome.err
    assert (len(decoded(video)), len(files(out / "masks")), rows[-1]["frame"]) == (len(rows), len(rows), "59")
    written = [str(path).encode() + (path.read_bytes() if path.is_file() else b"") for path in out.rglob("*")]
    assert PASSWORD.encode() not in b"".join([*written, outcome.out.encode(), outcome.err.encode()])


@pytest.mark.slow
def test_ctrl_c_leaves_a_video_that_plays_and_a_later_run_keeps_it(camera, tmp_path, monkeypatch):
    server, model, calls = camera(1000, 1000), colour_model((64, 200), delay=0.05), count()
    predict = model.predict

    def interrupted(pictures):
        if next(calls) == 8:
            os.kill(os.getpid(), signal.SIGINT)
        return predict(pictures)

    monkeypatch.setattr(model, "predict", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    try:
        assert nightseg.segment(server.address(), model, tmp_path) == 1
    finally:
        signal.signal(signal.SIGINT, handler)
    (video,) = (tmp_path / "overlays").iterdir()
    with av.open(str(video)) as file:
        times = [frame.time for frame in file.decode(video=0)]
    assert len(times) >= 7
    assert times == pytest.approx([float(row["seconds"]) for row in table(tmp_path)], abs=0.002)
    before = video.read_bytes()
    nightseg.segment(server.address(), model, tmp_path, duration=0.5)
    assert (len(files(tmp_path / "overlays")), video.read_bytes()) == (2, before)


def test_a_recording_at_an_address_gives_every_frame_and_ends(camera, tmp_path):
    video = write_video(tmp_path / "a.mkv", [numbered(number) for number in range(12)], rate=10)
    results = list(colour_model(delay=0.01).stream(camera(recording=video.read_bytes()).address()))
    assert [(number_of(one.picture), one.seconds) for one in results] == [(n, n / 10) for n in range(12)]


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
@pytest.mark.slow
def test_a_stream_that_does_not_open_is_named_with_the_cause(scheme, camera, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(live, "_TIMEOUT_SECONDS", 1)
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        hosts = [camera(9).host, *(f"127.0.0.1:{one.getsockname()[1]}" for one in (closed, silent))]
        for host, cause in zip(hosts, ("401", "Connection refused", "no answer in 1 seconds"), strict=True):
            outcome = cli("segment", f"{scheme}://admin:wr0ng@{host}/a", "--model", EXPORTED, "--out", tmp_path)
            assert re.fullmatch(f"nightseg: The stream at {scheme}://{host} does not open: .*{cause}.*\n", outcome.err)
            assert (outcome.status, "wr0ng" in outcome.err, files(tmp_path)) == (1, False, {})


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:s3cr3t@camera.invalid:554/a",
        "rtsp://admin:s3@cr3t@camera.invalid/a",
        "rtsp://s3:123/cr3t@camera.invalid/a",
        "rtsp://admin:s3#cr3t@camera.invalid/a",
        "rtsp://admin:s3[cr3t@camera.invalid/a",
        "RTSP://camera.invalid/user=admin_password=s3cr3t_channel=1",
        "http://camera.invalid/video?pwd=s3@cr3t",
        Path("rtsp://admin:s3cr3t@camera.invalid/a"),
        "rtps://admin:s3cr3t@camera.invalid/a",
    ],
)
def test_no_form_of_password_is_shown(address):
    """Nothing is opened here."""
    try:
        shown = repr(live.live_source(address))
    except NightsegError as error:
        shown = str(error)
    assert "stream" in shown and "s3" not in shown and "cr3t" not in shown


def test_a_camera_is_opened_by_its_index_or_device_and_a_folder_of_that_name_comes_first(tmp_path, monkeypatch):
    opened = []

    def missing(address, mode, driver, *_, **__):
        opened.append((address, driver))
        raise FileNotFoundError(2, "No such file or directory")

    monkeypatch.setattr(av, "open", missing)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.chdir(tmp_path)
    for source in (2, "2", "/dev/video2"):
        with pytest.raises(NightsegError, match=f"Camera {source} does not open: No such file"):
            next(colour_model().stream(source))
    assert opened == [("/dev/video2", "v4l2")] * 3
    picture = save(tmp_path / "2/a.png", COLOURS[street()])
    assert len(list(colour_model().stream("2"))) == 1
    with pytest.raises(NightsegError, match="must be the only input"):
        nightseg.segment([2, picture], colour_model())
