import json

import numpy as np
import pytest
from helpers import ROOT, noise, opened, save, write

import nightseg
from nightseg import NightsegError
from nightseg.data.class_groups import match_grouped, read_class_groups
from nightseg.data.classes import CAMVID, CAMVID_NAMES, CITYSCAPES_NAMES, Classes

FIXTURES = ROOT / "tests/fixtures/format-1"
TWENTY = (*CITYSCAPES_NAMES, "ego vehicle")
CATEGORIES = ["flat", "construction", "object", "nature", "sky", "human", "vehicle"]


def grouped(classes, known=TWENTY):
    merged, members = read_class_groups(classes).assign(Classes.named(known), "the model")
    return {name: [known[index] for index in group] for name, group in zip(merged.names, members, strict=True)}


def test_built_in_lists_drop_the_ego_vehicle():
    assert grouped("cityscapes") == {name: [name] for name in CITYSCAPES_NAMES}
    assert list(grouped("camvid").items()) == [
        ("sky", ["sky"]),
        ("building", ["building", "wall"]),
        ("pole", ["pole"]),
        ("road", ["road"]),
        ("pavement", ["sidewalk"]),
        ("tree", ["vegetation", "terrain"]),
        ("sign", ["traffic light", "traffic sign"]),
        ("fence", ["fence"]),
        ("car", ["car", "truck", "bus", "train"]),
        ("pedestrian", ["person"]),
        ("bicyclist", ["rider", "motorcycle", "bicycle"]),
    ]
    assert read_class_groups("camvid").assign(Classes.named(TWENTY), "")[0] == CAMVID


def test_categories_are_those_of_cityscapes_scripts():
    official, expected = pytest.importorskip("cityscapesscripts.helpers.labels"), {}
    for name in CITYSCAPES_NAMES:
        expected.setdefault(official.name2label[name].category, []).append(name)
    assert list(grouped("categories").items()) == list(expected.items())


def test_a_data_sets_own_copy_of_a_built_in_list_merges_like_it(tmp_path):
    found = grouped(write(tmp_path / "classes.txt", "\n".join(name.title() for name in reversed(CAMVID_NAMES))))
    assert list(found.items()) == [(name.title(), held) for name, held in reversed(grouped("camvid").items())]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Road\nvehicle\npedestrian"),
        ("a.yaml", "[Road, vehicle, pedestrian]"),
        ("a.yaml", "Road:\nvehicle: [car, Truck, bus, train, motorbike, bicycle]\npedestrian: person"),
        ("a.yml", "Road: road\nvehicle: car, truck, bus, train, motorcycle, bike\npedestrian:"),
    ],
)
def test_what_a_users_list_leaves_out_becomes_other(name, text, tmp_path):
    expected = {"Road": ["road"], "vehicle": list(TWENTY[13:19]), "pedestrian": ["person"]}
    expected["other"] = [*TWENTY[1:11], "rider", "ego vehicle"]
    assert list(grouped(write(tmp_path / name, text)).items()) == list(expected.items())


def test_a_list_may_name_the_rest_and_a_class_keeps_its_namesake():
    assert grouped({"background": None, "car": ["bus"]}, ("road", "car", "bus", "sky")) == {
        "background": ["road", "sky"],
        "car": ["car", "bus"],
    }


@pytest.mark.parametrize(
    ("classes", "reason"),
    [
        ("camvd", "Did you mean 'camvid'"),
        (["raod", "car"], "Did you mean 'road'"),
        ({"heavy": ["truck", "buss"]}, "Did you mean 'bus'"),
        ({"truck": "car", "bus": "car"}, "gives 'car' to both"),
        ({"a": [["car"]]}, "must list class names"),
        ([], "0 classes"),
    ],
)
def test_lists_that_would_mislabel_are_refused(classes, reason):
    with pytest.raises(NightsegError, match=reason):
        grouped(classes)


def test_a_built_in_list_never_turns_background_into_cars():
    with pytest.raises(NightsegError, match="no place for the classes background"):
        grouped("cityscapes", ("background", "car", "person"))


