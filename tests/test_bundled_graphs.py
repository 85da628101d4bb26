"""The bundled models in ONNX Runtime, and the choice between it and PyTorch."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from helpers import SAMPLE, opened
from safetensors.numpy import load_file, save_file

import nightseg
from nightseg import NightsegError
from nightseg.card import encode_card, read_card
from nightseg.exporting.weightless import write_weightless_graph
from nightseg.locate import bundled_names, graph_file, locate
from nightseg.runtimes import choice
from nightseg.runtimes.bundled import BundledRuntime
from nightseg.runtimes.onnx_graphs import metadata, read_graph
from nightseg.runtimes.providers import Gpu
from nightseg.runtimes.weightless import ARCHITECTURE_KEY, architecture

# `accurate` is a download of 1.2 GB, and takes many seconds a frame.
LIGHT = [name for name in bundled_names() if name != "accurate"]
NIGHT = SAMPLE / "night/images/rendered-3.jpg"


def in_both_runtimes(model):
    return [nightseg.load(model, runtime=runtime, device="cpu", float32=True) for runtime in ("onnx", "pytorch")]


@pytest.mark.parametrize("name", bundled_names())
def test_each_graph_fits_its_model_file_and_holds_no_weights(name):
    """If this fails after a change of architecture, run `python scripts/bundle.py NAME --graph-only`."""
    card, model = read_card(locate(name)), read_graph(graph_file(locate(name)), name)
    assert metadata(model)[ARCHITECTURE_KEY] == architecture(card)
    external = {one.name: tuple(one.dims) for one in model.graph.initializer if one.data_location == one.EXTERNAL}
    stored = {key: value.shape for key, value in load_file(locate(name)).items() if "num_batches" not in key}
    assert {key: shape for key, shape in external.items() if not key.startswith(tuple(card.borrowed))} == stored
    assert sum(len(one.raw_data) for one in model.graph.initializer) < 20_000
    assert b"site-packages" not in graph_file(locate(name)).read_bytes()


@pytest.mark.parametrize("name", LIGHT)
@pytest.mark.slow
def test_both_runtimes_give_one_result_at_full_depth(name):
    onnx, pytorch = in_both_runtimes(name)
    deep = cv2.resize(opened(NIGHT), (301, 187)).astype(np.uint16) * 3  # under 3 levels of 8 bits
    for pixels, size in ((opened(NIGHT), None), (deep, "full")):
        ours, theirs = (model.segment(pixels, size=size) for model in (onnx, pytorch))
        np.testing.assert_allclose(ours.logits, theirs.logits, atol=0.02)
    rounded = onnx.segment((deep / 257).round().astype(np.uint8), size="full")
    assert np.abs(rounded.logits - ours.logits).max() > 0.5


@pytest.mark.slow
def test_a_graph_serves_other_weights_but_no_other_network(run, tmp_path):
    path = shutil.copy(run / "model.safetensors", tmp_path / "toy.safetensors")
    write_weightless_graph(path)
    card, pixels = read_card(path), opened(NIGHT)
    before = nightseg.load(path).segment(pixels).logits
    tensors = {key: (value * 1.1).astype(value.dtype) for key, value in load_file(path).items()}
    save_file({key: np.asarray(value) for key, value in tensors.items()}, path, {"nightseg": encode_card(card)})
    ours, theirs = (model.segment(pixels, size=(400, 300)).logits for model in in_both_runtimes(path))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert np.abs(nightseg.load(path).segment(pixels).logits - before).max() > 0.1
    shutil.copy(graph_file(locate("default")), graph_file(path))
    with pytest.raises(NightsegError, match="describes another network"):
        nightseg.load(path, runtime="onnx")


def test_the_pytorch_network_is_there_when_asked_for():
    model = nightseg.load(device="cpu")
    assert isinstance(model.runtime, BundledRuntime)
    device = next(model.network.parameters()).device
    assert model.network(torch.rand(1, 3, 64, 96, device=device)).shape == (1, len(model.classes), 64, 96)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("default", {}, False),
        ("default", {"gpu": True}, True),
        ("default", {"gpu": True, "device": "cpu"}, False),
        ("default", {"gpu": True, "onnx_gpu": True}, False),
        ("default", {"gpu": True, "installed": False}, False),
        ("default", {"bfloat16": True}, False),
        ("accurate", {}, False),
        ("accurate", {"bfloat16": True}, True),
    ],
)
@pytest.mark.slow
def test_pytorch_is_chosen_only_where_it_is_faster(name, options, expected, monkeypatch):
    has = {"installed": True, **options}.get
    monkeypatch.setattr(choice, "has_extra", lambda _: has("installed"))
    monkeypatch.setattr(choice, "_may_have_gpu", lambda: has("gpu"))
    monkeypatch.setattr(choice, "installed_gpus", lambda: [Gpu("CUDAExecutionProvider")] if has("onnx_gpu") else [])
    monkeypatch.setattr("nightseg.runtimes.devices.prefers_bfloat16", lambda _: bool(has("bfloat16")))
    monkeypatch.setattr("nightseg.runtimes.devices.usable_gpus", lambda: [0] if has("gpu") else [])
    assert choice._pytorch_is_faster(locate(name), has("device"), False) == expected


def test_a_runtime_that_cannot_run_the_model_is_refused(run):
    for runtime, reason in (("onnx", "Export"), ("torch", "Did you mean 'pytorch'")):
        with pytest.raises(NightsegError, match=reason):
            nightseg.load(run, runtime=runtime)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_a_hundred_megapixels_take_under_two_gigabytes_and_no_pytorch(tmp_path):
    cv2.imwrite(str(tmp_path / "huge.jpg"), cv2.resize(opened(NIGHT), (12248, 8165)))
    script = """if True:
        import sys, nightseg
        nightseg.segment("huge.jpg", device="cpu")
        assert "torch" not in sys.modules
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    peak = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert int(peak.stdout) < 1_950_000  # kB
