"""What the page does through the server: files, corrections and downloads."""

import io
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import opened, save, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from media import MEDIA, files, write_video
from servers import HEIGHT, WIDTH, command, dab, fast, running, street, streets, until

import nightseg
from nightseg.data.layouts import open_dataset
from nightseg.data.video import DamagedVideo, describe_video, read_video, with_square_pixels
from nightseg.serving import corrections, views
from nightseg.serving.seeking import SeekableVideo


@pytest.fixture
def frames(tmp_path):
    return streets(tmp_path / "frames")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def client(frames, out):
    with running(frames, out) as client:
        yield client


def labels(out):
    """Each picture of the corrections, and each pixel's class name, as the other commands read them."""
    dataset = open_dataset(out / "corrections")
    assert not dataset.faults
    names = np.array([*dataset.classes.names, *[""] * 256])
    return [(picture, names[mask]) for picture, mask in map(dataset.load, range(len(dataset)))]


def test_corrections_hold_only_the_marks_and_other_commands_read_them(client, out):
    mask = dab(0)
    mask[50:60] = 2
    assert client.mark(client.frame("1.png"), mask, ["car", "never painted", "cone, 2 #orange"]).status_code == 200
    ((picture, names),) = labels(out)
    assert np.array_equal(picture, street(1))
    assert np.array_equal(names, np.select([mask == 0, mask == 2], ["car", "cone, 2 #orange"], ""))
    assert open_dataset(out / "corrections").classes.names == (*fast().classes, "cone, 2 #orange")
    assert not nightseg.check(out / "corrections")[0].faults
    assert np.array_equal(client.marks(client.frame("1.png")), names.ravel())

    client.mark(client.frame("1.png"), dab(255), [])
    assert list(files(out)) == ["corrections/classes.txt"]


def test_unmarked_pixels_of_a_two_class_model_stay_unmarked(frames, out):
    with running(frames, out, [fast().with_classes({"ground": ["road"], "vehicle": ["car"]})]) as client:
        client.mark(client.frame("0.png"), dab(), ["ground"])
        assert np.array_equal(labels(out)[0][1], np.where(dab() == 0, "ground", ""))
        client.mark(client.frame("0.png"), dab(), ["cone"])
        assert np.array_equal(labels(out)[0][1], np.where(dab() == 0, "cone", ""))


def test_of_saves_from_one_version_only_one_wins(client, out):
    frame = client.frame("0.png")
    version = client.get(f"{frame}/marks").json()["version"]
    names = ["car", "bus", "sky", "road"]
    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(lambda name: client.mark(frame, dab(), [name], version).status_code, names))
    assert sorted(statuses) == [200, 409, 409, 409]
    winner = names[statuses.index(200)]
    assert set(labels(out)[0][1].ravel()) == {"", winner}
    assert client.mark(frame, dab(), [winner], version).status_code == 200  # it missed the answer, and tries again
    assert client.mark(frame, dab(255), [], version).status_code == 409


def test_a_failed_save_keeps_the_earlier_marks(client, out, monkeypatch):
    def full_disk(path, *_):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    client.mark(client.frame("0.png"), dab(), ["car"])
    before = files(out)
    monkeypatch.setattr(corrections, "write_mask", full_disk)
    for name in ("0.png", "1.png"):
        assert "No space left" in client.mark(client.frame(name), dab(), ["bus"]).json()["detail"]
    assert files(out) == before


@pytest.mark.slow
def test_a_killed_server_loses_nothing_and_corrections_follow_the_content(frames, out, tmp_path):
    with command(frames, "--model", "fast", "--out", out) as (process, client):
        for name in ("0.png", "1.png"):
            client.mark(client.frame(name), dab(), ["cone"]).raise_for_status()
        process.kill()
    moved = frames.rename(tmp_path / "moved")
    save(moved / "1.png", street(4))
    with running(moved, out) as client:
        assert np.array_equal(client.marks(client.frame("0.png")) == "cone", dab().ravel() == 0)
        assert set(client.marks(client.frame("1.png"))) == {""}
        status = client.get("/page/status").json()
        assert ([id for id, *_ in status["corrected"]], status["correctedCount"]) == ([client.sources()["0.png"]], 2)


