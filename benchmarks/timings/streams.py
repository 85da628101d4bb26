"""Folders, video and live input, from reading to written results."""

import csv
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
from measuring import SIZES, WORK, Table, frame, make_dataset, make_video, once, real_data, timed

import nightseg
from nightseg.data.layouts import open_dataset
from nightseg.data.masks import write_mask
from nightseg.data.pictures import read_picture, write_picture
from nightseg.data.video import read_video
from timings.frames import loaded, model_time

# By model and size: enough for about two seconds.
FRAMES = {
    "fast": {"480×360": 200, "1920×1080": 100, "3840×2160": 20},
    "default": {"480×360": 48, "1920×1080": 36, "3840×2160": 20},
}
CAMERA_RATE, LIVE_SECONDS = 30, 3


def out_folder():
    return Path(tempfile.mkdtemp(dir=WORK))


def segmenting_time(source, name, **options):
    _warm_up(name)
    return once(partial(nightseg.segment, source, loaded(name), out_folder(), **options))


@cache
def _warm_up(name):
    """The imports, and the sessions of the workers."""
    nightseg.segment(make_video(out_folder() / "short.mp4", 4, SIZES["480×360"]), loaded(name), out_folder())


@cache
def _folder(count, size):
    return make_dataset(out_folder(), count, SIZES[size]) / "images"


@cache
def _video(count, size):
    return make_video(out_folder() / "drive.mp4", count, SIZES[size])


@cache
def rate(name, size, kind, **options):
    """Frames a second for a "folder" or a "video"."""
    count = FRAMES[name][size]
    return count / segmenting_time((_folder if kind == "folder" else _video)(count, size), name, **options)


def bare_rate(name, size):
    return 1000 / model_time(name, size)


def streams():
    def row(name, size):
        bare = bare_rate(name, size)
        rates = [
            rate(name, size, "folder"),
            rate(name, size, "folder", overlays=False),
            rate(name, size, "video"),
            rate(name, size, "video", realtime=True),
        ]
        return [f"`{name}`", size, bare, *(f"{one:.1f} ({one / bare:.0%})" for one in rates)]

    header = ["model", "size", "bare model", "JPEG folder", "`--no-overlays`", "video", "`--realtime`"]
    return Table(header, [row(name, size) for name, sizes in FRAMES.items() for size in sizes])


def steps():
    """What a 1080p picture costs `fast` beside the model."""
    path, model = next(_folder(FRAMES["fast"]["1920×1080"], "1920×1080").iterdir()), loaded("fast")
    result = model.segment(path)
    work = {
        "`model.segment`: shrink, network, mask": partial(model.segment, result.picture),
        "decode the JPEG": partial(read_picture, path),
        "write the mask": partial(write_mask, WORK / "mask.png", result.mask, result.classes),
        "draw the overlay": result.overlay_pixels,
        "write the overlay's PNG": partial(write_picture, WORK / "overlay.png", result.overlay_pixels()),
    }
    return Table(["step", "CPU time"], [[name, timed(call, clock=time.process_time)] for name, call in work.items()])


@cache
def _clip_as_video():
    """Without loss, so that the labels still fit."""
    pictures, path = [one.picture for one in open_dataset(real_data("camvid/clip")).frames], WORK / "clip.mkv"
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264rgb", Fraction(15), {"crf": "0", "preset": "ultrafast"})
        stream.height, stream.width = read_picture(pictures[0]).shape[:2]
        stream.pix_fmt = "rgb24"
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(read_picture(picture), "rgb24")))
        file.mux(stream.encode())
    return path, [picture.stem for picture in pictures]


@cache
def clip_figures(name, realtime, ahead=True):
    """Frames a second and mIoU on `camvid/clip`. Unless it may read `ahead`, it comes frame by frame from Python."""
    (video, stems), model, out = _clip_as_video(), loaded(name), out_folder()
    _warm_up(name)
    if ahead:
        seconds = once(partial(nightseg.segment, video, model, out, realtime=realtime, video_masks=True))
        for index, stem in enumerate(stems):
            (out / f"masks/clip/{index:06}.png").rename(out / f"masks/clip/{stem}.png")
    else:
        (out / "masks/clip").mkdir(parents=True)
        started = time.perf_counter()
        results = model.stream((pixels for pixels, _ in read_video(video)), realtime=realtime)
        for stem, result in zip(stems, results, strict=True):
            write_mask(out / f"masks/clip/{stem}.png", result.mask, result.classes)
        seconds = time.perf_counter() - started
    return len(stems) / seconds, nightseg.evaluate(real_data("camvid/clip"), predictions=out / "masks/clip")[0].miou


def realtime():
    ways = {"every frame": (False,), "`--realtime`": (True,), "`realtime=True`, from an iterable": (True, False)}
    rows = []
    for name in FRAMES:
        for way, options in ways.items():
            frames, miou = clip_figures(name, *options)
            rows.append([f"`{name}`", way, frames, f"{frames / clip_figures(name, False)[0]:.1f}×", f"{miou:.1f}"])
    return Table(["model", "", "frames a second", "gain", "mIoU"], rows)


@contextmanager
def _camera(size):
    """Yield the address of a Motion JPEG stream that pans to and fro."""
    pixels, shifts = frame(0, size)[0][..., ::-1], [*range(15), *range(15, 0, -1)]
    jpegs = [cv2.imencode(".jpg", np.roll(pixels, 2 * shift, 1))[1].tobytes() for shift in shifts]

    class Connection(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            started = time.perf_counter()
            with suppress(OSError):
                for index in range(10 * LIVE_SECONDS * CAMERA_RATE):
                    jpeg = jpegs[index % len(jpegs)]
                    time.sleep(max(started + index / CAMERA_RATE - time.perf_counter(), 0))
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                    )

    with ThreadingHTTPServer(("127.0.0.1", 0), Connection) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def live():
    def answered(address, name, realtime):
        out = out_folder()
        nightseg.segment(address, loaded(name), out, realtime=realtime, duration=LIVE_SECONDS)
        with (out / "frames.csv").open(newline="") as table:
            return len(list(csv.DictReader(table))) / LIVE_SECONDS

    with _camera((720, 1280)) as address:
        rows = [[f"`{name}`", answered(address, name, False), answered(address, name, True)] for name in FRAMES]
    return Table(["model", "plain", "`--realtime`"], rows)
