"""Pre-annotations, reading them back, and picking frames."""

import json
import shutil
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from colour_model import CAR, CLASSES, COLOURS, PERSON, ROAD, SIZE, SKY, colour_model, street, table
from helpers import SAMPLE, opened, save, write
from hypothesis import given
from hypothesis import strategies as st
from media import files, write_video
from PIL import Image
from pycocotools.coco import COCO

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import Classes
from nightseg.data.layouts import open_dataset, own_validation, shapes
from nightseg.predict.outlines import trace

FORMATS = ["coco", "cvat", "labelme", "label-studio", "yolo"]


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    monkeypatch.setattr("nightseg.predict.timeline.Timeline.draw", lambda _, path, title: save(path, COLOURS))


@pytest.fixture
def picture(tmp_path):
    return save(tmp_path / "in/a.png", COLOURS[street(20)])


def read_back(folder, names=CLASSES.names):
    """Each picture's labels as the model's indices; 254 for the background."""
    (survey,) = nightseg.check(folder)
    dataset = survey.dataset
    assert not survey.faults
    indices = np.full(256, 255)
    indices[: len(dataset.classes)] = [names.index(name) if name in names else 254 for name in dataset.classes.names]
    return {
        frame.picture.relative_to(folder / "images").as_posix(): indices[dataset.load(index)[1]]
        for index, frame in enumerate(dataset.frames)
    }


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_reads_back_as_the_masks(format, tmp_path):
    names, out = ("road", "2 skies, <b>", "personne âgée", "car"), tmp_path / "in/out"
    turned, exif = Image.fromarray(np.rot90(COLOURS[street(40)])), Image.Exif()
    exif[274] = 6
    save(tmp_path / "in/one/a.jpg", turned, exif=exif, quality=100, subsampling=0)
    save(tmp_path / "in/two/one/a.png", COLOURS[street(20)])
    save(tmp_path / "in/夜 & <1>?.bmp", COLOURS[street()])
    write_video(tmp_path / "in/drive.mp4", [COLOURS[street(place)] for place in (5, 30)], "libx264rgb")
    ignore = np.zeros(SIZE, bool)
    ignore[112:], ignore[5:15, 50:90] = True, True
    model = colour_model(classes=Classes.named(names))
    for _ in range(2):  # the second time, its copies lie inside the input
        assert nightseg.segment(tmp_path / "in", model, out, format=format, ignore=ignore) == 4
    found = read_back(out, names)
    assert set(found) == {"one/a.png", "two/one/a.png", "夜 & <1>?.png", "drive/000000.png", "drive/000001.png"}
    for name, labels in found.items():
        assert (labels == opened(out / "masks" / name)).mean() > (0.999 if format == "coco" else 0.97)
        assert (labels == 254).mean() < 0.001
    assert own_validation(out) is None
    assert nightseg.evaluate(out, model)[0].miou > 85


def test_pycocotools_reads_the_masks(picture, tmp_path):
    nightseg.segment(picture, colour_model(), tmp_path / "out", format="coco")
    coco, painted = COCO(tmp_path / "out/annotations.json"), np.full(SIZE, 255)
    for annotation in coco.loadAnns(coco.getAnnIds(1)):
        inside = coco.annToMask(annotation)
        painted[inside > 0] = CLASSES.names.index(coco.cats[annotation["category_id"]]["name"])
        assert (annotation["area"], tuple(annotation["bbox"])) == (inside.sum(), cv2.boundingRect(inside.copy("C")))
    np.testing.assert_array_equal(painted, street(20))
    assert (tmp_path / "out/images" / coco.imgs[1]["file_name"]).read_bytes() == picture.read_bytes()


def polygons_as_the_tool_reads_them(format, out):
    if format == "cvat":
        (image,) = ElementTree.parse(out / "annotations.xml").iter("image")
        assert image.attrib == {"id": "0", "name": "a.png", "width": "160", "height": "120"}
        assert [label["name"] for label in json.loads((out / "cvat-labels.json").read_text())] == list(CLASSES.names)
        for shape in sorted(image, key=lambda shape: int(shape.attrib["z_order"])):
            assert (shape.tag, shape.attrib["occluded"]) == ("polygon", "0")
            yield shape.attrib["label"], [pair.split(",") for pair in shape.attrib["points"].split(";")]
    elif format == "labelme":
        content = json.loads((out / "images/a.json").read_text())
        assert (content["imagePath"], content["imageData"], content["imageWidth"]) == ("a.png", None, 160)
        yield from ((shape["label"], shape["points"]) for shape in content["shapes"])
    elif format == "label-studio":
        (task,), (image, labels) = (
            json.loads((out / "tasks.json").read_text()),
            ElementTree.parse(out / "labeling-config.xml").getroot(),
        )
        assert task["data"][image.attrib["value"][1:]] == "/data/local-files/?d=images/a.png"
        for region in task["predictions"][0]["result"]:
            assert (region["from_name"], region["to_name"]) == (labels.attrib["name"], image.attrib["name"])
            yield region["value"][region["type"]][0], np.multiply(region["value"]["points"], (1.6, 1.2))
    else:
        names = yaml.safe_load((out / "data.yaml").read_text())["names"]
        for number, *shares in map(str.split, (out / "labels/a.txt").read_text().splitlines()):
            yield names[int(number)], np.array(shares, float).reshape(-1, 2) * (160, 120)


