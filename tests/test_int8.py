"""The bundled transformers in int8, and the cache that keeps them."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import SAMPLE, opened
from onnx import load_model_from_string, numpy_helper
from safetensors.numpy import load_file, save_file

import nightseg
from nightseg.cache import cached
from nightseg.card import encode_card, read_card
from nightseg.locate import graph_file, locate
from nightseg.runtimes import bundled

PICTURE = SAMPLE / "night/images/rendered-3.jpg"
SMALL = (320, 192)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def exact():
    model = nightseg.load(device="cpu", float32=True)
    assert (model.device, model.precision) == ("cpu", "float32")
    return model.segment(PICTURE, size=SMALL)


@pytest.mark.parametrize("bits", [7, 8])
@pytest.mark.slow
def test_int8_is_the_default_and_stays_close_to_float32(bits, exact, monkeypatch):
    if bits > bundled._weight_bits():
        pytest.skip("this processor saturates")
    monkeypatch.setattr(bundled, "_weight_bits", lambda: bits)
    model = nightseg.load(device="cpu")
    result = model.segment(PICTURE, size=SMALL)
    assert model.precision == "int8"
    assert 0 < np.abs(result.logits - exact.logits).mean() < 0.05 * exact.logits.std()
    assert (result.mask == exact.mask).mean() > 0.97
    graph = load_model_from_string(model.runtime._graphs_with_weights(bits)[1]).graph
    levels = [numpy_helper.to_array(one) for one in graph.initializer if one.data_type == one.INT8]
    assert len(levels) == 4 * 12
    assert max(np.abs(one).max() for one in levels) == {7: 64, 8: 127}[bits]  # 2 × 255 × 64 fits in 16 bits


def test_a_processor_that_saturates_gets_seven_bits(monkeypatch):
    class Saturating:
        def run(self, _, feeds):
            return [feeds["rows"] * 32 * 32767 / (255 * 127)]  # each pair of products stops at 32,767

    monkeypatch.setattr(bundled, "open_session", lambda *_: Saturating())
    assert bundled._weight_bits() == 7


@pytest.mark.parametrize(("flags", "expected"), [([], "int8"), (["--float32"], "float32")])
def test_the_command_can_ask_for_float32(flags, expected, cli, tmp_path, monkeypatch):
    used, real = [], bundled.BundledRuntime.classify
    monkeypatch.setattr(
        bundled.BundledRuntime, "classify", lambda self, planes: used.append(self.precision) or real(self, planes)
    )
    assert cli("segment", PICTURE, "--size", "96x64", "--device", "cpu", "--out", tmp_path, *flags).status == 0
    assert used == [expected]


def test_a_convolutional_model_stays_in_float32():
    assert nightseg.load("fast", device="cpu").precision == "float32"


@pytest.mark.slow
def test_a_later_start_gives_the_same_result_without_rebuilding(tmp_path):
    first = nightseg.load(device="cpu").segment(PICTURE, size=SMALL).logits
    script = f"""if True:
        import sys, numpy, nightseg
        numpy.save(sys.argv[1], nightseg.load(device="cpu").segment(sys.argv[2], size={SMALL}).logits)
        assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "later.npy", PICTURE], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "later.npy"), first)


def test_new_weights_under_the_same_name_are_noticed(cache, tmp_path):
    path = shutil.copy(locate("fast"), tmp_path / "fast.safetensors")
    shutil.copy(graph_file(locate("fast")), graph_file(path))
    before = nightseg.load(path, device="cpu").segment(opened(PICTURE)).logits
    tensors = load_file(path)
    tensors["head.classify.bias"] += 1
    save_file(tensors, path, {"nightseg": encode_card(read_card(path))})
    np.testing.assert_allclose(nightseg.load(path, device="cpu").segment(opened(PICTURE)).logits, before + 1, atol=0.01)
    assert [path.name for path in cache.iterdir()] == ["fast-float32.zip"]


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: data.replace(b"right", b"wrong"), bytes.lower])
def test_a_damaged_entry_is_derived_again(damage, cache):
    cached("entry", "key", lambda: [b"right", b"too"])
    (cache / "entry.zip").write_bytes(damage((cache / "entry.zip").read_bytes()))
    assert cached("entry", "key", lambda: [b"again"]) == [b"again"]
    assert cached("entry", "key", lambda: pytest.fail("derived a third time")) == [b"again"]


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("a file in the folder's place")
    assert nightseg.load("fast", device="cpu").segment(PICTURE).shares["road"] > 0.05


def test_writers_that_race_each_get_their_own_result(cache):
    def derive(number):
        return cached("entry", str(number % 3), lambda: [bytes([number % 3]) * 200_000])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(derive, range(60))) == [[bytes([number % 3]) * 200_000] for number in range(60)]
    assert [path.name for path in cache.iterdir()] == ["entry.zip"]
