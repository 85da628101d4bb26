import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import TINY, noise, opened, save, write
from media import MEDIA, TOY, files
from PIL import Image

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import CAMVID_NAMES, CITYSCAPES_NAMES, Classes
from nightseg.data.masks import write_mask
from nightseg.nn.representations import representation
from nightseg.predict import invariant

# CamVid's index for each of the 20 classes, and the train id of each of CamVid's.
INTO_CAMVID = np.array([3, 4, 1, 1, 7, 2, 6, 6, 5, 5, 0, 9, 10, 8, 8, 8, 8, 10, 10, 255], np.uint8)
TRAIN_IDS = np.array([10, 2, 5, 0, 1, 8, 7, 4, 13, 11, 12])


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
        tags, results = zip(*model.predict_tagged(enumerate(pictures)), strict=True)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert tags == tuple(range(7))
    for picture, result in zip(pictures, results, strict=True):
        assert (result.mask == model.segment(picture).mask).mean() > 0.999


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
    assert files(tmp_path / "in/out/masks").keys() == files(tmp_path / "in/out/overlays").keys() == set(names)
    for name, size in zip(names, sizes.values(), strict=True):
        mask = Image.open(tmp_path / "in/out/masks" / name)
        assert (mask.mode, mask.size[::-1]) == ("P", size)


def test_two_inputs_with_the_same_names_stay_apart(model, day, night, tmp_path):
    assert nightseg.segment([day / "images", night / "images", day / "images"], model, tmp_path) == 12
    assert len(files(tmp_path / "masks")) == 12


def test_cityscapes_ids_and_submission_layouts(model, day, tmp_path):
    picture = day / "images/0.png"
    result = model.segment(picture)
    for format in ("cityscapes", "dark-zurich", "acdc"):
        nightseg.segment(picture, model, tmp_path / format, format=format, overlays=False)
    ids = np.array([23, 11, 17, 7, 8, 21, 20, 13, 26, 24, 25])
    np.testing.assert_array_equal(opened(tmp_path / "cityscapes/masks/0.png"), ids[result.mask])
    for tree in ("acdc/labelTrainIds", "dark-zurich/labelTrainIds", "dark-zurich/labelTrainIds_invalid"):
        np.testing.assert_array_equal(opened(tmp_path / tree / "0.png"), TRAIN_IDS[result.mask])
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


@pytest.mark.parametrize("name", ["comp", "dlinv", "W", "dichromatic", "log-rgb"])
def test_an_invariant_drawn_in_strips_is_the_whole_pictures(name, monkeypatch):
    layer, pixels = representation(name), noise(45, 40)
    with torch.no_grad():
        planes = layer.planes(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).squeeze(2)
    monkeypatch.setattr(invariant, "_PIXELS_IN_STRIP", 400)
    expected = np.interp(planes.numpy(), layer.display_range, (0, 255))
    np.testing.assert_allclose(invariant.draw(layer, pixels), expected, atol=0.51)


@pytest.mark.parametrize("name", ["comp", "dlinv"])
def test_a_large_invariant_picture_is_never_held_as_floats(name, monkeypatch):
    layer, pixels = representation(name), noise(600, 200)
    monkeypatch.setattr(invariant, "_PIXELS_IN_STRIP", 4000)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        invariant.draw(layer, pixels)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < pixels.nbytes


def test_transparent_pixels_get_no_class(tmp_path):
    nightseg.segment(MEDIA / "fisheye.png", TOY, tmp_path, confidence=True)
    transparent = opened(MEDIA / "fisheye.png")[..., 3] == 0
    assert transparent.mean() == pytest.approx(0.213, abs=0.001)
    np.testing.assert_array_equal(opened(tmp_path / "masks/fisheye.png") == 255, transparent)
    np.testing.assert_array_equal(opened(tmp_path / "confidence/fisheye.png") == 0, transparent)
    np.testing.assert_array_equal(nightseg.load(TOY).segment(MEDIA / "fisheye.png").mask == 255, transparent)


