import os
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLE, opened

import nightseg


def test_help_loads_nothing_heavy():
    script = "import sys, nightseg.cli; assert not {'torch', 'numpy', 'cv2'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_resolves():
    assert all(callable(getattr(nightseg, name)) for name in nightseg.__all__)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("segment", 2, "Missing argument"),
        ("segment gone.jpg", 1, "gone.jpg does not exist"),
        ("segment .", 1, "no pictures"),
        ("segment {day}/images --model best", 1, "no model 'best'"),
        ("segment {day}/images --device abacus", 2, "cannot use the device"),
        ("invariant w {day}/images", 2, "Did you mean 'W'"),
        ("train {day} --out run --recipe resnet", 2, "Did you mean 'resnet18'"),
        ("train {day} --out run --steps 1 --minutes 1", 2, "not both"),
        ("train {day} --out run --steps 0", 2, "steps"),
        ("train gone --out run", 1, "gone does not exist"),
        ("adapt default {day} --target . --out run --method magic", 2, "Unknown method"),
        ("export default --out model.bin", 2, ".onnx"),
        ("study retreival --out study", 2, "Did you mean 'retrieval'"),
    ],
)
def test_mistakes_get_one_plain_message(line, status, message, cli, day, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*line.format(day=day).split())
    assert (outcome.status, message in outcome.err, "Traceback" in outcome.err) == (status, True, False)
    assert not list(tmp_path.iterdir())


def test_check_and_recipes(cli):
    outcome = cli("check", SAMPLE / "day")
    assert (outcome.status, "plain layout, 6 pictures, 11 classes" in outcome.out) == (0, True)
    assert [line.split()[0] for line in cli("recipes").out.splitlines()] == list(nightseg.recipes())


def test_a_built_wheel_segments_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--target",
        tmp_path / "site",
        *tmp_path.glob("*.whl"),
    ]
    subprocess.run(install, check=True)
    script = (
        "import nightseg, sys; assert 'site' in nightseg.__file__; nightseg.segment(sys.argv[1]); nightseg.recipes()"
    )
    picture = SAMPLE / "night/images/rendered-0.jpg"
    subprocess.run(
        [sys.executable, "-c", script, picture],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    assert (
        opened(tmp_path / "out/masks/rendered-0.png") == opened(SAMPLE / "night/masks/rendered-0.png")
    ).mean() > 0.85
