"""What `segment` and `invariant` may replace, and what a stopped run leaves."""

import json
import os
import shutil
import signal

import av
import cv2
import numpy as np
import pytest
from helpers import noise, opened, save, write
from hypothesis import given
from hypothesis import strategies as st
from media import OTHER_TOY, TOY, decoded, files, red_frames, write_video
from PIL import Image, PngImagePlugin

import nightseg
from nightseg import NightsegError
from nightseg.data.masks import write_mask
from nightseg.data.stamps import Stamp, add_stamp, is_unchanged, read_stamp
from nightseg.data.video import VideoWriter, describe_video, read_video


@pytest.fixture(scope="module")
def toy():
    return nightseg.load(TOY)


@pytest.fixture(scope="module")
def other():
    return nightseg.load(OTHER_TOY)


def repaint(path):
    image = Image.open(path)
    image.paste(1, (0, 0, 9, 9))
    image.save(path)
    return path.read_bytes()


def before_each_frame(monkeypatch, model, action):
    """Calls `action` with the number of frames so far."""
    predict, calls = type(model).predict, []

    def watched(self, pictures):
        calls.extend(pictures)
        action(len(calls))
        return predict(self, pictures)

    monkeypatch.setattr(type(model), "predict", watched)
    monkeypatch.setattr(model, "batch_size", 1)


@given(place=st.floats(0, 0.999), suffix=st.sampled_from([".png", ".mp4"]))
def test_a_stamp_notices_any_changed_byte(place, suffix, tmp_path_factory):
    path, stamp = tmp_path_factory.mktemp("stamp") / f"a{suffix}", Stamp("0" * 16, "picture", "1" * 16)
    before = decoded(save(path, noise()) if suffix == ".png" else write_video(path, [noise()]))
    assert (read_stamp(path), is_unchanged(path)) == (None, False)
    add_stamp(path, stamp)
    assert (read_stamp(path), is_unchanged(path)) == (stamp, True)
    np.testing.assert_array_equal(decoded(path), before)
    content = bytearray(path.read_bytes())
    if suffix == ".png":
        Image.open(path).verify()
        content[int(place * len(content))] ^= 1
    else:
        content.insert(int(place * len(content)), 0xEE)
    path.write_bytes(content)
    assert not is_unchanged(path)


@pytest.mark.parametrize("editor", ["pillow", "nightseg's writer", "link"])
def test_a_corrected_mask_is_kept_and_the_rest_is_done(editor, toy, other, day, tmp_path):
    out, mask = tmp_path / "out", tmp_path / "out/masks/1.png"
    nightseg.segment([day / "images/0.png", day / "images/1.png"], toy, out)
    if editor == "pillow":
        repaint(mask)
    elif editor == "link":
        mask.symlink_to(mask.rename(tmp_path / "elsewhere.png"))
    else:
        write_mask(mask, opened(mask) * 0, toy.card.class_list)
    corrected = mask.read_bytes()
    with pytest.raises(NightsegError, match=r"1\.png was changed since nightseg wrote it, and was kept"):
        nightseg.segment(day / "images", toy, out)
    assert (mask.read_bytes(), len(files(out))) == (corrected, 13)
    before = files(out)
    with pytest.raises(NightsegError, match=r"1\.png was not written by nightseg, or has been changed"):
        nightseg.segment(day / "images", other, out)
    assert files(out) == before


def test_an_edit_during_the_run_is_kept(toy, other, day, tmp_path, monkeypatch):
    nightseg.segment(day / "images/0.png", toy, tmp_path)
    edits = []
    before_each_frame(monkeypatch, other, lambda _: edits.append(repaint(tmp_path / "masks/0.png")))
    with pytest.raises(NightsegError, match="was kept"):
        nightseg.segment(day / "images/0.png", other, tmp_path)
    assert [(tmp_path / "masks/0.png").read_bytes()] == edits


