import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from helpers import ROOT, opened
from media import MEDIA, write_video
from PIL import Image

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import Classes
from nightseg.data.pictures import read_picture
from nightseg.data.video import read_video
from nightseg.nn.representations import representation
from nightseg.predict.invariant import draw
from nightseg.report.edges import draw_w

RELEASED = ROOT / "tests/fixtures/format-1"
PATHS = sorted((RELEASED / "data/day/images").iterdir())


@pytest.fixture(scope="module", params=["model.safetensors", "model.onnx"])
def toy(request):
    return nightseg.load(RELEASED / request.param, device="cpu", float32=True)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.picture, wanted.picture)
        np.testing.assert_allclose(result.logits, wanted.logits, atol=1e-4)


def test_bytes_file_objects_and_opencvs_order(toy):
    content, just_written, bgr = PATHS[0].read_bytes(), io.BytesIO(), cv2.imread(str(PATHS[0]))
    Image.open(PATHS[0]).save(just_written, "PNG")
    with PATHS[0].open("rb") as file:
        files = [content, bytearray(content), memoryview(content), just_written, file, Image.open(PATHS[0])]
        arrays = [bgr, torch.from_numpy(bgr), cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)]
        assert_same(toy.segment(files + arrays, bgr=True), [toy.segment(opened(PATHS[0]))] * 9)
        assert not file.closed


@pytest.mark.parametrize("name", ["10bit.avif", "12bit.ppm", "deep.png"])
def test_bytes_keep_their_depth(name, tmp_path):
    cv2.imwrite(str(tmp_path / "deep.png"), np.arange(300, dtype=np.uint16).reshape(10, 10, 3))
    path = tmp_path / name if name == "deep.png" else MEDIA / "pictures" / name
    pixels = read_picture(path.read_bytes())
    assert pixels.dtype == np.uint16
    np.testing.assert_array_equal(pixels, read_picture(path))


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (b"", "given as bytes is empty, or not a picture"),
        (PATHS[0].read_bytes()[:900], "given as bytes cannot be read"),
        (io.StringIO("a"), "mode 'rb'"),
        (None, "not NoneType"),
        ([PATHS[0], "gone.png"], "gone.png does not exist"),
    ],
    ids=range(5),
)
def test_what_is_no_picture_is_named(picture, reason, toy):
    with pytest.raises(NightsegError, match=reason):
        toy.segment(picture)


def test_a_list_of_any_sizes_gives_a_list_in_order(toy):
    pictures = [opened(path)[: 96 - 9 * (index // 2)] for index, path in enumerate(PATHS)]
    assert_same(toy.segment(pictures), map(toy.segment, pictures))
    assert (toy.segment([]), len(toy.segment((PATHS[0],)))) == ([], 1)


def test_a_size_holds_for_one_call():
    model = nightseg.load(RELEASED / "model.safetensors")
    larger, usual = model.segment(PATHS[0], size=(256, 192)), model.segment(PATHS[0])
    assert larger.logits.shape[1:] == tuple(2 * side for side in usual.logits.shape[1:])
    assert larger.mask.shape == usual.mask.shape == (96, 128)


def test_a_stream_takes_videos_folders_and_endless_cameras(toy, tmp_path):
    video = write_video(tmp_path / "drive.mp4", [opened(path) for path in PATHS])
    assert_same(toy.stream(str(video), smooth=False), [toy.segment(pixels) for pixels, _ in read_video(video)])
    assert_same(toy.stream(PATHS[0].parent), toy.segment(PATHS))
    taken = []

    def camera():
        buffer = np.empty((96, 128, 3), np.uint8)
        for path in itertools.cycle(PATHS):
            taken.append(path)
            buffer[:] = cv2.imread(str(path))
            yield buffer

    assert_same(list(itertools.islice(toy.stream(camera(), bgr=True, smooth=False), 3)), toy.segment(PATHS[:3]))
    assert len(taken) == 3
    for source, reason in ((tmp_path / "gone.mp4", "does not exist"), (opened(PATHS[0]), "not one ndarray")):
        with pytest.raises(NightsegError, match=reason):
            toy.stream(source)


def test_a_damaged_video_gives_its_frames_before_the_error(toy):
    results = []
    with pytest.raises(NightsegError, match=r"half\.mkv"):
        results.extend(toy.stream(MEDIA / "videos/half.mkv"))
    assert results


def test_one_model_serves_many_threads(toy):
    with ThreadPoolExecutor(6) as pool:
        assert_same(pool.map(toy.segment, PATHS * 5), toy.segment(PATHS) * 5)


@pytest.mark.parametrize("values_in_band", [2**19, 3000, 1])
def test_every_view_of_a_result_follows_from_the_enlarged_logits(values_in_band, monkeypatch):
    monkeypatch.setattr("nightseg.predict.logits._VALUES_IN_BAND", values_in_band)
    logits = 3 * torch.randn(1, 4, 7, 9, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(logits, (53, 71), mode="bilinear")[0].softmax(0).numpy()
    classes = Classes.named(["road", "sidewalk", "car", "Traffic Light"])
    result = nightseg.Result(np.zeros((53, 71, 3), np.uint8), classes, logits[0].numpy())
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)
    np.testing.assert_allclose(result.confidence, expected.max(0), atol=1e-5)
    np.testing.assert_array_equal(result.mask, top := expected.argmax(0))
    np.testing.assert_array_equal(result.mask_of("pavement"), top == 1, strict=True)
    np.testing.assert_array_equal(result.mask_of("car", "traffic light"), top >= 2)
    assert result.shares == pytest.approx({name: (top == index).mean() for index, name in enumerate(classes.names)})
    with pytest.raises(NightsegError, match="Did you mean 'car'"):
        result.mask_of("carr")


def test_transparent_pixels_have_no_share_and_no_probability(toy):
    result, transparent = toy.segment((MEDIA / "fisheye.png").read_bytes()), opened(MEDIA / "fisheye.png")[..., 3] == 0
    np.testing.assert_allclose(result.probabilities.sum(0), ~transparent, atol=1e-5)
    assert result.shares["road"] == pytest.approx(result.mask_of("road").sum() / (~transparent).sum())


def test_a_reports_invariant_is_the_layers():
    pixels = opened(PATHS[0])
    np.testing.assert_allclose(draw_w(pixels).astype(int), draw(representation("W"), pixels), atol=1)
