import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from helpers import ROOT, SAMPLE, noise, opened, save
from media import write_video
from msgspec.structs import replace

import nightseg
from nightseg import NightsegError
from nightseg.card import Card, ExtraEncoder, Spec
from nightseg.data.classes import Classes
from nightseg.model.build import build
from nightseg.model.store import write_model
from nightseg.nn.representations import REPRESENTATIONS
from nightseg.runtimes.onnx_graphs import part_between
from nightseg.runtimes.onnx_runtime import open_session
from nightseg.runtimes.pytorch import TorchRuntime

pytest.importorskip("onnxscript")
pytestmark = pytest.mark.slow

NIGHT = SAMPLE / "night/images/rendered-3.jpg"
TOY = Spec(encoder="toy-norm")
RESNET = Spec(encoder="test_resnet", pretrained=False)
# Few models that between them hold every part, since an export takes seconds.
KINDS = {
    "representations": replace(
        TOY, input=tuple(name for name in REPRESENTATIONS if name not in ("C", "E", "W-mean-subtracted"))
    ),
    "fusion": Spec(
        experts=(
            replace(TOY, beside=(ExtraEncoder("grey"),), fusion="sum", norm="instance", standardise="image"),
            Spec(experts=(replace(RESNET, head="aspp-multi"), replace(RESNET, head="dense")), fusion="average"),
        ),
        fusion="cmode",
    ),
    "refinenet": replace(RESNET, input="C", padding="zeros", head="refinenet"),
    "classifier": replace(TOY, head="classifier-flat"),
}


