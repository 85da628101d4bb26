"""`realtime`: key frames, and results carried between them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from colour_model import COLOURS, PERSON, colour_model, street, table
from helpers import opened
from media import write_video

from nightseg import NightsegError
from nightseg.predict.key_frames import Propagator, interpolate


def panning(count, seed=0):
    """The true masks of a camera that moves 3 pixels a frame."""
    blocks = np.random.default_rng(seed).integers(0, 4, (8, 20), np.uint8)
    truth = cv2.resize(blocks, (300, 120), interpolation=cv2.INTER_NEAREST)
    return [truth[:, 3 * index : 3 * index + 160] for index in range(count)]


def interpolated(masks, model=None):
    tags, results = zip(
        *interpolate(model or colour_model(), enumerate(COLOURS[mask] for mask in masks), True), strict=True
    )
    assert tags == tuple(range(len(masks)))
    return results


def carried(masks, model=None):
    return list((model or colour_model()).stream((COLOURS[mask] for mask in masks), realtime=True))


def key_frames(results):
    return [index for index, result in enumerate(results) if result.key_frame]


@pytest.mark.parametrize(
    ("way", "keys", "least"), [(interpolated, [0, 6, 12, 14], 0.97), (carried, [0, 4, 8, 12], 0.9)]
)
def test_masks_follow_the_motion_between_key_frames(way, keys, least, monkeypatch):
    masks, model, seen = panning(15), colour_model(), []
    monkeypatch.setattr(
        model.runtime, "classify", lambda planes, real=model.runtime.classify: seen.append(1) or real(planes)
    )
    results = way(masks, model)
    assert (key_frames(results), len(seen)) == (keys, len(keys))
    assert min((result.mask == mask).mean() for result, mask in zip(results, masks, strict=True)) > least
    assert (masks[0] == masks[3]).mean() < 0.65  # what holding a mask still would give


@pytest.mark.parametrize("way", [interpolated, carried])
@pytest.mark.parametrize("after", [panning(3, seed=1), [mask[:100] for mask in panning(3)]], ids=["cut", "size"])
def test_a_new_scene_gets_a_key_frame_and_nothing_crosses_over(way, after):
    masks = panning(2) + after
    results = way(masks)
    assert key_frames(results)[:2] == [0, 2]
    assert min((result.mask == mask).mean() for result, mask in zip(results, masks, strict=True)) > 0.93


def test_in_a_recording_a_person_shows_from_their_first_frame():
    results = interpolated([street()] * 3 + [street(20)] * 4)
    assert key_frames(results) == [0, 6]
    found = [result.mask_of("person")[street(20) == PERSON].mean() for result in results]
    assert max(found[:3]) < 0.05
    assert min(found[3:]) > 0.9


@pytest.mark.parametrize("way", [interpolated, carried])
def test_ignored_pixels_and_merged_classes_hold_in_every_frame(way):
    bonnet = np.arange(120)[:, None].repeat(160, 1) >= 100
    model = colour_model().with_ignored(bonnet).with_classes({"ground": ["road"]})
    for result in way(panning(3), model):
        assert (result.mask[100:] == 255).all()
        assert set(np.unique(result.mask[:100])) == {0, 1}


def test_live_frames_are_answered_while_the_model_works_but_not_for_ever(monkeypatch):
    model, masks, finish = colour_model(), panning(4)[:1] * 14, threading.Event()
    with ThreadPoolExecutor(1) as background:
        propagator = Propagator(model, True, background)
        results = [propagator(COLOURS[masks[0]])]
        real = model.runtime.classify
        monkeypatch.setattr(model.runtime, "classify", lambda planes: finish.wait(20) and real(planes))
        results += [propagator(COLOURS[mask]) for mask in masks[1:13]]
        assert key_frames(results) == [0]
        threading.Timer(0.2, finish.set).start()
        assert (propagator(COLOURS[masks[13]]).mask == masks[13]).all()
        assert finish.is_set()


def test_an_iterable_is_never_read_ahead():
    frames = iter([COLOURS[mask] for mask in panning(6)])
    results = colour_model().stream(frames, realtime=True)
    assert [next(results).key_frame for _ in range(2)] == [True, False]
    assert len(list(frames)) == 4


def test_the_command_writes_every_frame(tmp_path, cli, monkeypatch):
    masks, model, seen = panning(9), colour_model(), []
    monkeypatch.setattr(
        model.runtime, "classify", lambda planes, real=model.runtime.classify: seen.append(1) or real(planes)
    )
    monkeypatch.setattr("nightseg.predict.segment.load", lambda *_, **__: model)
    video = write_video(tmp_path / "clip.mp4", [COLOURS[mask] for mask in masks])
    assert cli("segment", video, "--realtime", "--masks", "--out", tmp_path / "out").status == 0
    assert len(seen) == 3
    assert [row["frame"] for row in table(tmp_path / "out")] == list(map(str, range(9)))
    for index, mask in enumerate(masks):
        assert (opened(tmp_path / f"out/masks/clip/{index:06}.png") == mask).mean() > 0.9


def test_the_frames_before_damage_are_all_given(tmp_path):
    video = write_video(tmp_path / "clip.mkv", [COLOURS[mask] for mask in panning(40)], codec="ffv1")
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])

    def frames(realtime):
        found = []
        with pytest.raises(NightsegError, match="cut short"):
            found.extend(result.frame for result in colour_model().stream(video, realtime=realtime))
        return found

    assert frames(True) == frames(False) != []