@pytest.mark.parametrize("name", ["2 wheeler", 'a "b"', "Straße", "<b>x</b>", "=1+1", "name", "#ff0000", "ignore", "_"])
def test_a_class_name_is_kept_as_it_is_or_refused(name, tmp_path):
    store = corrections.Corrections(tmp_path, fast().card.class_list)
    if name in ("#ff0000", "ignore", "_"):
        with pytest.raises(nightseg.NightsegError, match="name"):
            store.new_class(name)
    else:
        assert store.new_class(f" {name} ")[0] == name
    assert store.new_class("Pavement") == ("sidewalk", (244, 35, 232))
    assert not files(tmp_path)


def test_wrong_marks_are_refused(client, out):
    frame = client.frame("0.png")
    assert client.mark(frame, dab(size=(HEIGHT, WIDTH + 1)), ["car"]).status_code == 400
    assert client.mark(frame, dab(3), ["car"]).status_code == 400
    assert client.put(f"{frame}/marks", content=b"{").status_code == 400
    assert not files(out)


def test_a_huge_frame_is_shown_smaller_and_saved_whole(client, out, monkeypatch):
    monkeypatch.setattr(views, "MOST_SHOWN_PIXELS", 80 * 60)
    frame, small = client.frame("0.png"), dab(size=(60, 80))
    assert sum(client.get(f"{frame}/mask?model=fast").json()["lengths"]) == small.size
    client.mark(frame, small, ["car"])
    assert np.array_equal(labels(out)[0][1] == "car", small.repeat(2, 0).repeat(2, 1) == 0)
    assert np.array_equal(client.marks(frame) == "car", small.ravel() == 0)


@given(arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.sampled_from([0, 1, 255])))
def test_runs_give_the_mask_back(mask):
    runs = views.run_lengths(mask)
    assert np.array_equal(np.repeat(runs["values"], runs["lengths"]), mask.ravel())


def test_it_serves_only_its_input_and_goes_on_past_bad_files(frames, tmp_path):
    (frames / "link.png").symlink_to(save(tmp_path / "private.png", street()))
    write(frames / "0-broken.jpg", "text")
    shutil.copy(frames / "0.png", frames / os.fsdecode(b"caf\xe9.png"))
    save(frames / "out/corrections/images/copy.png", street())
    with running(frames, frames / "out") as client:
        ids = client.sources()
        assert set(ids) == {"0.png", "1.png", "2.png", "0-broken.jpg", "caf%E9.png", "link.png"}
        for part in ("picture", "download", "mask?model=fast"):
            assert "outside the input" in client.get(f"{client.frame('link.png')}/{part}").json()["detail"]
        assert not client.get(f"{client.frame('link.png')}/thumbnail").content
        assert client.mark(client.frame("caf%E9.png"), dab(), ["car"]).status_code == 200

        rows = until(lambda: (found := client.get("/page/scores?model=fast").json())["finished"] == 6 and found["rows"])
        scores = {id: score for id, _, score in rows}
        assert "0-broken.jpg is empty" in scores[ids["0-broken.jpg"]]
        assert scores[ids["2.png"]] == pytest.approx(fast().segment(frames / "2.png").mean_confidence, abs=1e-4)

        client.post("/page/jobs/download", json={"model": "fast", "format": "coco"}).raise_for_status()
        job = client.finished_job("download")
        assert (job["state"], "0-broken.jpg is empty" in job["message"]) == ("done", True)
        archive = zipfile.ZipFile(io.BytesIO(client.get("/page/results.zip").content))
        assert {"frames.csv", "annotations.json", "overlays/1.png"} <= set(archive.namelist())
        assert not [name for name in archive.namelist() if "link" in name or "copy" in name]
        assert np.array_equal(opened(archive.open("masks/1.png")), fast().segment(frames / "1.png").mask)


