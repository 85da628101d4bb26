import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from helpers import TINY, noise, opened, save, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nightseg
from nightseg import NightsegError
from nightseg.data.video import read_video
from nightseg.inference.logits import enlarged_argmax


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_every_form_of_a_picture_gives_one_result(model, day):
    path = day / "images/0.png"
    result, pixels = model.segment(path), opened(path)
    for form in (str(path), Image.open(path), pixels, torch.from_numpy(pixels).permute(2, 0, 1) / 255):
        np.testing.assert_array_equal(model.segment(form).mask, result.mask)
    right = result.mask == opened(day / "masks/0.png")
    assert right.mean() > 0.7
    assert 1 >= result.confidence[right].mean() > result.confidence[~right].mean() > 0
    np.testing.assert_array_equal(np.array(result.overlay(1))[result.mask == 3][0], (128, 64, 128))


def test_a_stream_keeps_its_order_and_results_and_leaves_the_thread_count(model, day):
    pictures, threads = [opened(day / f"images/{index % 3}.png") for index in range(7)], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        tags, results = zip(*model.stream(enumerate(pictures)), strict=True)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert tags == tuple(range(7))
    for picture, result in zip(pictures, results, strict=True):
        assert (result.mask == model.segment(picture).mask).mean() > 0.999


@given(seed=st.integers(0, 99), height=st.integers(1, 90), width=st.integers(1, 90))
def test_labels_are_the_argmax_of_the_enlarged_logits(seed, height, width):
    logits = torch.randn(1, 7, 5, 6, generator=torch.Generator().manual_seed(seed))
    expected = torch.nn.functional.interpolate(logits, (height, width), mode="bilinear")[0].argmax(0).numpy()
    assert (enlarged_argmax(logits[0].numpy(), (height, width)) != expected).sum() <= 1


def test_a_messy_folder_gets_one_result_for_each_picture(run, tmp_path, cli):
    sizes = {
        "a.jpg": (800, 275),
        "a.png": (23, 17),
        "A.BMP": (1, 300),
        "sub/夜 [1].JPEG": (1500, 2000),
        "v1.2.tif": (9, 9),
    }
    for name, size in sizes.items():
        save(tmp_path / "in" / name, noise(*size))
    for name in ("notes.txt", ".DS_Store", "._a.jpg", "__MACOSX/a.jpg", "empty.png"):
        write(tmp_path / "in" / name, "")
    for _ in range(2):  # the second time, its own results lie inside the input
        outcome = cli("segment", tmp_path / "in", "--model", run, "--out", tmp_path / "in/out")
        assert outcome.status == 1
        assert "1 of 6" in outcome.err
        assert "empty.png" in outcome.err
    names = ["a.jpg.png", "a.png.png", "A.BMP.png", "sub/夜 [1].png", "v1.2.png"]
    assert files(tmp_path / "in/out/masks") == files(tmp_path / "in/out/overlays") == sorted(names)
    for name, size in zip(names, sizes.values(), strict=True):
        mask = Image.open(tmp_path / "in/out/masks" / name)
        assert (mask.mode, mask.size[::-1]) == ("P", size)


def test_two_inputs_with_the_same_names_stay_apart(model, day, night, tmp_path):
    assert nightseg.segment([day / "images", night / "images", day / "images"], model, tmp_path) == 12
    assert len(files(tmp_path / "masks")) == 12


def test_inputs_and_the_users_own_masks_are_never_overwritten(model, day, tmp_path):
    own = shutil.copytree(day, tmp_path / "own")
    nightseg.segment(save(tmp_path / "new.png", noise()), model, own)
    for inputs, reason in (
        (own / "images", "not written by nightseg"),
        (own / "masks", "is an input"),
        (own / "overlays", "is an input"),
    ):
        with pytest.raises(NightsegError, match=reason):
            nightseg.segment(inputs, model, own)
    assert (own / "masks/0.png").read_bytes() == (day / "masks/0.png").read_bytes()


