"""What size a network sees, and tiles."""

import cv2
import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, noise, opened, save
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import nightseg
from nightseg import NightsegError
from nightseg.card import Card, Spec
from nightseg.data.classes import Classes
from nightseg.errors import UsageError
from nightseg.model.build import build
from nightseg.predict.sizing import parse_size, seen_size
from nightseg.predict.tiles import blend, tile_windows
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.training.frames import FrameStore

CLASSES = Classes.named(list("abc"))
CARD = Card(Spec(encoder="toy-norm"), CLASSES.names, CLASSES.colours, (360, 640))
RELEASED = ROOT / "tests/fixtures/format-1"


def untrained(size=(128, 160), **spec):
    torch.manual_seed(0)
    card = replace(CARD, spec=replace(CARD.spec, **spec), size=size)
    return nightseg.Segmenter(TorchRuntime(build(card.spec, 3), card, float32=True), "untrained")


@pytest.mark.parametrize("size", ["1280x720", "1280X720", " 1280 × 720", (1280, 720), [np.int64(1280), 720]])
def test_sizes_as_people_give_them(size):
    assert parse_size(size) == (1280, 720)


@pytest.mark.parametrize(
    "size",
    ["", "720p", "1280", "0x0", "-5x100", "1e3x720", "20000x64", "8000x8000", 720, (720,), (1280.5, 720), (0, 9)],
)
def test_a_wrong_size_is_refused_with_the_form(size):
    with pytest.raises(UsageError, match="WxH, such as 1280x720"):
        nightseg.load("never opened", size=size)


@pytest.mark.parametrize(
    ("picture", "asked", "seen"),
    [
        ((2160, 3840), None, (360, 640)),
        ((1920, 1080), None, (640, 360)),
        ((1024, 2048), None, (339, 679)),
        ((360, 3200), None, (360, 3200)),
        ((720, 6400), None, (360, 3200)),
        ((1800, 640), None, (1800, 640)),
        ((1, 300), None, (64, 2560)),
        ((1000, 100_000), None, (272, 27153)),
        ((1080, 1920), (1280, 720), (720, 1280)),
        ((1920, 1080), (1280, 720), (1280, 720)),
        ((360, 3200), (1280, 720), (720, 6400)),
        ((701, 1237), "full", (701, 1237)),
        ((20, 100), "full", (64, 100)),
    ],
)
def test_the_size_that_the_network_sees(picture, asked, seen):
    assert seen_size(CARD, *picture, asked, "it") == seen


def test_a_picture_past_the_limit_for_full_fails_alone(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("nightseg.predict.sizing.MAX_SEEN_PIXELS", 200 * 200)
    save(tmp_path / "in/large.png", noise(200, 300))
    save(tmp_path / "in/small.png", noise(200, 200))
    model = RELEASED / "model.safetensors"
    outcome = cli("segment", tmp_path / "in", "--model", model, "--size", "full", "--out", tmp_path / "out")
    assert (outcome.status, "large.png is 300x200" in outcome.err) == (1, True)
    assert opened(tmp_path / "out/masks/small.png").shape == (200, 200)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(50, 70), (333, 517)])
def test_inference_sees_the_pixels_that_training_does(shape, dtype, tmp_path, monkeypatch):
    model, pixels, seen = untrained(), noise(*shape).astype(dtype), []
    monkeypatch.setattr(model.runtime, "logits", lambda batch: seen.extend(batch) or np.zeros((1, 3, 2, 2), "f4"))
    model.segment(pixels)
    trained_on, _ = FrameStore(tmp_path, model.card.working_size).put(0, pixels)
    np.testing.assert_array_equal(seen[0], trained_on, strict=True)


@settings(max_examples=100)
@given(
    frame=st.tuples(st.integers(64, 900), st.integers(64, 900)),
    known=st.tuples(st.integers(64, 300), st.integers(64, 300)),
    stride=st.sampled_from([1, 4, 8]),
)
def test_tiles_cover_the_frame_and_land_in_place(frame, known, stride):
    windows = tile_windows(frame, known)
    places = np.mgrid[: frame[0], : frame[1]].astype(np.float32)
    blended = blend((places[:, rows, columns][:, ::stride, ::stride] for rows, columns in windows), windows, frame)
    np.testing.assert_allclose(blended, places[:, ::stride, ::stride], atol=1e-2)
    assert max(places[0][window].size for window in windows) <= 2.7 * np.prod(known)


def test_tiles_that_disagree_leave_no_seam():
    windows = tile_windows((360, 3200), (360, 640))
    tiles = [
        np.full((1, 90, (columns.stop - columns.start) // 4), n % 2, "f4") for n, (_, columns) in enumerate(windows)
    ]
    row = blend(tiles, windows, (360, 3200))[0, 45]
    assert (row.min(), row.max()) == (0, 1)
    assert np.abs(np.diff(row)).max() < 0.03


@pytest.mark.parametrize("spec", [{"input": "log-rgb"}, {"input": "lifted-rgb", "detail": "W"}, {"norm": "instance"}])
def test_tiles_take_their_statistics_from_the_whole_frame(spec):
    model = untrained((256, 384), **spec)
    street = cv2.resize(opened(SAMPLE / "day/images/rendered-0.jpg"), (512, 256))
    pixels = np.hstack([street // 16, street // 16, street])
    with torch.no_grad():
        whole, alone = (
            model.network.logits(to_tensor(part, torch.device("cpu")))[0][0].numpy()
            for part in (pixels, pixels[:, :512])
        )
    dark = np.s_[..., : alone.shape[2] // 2]
    tiled = model.segment(pixels, size="full").logits
    assert np.abs(tiled - whole)[dark].mean() < np.abs(alone[dark] - whole[dark]).mean() / 20


def test_a_released_onnx_file_refuses_a_size_and_takes_a_strip(cli, tmp_path):
    outcome = cli("segment", SAMPLE / "night", "--model", RELEASED / "model.onnx", "--size", "full", "--out", tmp_path)
    assert (outcome.status, "Export it again" in outcome.err) == (1, True)
    assert nightseg.load(RELEASED / "model.onnx").segment(noise(90, 900)).mask.shape == (90, 900)


def test_a_model_that_cannot_work_in_tiles_has_a_lower_limit():
    with pytest.raises(NightsegError, match="at most 3840x2160"):
        untrained(norm="instance").with_size((7680, 4320))


def test_results_of_two_sizes_never_mix(tmp_path):
    model, pictures = RELEASED / "model.safetensors", RELEASED / "data/day/images"
    nightseg.segment(pictures / "0.png", model, tmp_path)
    with pytest.raises(NightsegError, match="would not replace it"):
        nightseg.segment(pictures / "1.png", model, tmp_path, size=(256, 192))


@pytest.mark.slow
def test_five_frames_in_a_strip_score_as_they_do_apart(real_data, tmp_path):
    from agreement import joined

    from nightseg.data.layouts import open_dataset

    night = open_dataset(real_data / "bdd/night")
    apart, strip = nightseg.evaluate([joined(night, 10, count, tmp_path / str(count)) for count in (1, 5)])
    # In so few frames, a rare class's IoU is chance. benchmarks/agreement.py scores them all.
    labelled = dict(zip(apart.classes, apart.frames[:, 1].sum(0), strict=True))
    common = [name for name, pixels in labelled.items() if pixels > 0.02 * sum(labelled.values())]
    assert np.mean([strip.iou[name] - apart.iou[name] for name in common]) > -4
