import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import noise, save, write
from hypothesis import given
from hypothesis import strategies as st

import nightseg
from nightseg.cli.printing import print_scores
from nightseg.evaluation.boundaries import count_boundaries


def brute_force(truth, predicted, ignored, classes):
    """The definition, pixel by pixel: a band holds what is near the picture's edge, or near another class."""
    height, width = truth.shape
    reach = max(round(0.02 * math.hypot(height, width)), 1)
    counts = np.zeros((3, classes), int)
    for y, x in zip(*np.nonzero(~ignored), strict=True):
        window = slice(max(y - reach, 0), y + reach + 1), slice(max(x - reach, 0), x + reach + 1)
        at_edge = min(y, x, height - 1 - y, width - 1 - x) < reach
        true, guessed = (
            mask[y, x] if at_edge or (mask[window][~ignored[window]] != mask[y, x]).any() else None
            for mask in (truth, predicted)
        )
        for row, index in enumerate((true if true == guessed else None, true, guessed)):
            if index is not None and index < classes:
                counts[row, index] += 1
    return counts


def blocks(random, values, shape):
    side = random.integers(3, 20)
    return np.kron(random.choice(values, (60, 60)), np.ones((side, side)))[: shape[0], : shape[1]].astype(np.uint8)


@given(seed=st.integers(0, 999), shape=st.sampled_from([(1, 1), (2, 150), (9, 9), (30, 80), (20, 130)]))
def test_counts_follow_the_definition(seed, shape):
    random = np.random.default_rng(seed)
    truth, predicted = blocks(random, [0, 1, 2, 3], shape), blocks(random, [0, 1, 2, 255], shape)
    ignored = blocks(random, [0, 0, 1], shape).astype(bool)
    np.testing.assert_array_equal(
        count_boundaries(truth, predicted, ignored, 3), brute_force(truth, predicted, ignored, 3)
    )


def evaluated(folder, truth, predicted, **options):
    write(folder / "data/classes.txt", "road\ncar\ntruck")
    save(folder / "data/images/0.png", noise(*truth.shape))
    save(folder / "data/masks/0.png", truth)
    save(folder / "predicted/0.png", predicted)
    return nightseg.evaluate(folder / "data", predictions=folder / "predicted", **options)[0]


def square(left=30):
    mask = np.zeros((60, 80), np.uint8)  # the diagonal is 100, so a band is 2 wide
    mask[20:40, left : left + 20] = 1
    return mask


def test_a_shifted_square_in_the_score_the_table_and_json(tmp_path, cli):
    score = evaluated(tmp_path, square(), square(31))
    # Each ring has 20² − 16² = 144 pixels. They share 2×19 at the top and at the bottom, and 16 on each side.
    assert score.boundary_iou["car"] == pytest.approx(100 * 108 / (288 - 108))
    assert score.boundary_iou["truck"] is None
    assert score.boundary_miou == pytest.approx((60 + score.boundary_iou["road"]) / 2)
    outcome = cli("evaluate", tmp_path / "data", "--predictions", tmp_path / "predicted", "--json", tmp_path / "s.json")
    assert re.search(r"car +90.5 +60.0", outcome.out)
    (record,) = json.loads((tmp_path / "s.json").read_text())
    assert (record["boundary_miou"], record["boundary_iou"]) == (score.boundary_miou, score.boundary_iou)


def test_ignored_pixels_and_merged_classes_make_no_outline(tmp_path):
    truth, predicted = square(), square()
    truth[5:12, 5:12], predicted[5:12, 5:12] = 255, 1
    truth[20:40, 40:50] = 2
    score = evaluated(tmp_path, truth, predicted, class_map={"truck": "car"})
    assert score.boundary_iou == {"road": 100, "car": 100}
    assert score.boundaries[1].tolist() == [60 * 80 - 56 * 76 + 24**2 - 20**2, 144]


def test_many_scores_print_boundary_iou_as_a_second_table(tmp_path, capsys):
    print_scores([replace(evaluated(tmp_path, square(), square(31)), model=name) for name in "abc"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(" car")]
    assert rows == [["car", *["90.5"] * 3], ["car", *["60.0"] * 3]]