def test_cityscapes_ids_and_submission_layouts(model, day, tmp_path):
    picture = day / "images/0.png"
    result = model.segment(picture)
    for format in ("cityscapes", "dark-zurich", "acdc"):
        nightseg.segment(picture, model, tmp_path / format, format=format, overlays=False)
    ids, train_ids = (
        np.array([23, 11, 17, 7, 8, 21, 20, 13, 26, 24, 25]),
        np.array([10, 2, 5, 0, 1, 8, 7, 4, 13, 11, 12]),
    )
    np.testing.assert_array_equal(opened(tmp_path / "cityscapes/masks/0.png"), ids[result.mask])
    for tree in ("acdc/labelTrainIds", "dark-zurich/labelTrainIds", "dark-zurich/labelTrainIds_invalid"):
        np.testing.assert_array_equal(opened(tmp_path / tree / "0.png"), train_ids[result.mask])
    np.testing.assert_allclose(opened(tmp_path / "dark-zurich/confidence/0.png") / 65535, result.confidence, atol=1e-4)


def test_grey_frames_into_a_colour_invariant_are_refused(day, tmp_path):
    model = nightseg.train(day, tmp_path, settings=TINY | {"model.input": "H"}, steps=1, report=False)
    with pytest.raises(NightsegError, match="nothing without colour"):
        model.segment(noise()[..., 0])


def test_invariant_pictures(day, night, tmp_path, cli):
    for name in ("W", "comp"):
        assert cli("invariant", name, day / "images", "--out", tmp_path).status == 0
    assert (opened(tmp_path / "W/0.png").shape, opened(tmp_path / "comp/0.png").shape) == ((96, 128), (96, 128, 3))
    edges, sky = opened(tmp_path / "W/0.png"), opened(day / "masks/0.png") == 0
    assert np.median(edges[sky]) < np.median(edges[~sky]) - 30


def make_video(path, rate, size, count=9, codec="libx264rgb"):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate)
        stream.width, stream.height, stream.pix_fmt = *size, "rgb24" if "rgb" in codec else "yuv420p"
        for index in range(count):
            pixels = np.full((*size[::-1], 3), (250, 0, 0), np.uint8)
            pixels[: size[1] // 3] = noise(size[1] // 3, size[0], index)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "rate", "size", "codec"),
    [
        ("a.mp4", Fraction(30000, 1001), (96, 64), "libx264"),
        ("a:b.MOV", Fraction(10561, 50), (97, 65), "libx264rgb"),
        ("a.avi", 25, (96, 64), "mpeg4"),
        ("a.mkv", 25, (96, 64), "libx264"),
    ],
)
def test_video_keeps_its_frames_size_duration_and_colour(name, rate, size, codec, model, tmp_path):
    source = make_video(tmp_path / name, rate, size, codec=codec)
    nightseg.segment(source, model, tmp_path / "out", video_masks=True)
    with av.open(str(tmp_path / "out/overlays" / f"{source.stem}.mp4")) as file:
        stream = file.streams.video[0]
        assert (stream.codec.name in ("h264", "vp9"), stream.pix_fmt, (stream.width, stream.height)) == (
            True,
            "yuv420p",
            size,
        )
        assert float(stream.duration * stream.time_base) == pytest.approx(9 / rate, rel=0.002)
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(stream)]
    assert len(frames) == len(files(tmp_path / "out/masks")) == 9
    expected = model.segment(next(read_video(source))[0]).overlay_pixels()
    assert np.abs(np.median(frames[0][40:].astype(int) - expected[40:], (0, 1))).max() <= 4
    assert frames[0][40:, :, 0].mean() > 130


def test_bad_video_is_named_and_leaves_nothing_half_written(model, tmp_path):
    whole = make_video(tmp_path / "whole.mp4", 30, (96, 64), 30)
    nightseg.segment(whole, model, tmp_path / "first")
    streamable = (tmp_path / "first/overlays/whole.mp4").read_bytes()
    for name, content in (("no-index.mp4", whole.read_bytes()[:5000]), ("cut.mp4", streamable[: len(streamable) // 2])):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(NightsegError, match=name):
            nightseg.segment(tmp_path / name, model, tmp_path / "out")
    assert files(tmp_path / "out") == [".nightseg"]
    write(tmp_path / "blocked/overlays", "a file where the folder should go")
    with pytest.raises(OSError, match="overlays"):
        nightseg.segment(whole, model, tmp_path / "blocked")


def test_video_as_the_target_of_adapt_and_distil(run, day, tmp_path, caplog):
    video = make_video(tmp_path / "drive.mp4", 30, (96, 64))
    nightseg.adapt(nightseg.load(run), day, video, tmp_path / "adapted", steps=1, report=False)
    nightseg.distil(run, day, tmp_path / "student", target=video, settings=TINY, steps=1, report=False)
    assert caplog.text.count("only 9 frames") == 2