def agreement(file, network):
    """The share of pixels on which a bare session's mask is that of plain PyTorch, at the models' own size."""
    pixels = cv2.resize(opened(NIGHT), (96, 96), interpolation=cv2.INTER_AREA)
    (mask,) = onnxruntime.InferenceSession(file).run(["mask"], {"pictures": pixels[None]})
    with torch.no_grad():
        logits = network.eval()(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    return (mask == logits.argmax(1).numpy()).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_exports_for_any_size(kind, tmp_path):
    torch.manual_seed(0)
    classes, network = Classes.named(list("abc")), build(KINDS[kind], 3)
    write_model(
        tmp_path / "model", network, Card(KINDS[kind], classes.names, classes.colours, (96, 96), kind == "classifier")
    )
    nightseg.export(tmp_path / "model", tmp_path / "model.onnx")
    assert agreement(tmp_path / "model.onnx", network) > 0.995
    source, exported = (
        nightseg.load(tmp_path / "model", device="cpu", float32=True),
        nightseg.load(tmp_path / "model.onnx"),
    )
    half_black = noise(96, 96) * (np.arange(96) < 48)[:, None]
    for pixels in (noise(17, 23), noise(275, 80), noise(128, 128), half_black, 0 * half_black):
        ours, theirs = (model.segment(pixels).confidence for model in (exported, source))
        # On an all-black picture instance norm has only rounding errors to magnify, so any finite answer is right.
        tolerance = 1 if kind == "fusion" and not pixels.any() else 0.02
        np.testing.assert_allclose(ours, theirs, atol=tolerance, equal_nan=False)


def documented_script(library):
    scripts = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    return next(script for script in scripts if f"import {library}\n" in script)


def mask_from(library, file, picture, folder):
    """Run the manual's script for that library."""
    (folder := folder / library).mkdir()
    (folder / "night.onnx").symlink_to(file)
    shutil.copy(picture, folder / "street.jpg")
    with contextlib.chdir(folder):
        exec(documented_script(library), {})
    return opened(folder / "mask.png")


@pytest.fixture
def night_frame(tmp_path, monkeypatch):
    """A 1280×720 JPEG: a real one if the data are here."""
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # OpenVINO then sends nothing
    real = sorted(Path(os.environ.get("NIGHTSEG_DATA", tmp_path)).glob("bdd/night/images/*.jpg"))
    return real[0] if real else save(tmp_path / "night.jpg", cv2.resize(opened(NIGHT), (1280, 720)))


@pytest.mark.parametrize("name", ["fast", "default"])  # the others take minutes
def test_three_runtimes_agree_on_a_static_export(name, night_frame, tmp_path, cli):
    pytest.importorskip("openvino")
    file = tmp_path / "static.onnx"
    assert cli("export", name, "--out", file, "--size", "1280x720").status == 0
    assert not {"Shape", "If", "Range", "Where"} & {node.op_type for node in onnx.load(file).graph.node}
    assert b"site-packages" not in file.read_bytes()
    assert str(ROOT).encode() not in file.read_bytes()
    own = nightseg.load(name, float32=True).segment(night_frame).mask
    expected = mask_from("onnxruntime", file, night_frame, tmp_path)
    assert (expected == own).mean() > 0.99
    for library in ("cv2", "openvino"):
        assert (mask_from(library, file, night_frame, tmp_path) == expected).mean() > 0.995
    exported = nightseg.load(file)
    assert (exported.segment(night_frame).mask == own).mean() > 0.995
    assert exported.segment(noise(480, 640)).mask.shape == (480, 640)
    with pytest.raises(NightsegError, match="--size 90x160"):
        exported.segment(noise(160, 90))
    with pytest.raises(NightsegError, match="Export it again"):
        exported.with_size("full")


def test_a_transformer_in_int8_takes_any_size(night_frame, tmp_path):
    file = tmp_path / "int8.onnx"
    assert 0.95 < nightseg.export("default", file, int8=True) < 1
    assert file.stat().st_size < 35_000_000  # the encoder alone has 88 MB
    source = nightseg.load(device="cpu", float32=True)
    assert nightseg.load(file).card == source.card
    assert (mask_from("onnxruntime", file, night_frame, tmp_path) == source.segment(night_frame).mask).mean() > 0.95


def test_a_file_for_any_size_resizes_as_segment_does(run, night_frame, tmp_path):
    nightseg.export(run, file := tmp_path / "toy.onnx")
    model = onnx.load(file)
    model.graph.output.append(onnx.helper.make_tensor_value_info("rgb", onnx.TensorProto.FLOAT, None))
    session = open_session(model.SerializeToString(), "", None, 1)
    for shape in ((96, 128), (192, 256), (333, 517), (1080, 1920), (41, 67)):
        pixels = noise(*shape)
        (rgb,) = session.run(["rgb"], {"pictures": pixels[None]})[0]
        size = nightseg.load(run).card.working_size(*shape)
        how = cv2.INTER_AREA if shape[0] > size[0] else cv2.INTER_LINEAR
        np.testing.assert_allclose(
            255 * rgb.transpose(1, 2, 0), cv2.resize(pixels, size[::-1], interpolation=how), atol=1.01
        )
    exported, source = nightseg.load(file), nightseg.load(run, device="cpu", float32=True)
    np.testing.assert_allclose(*(one.segment(NIGHT, size="full").logits for one in (exported, source)), atol=1e-3)
    pytest.importorskip("openvino")
    first, second = (mask_from(library, file, night_frame, tmp_path) for library in ("onnxruntime", "openvino"))
    assert (first == second).mean() > 0.995


def test_half_precision_leaves_the_invariant_in_float32(tmp_path):
    torch.manual_seed(0)
    spec, classes = replace(RESNET, input="W"), Classes.named(list("abc"))
    write_model(tmp_path / "model", network := build(spec, 3), Card(spec, classes.names, classes.colours, (96, 96)))
    file = tmp_path / "half.onnx"
    nightseg.export(tmp_path / "model", file, fp16=True)
    assert agreement(file, network) > 0.95
    model = onnx.load(file)
    onnx.checker.check_model(model)
    first, second = (
        {tensor.data_type for tensor in part_between(model, *ends).graph.initializer if len(tensor.dims) == 4}
        for ends in (("rgb", "planes"), ("planes", "logits"))
    )
    assert (first, second) == ({onnx.TensorProto.FLOAT}, {onnx.TensorProto.FLOAT16})
    assert nightseg.load(file).segment(NIGHT).logits.dtype == np.float32


def test_calibrated_convolutions_run_in_int8(run, night, tmp_path, cli):
    video = write_video(tmp_path / "drive.mp4", [opened(path) for path in sorted((night / "images").iterdir())])
    file = tmp_path / "int8.onnx"
    assert cli("export", run, "--out", file, "--size", "128x96", "--int8", "--calibrate", video).status == 0
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "as-run.onnx"), 3
    onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    assert "QLinearConv" in {node.op_type for node in onnx.load(tmp_path / "as-run.onnx").graph.node}
    picture = night / "images/0.png"
    assert (nightseg.load(file).segment(picture).mask == nightseg.load(run).segment(picture).mask).mean() > 0.95
    (tmp_path / "empty").mkdir()
    for folder, reason in (("empty", "no pictures or videos"), ("gone", "does not exist")):
        with pytest.raises(NightsegError, match=reason):
            nightseg.export(run, file, int8=True, calibrate=tmp_path / folder)


def test_a_file_that_fails_its_check_is_not_kept(run, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    nightseg.export(run, path)
    earlier = path.read_bytes()
    monkeypatch.setattr(TorchRuntime, "logits", lambda self, pixels: -self.classify(self.represent(pixels)))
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

    source = nightseg.load(ROOT / "tests/fixtures/format-1/model.safetensors", device="cpu").runtime
    with torch.device("meta"):
        source.network = timm.create_model(f"vit_{encoder}_patch14_reg4_dinov2")
    monkeypatch.setattr(TorchRuntime, "open", lambda *_, **__: source)
    monkeypatch.setattr("nightseg.exporting.export._trace", trace)
    with pytest.raises(NightsegError, match=outcome):
        nightseg.export("default", tmp_path / "model.onnx")
