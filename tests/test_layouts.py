import json

import numpy as np
import pytest
from helpers import noise, save, write

import nightseg
from nightseg import NightsegError
from nightseg.data.layouts import open_dataset, own_validation


def stripes(*values):
    """A 12×16 mask of four upright stripes."""
    return np.repeat(np.array([values], np.uint8), 4, 1).repeat(12, 0)


def read(data, purpose="val"):
    """The class at each stripe of a data set's only frame."""
    dataset = open_dataset(data, purpose)
    assert (len(dataset), dataset.faults) == (1, [])
    return [None if index == 255 else dataset.classes.names[index] for index in dataset.load(0)[1][6, 2::4]]


IDS, TRAIN_IDS = stripes(7, 8, 26, 0), stripes(0, 1, 13, 255)


@pytest.mark.parametrize(
    ("picture", "mask", "stored", "layout"),
    [
        (
            "leftImg8bit/val/ulm/ulm_0_1_leftImg8bit.png",
            "gtFine/val/ulm/ulm_0_1_gtFine_labelIds.png",
            IDS,
            "Cityscapes (labelIds)",
        ),
        (
            "leftImg8bit/val/ulm_0_1_leftImg8bit.png",
            "gtFine/val/ulm_0_1_gtFine_labelTrainIds.png",
            TRAIN_IDS,
            "Cityscapes (labelTrainIds)",
        ),
        (
            "N/leftImg8bit/test/night/0_frame_1_leftImg8bit.png",
            "N/gtCoarse_daytime_trainvaltest/test/night/0_frame_1_gtCoarse_labelIds.png",
            IDS,
            "Nighttime Driving (labelIds)",
        ),
        (
            "rgb_anon/val/night/G/G_frame_1_rgb_anon.png",
            "gt/val/night/G/G_frame_1_gt_labelIds.png",
            IDS,
            "Dark Zurich (labelIds)",
        ),
        (
            "rgb_anon_trainvaltest/rgb_anon/night/val/G/G_frame_1_rgb_anon.png",
            "gt_trainval/gt/night/val/G/G_frame_1_gt_labelIds.png",
            IDS,
            "ACDC (labelIds)",
        ),
        (
            "NightCity-images/NightCity-images/images/val/a.png",
            "NightCity-label/label/val/a_labelIds.png",
            IDS,
            "NightCity (labelIds)",
        ),
        ("bdd100k/images/10k/val/a.jpg", "bdd100k/labels/sem_seg/masks/val/a.png", TRAIN_IDS, "BDD100K (train ids)"),
        ("seg/images/val/a.jpg", "seg/labels/val/a_train_id.png", TRAIN_IDS, "BDD100K (train ids)"),
    ],
)
def test_the_cityscapes_family(picture, mask, stored, layout, tmp_path):
    save(tmp_path / picture, noise())
    save(tmp_path / mask, stored)
    assert read(tmp_path) == ["road", "sidewalk", "car", None]
    assert open_dataset(tmp_path).layout == layout


def test_file_names_decide_what_7_and_8_mean_and_splits_are_kept_apart(tmp_path):
    for split, kind in (("train", "labelTrainIds"), ("val", "labelIds")):
        save(tmp_path / f"leftImg8bit/{split}/a/a_leftImg8bit.png", noise())
        save(tmp_path / f"gtFine/{split}/a/a_gtFine_{kind}.png", stripes(7, 8, 7, 8))
        save(tmp_path / f"gtFine/{split}/a/a_gtFine_color.png", noise())
    assert read(tmp_path, "train")[:2] == read(f"{tmp_path}:train")[:2] == ["traffic sign", "vegetation"]
    assert read(tmp_path)[:2] == ["road", "sidewalk"]
    assert own_validation(tmp_path).split == "val"
    with pytest.raises(NightsegError, match="Did you mean 'val'"):
        open_dataset(f"{tmp_path}:vall")


def test_camvid_in_both_forms(tmp_path):
    save(tmp_path / "indices/CamVid/test/a.png", noise())
    save(tmp_path / "indices/CamVid/testannot/a.png", stripes(0, 3, 8, 11))
    save(tmp_path / "colours/701_StillsRaw_full/Seq05VD_f00000.png", noise())
    save(
        tmp_path / "colours/LabeledApproved_full/Seq05VD_f00000_L.png",
        stripes((128, 128, 128), (128, 0, 192), (192, 128, 192), (0, 0, 0)),
    )
    assert read(tmp_path / "indices") == read(f"{tmp_path / 'colours'}:test") == ["sky", "road", "car", None]


@pytest.mark.parametrize("pattern", ["{part}/{split}", "{split}/{part}"])
def test_plain_with_splits(pattern, tmp_path):
    write(tmp_path / "classes.txt", "a\nb\nc")
    for split, value in (("train", 1), ("val", 2)):
        save(tmp_path / pattern.format(part="images", split=split) / "x.1.JPG", noise())
        save(tmp_path / pattern.format(part="masks", split=split) / "X.1.png", stripes(0, value, 0, 255))
        write(tmp_path / pattern.format(part="images", split=split) / "._x.1.JPG", "resource fork")
    assert (read(tmp_path, "train")[1], read(tmp_path)[1]) == ("b", "c")


def test_ultralytics(tmp_path):
    save(tmp_path / "set/images/val/a.jpg", noise())
    save(tmp_path / "set/labels/val/a.png", stripes(7, 9, 0, 255))
    text = "\ufeffpath: ../set\r\ntrain: images/train\r\nval: images/val\r\n"
    text += "masks_dir: labels\r\nnames:\r\n  0: road\r\n  1: car\r\n"
    config = write(
        tmp_path / "config/data.yaml", text + "label_mapping: {7: 0, 9: 1, 0: ignore_label, -1: ignore_label}"
    )
    assert read(config) == read(config.parent) == ["road", "car", None, None]