@pytest.mark.parametrize("format", FORMATS[1:])
def test_outlines_are_few_and_simple_and_keep_their_holes(format, picture, tmp_path):
    nightseg.segment(picture, colour_model(), tmp_path / "out", format=format)
    polygons, painted = list(polygons_as_the_tool_reads_them(format, tmp_path / "out")), np.full(SIZE, 255, np.uint8)
    for label, points in polygons:
        points = np.array(points, float)
        assert (len(points) < 50, ((points >= 0) & (points <= (160.001, 120.001))).all()) == (True, True)
        alone = cv2.fillPoly(np.zeros(SIZE, np.uint8), [(16 * (points - 0.5)).round().astype(int)], 1, shift=4)
        painted[alone > 0] = CLASSES.names.index(label)
        if label == "road":  # layers keep the car in sight where the format has them
            assert alone[98, 110] == (format in ("cvat", "labelme"))
    assert sorted(label for label, _ in polygons) == ["car", "person", "road", "sky", "sky"]
    assert (painted == street(20)).mean() > 0.97


@given(index=st.integers(0, 5), width=st.sampled_from([400, 641, 2500]), cut_holes=st.booleans())
def test_outlines_cover_a_street_scene(index, width, cut_holes):
    size = (min(width * 9 // 16, 400), width)
    mask = cv2.resize(opened(SAMPLE / f"day/masks/rendered-{index}.png"), size[::-1], interpolation=0)
    drawn = [(one.value + 1, [shapes.polygon_runs(one.points, size)]) for one in trace(mask, cut_holes)]
    painted = shapes.paint_smallest_on_top([(value % 256, runs) for value, runs in drawn], size)
    assert (painted == mask + 1).mean() > 0.97


@given(height=st.integers(1, 40), width=st.integers(1, 40), seed=st.integers(0, 99), cut_holes=st.booleans())
def test_any_mask_gives_polygons_inside_its_picture(height, width, seed, cut_holes):
    mask = np.random.default_rng(seed).choice(np.uint8([0, 1, 255]), (height, width))
    polygons = trace(mask, cut_holes)
    assert polygons
    for polygon in polygons:
        assert polygon.value in mask and len(polygon.points) >= 3
        assert ((polygon.points >= 0) & (polygon.points <= (width, height))).all()


def cvat_export(*drawn, head=""):
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASSES.names)
    image = f'<image id="0" name="a.png" width="160" height="120">{"".join(drawn)}</image>'
    meta = f"<meta><job><labels>{labels}</labels></job></meta>"
    return f"<annotations>\n<version>1.1</version>{meta}{head}{image}</annotations>"


@pytest.mark.parametrize("format", FORMATS)
def test_what_cvat_sends_back_counts_before_the_pre_annotations(format, picture, tmp_path):
    out = tmp_path / "out"
    nightseg.segment(picture, colour_model(), out, format=format)
    export = cvat_export(
        '<polygon label="sky" points="0,0;160,0;160,50;0,50" z_order="2"/>',
        '<box label="car" xtl="10" ytl="50" xbr="50" ybr="60" rotation="90" z_order="1"/>',
        '<mask label="person" rle="1, 3, 2" left="100" top="80" width="3" height="2" z_order="0"/>',
        '<polygon label="road" points="0,0;160,0;160,120;0,120" z_order="0"/><tag label="road"/>',
    )
    write(out / "job-7.xml", export)
    expected = np.full(SIZE, ROAD)
    expected[35:75, 25:35], expected[:50] = CAR, SKY
    expected[80, 101:103] = expected[81, 100] = PERSON
    np.testing.assert_array_equal(read_back(out)["a.png"], expected)
    with pytest.raises(NightsegError, match=r"job-7\.xml was not written by nightseg"):
        nightseg.segment(picture, colour_model(), out, format=format)


def test_label_studios_export_counts_before_the_predictions(picture, tmp_path):
    out = tmp_path / "out"
    nightseg.segment(picture, colour_model(), out, format="label-studio")
    assert "nobody has reviewed" in open_dataset(out).notes[0]
    (task,) = json.loads((out / "tasks.json").read_text())
    regions = task["predictions"][0]["result"]
    regions[0]["value"]["polygonlabels"] = ["car"]  # the largest, which was the road
    write(out / "project-1.json", json.dumps([task | {"predictions": [4], "annotations": [{"result": regions}]}]))
    assert (read_back(out)["a.png"][street(20) == ROAD] == CAR).mean() > 0.97


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (cvat_export()[:-9], "is not a CVAT file"),
        (cvat_export(head='<track id="0" label="car"/>'), "a video's tracks"),
        (cvat_export('<points label="car" points="1,1"/>'), "has no area"),
        (cvat_export('<polygon label="car" points="1,1;2,x"/>'), "a damaged shape"),
        (cvat_export('<polygon label="car" points="1,1;2,2;1e9,nan"/>'), "no number"),
        (cvat_export('<mask label="car" rle="1,99999999999" left="0" top="0" width="2" height="2"/>'), "do not add up"),
        (cvat_export('<mask label="car" rle="4" left="900" top="0" width="2" height="2"/>'), "outside the picture"),
    ],
    ids=range(7),
)
def test_a_faulty_cvat_file_is_named(content, reason, picture):
    write(picture.with_name("annotations.xml"), content)
    with pytest.raises(NightsegError, match=rf"annotations\.xml .*{reason}"):
        open_dataset(picture.parent).load(0)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"format": "coco"}, "annotations.json"),
        ({"format": "cvat"}, "annotations.xml"),
        ({"format": "labelme"}, "images/a.json"),
        ({"format": "label-studio"}, "tasks.json"),
        ({"format": "yolo"}, "labels/a.txt"),
        ({"pick": 1}, "masks/a.png"),
    ],
)
def test_a_data_set_is_replaced_as_a_whole_and_never_once_corrected(options, name, picture, tmp_path):
    out, other = tmp_path / "out", colour_model(sharpness=0.01, name="other")
    nightseg.segment(picture, colour_model(), out, format="yolo", pick=options.get("pick"))
    for folder in (out, tmp_path / "fresh"):
        nightseg.segment(picture, other, folder, **options)
    before = files(out)
    assert before == files(tmp_path / "fresh")
    for inputs, model, own_options, reason in (
        (picture, colour_model(), {}, "another model"),
        (shutil.copy(picture, tmp_path / "b.png"), other, options, "other inputs"),
        (out / "images", other, options, "is an input"),
    ):
        with pytest.raises(NightsegError, match=reason):
            nightseg.segment(inputs, model, out, **own_options)
    before[name] += b"\n"
    (out / name).write_bytes(before[name])
    with pytest.raises(NightsegError, match="not written by nightseg"):
        nightseg.segment(picture, other, out, **options)
    assert files(out) == before


