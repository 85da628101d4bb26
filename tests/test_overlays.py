"""Overlays, their sound, and the area to ignore."""

from fractions import Fraction

import av
import numpy as np
import pytest
from colour_model import CAR, CLASSES, COLOURS, PERSON, ROAD, SIZE, colour_model, street, table
from helpers import ROOT, noise, opened, save
from media import decoded, write_video

import nightseg
from nightseg import NightsegError
from nightseg.predict.overlays import Legend, Style

EXPORTED = ROOT / "tests/fixtures/format-1/model.onnx"
PALETTE = np.array(CLASSES.colours)


def result_of(mask, picture=None):
    logits = np.eye(4, dtype=np.float32)[mask].transpose(2, 0, 1).copy()
    return nightseg.Result(COLOURS[mask] if picture is None else picture, CLASSES, logits)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)], ids=repr)
def test_a_dark_frame_keeps_its_contrast_under_the_colours(scale):
    dark = noise(*SIZE) // 16
    overlay = np.array(result_of(street(), dark * scale).overlay())
    assert overlay[street() == ROAD].std(0).min() > 2 * dark.std()


def test_opacity_outlines_side_by_side_and_some_classes():
    mask, picture = street(20), noise(*SIZE)
    result = result_of(mask, picture)
    np.testing.assert_allclose(result.overlay(0.3), 0.7 * picture + 0.3 * PALETTE[mask], atol=0.51)
    pair = np.array(result.overlay(1, side_by_side=True))
    np.testing.assert_array_equal(pair, np.hstack([picture, PALETTE[mask]]))
    shown = np.isin(mask, (PERSON, CAR))[..., None]
    np.testing.assert_array_equal(result.overlay(1, only="pedestrian, car"), np.where(shown, PALETTE[mask], picture))
    rim = mask == PERSON
    rim[56:99, 21:29] = False
    np.testing.assert_array_equal((picture != result.overlay(0, outlines=True, only=["person"])).any(2), rim)


def test_a_legend_lists_what_is_present_and_keeps_its_places():
    legend, strips = Legend(CLASSES, Style()), []
    for place in (None, 20, None):
        canvas = np.full((360, 640, 3), 255, np.uint8)
        legend.draw(canvas, result_of(street(place)).shares)
        strips.append(canvas)
    listed = [[(strip == colour).all(2).any() for colour in PALETTE] for strip in strips]
    assert listed[:2] == [[True, True, False, True], [True] * 4]
    first = (strips[0] != 255).any(2)
    np.testing.assert_array_equal(strips[1][first], strips[0][first])
    np.testing.assert_array_equal(strips[2], strips[1])
    assert 0 < first.mean() < 0.02


def test_the_command_passes_the_options_on(tmp_path, cli):
    picture, out = save(tmp_path / "a.png", COLOURS[street(20)]), tmp_path / "out"
    result, common = nightseg.load(EXPORTED).segment(picture), ["segment", picture, "--model", EXPORTED, "--out", out]
    assert cli(*common).status == 0
    np.testing.assert_array_equal(opened(out / "overlays/a.png"), result.overlay(legend=True))
    assert (opened(out / "overlays/a.png") != result.overlay_pixels()).any()
    assert cli(*common, "--opacity", 0.2, "--outlines", "--side-by-side", "--only", "road", "--no-legend").status == 0
    expected = result.overlay(0.2, outlines=True, side_by_side=True, only="road")
    np.testing.assert_array_equal(opened(out / "overlays/a.png"), expected)
    for wrong in (["--opacity", 45], ["--only", "raod"], ["--pick", 0], ["--pick", 2, "--format", "acdc"]):
        assert cli(*common, *wrong).status == 2