def test_cvat_masks_and_pascal_voc(tmp_path):
    for root in (tmp_path / "cvat", tmp_path / "voc"):
        save(root / "JPEGImages/day 1/a.jpg", noise())
        save(root / "JPEGImages/unlisted.jpg", noise())
        save(root / "SegmentationObject/day 1/a.png", noise())
        write(root / "ImageSets/Segmentation/default.txt", "day 1/a\r\n")
    write(
        tmp_path / "cvat/labelmap.txt",
        "# label:color_rgb:parts:actions\ncar:250,50,83::\nbackground:0,0,0::\nsign: stop:9,9,9::\n",
    )
    save(tmp_path / "cvat/SegmentationClass/day 1/a.png", stripes((0, 0, 0), (250, 50, 83), (9, 9, 9), (224, 224, 192)))
    save(tmp_path / "voc/SegmentationClass/day 1/a.png", stripes(0, 7, 15, 255))
    assert read(tmp_path / "cvat") == ["background", "car", "sign: stop", None]
    save(tmp_path / "cvat/SegmentationClass/day 1/a.png", stripes(0, 0, 9, 0))  # as a PNG optimiser leaves it
    assert read(tmp_path / "cvat") == ["background", "background", "sign: stop", "background"]
    assert read(tmp_path / "voc") == ["background", "car", "person", None]


def test_roboflow(tmp_path):
    for split, value in (("train", 1), ("valid", 2)):
        write(tmp_path / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, road\n2, parked car\n")
        save(tmp_path / split / "a_jpg.rf.12ab.jpg", noise())
        save(tmp_path / split / "a_jpg.rf.12ab_mask.png", stripes(0, value, 0, 0))
    assert (read(tmp_path, "train")[1], read(tmp_path)[1]) == ("road", "parked car")


@pytest.mark.parametrize(
    ("listing", "picture"),
    [
        ("annotations/instances_default.json", "images/a.jpg"),
        ("valid/_annotations.coco.json", "valid/a.jpg"),
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
    ],
)
def test_coco(listing, picture, tmp_path):
    from pycocotools import mask as rle

    packed = rle.encode(np.asfortranarray(stripes(0, 0, 0, 1)))
    shapes = [
        (3, [[4, 0, 8, 0, 8, 12, 4, 12]]),
        (17, {"size": [12, 16], "counts": [96, 48, 48]}),
        (3, packed | {"counts": packed["counts"].decode()}),
    ]
    content = {
        "categories": [
            {"id": 0, "name": "project", "supercategory": "none"},
            {"id": 17, "name": "car", "supercategory": "project"},
            {"id": 3, "name": "road", "supercategory": "project"},
        ],
        "images": [{"id": 5, "file_name": "a.jpg", "height": 12, "width": 16}],
        "annotations": [
            {"image_id": 5, "category_id": category, "segmentation": shape, "iscrowd": 1} for category, shape in shapes
        ],
    }
    write(tmp_path / listing, json.dumps(content))
    save(tmp_path / picture, noise())
    assert read(tmp_path) == ["background", "road", "car", "road"]
    assert open_dataset(tmp_path).classes.names == ("background", "road", "car")


def test_labelme(tmp_path):
    shapes = [
        {"label": "road", "points": [[4, 0], [15, 0], [15, 11], [4, 11]], "shape_type": "polygon"},
        {"label": "car", "points": [[11.5, 11], [8, 0]], "shape_type": "rectangle"},
        {"label": "__ignore__", "points": [[14, 6], [15, 6]], "shape_type": "circle"},
    ]
    write(
        tmp_path / "json/a.json",
        json.dumps({"shapes": shapes, "imagePath": "..\\pictures\\a.jpg", "imageHeight": 12, "imageWidth": 16}),
    )
    save(tmp_path / "pictures/a.jpg", noise())
    assert read(tmp_path) == ["background", "road", "car", None]


def test_image_folders_and_codans_label_order(tmp_path):
    order = ["Bicycle", "Car", "Motorbike", "Bus", "Boat", "Cat", "Dog", "Bottle", "Cup", "Chair"]
    for name in order:
        for split in ("train", "test_night"):
            save(tmp_path / "data" / split / name / "a.JPEG", noise())
    dataset = open_dataset(tmp_path)
    assert (dataset.layout, dataset.split) == ("CODaN", "test_night")
    assert [(frame.picture.parent.name, frame.label) for frame in dataset.frames] == [
        (name, index) for index, name in enumerate(order)
    ]


def test_folders_that_are_no_data_set_say_what_one_looks_like(tmp_path):
    save(tmp_path / "images/a.png", noise())
    save(tmp_path / "labels/a.png", IDS)
    for path, reason in (
        (tmp_path, "images/, masks/"),
        (tmp_path / "images", "known layout"),
        (tmp_path / "images/a.png", "known layout"),
        (tmp_path / "gone", "does not exist"),
    ):
        with pytest.raises(NightsegError, match=reason):
            open_dataset(path)


def test_real_colour_masks_and_aloi(real_data):
    (comma,), (aloi,) = nightseg.check(real_data / "comma10k"), nightseg.check(real_data / "aloi")
    assert (len(comma.dataset), comma.faults, comma.pixels.sum()) == (11, [], 11 * 1164 * 874)
    assert (aloi.dataset.classes.names, aloi.pixels.sum(0).tolist()) == (("7", "71", "120", "881", "981"), [2] * 5)
