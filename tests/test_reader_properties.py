"""Properties of the readers of shapes and recipes, and a short run of scripts/fuzz_readers.py."""

import json
import runpy

import numpy as np
import pytest
import yaml
from helpers import ROOT, noise, save, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as rle

import nightseg
from nightseg.data.layouts import open_dataset
from nightseg.training.settings import make_recipe, recipe_content

FUZZER = runpy.run_path(str(ROOT / "scripts/fuzz_readers.py"))
# Left, top, width and height, inside a picture of 16×12.
BOXES = st.lists(
    st.tuples(st.integers(0, 8), st.integers(0, 6), st.integers(2, 8), st.integers(2, 6)),
    min_size=1,
    max_size=4,
    unique_by=lambda box: box[2] * box[3],
)


@pytest.mark.parametrize("reader", FUZZER["READERS"])
@pytest.mark.slow
def test_damaged_input_gives_a_result_or_a_plain_message(reader, tmp_path):
    assert {FUZZER["outcome"](reader, seed, tmp_path) for seed in range(150)} == {"read", "refused"}


def coco(folder, segmentations, **image):
    content = {
        "images": [{"id": "1", "file_name": "a.png", **image}],
        "categories": [{"id": number, "name": f"c{number}"} for number in range(1, 5)],
        "annotations": [
            {"image_id": 1, "category_id": number % 4 + 1, "segmentation": shape}
            for number, shape in enumerate(segmentations)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(content), encoding="utf-16")
    save(folder / "a.png", noise())
    return open_dataset(folder)


@given(boxes=BOXES)
def test_in_coco_the_smallest_shape_is_on_top_in_any_order(boxes, tmp_path_factory):
    polygons = [[[x, y, x + w, y, x + w, y + h, x, y + h]] for x, y, w, h in boxes]
    expected = np.zeros((12, 16))
    for index, (x, y, w, h) in sorted(enumerate(boxes, 1), key=lambda entry: -entry[1][2] * entry[1][3]):
        expected[y : y + h, x : x + w] = index
    np.testing.assert_array_equal(coco(tmp_path_factory.mktemp("coco"), polygons).load(0)[1], expected)


@given(mask=arrays(np.uint8, (12, 16), elements=st.integers(0, 1)))
def test_run_lengths_decode_to_what_pycocotools_encoded(mask, tmp_path_factory):
    shape = {"size": [12, 16], "counts": rle.encode(np.asfortranarray(mask))["counts"].decode()}
    np.testing.assert_array_equal(coco(tmp_path_factory.mktemp("coco"), [shape]).load(0)[1], mask)


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ([[[0, 0, 1e9, 0, 5, 5]]], "far outside"),
        ([[[0, 0, "nan", 0, 5, 5]]], "no number"),
        ([[[0, 0, 5, 0, 5, 5, 1]]], "odd count"),
        ([{"size": [12, 16], "counts": [200, -8]}], "do not add up"),
        ([{"size": [12, 16], "counts": "`4"}], "do not add up"),
        ([{"size": [12, 16], "counts": "`4`"}], "damaged run lengths"),
        ([{"size": [90_000, 90_000], "counts": [1]}], "a mask of 90000×90000"),
        ([[[-60, 0, 70, 9] * 20_000]], "limit of 5,000,000"),
        ([[[0, 0, 5, 0, 5, 5]]] * 10_001, "limit of 10,000"),
    ],
)
def test_coco_shapes_are_checked_before_they_are_drawn(shapes, reason, tmp_path):
    with pytest.raises(nightseg.NightsegError, match=rf"{reason}.*'a\.png'"):
        coco(tmp_path, shapes).load(0)


def test_shapes_drawn_at_another_size_are_a_fault(tmp_path):
    with pytest.raises(nightseg.NightsegError, match=r"a\.png is 12×16, but its picture a\.png is 16×12"):
        coco(tmp_path, [[[0, 0, 5, 0, 5, 5]]], height=16, width=12).load(0)


@given(boxes=BOXES, kind=st.sampled_from(["rectangle", "polygon"]))
def test_in_labelme_the_last_shape_is_on_top(boxes, kind, tmp_path_factory):
    folder, shapes, expected = tmp_path_factory.mktemp("labelme"), [], np.zeros((12, 16))
    for index, (x, y, w, h) in enumerate(boxes, 1):
        corners = [[x, y], [x + w - 1, y], [x + w - 1, y + h - 1], [x, y + h - 1]]
        shapes.append({"label": f"c{index}", "shape_type": kind, "points": corners[:: 1 + (kind == "rectangle")]})
        expected[y : y + h, x : x + w] = index
    write(folder / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    save(folder / "a.png", noise())
    save(folder / "no shapes.png", noise())
    dataset = open_dataset(folder)
    assert (dataset.faults, len(dataset.notes)) == ([], 1)
    np.testing.assert_array_equal(dataset.load(0)[1], expected)


@given(
    batch=st.integers(1, 64),
    rate=st.floats(1e-6, 0.1),
    flow=st.booleans(),
    end=st.sampled_from(["\n", "\r\n", "  # note\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_recipe_reads_alike_however_it_was_saved(batch, rate, flow, end, encoding, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "mine.yaml"
    text = yaml.safe_dump({"batch": batch, "optimiser": {"rate": rate}}, default_flow_style=flow)
    path.write_bytes(text.replace("\n", end).encode(encoding))
    recipe = make_recipe(recipe_content(path))
    assert (recipe.batch, recipe.optimiser.rate) == (batch, rate)
