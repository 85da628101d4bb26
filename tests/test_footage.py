import shutil

import numpy as np
import pytest
from helpers import NO_JUDGE, TINY, noise, save, write
from media import MEDIA, TOY, red_frames, write_video

import nightseg
from nightseg.data import footage
from nightseg.data.footage import read_footage
from nightseg.data.media import find_media


def found(folder):
    return [path.relative_to(folder).as_posix() for path in find_media(folder)]


def regions(colour=False):
    mask = np.repeat(np.array([[0, 7, 26]], np.uint8), 24, 0).repeat(10, 1)
    return np.dstack([mask * 9, mask, 255 - mask]) if colour else mask


@pytest.mark.parametrize(
    ("picture", "mask", "colour"),
    [
        ("images/{}.jpg", "labels/{}.png", False),
        ("images/train/{}.png", "Masks/train/{}.png", True),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", True),
        ("image_2/{}.png", "semantic_rgb/{}.png", True),
        ("train/{}.png", "trainannot/{}.png", False),
        ("seg/images/{}.jpg", "seg/color_labels/{}_train_color.png", True),
        ("{}.jpg", "{}_mask.png", False),
        ("{}_leftImg8bit.png", "{}_gtFine_color.png", True),
        ("bilder/{}.jpg", "klassen/{}.png", False),
        ("{}.jpg", "{}.png", False),
    ],
)
def test_masks_are_left_out_and_counted(picture, mask, colour, tmp_path, caplog):
    for index in range(4):
        save(tmp_path / picture.format(index), noise(24, 30, index))
        save(tmp_path / mask.format(index), regions(colour))
    write(tmp_path / "classes.txt", "road")
    assert found(tmp_path) == [picture.format(index) for index in range(4)]
    assert f"Skipped 4 files in {tmp_path} as masks" in caplog.text
    assert f"Skipped 1 file in {tmp_path} as not pictures or videos" in caplog.text
    assert len(list(read_footage(tmp_path))) == 4


def test_photographs_are_not_taken_for_masks(tmp_path):
    pictures = {
        "gt/0.png": noise(24, 30),  # as low-light data sets call their bright pictures
        "low/0.png": noise(24, 30) // 100,
        "thermal/0.png": noise(24, 30)[..., 0] // 50,
        "night-unlabelled/black.png": np.zeros((24, 30), np.uint8),
        "face_mask.jpg": noise(24, 30),
        "drawn.png": regions(colour=True),
    }
    for name, pixels in pictures.items():
        save(tmp_path / name, pixels)
    assert set(found(tmp_path)) == set(pictures)


def test_a_folder_of_masks_has_no_pictures_but_a_named_mask_is_taken(day, tmp_path, cli):
    outcome = cli("segment", day / "masks", "--model", TOY, "--out", tmp_path)
    assert (outcome.status, "Skipped 6 files" in outcome.err, "no pictures" in outcome.err) == (1, True, True)
    assert nightseg.segment(day / "masks/0.png", TOY, tmp_path) == 1
    assert nightseg.invariant("grey", day, tmp_path) == 6


def test_results_are_left_out_wherever_they_lie(tmp_path, caplog):
    save(tmp_path / "a.png", noise())
    write_video(tmp_path / "b.mp4", red_frames(count=2))
    nightseg.segment(tmp_path, TOY, tmp_path / "out", confidence=True)
    nightseg.invariant("grey", tmp_path, tmp_path / "other")
    shutil.copytree(tmp_path / "out/overlays", tmp_path / "copied")
    write(tmp_path / "from-0.1.0/.nightseg", "masks\noverlays")
    save(tmp_path / "from-0.1.0/overlays/a.png", noise())
    assert found(tmp_path) == ["a.png", "b.mp4"]
    assert f"Skipped 11 files in {tmp_path} as nightseg's own results" in caplog.text


def test_dark_zurich_gives_its_night_frames(tmp_path):
    for index in range(3):
        stem = f"GOPR0356_frame_00000{index}"
        save(tmp_path / f"rgb_anon/val/night/GOPR0356/{stem}_rgb_anon.png", noise(24, 30, index))
        save(tmp_path / f"rgb_anon/train/day/GOPR0356/{stem}_rgb_anon.png", noise(24, 30, 9))
        save(tmp_path / f"rgb_anon/val_ref/day/GOPR0356_ref/{stem}_ref_rgb_anon.png", noise(24, 30, 9))
        save(tmp_path / f"rgb_anon/night/val_ref/GOPR0356/{stem}_rgb_ref_anon.png", noise(24, 30, 9))  # ACDC's form
        for kind in ("invGray", "invIds", "labelColor", "labelIds", "labelTrainIds"):
            save(tmp_path / f"gt/val/night/GOPR0356/{stem}_gt_{kind}.png", regions("Color" in kind))
    np.testing.assert_array_equal(list(read_footage(tmp_path)), [noise(24, 30, index) for index in range(3)])


def test_pictures_and_videos_come_in_natural_order(tmp_path):
    for name, level in (("10.png", 200), ("1.png", 10)):
        save(tmp_path / name, np.full((16, 16, 3), level, np.uint8))
    write_video(tmp_path / "2.mp4", [np.full((16, 16, 3), level, np.uint8) for level in (60, 120)])
    assert [frame.mean() for frame in read_footage(tmp_path)] == pytest.approx([10, 60, 120, 200], abs=3)


def test_a_video_with_no_stored_duration_is_spread_over(tmp_path, monkeypatch):
    frames = [np.full((16, 16, 3), 4 * index, np.uint8) for index in range(60)]
    path = write_video(tmp_path / "live.mkv", frames, "libx264rgb", options={"qp": "0"}, container={"live": "1"})
    monkeypatch.setattr(footage, "MOST_TARGET_FRAMES", 20)
    assert [frame[0, 0, 0] // 4 for frame in read_footage(path)] == list(range(1, 60, 3))


def test_damaged_and_anamorphic_videos_as_footage(caplog):
    assert len(list(read_footage(MEDIA / "videos/last-frame-cut.mp4"))) == 59
    assert "last-frame-cut.mp4 is damaged" in caplog.text
    assert next(read_footage(MEDIA / "videos/anamorphic.mp4")).shape == (72, 128, 3)


def test_video_as_the_target_of_adapt_and_distil(run, day, tmp_path, caplog):
    video = write_video(tmp_path / "drive.mp4", red_frames())
    nightseg.adapt(
        nightseg.load(run), day, video, tmp_path / "adapted", teacher=run, settings=NO_JUDGE, steps=1, report=False
    )
    nightseg.distil(run, day, tmp_path / "student", target=video, settings=TINY, steps=1, report=False)
    assert caplog.text.count("only 9 frames") == 2
