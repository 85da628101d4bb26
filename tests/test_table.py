"""frames.csv, and a video's plot."""

import codecs

import numpy as np
import pytest
from colour_model import CLASSES, COLOURS, colour_model, street, table
from helpers import opened, save, write
from media import files, write_video

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import Classes
from nightseg.predict.table import Row
from nightseg.predict.timeline import Timeline


@pytest.fixture
def pictures(tmp_path):
    return [save(tmp_path / f"in/{name}.png", COLOURS[street(20)]) for name in "ab"]


def test_rows_for_pictures_and_frames(pictures, tmp_path):
    model, out = colour_model(classes=Classes.named(["road", "=1+1", "$^$", "car"])), tmp_path / "out"
    video = write_video(tmp_path / "in/sub/drive.mp4", [COLOURS[street(place)] for place in (None, 9, 9)], rate=5)
    nightseg.segment(tmp_path / "in", model, out, video_masks=True)
    assert (out / "frames.csv").read_bytes().startswith(b"source,frame,seconds,confidence,road,'=1+1,$^$,car\r\n")
    rows = [list(row.values()) for row in table(out)]
    assert [row[:3] for row in rows] == [["a.png", "0", ""], ["b.png", "0", ""]] + [
        ["sub/drive.mp4", str(frame), f"{frame / 5:.3f}"] for frame in range(3)
    ]
    for row, result in zip(rows, [*model.segment(pictures), *model.stream(video)], strict=True):
        shares = 100 * np.bincount(result.mask.ravel(), minlength=4) / result.mask.size
        np.testing.assert_allclose(np.array(row[3:], float), [result.confidence.mean(), *shares], atol=0.001)
    plot = opened(out / "plots/sub/drive.png")[..., :3]
    assert all((plot == colour).all(2).mean() > 0.01 for colour in model.card.colours[:2])


def test_names_stay_text(tmp_path):
    names = ["+1.png", "-2.png", "=a.png", "@b.png", 'c,"d"\n.png', "夜.png"]
    nightseg.segment([save(tmp_path / name, COLOURS[street()]) for name in names], colour_model(), tmp_path / "out")
    assert [row["source"] for row in table(tmp_path / "out")] == [f"'{name}" for name in names[:4]] + names[4:]
    assert (tmp_path / "out/frames.csv").read_bytes().startswith(codecs.BOM_UTF8)


def test_the_table_follows_the_masks_through_later_runs(pictures, tmp_path):
    out = tmp_path / "out"
    nightseg.segment(pictures, colour_model(), out)
    nightseg.segment(save(pictures[0], COLOURS[street()]), colour_model(), out)
    assert [(row["source"], float(row["person"]) > 0) for row in table(out)] == [("b.png", True), ("a.png", False)]
    for folder in (out, tmp_path / "fresh"):
        nightseg.segment(pictures, colour_model(sharpness=0.01, name="other"), folder)
    assert files(out) == files(tmp_path / "fresh")


@pytest.mark.parametrize("written_before", [True, False])
def test_the_users_table_is_kept(written_before, pictures, tmp_path):
    out = tmp_path / "out"
    if written_before:
        nightseg.segment(pictures[0], colour_model(), out)
    write(out / "frames.csv", "source,my notes\n")
    with pytest.raises(NightsegError, match=r"frames\.csv was changed"):
        nightseg.segment(pictures, colour_model(), out)
    with pytest.raises(NightsegError, match=r"frames\.csv .*changed"):
        nightseg.segment(pictures, colour_model(name="other"), out)
    assert ((out / "frames.csv").read_text(), len(files(out / "masks"))) == ("source,my notes\n", 2)


def test_rows_appear_as_the_run_goes_and_a_stopped_run_loses_none(tmp_path, monkeypatch):
    video, out, model = write_video(tmp_path / "a.mp4", [COLOURS[street()]] * 30), tmp_path / "out", colour_model()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(Timeline, "draw", lambda _, path, title: save(path, COLOURS))

    def stopped():
        predict, seen = model.predict, []

        def until_frame_20(pictures):
            seen.append(len(table(out)) if (out / "frames.csv").exists() else 0)
            if len(seen) > 20:
                raise KeyboardInterrupt
            return predict(pictures)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(model, "predict", until_frame_20)
            nightseg.segment(video, model, out, format="coco")
        assert (seen[-1] > 12, list(out.rglob(".partial*"))) == (True, [])
        return [int(row["frame"]) for row in table(out)]

    assert stopped() == list(range(len(nightseg.check(out)[0].dataset)))
    nightseg.segment(video, model, out, format="coco")
    assert stopped() == list(range(30))


def test_a_long_videos_plot_holds_means_of_neighbouring_frames():
    timeline = Timeline(CLASSES)
    for frame in range(5000):
        timeline.add(Row(frame, frame / 10, frame / 5000, dict.fromkeys(CLASSES.names, 0.25)))
    seconds, confidence, shares = timeline.points()
    np.testing.assert_allclose(seconds, np.arange(5000).reshape(-1, 8).mean(1) / 10)
    np.testing.assert_allclose(confidence, seconds / 500)
    np.testing.assert_allclose(shares, 25)
