import subprocess
import sys

import pytest
from helpers import SAMPLE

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
        ("export default --out a.onnx --size full", 2, "such as 1280x720"),
        ("export default --out a.onnx --int8 --fp16", 2, "not both"),
        ("export default --out a.onnx --calibrate .", 2, "is for --int8"),
        ("segment {day}/images --size 0x720", 2, "such as 1280x720"),
        ("segment gone.jpg --size 1280*720", 2, "such as 1280x720"),
        ("evaluate gone --size 9000x9000", 2, "no more pixels than 7680x4320"),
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
    listed = dict(line.split(maxsplit=1) for line in cli("recipes").out.splitlines())
    everyday = ["default", "accurate", "student", "adapt-teacher", "teach", "teacher-base", "teacher-large", "adapt"]
    assert list(listed)[: len(everyday)] == everyday
    assert listed["w-refinenet"] == "RefineNet on ResNet-101, CIConv W"
