import re
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from helpers import ROOT, SAMPLE, noise, opened
from msgspec.structs import replace

import nightseg
from nightseg import NightsegError
from nightseg.card import Beside, Card, Spec
from nightseg.data.classes import Classes
from nightseg.model.build import build
from nightseg.model.store import write_model
from nightseg.nn.representations import REPRESENTATIONS

pytest.importorskip("onnxscript")

TOY = Spec(encoder="toy-norm")
RESNET = Spec(encoder="test_resnet", pretrained=False)
# Few models that between them hold every part, since an export takes seconds.
KINDS = {
    "representations": replace(
        TOY, input=tuple(name for name in REPRESENTATIONS if name not in ("C", "E", "W-mean-subtracted"))
    ),
    "fusion": Spec(
        experts=(
            replace(TOY, beside=(Beside("grey"),), fusion="sum", norm="instance", standardise="image"),
            Spec(experts=(replace(RESNET, head="aspp-multi"), replace(RESNET, head="dense")), fusion="average"),
        ),
        fusion="cmode",
    ),
    "refinenet": replace(RESNET, input="C", padding="zeros", head="refinenet"),
    "classifier": replace(TOY, head="classifier-flat"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_exports_for_any_size(kind, tmp_path):
    torch.manual_seed(0)
    classes, network = Classes.named(list("abc")), build(KINDS[kind], 3)
    write_model(
        tmp_path / "model", network, Card(KINDS[kind], classes.names, classes.colours, (96, 96), kind == "classifier")
    )
    assert nightseg.export(tmp_path / "model", tmp_path / "model.onnx") > 0.995
    source, exported = (
        nightseg.load(tmp_path / "model", device="cpu", float32=True),
        nightseg.load(tmp_path / "model.onnx"),
    )
    for size in ((17, 23), (275, 80), (128, 128)):
        np.testing.assert_allclose(*(model.segment(noise(*size)).confidence for model in (exported, source)), atol=0.02)


@pytest.fixture(scope="module")
def default_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "default.onnx"
    nightseg.export("default", path)
    return path


def test_default_agrees_with_pytorch_and_holds_no_local_path(default_file):
    picture = SAMPLE / "night/images/rendered-3.jpg"
    exported, source = nightseg.load(default_file), nightseg.load(device="cpu", float32=True)
    assert (exported.segment(picture).mask == source.segment(picture).mask).mean() > 0.999
    assert exported.card == source.card
    assert b"site-packages" not in default_file.read_bytes()
    assert str(ROOT).encode() not in default_file.read_bytes()


def test_int8_is_smaller_and_nearly_the_same(default_file, tmp_path):
    assert nightseg.export("default", tmp_path / "int8.onnx", int8=True) > 0.97
    assert (tmp_path / "int8.onnx").stat().st_size < default_file.stat().st_size / 3


def test_the_documented_script_and_the_command_need_no_pytorch(default_file, tmp_path):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)[1]
    (tmp_path / "night.onnx").symlink_to(default_file)
    (tmp_path / "street.jpg").symlink_to(SAMPLE / "night/images/rendered-3.jpg")
    script += "import sys, nightseg; nightseg.segment('street.jpg', 'night.onnx'); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", f"import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n{script}"],
        cwd=tmp_path,
        check=True,
    )
    assert (opened(tmp_path / "mask.png") == opened(tmp_path / "out/masks/street.png")).mean() > 0.9999


def test_a_file_that_fails_its_check_is_not_kept(run, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    nightseg.export(run, path)
    earlier = path.read_bytes()
    monkeypatch.setattr("nightseg.exporting.export.coarse_logits", lambda network, rgb: -network.logits(rgb)[0])
    with pytest.raises(NightsegError, match="does not match"):  # so it would have replaced its own earlier file
        nightseg.export(run, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [earlier]

    monkeypatch.setattr("nightseg.exporting.export._trace", None)
    middle = len(earlier) // 2
    for content, reason in (
        (earlier[:middle] + bytes([earlier[middle] ^ 1]) + earlier[middle + 1 :], "was changed"),
        (b"another tool's model", "is not marked"),
    ):
        path.write_bytes(content)
        with pytest.raises(NightsegError, match=reason):
            nightseg.export(run, path)
        assert path.read_bytes() == content
    with pytest.raises(NightsegError, match="Cannot write"):
        nightseg.export(run, path / "below-a-file.onnx")


@pytest.mark.parametrize(("encoder", "outcome"), [("large", "traced"), ("giant", "4.5 GB of weights")])
def test_a_model_past_two_gigabytes_is_refused_before_tracing(encoder, outcome, tmp_path, monkeypatch):
    def trace(*_):
        raise NightsegError("traced")

    source = nightseg.load(ROOT / "tests/fixtures/format-1/model.safetensors", device="cpu")
    with torch.device("meta"):
        source.network = timm.create_model(f"vit_{encoder}_patch14_reg4_dinov2")
    monkeypatch.setattr("nightseg.exporting.export.load", lambda *_, **__: source)
    monkeypatch.setattr("nightseg.exporting.export._trace", trace)
    with pytest.raises(NightsegError, match=outcome):
        nightseg.export("large", tmp_path / "model.onnx")