@pytest.mark.parametrize(
    ("name", "codec", "rate", "start"),
    [
        ("a.mp4", "aac", 44100, 0),
        ("a.ts", "aac", 48000, 3),
        ("a.mov", "pcm_s16le", 16000, 0),
        ("a.mkv", "pcm_s16le", 8000, 2),
        ("a.avi", "pcm_s16le", 22050, 0),
    ],
)
def test_sound_stays_in_step_with_the_frames(name, codec, rate, start, tmp_path, monkeypatch):
    """One second of frames and of silence, with a beep from 0.6 seconds on."""
    monkeypatch.setattr("nightseg.predict.timeline.Timeline.draw", lambda _, path, title: save(path, COLOURS))
    with av.open(str(tmp_path / name), "w") as file:
        pictures, sound = file.add_stream("mpeg4", 10), file.add_stream(codec, rate, layout="mono")
        pictures.codec_context.height, pictures.codec_context.width = SIZE
        for index in range(10):
            frame = av.VideoFrame.from_ndarray(COLOURS[street()], "rgb24")
            frame.pts = 10 * start + index
            tone = 20000 * (index >= 6) * np.sin(np.arange(rate // 10) * 2 * np.pi * 440 / rate)
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.int16), "s16", "mono")
            samples.sample_rate, samples.time_base, samples.pts = rate, Fraction(1, rate), frame.pts * rate // 10
            file.mux(pictures.encode(frame) + sound.encode(samples))
        file.mux(pictures.encode() + sound.encode())
    nightseg.segment(tmp_path / name, colour_model(), tmp_path / "out")
    with av.open(str(tmp_path / "out/overlays/a.mp4")) as file:
        chunks = list(file.decode(audio=0))
        loud = [
            chunk.time + sample / chunk.sample_rate
            for chunk in chunks
            for sample in np.flatnonzero(abs(chunk.to_ndarray()[0]) > 0.3)
        ]
        assert file.streams.audio[0].codec_context.name == "aac"
    assert (loud[0], loud[-1]) == pytest.approx((0.6, 1), abs=0.03)
    assert len(decoded(tmp_path / "out/overlays/a.mp4")) == 10


@pytest.fixture
def bonnet():
    area = np.zeros(SIZE, bool)
    area[105:], area[4:14, 4:60] = True, True
    return area


@pytest.mark.parametrize("form", ["white", "ones", "layer", "twice the size"])
def test_ignored_pixels_are_255_and_have_no_share(form, bonnet, tmp_path):
    drawn = {
        "white": bonnet * np.uint8(255),
        "ones": bonnet.astype(np.uint8),
        "layer": bonnet[..., None] * np.uint8([0, 0, 0, 255]),
        "twice the size": bonnet.repeat(2, 0).repeat(2, 1),
    }[form]
    picture, out = save(tmp_path / "a.png", COLOURS[street(20)]), tmp_path / "out"
    nightseg.segment(picture, colour_model(), out, ignore=save(tmp_path / "mask.png", drawn), legend=False)
    np.testing.assert_array_equal(opened(out / "masks/a.png"), np.where(bonnet, 255, street(20)))
    np.testing.assert_array_equal(opened(out / "overlays/a.png")[bonnet], opened(picture)[bonnet])
    assert float(table(out)[0]["road"]) == pytest.approx(100 * (street(20)[~bonnet] == ROAD).mean(), abs=0.001)


@pytest.mark.parametrize("size", [(64, 85), SIZE, (150, 200)])
def test_what_is_ignored_reaches_no_statistic(size, bonnet):
    model, scene = colour_model(size).with_ignored(bonnet), noise(*SIZE) // 8
    runs = []
    for glare in (0, 255):
        frames = [np.where(bonnet[..., None], np.uint8(glare * index), scene) for index in range(2)]
        *_, result = model.stream(frames)
        runs.append((result.logits, result.mean_confidence))
        assert model.runtime.last_seen.mean() == pytest.approx(scene[~bonnet].mean(), abs=0.15)
    np.testing.assert_equal(*runs)


def test_ignored_pixels_do_not_count_in_the_confidence(bonnet):
    logits = np.zeros((4, *SIZE), np.float32)
    logits[0, bonnet] = 50
    assert nightseg.Result(noise(*SIZE), CLASSES, logits, bonnet).mean_confidence == pytest.approx(0.25)


def test_a_mask_that_cannot_be_meant_is_named(bonnet, tmp_path):
    video = write_video(tmp_path / "clip.mp4", [COLOURS[street()]])
    for mask, reason in (
        (bonnet[:60], r"clip\.mp4 is 160x120, and .*mask\.png is 160x60"),
        (bonnet | True, "every pixel"),
        (noise(*SIZE), "no mask"),
    ):
        with pytest.raises(NightsegError, match=reason):
            nightseg.segment(video, colour_model(), tmp_path / "out", ignore=save(tmp_path / "mask.png", mask))