def test_changed_invariant_pictures_and_overlay_videos_are_kept(toy, day, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", red_frames())
    for _ in range(2):
        nightseg.invariant("grey", day / "images", tmp_path / "out")
        nightseg.segment(clip, toy, tmp_path / "out")
    repaint(tmp_path / "out/grey/2.png")
    write_video(tmp_path / "out/overlays/clip.mp4", red_frames(count=2))
    before = files(tmp_path / "out")
    with pytest.raises(NightsegError, match=r"2\.png was changed"):
        nightseg.invariant("grey", day / "images", tmp_path / "out")
    with pytest.raises(NightsegError, match=r"clip\.mp4 was changed"):
        nightseg.segment(clip, toy, tmp_path / "out")
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize("out", ["", "masks", "masks/predicted", "images", "images/out"])
@pytest.mark.parametrize("labels", ["masks", "labels"])
def test_predictions_never_go_among_a_data_sets_files(out, labels, toy, day, tmp_path):
    data = shutil.copytree(day, tmp_path / "data")
    (data / "masks").rename(data / labels)
    before = sorted(data.rglob("*"))
    with pytest.raises(NightsegError, match="--out"):
        nightseg.segment(save(tmp_path / "new.png", noise()), toy, data / out.replace("masks", labels))
    assert sorted(data.rglob("*")) == before
    assert nightseg.segment(data / "images", toy, data / "predictions") == 6


def test_labels_in_one_file_or_without_pictures_are_recognised(toy, tmp_path):
    picture = save(tmp_path / "coco/images/a.png", noise())
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 16, "height": 12}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]}],
    }
    write(tmp_path / "coco/annotations.json", json.dumps(coco))
    save(tmp_path / "bare/masks/b.png", noise()[..., 0] // 99)
    for out in ("coco", "bare", "bare/masks"):
        with pytest.raises(NightsegError, match="not written by nightseg"):
            nightseg.segment(picture, toy, tmp_path / out)
    assert len(files(tmp_path)) == 3


def test_unlabelled_pictures_may_get_masks_beside_them_until_those_are_corrected(toy, day, tmp_path):
    shutil.copytree(day / "images", tmp_path / "images")
    for _ in range(2):
        assert nightseg.segment(tmp_path, toy, tmp_path) == 6
    repaint(tmp_path / "masks/images/0.png")
    with pytest.raises(NightsegError, match="holds labels"):
        nightseg.segment(tmp_path / "images", toy, tmp_path)


def test_an_input_is_never_overwritten(toy, day, tmp_path):
    nightseg.segment(day / "images/0.png", toy, tmp_path)
    with pytest.raises(NightsegError, match="is an input"):
        nightseg.segment(tmp_path / "overlays/0.png", toy, tmp_path)


def test_another_model_replaces_a_whole_result_or_nothing(toy, other, day, tmp_path):
    nightseg.segment(day / "images", toy, tmp_path / "out")
    before = files(tmp_path / "out")
    new, broken = save(tmp_path / "new.png", noise()), [write(tmp_path / f"broken/{n}.png", "") for n in range(6)]
    for inputs, model, options, reason in (
        (day / "images/0.png", other, {}, "another model"),
        (day / "images", other, {"overlays": False}, "overlays/0.png comes from another model"),
        (new, other, {}, "another model"),
        (new, other, {"format": "acdc", "overlays": False}, "another model"),
        (new, toy, {"format": "cityscapes"}, "another model or format"),
        (new, toy, {"classes": ["road", "sky"]}, "another model"),
        (broken, other, {}, "6 of 6 inputs failed"),
    ):
        with pytest.raises(NightsegError, match=reason):
            nightseg.segment(inputs, model, tmp_path / "out", **options)
        assert files(tmp_path / "out") == before
    for out in ("out", "fresh"):
        nightseg.segment(day / "images", other, tmp_path / out)
    assert files(tmp_path / "out") == files(tmp_path / "fresh")


def test_a_videos_masks_go_only_for_new_ones(toy, other, tmp_path):
    clip, out = write_video(tmp_path / "clip.mp4", red_frames(count=3)), tmp_path / "out"
    nightseg.segment(clip, toy, out, video_masks=True)
    with pytest.raises(NightsegError, match=r"000000\.png comes from another model"):
        nightseg.segment(clip, other, out)
    before = {read_stamp(out / name).model_digest for name in files(out) if name != "frames.csv"}
    nightseg.segment(clip, other, out, video_masks=True)
    after = {read_stamp(out / name).model_digest for name in files(out) if name != "frames.csv"}
    assert (len(files(out)), len(after), after & before) == (6, 1, set())


def test_a_model_is_known_by_its_weights_not_its_name(day, tmp_path):
    nightseg.segment(day / "images/0.png", TOY, tmp_path / "out")
    moved = shutil.copyfile(TOY, tmp_path / "model.safetensors")
    nightseg.segment(day / "images/1.png", moved, tmp_path / "out")
    shutil.copyfile(OTHER_TOY, moved)
    with pytest.raises(NightsegError, match="another model"):
        nightseg.segment(day / "images/2.png", moved, tmp_path / "out")


def test_a_second_writer_is_refused(toy, day, tmp_path, monkeypatch):
    def intrude(_):
        with pytest.raises(NightsegError, match="Another nightseg is writing"):
            nightseg.segment(day / "images/1.png", toy, tmp_path)

    before_each_frame(monkeypatch, toy, intrude)
    nightseg.segment(day / "images/0.png", toy, tmp_path)
    assert list(files(tmp_path)) == ["frames.csv", "masks/0.png", "overlays/0.png"]


def test_a_mixture_is_never_scored(toy, other, day, tmp_path):
    for name, model in (("first", toy), ("second", other)):
        nightseg.segment(day / "images", model, tmp_path / name, overlays=False)
    direct, stored = nightseg.evaluate(day, toy, predictions=tmp_path / "first")
    assert stored.miou == pytest.approx(direct.miou)
    shutil.copy(tmp_path / "second/masks/3.png", tmp_path / "first/masks")
    with pytest.raises(NightsegError, match=r"3\.png come from different models"):
        nightseg.evaluate(day, predictions=tmp_path / "first/masks")
    repaint(tmp_path / "second/masks/4.png")
    with pytest.raises(NightsegError, match=r"4\.png was changed"):
        nightseg.evaluate(day, predictions=tmp_path / "second")


def test_a_shorter_video_of_the_same_name_leaves_no_old_frames(toy, tmp_path):
    for count in (5, 2):
        nightseg.segment(
            write_video(tmp_path / "a.mp4", red_frames(count=count)), toy, tmp_path / "out", overlays=False
        )
    assert list(files(tmp_path / "out/masks")) == ["a/000000.png", "a/000001.png"]
    assert len((tmp_path / "out/frames.csv").read_text().splitlines()) == 3


@pytest.fixture
def released_out(toy, day, tmp_path):
    """Inputs, and their results as version 0.1.0 encoded them."""
    inputs, out = [day / "images/0.png", write_video(tmp_path / "clip.mp4", red_frames())], tmp_path / "out"
    write(out / ".nightseg", "masks\noverlays")
    result, text = toy.segment(inputs[0]), PngImagePlugin.PngInfo()
    text.add_text("nightseg-classes", json.dumps(toy.classes))
    mask = Image.fromarray(result.mask)
    mask.putpalette(result.classes.palette().tobytes())
    save(out / "masks/0.png", mask, pnginfo=text, compress_level=1)
    (out / "overlays").mkdir()
    huffman = [cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_HUFFMAN_ONLY]
    cv2.imwrite(str(out / "overlays/0.png"), result.overlay_pixels()[..., ::-1], huffman)
    writer = VideoWriter(out / "overlays/clip.mp4", describe_video(inputs[1]).rate)
    for frame in read_video(inputs[1]):
        writer.write(*frame)
    writer.close()
    return inputs, out


def test_results_of_the_first_release_are_replaced_as_a_whole(released_out, other):
    inputs, out = released_out
    with pytest.raises(NightsegError, match="earlier version"):
        nightseg.segment(inputs[0], other, out)
    nightseg.segment(inputs, other, out)
    assert [is_unchanged(out / name) for name in files(out) if name != "frames.csv"] == [True] * 4


@pytest.mark.parametrize("name", ["masks/0.png", "overlays/0.png", "overlays/clip.mp4"])
def test_changed_results_of_the_first_release_are_kept(name, released_out, toy):
    inputs, out = released_out
    if name.endswith("mp4"):
        write_video(out / name, decoded(out / name)[:3])
    else:
        repaint(out / name)
    before = files(out)
    with pytest.raises(NightsegError, match=f"{name} was not written by nightseg, or has been changed"):
        nightseg.segment(inputs, toy, out)
    assert files(out) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_video_plays_and_no_partial_file_is_left(number, toy, tmp_path, monkeypatch, cli):
    clip, out = write_video(tmp_path / "clip.mp4", red_frames(count=90)), tmp_path / "out"
    arguments = ["segment", clip, "--model", TOY, "--out", out, "--masks", "--device", "cpu"]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it

    def stopped():
        with monkeypatch.context() as patch:
            before_each_frame(patch, toy, lambda frames: frames == 40 and os.kill(os.getpid(), number))
            outcome = cli(*arguments)
        assert (outcome.status, "Stopped" in outcome.err, list(out.rglob(".partial*"))) == (1, True, [])
        return len(decoded(out / "overlays/clip.mp4"))

    try:
        assert 25 <= stopped() <= 42
        with av.open(str(out / "overlays/clip.mp4")) as file:
            assert file.duration > 0
        leftover = write(out / "overlays/.partial-0123456789ab.mp4", "of a process that was killed outright")
        assert (cli(*arguments).status, leftover.exists()) == (0, False)
        assert stopped() == 90  # the whole one is not replaced by a part
    finally:
        signal.signal(signal.SIGINT, handler)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
