import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, opened
from msgspec.structs import replace

import nightseg
from nightseg import NightsegError
from nightseg.card import decode_card, encode_card
from nightseg.runtimes.onnx_runtime import open_session

FIXTURES = ROOT / "tests/fixtures/format-1"
RELEASED = FIXTURES / "model.onnx"


@pytest.mark.parametrize("zoom", [1, 5])
def test_a_released_file_gives_the_masks_that_it_gives_alone(zoom):
    pixels = opened(FIXTURES / "data/day/images/0.png").repeat(zoom, 0).repeat(zoom, 1)
    (expected,) = open_session(RELEASED, "", None, 1).run(["mask"], {"pictures": pixels[None]})[0]
    assert (nightseg.load(RELEASED, device="cpu").segment(pixels).mask == expected).mean() > (
        0.9999 if zoom == 1 else 0.97
    )


def test_sixteen_bits_keep_their_depth():
    pixels = opened(FIXTURES / "data/day/images/0.png").astype(np.uint16) * 3
    exported, source = (
        nightseg.load(path, device="cpu", float32=True) for path in (RELEASED, FIXTURES / "model.safetensors")
    )
    np.testing.assert_allclose(exported.segment(pixels).confidence, source.segment(pixels).confidence, atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_memory_does_not_grow_with_classes_times_pixels(tmp_path):
    model = onnx.load(RELEASED)
    card = decode_card(model.metadata_props[0].value, "")
    card = replace(card, classes=tuple(map(str, range(254))), colours=((0, 0, 0),) * 254)
    onnx.helper.set_model_props(model, {"nightseg": encode_card(card)})
    at, last = next((at, node) for at, node in enumerate(model.graph.node) if "logits" in node.output)
    last.output[0] = "eleven"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 0, 0, 0, 0, 243, 0, 0]), "more"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(-99, np.float32), "never"))
    model.graph.node.insert(at + 1, onnx.helper.make_node("Pad", ["eleven", "more", "never"], ["logits"]))
    onnx.save(model, tmp_path / "wide.onnx")
    script = """if True:
        import sys, numpy, nightseg
        mask = nightseg.load(sys.argv[1], device="cpu").segment(numpy.zeros((2160, 3840, 3), "uint8")).mask
        assert mask.shape == (2160, 3840) and "torch" not in sys.modules
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    peak = subprocess.run([sys.executable, "-c", script, tmp_path / "wide.onnx"], capture_output=True, check=True)
    assert int(peak.stdout) < 1_000_000  # kB; the enlarged logits alone would be 8.4 GB


def test_a_gpu_that_does_not_start_is_never_passed_over_in_silence(monkeypatch, caplog):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda model, options, wanted: real(model, options, wanted[-1:])
    )
    with pytest.raises(NightsegError, match="could not start CUDA on GPU 1"):
        nightseg.load(RELEASED, device="cuda:1")
    with pytest.raises(NightsegError, match="cannot use the device 'mps'"):
        nightseg.load(RELEASED, device="mps")
    model = nightseg.load(runtime="onnx")
    assert (model.device, model.precision) == ("cpu", "int8")
    assert "runs on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("provider", "device", "taken", "said"),
    [
        ("CUDAExecutionProvider", None, "cuda:0", "GPU 0, with ONNX Runtime and CUDA"),
        ("ROCMExecutionProvider", "cuda:1", "cuda:1", "GPU 1, with ONNX Runtime and ROCm"),
        ("DmlExecutionProvider", None, "dml:0", "GPU 0, with ONNX Runtime and DirectML"),
        ("CoreMLExecutionProvider", None, "cpu", ""),
    ],
)
def test_an_installed_gpu_provider_is_taken_and_named(provider, device, taken, said, monkeypatch, caplog):
    class OnGpu(onnxruntime.InferenceSession):
        def __init__(self, model, options, wanted):
            self.wanted = wanted
            super().__init__(model, options, wanted[-1:])

        def get_providers(self):
            return [one if isinstance(one, str) else one[0] for one in self.wanted]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", OnGpu)
    with caplog.at_level("INFO", "nightseg"):
        model = nightseg.load(device=device, runtime="onnx")
    assert (model.device, model.precision) == (taken, "float32" if said else "int8")
    assert caplog.messages == ([f"default runs on {said}."] if said else [])
    if said:
        assert model.runtime._sessions[-1].wanted[0] == (provider, {"device_id": int(taken[-1])})


def test_the_runtime_takes_the_threads_asked_for(monkeypatch):
    monkeypatch.setattr("nightseg.parallel.allowed_cores", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert nightseg.load(RELEASED, device="cpu").runtime._sessions[0].get_session_options().intra_op_num_threads == 3


@pytest.mark.parametrize(("kept", "reason"), [(0, "not written by nightseg"), (100_000, "cut short")])
def test_a_damaged_file_is_named(kept, reason, tmp_path):
    (tmp_path / "model.onnx").write_bytes(RELEASED.read_bytes()[:kept])
    with pytest.raises(NightsegError, match=reason):
        nightseg.load(tmp_path / "model.onnx")
