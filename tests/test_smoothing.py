import tracemalloc

import cv2
import numpy as np
import pytest
from colour_model import CLASSES, COLOURS, PERSON, SIZE, colour_model, street
from helpers import SAMPLE, opened, save
from hypothesis import given
from hypothesis import strategies as st
from media import write_video

import nightseg
from nightseg.predict.smoothing import Smoother


def noisy(pixels, seed, levels=4):
    return (pixels + np.random.default_rng(seed).normal(0, levels, pixels.shape)).round().clip(0, 255).astype(np.uint8)


def flicker(results):
    masks = np.array([result.mask for result in results])
    return (masks[1:] != masks[:-1]).mean()


def test_a_still_noisy_night_scene_hardly_flickers():
    model, scene = nightseg.load("fast", runtime="onnx", device="cpu"), opened(SAMPLE / "night/images/rendered-0.jpg")
    results = list(model.stream((noisy(scene, seed) for seed in range(16)), smooth=False))
    assert flicker(map(Smoother(), results)) <= min(0.02, flicker(results) / 3)


@pytest.mark.parametrize("step", [0, 2, 7, 25])
def test_a_person_appears_at_once_and_leaves_no_trail(step):
    """The model is never sure, so only the pictures can show that the past no longer holds."""
    places = [None] * 8 + [5 + step * frame for frame in range(3)] + [None] * 2
    frames = [noisy(COLOURS[street(place)], seed) for seed, place in enumerate(places)]
    for place, result in zip(places, colour_model(sharpness=0.015).stream(frames), strict=True):
        person = street(place) == PERSON
        assert (result.mask_of("person") & person).sum() >= 0.98 * person.sum()
        assert (result.mask_of("person") & ~person).sum() <= 5


def test_a_change_of_mind_shows_at_once_where_the_picture_hardly_changes():
    smoother, dark = Smoother(), np.full((*SIZE, 3), 3, np.uint8)
    for place in [None] * 10 + [20, None]:
        logits = 3 * np.eye(4, dtype=np.float32)[street(place)].transpose(2, 0, 1)
        np.testing.assert_array_equal(smoother(nightseg.Result(dark, CLASSES, logits)).mask, street(place))


def test_the_past_follows_a_panning_camera():
    truth = cv2.resize(np.random.default_rng(0).integers(0, 4, (10, 18), np.uint8), (216, 120), interpolation=0)
    views = [truth[:, left : left + 160] for left in range(0, 40, 4)]
    frames = [COLOURS[view] for view in views]
    raw, steady = (
        np.mean([one.mask != view for one, view in zip(model.stream(frames, smooth=smooth), views, strict=True)])
        for model, smooth in ((colour_model(jitter=0.6, sharpness=0.015), smooth) for smooth in (False, True))
    )
    assert steady < 0.7 * raw


def test_a_cut_starts_afresh():
    model = colour_model(sharpness=0.01)
    first, second = (cv2.resize(opened(SAMPLE / f"night/images/rendered-{n}.jpg"), SIZE[::-1]) for n in (0, 3))
    frames = [noisy(first, 0), noisy(first, 1), second, second[:100]]
    same = [np.array_equal(one.logits, model.segment(one.picture).logits) for one in model.stream(frames)]
    assert same == [True, False, True, True]


@given(
    height=st.integers(1, 200),
    width=st.integers(1, 900),
    kind=st.sampled_from([np.uint8, np.uint16, np.float32]),
    seed=st.integers(0, 99),
)
def test_smoothed_probabilities_lie_between_those_of_their_frames(height, width, kind, seed):
    random, smoother = np.random.default_rng(seed), Smoother()
    picture = (random.random((height, width, 3)) * (1 if kind == np.float32 else 255)).astype(kind)
    pair = random.normal(0, 0.5, (2, 4, 5, 7)).astype(np.float32)
    *_, last = (smoother(nightseg.Result(picture, CLASSES, logits)) for logits in pair)
    own = np.exp(pair) / np.exp(pair).sum(1, keepdims=True)
    np.testing.assert_allclose(np.exp(last.logits).sum(0), 1, atol=1e-5)
    assert ((own.min(0) - 1e-5 <= np.exp(last.logits)) & (np.exp(last.logits) <= own.max(0) + 1e-5)).all()


def test_videos_are_smoothed_by_default_and_folders_never(tmp_path):
    frames = [COLOURS[street()]] * 10
    video = write_video(tmp_path / "clip.mp4", frames)
    for index, frame in enumerate(frames):
        save(tmp_path / f"stills/{index:06}.png", frame)

    def written(source, name, **options):
        model = colour_model(jitter=0.5, sharpness=0.02)
        nightseg.segment(source, model, tmp_path / name, overlays=False, **options)
        masks = np.array([opened(path) for path in sorted((tmp_path / name / "masks").rglob("*.png"))])
        return (masks[1:] != masks[:-1]).mean(), flicker(model.stream(source, **options))

    steady, raw, stills = written(video, "a"), written(video, "b", smooth=False), written(tmp_path / "stills", "c")
    assert max(steady) < min(*raw, *stills) / 3


@pytest.mark.parametrize("options", [{}, {"pick": 2}, {"format": "coco"}], ids=str)
@pytest.mark.slow
def test_memory_is_flat_over_ten_times_the_frames(options, tmp_path, monkeypatch):
    monkeypatch.setattr("nightseg.predict.timeline.Timeline.draw", lambda _, path, title: save(path, COLOURS))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that few frames are in flight
    model, peaks = colour_model(), []
    for count in (2, 10, 100):
        video = write_video(tmp_path / f"{count}.mp4", [COLOURS[street(frame)] for frame in range(count)])
        tracemalloc.start()
        nightseg.segment(video, model, tmp_path / f"out{count}", **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2_500_000  # 90 more frames would take 5 MB, and their logits 28