@pytest.fixture(scope="module")
def bonnet_model(day, tmp_path_factory):
    """Cityscapes' classes and `ego vehicle`, which it has learnt for the bottom of the road."""
    data = shutil.copytree(day, tmp_path_factory.mktemp("bonnet") / "data")
    write(data / "classes.txt", "\n".join([*CITYSCAPES_NAMES, "ego vehicle"]))
    for index in range(6):
        mask, picture = TRAIN_IDS[opened(data / f"masks/{index}.png")], opened(data / f"images/{index}.png")
        mask[70:], picture[70:] = 19, (250, 0, 250)
        save(data / f"masks/{index}.png", mask.astype(np.uint8))
        save(data / f"images/{index}.png", picture)
    return nightseg.train(data, data.with_name("run"), settings=TINY, steps=40, report=False), data


def test_benchmark_formats_give_the_bonnet_one_of_the_19_classes(bonnet_model, tmp_path):
    official = pytest.importorskip("cityscapesscripts.helpers.labels")
    model, data = bonnet_model
    picture = data / "images/0.png"
    own = model.segment(picture).mask
    assert (own[80:] == 19).mean() > 0.5
    for format in ("cityscapes", "dark-zurich", "acdc"):
        nightseg.segment(picture, model, tmp_path / format, format=format, overlays=False)
    train_ids = opened(tmp_path / "acdc/labelTrainIds/0.png")
    assert train_ids.max() < 19
    assert (train_ids == own)[own != 19].mean() > 0.99
    np.testing.assert_array_equal(opened(tmp_path / "dark-zurich/labelTrainIds_invalid/0.png"), train_ids)
    ids = np.array([official.trainId2label[index].id for index in range(19)])
    np.testing.assert_array_equal(opened(tmp_path / "cityscapes/masks/0.png"), ids[train_ids])


@pytest.mark.parametrize("format", ["indices", "cityscapes", "acdc"])
def test_a_20_class_models_masks_are_scored_against_19_classes_and_camvids(format, bonnet_model, tmp_path):
    model, data = bonnet_model
    nightseg.segment(data / "images", model, tmp_path / "out", format=format, overlays=False)
    for names, table in ((CITYSCAPES_NAMES, np.array([*range(19), 255], np.uint8)), (CAMVID_NAMES, INTO_CAMVID)):
        labelled = shutil.copytree(data, tmp_path / str(len(names)))
        write(labelled / "classes.txt", "\n".join(names))
        for index in range(6):  # the model's own answers are the labels, so all that it says must count as right
            save(labelled / f"masks/{index}.png", table[model.segment(data / f"images/{index}.png").mask])
        (score,) = nightseg.evaluate(labelled, predictions=tmp_path / "out")
        assert (len(score.iou), score.miou) == (len(names), pytest.approx(100, abs=0.1))


def test_each_of_20_classes_in_a_mask_counts_as_its_camvid_class(tmp_path):
    write(tmp_path / "data/classes.txt", "\n".join(CAMVID_NAMES))
    save(tmp_path / "data/images/a.png", noise(1, 20))
    save(tmp_path / "data/masks/a.png", INTO_CAMVID[None])
    (tmp_path / "predicted").mkdir()
    classes = Classes.named([*CITYSCAPES_NAMES, "ego vehicle"])
    write_mask(tmp_path / "predicted/a.png", np.arange(20, dtype=np.uint8)[None], classes)
    (score,) = nightseg.evaluate(tmp_path / "data", predictions=tmp_path / "predicted")
    assert (score.miou, score.divisor) == (100, 11)


def test_segment_merges_classes(bonnet_model, tmp_path, cli):
    model, data = bonnet_model
    assert cli("segment", data / "images/0.png", "--model", model.name, "--out", tmp_path).status == 0
    assert opened(tmp_path / "masks/0.png").max() == 19
    nightseg.segment(data / "images/0.png", model, tmp_path, classes="categories")
    assert opened(tmp_path / "masks/0.png").max() < 7
