"""One picture through each way in: Python, HTTP, an exported file and a fresh process."""

import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import cv2
from measuring import SIZES, WORK, Table, command, frame, make_dataset, timed

import nightseg
from nightseg.parallel import cores
from nightseg.runtimes.onnx_runtime import open_session
from timings.frames import loaded

COMPARED = ("480×360", "1920×1080", "3840×2160")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def server(name):
    """Yield a function that posts a picture's bytes to `nightseg serve`, and returns the mask's."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = ["serve", "--model", name, "--port", str(port), "--out", tempfile.mkdtemp(dir=WORK)]
    with subprocess.Popen(
        [sys.executable, "-m", "nightseg", *line], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:

        def ask(path, body=None):
            request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", body, {"Content-Type": "image/jpeg"})
            with _DIRECT.open(request) as answer:
                return answer.read()

        try:
            while not _answers(partial(ask, "model")):
                if process.poll() is not None:
                    raise RuntimeError(process.stderr.read().decode())
                time.sleep(0.1)
            yield partial(ask, "segment")
        finally:
            process.terminate()


def _answers(ask):
    try:
        return bool(ask())
    except urllib.error.HTTPError:
        raise
    except OSError:
        return False


def interfaces():
    pictures = [frame(0, SIZES[size])[0] for size in COMPARED]
    jpegs = [cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes() for pixels in pictures]
    rows = []

    def add(name, way, call, inputs):
        rows.append([f"`{name}`", way, *(timed(partial(call, one)) for one in inputs)])

    for name in ("fast", "default"):
        add(name, "Python, from a JPEG's bytes", loaded(name).segment, jpegs)
        with server(name) as post:
            add(name, "HTTP, from a JPEG to a PNG", post, jpegs)
        path, int8 = WORK / f"{name}.onnx", name == "default"
        nightseg.export(name, path, int8=int8)
        exported, session = f"exported{' with `--int8`' if int8 else ''}", open_session(path, name, None, cores())
        add(name, f"{exported}, in nightseg", nightseg.load(path).segment, pictures)
        add(
            name,
            f"{exported}, on its own",
            partial(session.run, ["mask"]),
            [{"pictures": one[None]} for one in pictures],
        )
    return Table(["model", "through", *COMPARED], rows)


@cache
def cold_segment(name, size, cache_is_empty=False):
    """Seconds and peak GB, at best of two."""
    folder = make_dataset(Path(tempfile.mkdtemp(dir=WORK)), 1, SIZES[size]) / "images"
    loaded(name)  # which fills the cache

    def run():
        settings = {"NIGHTSEG_CACHE": tempfile.mkdtemp(dir=WORK)} if cache_is_empty else {}
        return command("segment", folder, "--model", name, "--out", tempfile.mkdtemp(dir=WORK), **settings)

    return min(run(), run())


def cold():
    data = make_dataset(WORK / "cold", 1, SIZES["480×360"])
    others = {
        "--help": ["--help"],
        "check": ["check", data],
        "invariant W": ["invariant", "W", data / "images", "--out", WORK / "cold-invariant"],
    }
    rows = [[name, *min(command(*line) for _ in range(2))] for name, line in others.items()]
    rows.append(["segment, `fast`, 480×360", *cold_segment("fast", "480×360")])
    rows += [[f"segment, `default`, {size}", *cold_segment("default", size)] for size in COMPARED]
    rows.append(["segment, `default`, 480×360, empty cache", *cold_segment("default", "480×360", cache_is_empty=True)])
    return Table(["nightseg …", "seconds", "peak GB"], rows)