@pytest.mark.parametrize("file", ["model.safetensors", "model.onnx"])
def test_a_model_sums_probabilities(file):
    import torch

    pixels = opened(FIXTURES / "data/day/images/0.png")
    plain = nightseg.load(FIXTURES / "model.safetensors", device="cpu", float32=True)
    chances = torch.from_numpy(plain.segment(pixels).logits)[None].softmax(1)
    sums = torch.stack([chances[:, held].sum(1) for held in ([3, 4], [1, 7], [2, 6], [5], [0], [9, 10], [8])], 1)
    logs = torch.nn.functional.interpolate(sums.log(), pixels.shape[:2], mode="bilinear")[0]
    model = nightseg.load(FIXTURES / file, device="cpu", float32=True)
    merged = model.with_classes("categories")
    result = merged.segment(pixels)
    assert (merged.classes, model.classes) == (CATEGORIES, list(CAMVID_NAMES))
    assert (result.mask == logs.argmax(0).numpy()).mean() > 0.999
    np.testing.assert_allclose(result.confidence, logs.softmax(0).amax(0), atol=1e-3)
    twice = nightseg.load(model, classes="cityscapes").with_classes("categories")
    assert (twice.segment(pixels).mask == result.mask).mean() > 0.999
    with pytest.raises(NightsegError, match="merged classes"):
        nightseg.export(merged, "never-written.onnx")


def test_evaluate_merges_labels_and_predicted_masks(tmp_path):
    write(tmp_path / "data/classes.txt", "road\nsidewalk\ncar\nbus\nego vehicle\nk5")
    save(tmp_path / "data/images/0.png", noise(1, 8))
    save(tmp_path / "data/masks/0.png", np.array([[0, 1, 1, 2, 3, 3, 4, 5]], np.uint8))
    save(tmp_path / "predicted/0.png", np.array([[1, 0, 2, 3, 2, 4, 0, 0]], np.uint8))

    def iou(classes, **options):
        return nightseg.evaluate(tmp_path / "data", predictions=tmp_path / "predicted", classes=classes, **options)[
            0
        ].iou

    assert iou("categories") == pytest.approx({"flat": 50, "vehicle": 50, "k5": None})
    assert iou("categories", class_map={"k5": "road"}) == pytest.approx({"flat": 75, "vehicle": 50})
    assert iou({"ground": ["road", "sidewalk"]}) == pytest.approx({"ground": 40})
    assert iou({"ground": ["road", "sidewalk"], "other": None}) == pytest.approx({"ground": 40, "other": 50})


@pytest.mark.parametrize(("classes", "data"), [("cityscapes", CAMVID_NAMES), ("camvid", TWENTY)])
def test_cityscapes_and_camvid_still_meet_in_eleven_classes(classes, data):
    groups = read_class_groups(classes)
    match = match_grouped(groups.classes.names, data, {"fence": None}, groups)
    assert (set(match.names), match.unscored) == (set(CAMVID_NAMES) - {"fence"}, ())
    finer_side = match.truth if data == TWENTY else match.predicted
    assert match.names[finer_side[TWENTY.index("bus")]] == "car"


@pytest.mark.parametrize(
    ("finer", "scored", "predictions"),
    [(["car", "bus"], "vehicle", ["vehicle"]), (["car", "person"], "mover", ["human", "vehicle"])],
)
def test_a_label_that_covers_several_classes_follows_them(finer, scored, predictions):
    match = match_grouped(CATEGORIES, ["road", "mover"], {"mover": finer}, read_class_groups("categories"))
    assert [match.names[index] for index in match.truth] == ["flat", scored]
    assert [name for name, at in zip(CATEGORIES, match.predicted, strict=True) if at == match.truth[1]] == predictions


def test_both_commands_take_classes(tmp_path, cli):
    data, flags = FIXTURES / "data/day", ("--model", FIXTURES / "model.safetensors", "--classes", "categories")
    assert cli("segment", data / "images", *flags, "--out", tmp_path / "out").status == 0
    outcome = cli("evaluate", data, *flags, "--predictions", tmp_path / "out/masks", "--json", tmp_path / "s.json")
    assert (outcome.status, outcome.err) == (0, "")
    of_model, of_masks = json.loads((tmp_path / "s.json").read_text())
    assert list(of_model["iou"]) == CATEGORIES
    assert of_model["miou"] == pytest.approx(of_masks["miou"], abs=0.1)
    assert of_model["iou"]["flat"] > 80
