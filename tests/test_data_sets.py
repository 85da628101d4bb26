"""Data sets as they are downloaded and as labelling tools export them. Each fixture is a drawn scene."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, TINY_FLAGS, noise, opened, save, write
from PIL import Image

import nightseg
from nightseg import NightsegError
from nightseg.data.layouts import open_dataset, own_validation

CASES = ROOT / "tests/fixtures/data-sets"
SCENE = {"sky": 50, "road": 43.75, "car": 6.25}
SHAPES = {"background": 50, "road": 43.75, "car": 6.25}
THIRDS = dict.fromkeys(SCENE, 33.33)
CVAT = dict.fromkeys(SHAPES, 33.33)


def shares(survey):
    totals = survey.pixels.sum(0)
    pairs = zip(survey.dataset.classes.names, (100 * totals / totals.sum()).round(2).tolist(), strict=True)
    return {name.lower(): share for name, share in pairs if share}


def only(data):
    (survey,) = nightseg.check(data)
    return survey


@pytest.fixture
def copy(tmp_path):
    return lambda case: shutil.copytree(CASES / case, tmp_path / "set")


@pytest.mark.parametrize(
    ("case", "frames", "expected"),
    [
        ("kitti", {"training": 4}, SCENE),
        ("kitti/training", {"": 4}, SCENE),
        ("labelme-voc", {"": 4}, SHAPES),
        ("coco-covered", {"": 4}, SHAPES),
        ("ignore-line", {"": 4}, {"sky": 33.33, "road": 58.33, "car": 8.33}),
        ("label-ids", {"": 3}, {"road": 87.5, "car": 12.5}),
        ("red-channel", {"": 4}, SCENE),
        ("two-colours", {"": 4}, SCENE),
        ("yolo-polygons", {"train": 3, "val": 3}, SHAPES),
        ("label-studio", {"": 2}, SHAPES),
        ("gta5", {"": 2}, SCENE),
        ("mapillary", {"training": 3, "validation": 3}, SCENE),
        ("bdd-2zips", {"train": 1, "val": 1}, THIRDS),
        ("bdd-portrait", {"val": 2}, THIRDS),
        ("acdc-ref:night/val_ref", {"night/val_ref": 1}, THIRDS),
        ("acdc-ref:train_ref", {"train_ref": 2}, THIRDS),
        ("acdc-ref:val", {"val": 2}, THIRDS),
        ("cvat-empty-frame", {"default": 1}, CVAT),
        ("cvat-camvid", {"train": 1}, CVAT),
        ("cvat-cityscapes", {"default": 1}, CVAT),
        ("cityscapes-demovideo", {"train": 1, "val": 1}, THIRDS),
    ],
)
def test_the_scene_is_read(case, frames, expected):
    surveys = nightseg.check(CASES / case)
    assert {survey.dataset.split: len(survey.dataset) for survey in surveys} == frames
    assert [(survey.faults, shares(survey)) for survey in surveys] == [([], expected)] * len(frames)


def test_cvats_classes_are_where_its_list_says():
    for case in ("cvat-camvid", "cvat-cityscapes"):
        assert open_dataset(CASES / case).classes.names == ("background", "car", "road")
    dataset = open_dataset(CASES / "cvat-camvid")
    is_car = (opened(CASES / "cvat-camvid/trainannot/a.png") == (250, 50, 83)).all(2)
    np.testing.assert_array_equal(dataset.load(0)[1] == 1, is_car)


@pytest.mark.parametrize(
    ("case", "name"), [("gta5", "00001.png is 98×64"), ("bdd-portrait", "80a9e37d"), ("cvat-empty-frame", "b.jpg")]
)
def test_a_frame_that_is_left_out_is_named(case, name):
    (note,) = open_dataset(CASES / case).notes
    assert name in note and "left out" in note


def test_evaluate_and_train_go_on_without_a_frame_of_another_shape(tmp_path, cli):
    data = CASES / "bdd-portrait"
    trained = cli("train", data, "--out", tmp_path / "run", "--steps", 1, *TINY_FLAGS)
    scored = cli("evaluate", data, "--predictions", data / "labels/sem_seg/masks/val")
    assert (trained.status, scored.status) == (0, 0)
    assert "80a9e37d" in trained.err and "80a9e37d" in scored.err and "100.0" in scored.out


def test_masks_that_are_mostly_of_another_size_are_faults(copy):
    folder = copy("gta5")
    shutil.copy(folder / "labels/00001.png", folder / "labels/00002.png")
    assert [("98×64" in fault) for fault in only(folder).faults] == [True, True]


@pytest.mark.parametrize(("case", "reason"), [("coco-null", "null"), ("coco-short", "do not add up")])
def test_a_damaged_shape_names_its_picture(case, reason):
    (fault,) = only(CASES / case).faults
    assert "'0.jpg'" in fault and reason in fault


def test_the_picture_inside_a_labelme_file():
    picture, mask = open_dataset(CASES / "labelme-embedded").load(0)
    assert picture.shape == (36, 64, 3)
    assert (mask[14, 60], mask[16, 60], mask[33, 62], mask[33, 5]) == (0, 1, 1, 0)


@pytest.mark.parametrize("case", ["kitti", "gta5", "mapillary", "yolo-polygons", "bdd-2zips", "cityscapes-demovideo"])
def test_a_class_list_that_a_layout_contradicts_is_a_fault(case, copy):
    folder = copy(case)
    write(folder / "classes.txt", "grass\nwater\nsand")
    assert "classes.txt lists 3 classes (grass, water, sand)" in open_dataset(folder, "train").faults[0]


def test_a_class_list_wins_where_it_can(copy, tmp_path):
    folder = copy("kitti")
    write(folder / "classes.txt", "7 street\n23 air\n26 vehicle")
    assert shares(only(folder)) == {"air": 50, "street": 43.75, "vehicle": 6.25}
    folder = shutil.copytree(CASES / "coco-covered", tmp_path / "coco")
    write(folder / "classes.txt", "car\nbus\nroad")
    assert open_dataset(folder).classes.names == ("background", "car", "bus", "road")
    assert shares(only(folder)) == SHAPES
    write(folder / "class_names.txt", "road\ncar")
    with pytest.raises(NightsegError, match="list different classes"):
        open_dataset(folder)


def test_borrowed_layouts_get_no_classes_by_guess(copy, tmp_path):
    (copy("labelme-voc") / "class_names.txt").unlink()
    save(tmp_path / "unet/imgs/a.png", noise())
    save(tmp_path / "unet/masks/a.png", noise()[..., 0] % 2)
    for folder in ("set", "unet"):
        with pytest.raises(NightsegError, match=r"no classes\.txt"):
            open_dataset(tmp_path / folder)


def test_label_ids_under_another_list_are_named_and_the_advice_reads_them(copy):
    folder = copy("label-ids")
    write(folder / "classes.txt", "\n".join("abcdefghij"))
    assert "look like Cityscapes label ids" in only(folder).faults[0]
    write(folder / "classes.txt", "7 road\n26 car\n0 ignore")
    assert shares(only(folder)) == {"road": 87.5, "car": 12.5}


def test_one_class_is_blamed_on_the_list(copy):
    folder = copy("red-channel")
    write(folder / "classes.txt", "sky road car")
    with pytest.raises(NightsegError, match="has only one class, 'sky road car'"):
        open_dataset(folder)


def test_labels_is_a_folder_of_masks_if_there_is_a_class_list(copy):
    folder = copy("red-channel")
    (folder / "masks").rename(folder / "labels")
    assert shares(only(folder)) == SCENE
    (folder / "classes.txt").unlink()
    with pytest.raises(NightsegError, match=r"4 \.png files in labels/\. A class list is missing"):
        open_dataset(folder)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("camera/{}.jpg", "truth/{}.png"),
        ("train/left/{}.png", "train/painted/{}_x.png"),
        ("drive{}/a.jpg", "drive{}/a_x.png"),
        ("day/{}.jpg", "night/sub/{}.png"),
    ],
)
@pytest.mark.parametrize("kind", ["semantic", "semantic_rgb", "instance"])
def test_no_tree_of_pictures_and_masks_is_taken_for_classes(picture, mask, kind, tmp_path):
    for index in range(3):
        save(tmp_path / picture.format(index), noise(64, 96))
        save(tmp_path / mask.format(index), Image.open(CASES / f"kitti/training/{kind}/000000_10.png"))
    with pytest.raises(NightsegError, match=r"not a data set in a known layout\. It holds"):
        open_dataset(tmp_path, "train")


def test_plain_drawings_with_soft_edges_are_still_classes(tmp_path):
    for name, levels in (("thin", 2), ("shaded", 28)):
        digit = np.zeros((28, 28), np.uint8)
        digit[:, 12:16], digit[:levels, 11], digit[:levels, 16] = 255, np.arange(levels) + 1, np.arange(levels) + 99
        digit[levels:, [11, 16]] = 80
        save(tmp_path / name / "0.png", digit)
    assert open_dataset(tmp_path).classes.names == ("shaded", "thin")


def test_pictures_with_label_files_are_not_taken_for_classes(tmp_path):
    for name in ("day", "night"):
        save(tmp_path / name / "a.jpg", noise())
        write(tmp_path / name / "a.xml", "<annotation/>")
    with pytest.raises(NightsegError, match="XML are not read"):
        open_dataset(tmp_path)


def test_archives_that_unpacked_into_folders_of_their_own(copy, tmp_path):
    folder = copy("bdd-2zips")
    for name, archive in (("10k", "bdd100k_images_10k"), ("labels", "bdd100k_seg_maps")):
        shutil.move(folder / name, folder / archive / name)
    assert [shares(survey) for survey in nightseg.check(folder)] == [THIRDS] * 2
    folder = shutil.copytree(CASES / "acdc-ref", tmp_path / "acdc")
    shutil.move(folder / "gt/night/val_ref", folder / "gt_trainval_ref/gt/night/val_ref")
    save(folder / "rgb_anon/night/val_ref/G/unlabelled_rgb_ref_anon.png", noise())
    assert {(len(survey.dataset) > 0, *survey.faults) for survey in nightseg.check(folder)} == {(True,)}


def test_mapillary_ignores_what_it_does_not_evaluate(copy):
    config = copy("mapillary") / "config_v1.2.json"
    write(config, config.read_text().replace("true", "false", 1))
    assert shares(only(f"{config.parent}:training")) == {"road": 87.5, "car": 12.5}
    assert own_validation(f"{config.parent}:training").split == "validation"


@pytest.mark.parametrize("form", ["list", "roboflow", "no yaml"])
def test_yolo_as_other_tools_export_it(form, copy):
    folder = copy("yolo-polygons")
    if form == "list":
        write(folder / "train.txt", "data/images/train/f0.jpg\n./images/train/f1.jpg\n")
        write(folder / "data.yaml", "names: {0: road, 1: car}\npath: .\ntrain: train.txt")
    elif form == "roboflow":
        for part in ("images", "labels"):
            shutil.move(folder / part / "train", folder / "train" / part)
        write(folder / "data.yaml", "train: ../train/images\nnc: 2\nnames: ['road', 'car']")
    else:
        (folder / "data.yaml").unlink()
        write(folder / "classes.txt", "road\ncar")
    assert shares(only(f"{folder}:train")) == SHAPES


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1 0.5 0.5 0.2 0.2", "a box without an outline on line 1"),
        ("2 0 0 1 0 1 1", "the class 2 on line 1"),
        ("0 0 0 96 0 96 64", "not shares"),
        ("0 0 0 1 nan 1 1", "not shares"),
        ("0 0,5 0 1 0 1 1", "other than numbers"),
        ("0 0 0 1 0 1 1\n" * 10_001, "limit of 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_yolo_line_is_named(line, reason, copy):
    folder = copy("yolo-polygons")
    write(folder / "labels/val/f1.txt", line)
    (fault,) = only(f"{folder}:val").faults
    assert "f1.txt" in fault and reason in fault


def brush(opacity):
    """Label Studio's bit stream: a header, then one run of four equal bytes for each pixel, the last as literals."""
    bits = f"{opacity.size * 4:032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += "".join(f"100{3:03b}{value:08b}" for value in opacity.ravel()[:-1])
    bits += f"001{3:04b}" + f"{opacity[-1, -1]:08b}" * 4
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def test_label_studios_json_alone(tmp_path):
    car = np.zeros((12, 16), np.uint8)
    car[8:, 12:], car[7, 12:] = 255, 40
    values = [
        {"brushlabels": ["car"], "rle": brush(car)},
        {"polygonlabels": ["road"], "points": [[0, 50], [100, 50], [100, 100], [0, 100]]},
        {"choices": ["night"]},
    ]
    annotations = [{"id": 1, "result": [{"value": value} for value in values]}, {"id": 2, "was_cancelled": True}]
    tasks = [
        {"id": 1, "data": {"image": "/data/upload/1/0123abcd-my%20frame.png"}, "annotations": annotations},
        {"id": 2, "data": {"image": "/data/local-files/?d=drive/skipped.png"}, "annotations": []},
    ]
    write(tmp_path / "project.json", json.dumps(tasks))
    save(tmp_path / "drive/my frame.png", noise())
    dataset, expected = open_dataset(tmp_path), np.zeros((12, 16))
    expected[6:], expected[8:, 12:] = 2, 1
    assert (dataset.classes.names, dataset.faults) == (("background", "car", "road"), [])
    assert "skipped.png has no labels" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.load(0)[1], expected)


def test_label_studio_names_what_is_missing(copy):
    folder = copy("label-studio")
    (folder / "masks/task-2-annotation-2-by-1-tag-car-1.png").unlink()
    assert "'car' region whose PNG file is missing, for 'ab12cd31-f1.jpg'" in only(folder).faults[0]
    (folder / "project-1.json").unlink()
    with pytest.raises(NightsegError, match="not the JSON export"):
        open_dataset(folder)
