"""The main job in a plain install. `make test-plain` runs it from a built wheel, without PyTorch or pytest."""

import contextlib
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

import nightseg

ROOT = Path(__file__).resolve().parent.parent
NIGHT, RELEASED = ROOT / "tests/fixtures/streets/night", ROOT / "tests/fixtures/format-1"
PICTURE = NIGHT / "images/rendered-0.jpg"
# The limit is 750 MB with the compiled bytecode, which this environment leaves out and which adds under 150 MB.
MOST_BYTES = 600_000_000


def command(*arguments, status=0):
    done = subprocess.run([Path(sys.executable).with_name("nightseg"), *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def check_the_environment():
    assert not any(map(find_spec, ("torch", "timm", "numba", "lightning")))
    assert Path(nightseg.__file__).is_relative_to(sys.prefix)
    size = sum(file.lstat().st_size for file in Path(sys.prefix).glob("lib/**/*"))
    assert size < MOST_BYTES, size


def check_the_commands():
    command("segment", PICTURE, "--classes", "camvid")
    mask, truth = (np.array(Image.open(folder / "masks/rendered-0.png")) for folder in (Path("out"), NIGHT))
    assert (mask == truth).mean() > 0.75
    command("evaluate", NIGHT, "--model", RELEASED / "model.onnx", "--json", "scores.json", "--report", "report.html")
    assert json.loads(Path("scores.json").read_text())[0]["miou"] > 0
    assert "invariant W" in Path("report.html").read_text()
    assert "No faults" in command("check", NIGHT)
    assert "student" in command("recipes")
    assert 'pip install ".[train]"' in command("train", NIGHT, "--out", "run", status=1)
    assert 'pip install ".[export]"' in command("export", "default", "--out", "a.onnx", status=1)


def check_python():
    for weights in Path(nightseg.__file__).parent.glob("model/bundled/*.safetensors"):
        assert weights.with_suffix(".onnx-graph").is_file()
        if weights.stem != "accurate":  # its encoder is a download of 1.2 GB
            assert nightseg.load(weights.stem).segment(PICTURE.read_bytes()).shares["road"] > 0.05
    for extra, call in (
        ("train", lambda: nightseg.load(RELEASED / "model.safetensors")),
        ("train", lambda: nightseg.load().network),
        ("train", nightseg.CIConv2d),
        ("train", lambda: nightseg.stress(NIGHT)),
        ("train", lambda: nightseg.invariant("W", PICTURE)),
        ("studies", lambda: nightseg.study("dlinv", "study")),
        ("studies", lambda: nightseg.render("streets")),
    ):
        message = ""
        try:
            call()
        except nightseg.NightsegError as error:
            message = str(error)
        assert f'pip install ".[{extra}]"' in message


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check_the_environment()
        check_the_commands()
        check_python()
    print("The plain install works.")