def test_a_failed_job_says_why_and_leaves_nothing(out, tmp_path):
    with running(write(tmp_path / "broken.jpg", "text"), out) as client:
        assert "Nothing is corrected" in client.post("/page/jobs/relearn", json={"name": "fast"}).json()["detail"]
        client.post("/page/jobs/download", json={"model": "fast"}).raise_for_status()
        assert client.post("/page/jobs/download", json={"model": "fast"}).status_code == 409
        job = client.finished_job("download")
        assert (job["state"], "broken.jpg is empty" in job["message"]) == ("failed", True)
        assert not list(out.glob("*/*"))


def test_uploads_stay_in_their_folder_and_replace_nothing(client, frames, out):
    def upload(name, content):
        return client.post("/page/uploads", params={"name": name}, content=content)

    first, second = ((frames / name).read_bytes() for name in ("0.png", "1.png"))
    ids = [upload("../../a b.PNG", content).json()["id"] for content in (first, second, first)]
    assert ids[0] == ids[2] != ids[1]
    for name, message in (
        ("bad.mp4", "bad.mp4 cannot be read"),
        ("bad.png", "bad.png is empty"),
        ("a.html", "a.html is"),
    ):
        assert upload(name, b"<p>").json()["detail"].startswith(message)
    assert files(out) == {"uploads/a_b.png": first, "uploads/a_b-2.png": second}
    with running(frames, out) as restarted:
        assert restarted.sources()["a_b.png"] == ids[0]


def test_a_clips_frame_is_corrected_as_a_picture(out, tmp_path):
    clip = write_video(tmp_path / "drive.mp4", [street(index) for index in range(5)])
    with running(clip, out) as client:
        frame = client.frame("drive.mp4", 3)
        assert client.get(frame).json()["clip"] == {"length": 5, "rate": 25}
        assert "no frame 5" in client.get(client.frame("drive.mp4", 5)).json()["fault"]
        expected = list(fast().stream(clip, smooth=False))[3]
        assert np.array_equal(opened(io.BytesIO(client.get(f"{frame}/download").content)), expected.mask)
        client.mark(frame, dab(), ["car"])
        assert np.array_equal(labels(out)[0][0], expected.picture)
        assert client.get("/page/status").json()["corrected"][0][1] == 3
        packed = zipfile.ZipFile(io.BytesIO(client.get("/page/corrections.zip").content))
        assert {name: packed.read(name) for name in packed.namelist()} == files(out / "corrections")


@pytest.mark.parametrize(
    "name",
    [
        *("a.mp4", "a.mkv", "a.ts", "a.avi", "open-gop.mp4", "interlaced.mp4"),
        *(f"videos/{path.name}" for path in sorted((MEDIA / "videos").iterdir())),
    ],
)
def test_seeking_gives_the_frames_that_reading_in_order_does(name, tmp_path):
    path = MEDIA / name
    if not path.exists():
        extra = {"open-gop.mp4": ":open-gop=1", "interlaced.mp4": ":tff=1"}.get(name, "")
        pictures = [np.roll(street()[:64, :96], 3 * index, 1) for index in range(30)]
        path = write_video(tmp_path / name, pictures, options={"x264-params": f"keyint=8:bframes=3{extra}"})
    expected, aspect = [], describe_video(path).pixel_aspect
    try:
        expected.extend(with_square_pixels(pixels, aspect) for pixels, _ in read_video(path))
    except DamagedVideo:
        assert name in ("videos/half.mkv", "videos/last-frame-cut.mp4")
    video, count = SeekableVideo(path), len(expected)
    assert count <= video.length <= count + 1
    for number in [count - 1, *np.random.default_rng(0).integers(0, count, 8).tolist(), *range(min(count, 10))]:
        assert np.array_equal(video.read(number), expected[number]), number


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_jump_does_not_decode_from_the_start(name, tmp_path, monkeypatch):
    path = write_video(tmp_path / name, [np.roll(street(), index, 1) for index in range(40)], options={"g": "8"})
    monkeypatch.delattr(SeekableVideo, "_from_the_start")
    assert SeekableVideo(path).read(35).shape == (HEIGHT, WIDTH, 3)