def test_an_edit_to_a_mask_beside_pre_annotations_is_not_passed_over(picture, tmp_path):
    nightseg.segment(picture, colour_model(), tmp_path / "out", format="yolo")
    save(tmp_path / "out/masks/a.png", street())
    with pytest.raises(NightsegError, match=r"a\.png was changed, but the labels here are the YOLO"):
        open_dataset(tmp_path / "out").raise_faults()


def test_pictures_that_are_already_in_place_are_left_alone(picture, tmp_path):
    own = save(tmp_path / "set/images/a.png", opened(picture))
    for format in ("coco", "yolo"):
        nightseg.segment(own.parent, colour_model(), tmp_path / "set", format=format)
    assert (list(read_back(tmp_path / "set")), own.read_bytes()) == (["a.png"], picture.read_bytes())
    with pytest.raises(NightsegError, match=r"a\.png was changed"):
        nightseg.segment(save(picture, COLOURS[street()]), colour_model(), tmp_path / "set", format="yolo")
    assert (opened(own) == COLOURS[street(20)]).all()


@pytest.mark.parametrize("format", ["indices", "labelme"])
def test_picks_are_uncertain_and_unlike_each_other(format, tmp_path):
    def scene(layout, doubt):
        """`doubt` moves the road's colour towards the car's."""
        colours = COLOURS.copy()
        colours[ROAD] = (1 - doubt) * COLOURS[ROAD] + doubt * COLOURS[CAR]
        return colours[[street(20), street(20)[::-1], np.roll(street(20), 55, 0)][layout]]

    covered_lens = np.full((*SIZE, 3), (30, 60, 35), np.uint8)
    frames = [scene(1, 0.2)] * 3 + [scene(1, 0.4)] + [scene(0, 0.5)] * 30 + [covered_lens, scene(2, 0), scene(2, 0.4)]
    video = write_video(tmp_path / "drive.mp4", frames, "libx264rgb", options={"qp": "0"})
    for count in (5, 3):
        nightseg.segment(video, colour_model(), tmp_path / "out", pick=count, format=format, smooth=False)
    found = read_back(tmp_path / "out")
    first, second, third = sorted(int(name[-10:-4]) for name in found)
    assert (first, 4 <= second < 34, third) == (3, True, 36)
    assert files(tmp_path / "out/masks").keys() == files(tmp_path / "out/overlays").keys() == found.keys()
    np.testing.assert_array_equal(opened(tmp_path / "out/images/drive/000036.png"), frames[36])
    assert len(table(tmp_path / "out")) == len(frames)


def test_fewer_frames_than_picks_are_all_taken(picture, tmp_path):
    nightseg.segment([picture, shutil.copy(picture, tmp_path / "b.png")], colour_model(), tmp_path / "out", pick=6)
    np.testing.assert_equal(read_back(tmp_path / "out"), {"a.png": street(20), "b.png": street(20)})
