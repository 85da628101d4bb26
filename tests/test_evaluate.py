import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import make_dataset, noise, opened, save, write
from msgspec.structs import replace

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import CAMVID_NAMES, CITYSCAPES_IDS, CITYSCAPES_NAMES
from nightseg.data.matching import match_classes
from nightseg.report.page import MeanAndDeviation, Table, write_csv


def scored(folder, truths, predictions, classes="a\nb\nc", **options):
    write(folder / "data/classes.txt", classes)
    for index, (truth, predicted) in enumerate(zip(truths, predictions, strict=True)):
        save(folder / f"data/images/{index}.png", noise(1, len(truth)))
        save(folder / f"data/masks/{index}.png", np.array([truth], np.uint8))
        save(folder / f"predicted/{index}.png", np.array([predicted], np.uint8))
    return nightseg.evaluate(folder / "data", predictions=folder / "predicted", **options)[0]


def test_one_confusion_matrix_covers_the_set(tmp_path):
    score = scored(tmp_path, [[1] * 50 + [0, 0, 255], [1, 1, 0, 0]], [[1] * 50 + [0, 2, 1], [0, 0, 0, 0]])
    assert score.iou == pytest.approx({"a": 100 * 3 / 6, "b": 100 * 50 / 52, "c": None})
    assert (score.miou, score.divisor) == (pytest.approx((50 + 5000 / 52) / 2), 2)
    assert (score.cityscapes_miou, score.cityscapes_divisor) == (pytest.approx((50 + 5000 / 52) / 3), 3)
    assert score.interval()[0] < score.miou < score.interval()[1]


@pytest.mark.parametrize(("predicted", "reason"), [([0, 1, 9], "holds the value 9"), ([0, 1], "is 2×1")])
def test_wrong_predictions_are_named(predicted, reason, tmp_path):
    with pytest.raises(NightsegError, match=f"0.png {reason}"):
        scored(tmp_path, [[0, 1, 2]], [predicted])


@pytest.mark.parametrize("train_ids", [False, True])
def test_scores_equal_cityscapes_scripts(train_ids, tmp_path, monkeypatch):
    official = pytest.importorskip("cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling")
    monkeypatch.setattr(np, "in1d", np.isin, raising=False)  # it still calls this
    random, truths, predictions = np.random.default_rng(0), [], []
    to_train = np.array(
        [CITYSCAPES_IDS.index(label) if label in CITYSCAPES_IDS else 255 for label in range(34)], np.uint8
    )
    for index in range(3):
        truth = random.integers(0, 30, (24, 32), np.uint8)
        predicted = np.where(random.random(truth.shape) < 0.6, truth, random.integers(0, 33, truth.shape, np.uint8))
        save(tmp_path / f"data/leftImg8bit/val/ulm/ulm_000000_{index:06}_leftImg8bit.png", noise(24, 32))
        truths.append(str(save(tmp_path / f"data/gtFine/val/ulm/ulm_000000_{index:06}_gtFine_labelIds.png", truth)))
        predictions.append(str(save(tmp_path / f"theirs/{index}.png", predicted)))
        save(tmp_path / f"ours/ulm_000000_{index:06}_pred.png", to_train[predicted] if train_ids else predicted)
    official.args.evalInstLevelScore, official.args.quiet, official.args.JSONOutput = False, True, False
    theirs = official.evaluateImgLists(predictions, truths, official.args)
    (ours,) = nightseg.evaluate(tmp_path / "data", predictions=tmp_path / "ours")
    assert (ours.divisor, ours.cityscapes_divisor) == (16, 18)
    assert ours.cityscapes_miou == pytest.approx(100 * theirs["averageScoreClasses"])
    assert all(iou is None or iou == pytest.approx(100 * theirs["classScores"][name]) for name, iou in ours.iou.items())


def test_classes_match_by_name_never_by_position(model, day, tmp_path):
    (expected,) = nightseg.evaluate(day, model)
    other = shutil.copytree(day, tmp_path / "reversed")
    write(other / "classes.txt", "\n".join(name.title() for name in reversed(CAMVID_NAMES)))
    for path in (other / "masks").iterdir():
        save(path, 10 - opened(path))
    nightseg.segment(day / "images", model, tmp_path / "out")
    assert [
        score.miou for score in nightseg.evaluate(other, model, predictions=tmp_path / "out/masks")
    ] == pytest.approx([expected.miou] * 2)

    write(other / "classes.txt", "\n".join(f"k{index}" for index in range(11)))
    with pytest.raises(NightsegError, match="share no name"):
        nightseg.evaluate(other, model)
    (mapped,) = nightseg.evaluate(other, model, class_map=write(tmp_path / "map.yaml", "road: k7\nk10: sky"))
    assert (mapped.iou["k7"], mapped.iou["sky"], mapped.iou["k9"], mapped.divisor) == (
        expected.iou["road"],
        expected.iou["sky"],
        None,
        2,
    )
    with pytest.raises(NightsegError, match="Did you mean 'road'"):
        nightseg.evaluate(other, model, class_map={"raod": "k7"})


def test_built_in_maps():
    forward, backward = match_classes(CAMVID_NAMES, CITYSCAPES_NAMES), match_classes(CITYSCAPES_NAMES, CAMVID_NAMES)
    expected = {
        "wall": "building",
        "bus": "car",
        "terrain": "tree",
        "traffic light": "sign",
        "bicycle": "bicyclist",
        "person": "pedestrian",
    }
    for match, table in ((forward, forward.truth), (backward, backward.predicted)):
        assert (set(match.names), match.unscored) == (set(CAMVID_NAMES), ())
        assert {name: match.names[table[CITYSCAPES_NAMES.index(name)]] for name in expected} == expected
    assert match_classes(CAMVID_NAMES, ["background", "car", "person", "bike"]).names == ("car", "person")


def test_the_command_prints_day_beside_night_and_writes_json(run, day, night, tmp_path, cli):
    outcome = cli("evaluate", day, night, "--model", run, "--json", tmp_path / "scores.json")
    records = json.loads((tmp_path / "scores.json").read_text())
    assert [(record["model"], record["data"]) for record in records] == [(str(run), str(day)), (str(run), str(night))]
    assert re.search(r"road +{:.1f} +{:.1f}".format(*(record["iou"]["road"] for record in records)), outcome.out)
    assert re.search(r"bicyclist +n/a +n/a", outcome.out)
    assert records[0]["miou"] == json.loads((run / "metrics.json").read_text())["validation"]["miou"]


def test_a_result_never_replaces_a_model_or_labels(model, run, day):
    with pytest.raises(NightsegError, match="is kept"):
        nightseg.evaluate(day, model, json=run / "model.safetensors")


@pytest.mark.slow
def test_stress_falls_as_the_light_gets_worse(model, day, tmp_path):
    records = nightseg.stress(day, model, frames=6, report=tmp_path / "stress.html")
    assert [record["test"] for record in records] == ["dark", "colour", "local", "noise"]
    clean = nightseg.evaluate(day, model)[0].miou
    assert all(record["miou"][-1] < record["miou"][0] == clean for record in records)
    assert (tmp_path / "stress.html").read_text().count("image/svg") == 4


def test_stress_shrinks_a_large_frame_once(model, day, tmp_path, monkeypatch):
    write(tmp_path / "classes.txt", (day / "classes.txt").read_text())
    for part in ("images", "masks"):
        save(tmp_path / part / "0.png", opened(day / part / "0.png").repeat(8, 0).repeat(8, 1))
    small = make_dataset(tmp_path.with_name("stress-small"), count=1)
    monkeypatch.setattr("nightseg.evaluation.bad_light._MOST_PIXELS", 128 * 96)
    monkeypatch.setattr(model, "card", replace(model.card, size=(96, 128)))
    assert nightseg.stress(tmp_path, model) == nightseg.stress(small, model)


def test_spreadsheets_get_text_not_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", Table(["=1+1", "x"], [["@a,b", -1.5]]))
    assert (tmp_path / "a.csv").read_text() == "'=1+1,x\n\"'@a,b\",-1.5\n"


def test_spreadsheets_get_a_mean_and_deviation_as_two_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", Table(["", "x", "y"], [["a", MeanAndDeviation(1.25, 0.5), 2], ["b", 3.0, None]]))
    assert (tmp_path / "a.csv").read_text() == ',x,"x, deviation",y\na,1.25,0.5,2\nb,3.0,,\n'


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
@pytest.mark.slow
def test_the_report_in_a_browser(run, day, night, tmp_path):
    odd = shutil.copytree(night, tmp_path / "<i>night")
    write(odd / "classes.txt", "\n".join(["<b>x</b>", "$\\frac$", *CAMVID_NAMES[2:]]))
    (odd / "images/0.png").rename(odd / "images/<img src=x>.png")
    (odd / "masks/0.png").rename(odd / "masks/<img src=x>.png")
    nightseg.evaluate(
        [day, odd], run, class_map={"sky": "<b>x</b>", "building": "$\\frac$"}, report=tmp_path / "report.html"
    )
    probe = """<script>onload = () => { const all = s => [...document.querySelectorAll(s)];
      document.title = JSON.stringify({markup: all('b').length, images: all('img').length,
        broken: all('img').filter(i => !i.naturalWidth || !i.src.startsWith('data:')).length,
        asText: all('td').some(c => c.textContent == '<b>x</b>'),
        headings: all('h2').slice(0, 4).map(h => h.textContent)}) }</script>"""
    page = write(tmp_path / "probed.html", (tmp_path / "report.html").read_text() + probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run "
    flags += "--disable-background-networking --disable-component-update --disable-sync"
    as_root = ["--no-sandbox"] if getattr(os, "geteuid", lambda: 1)() == 0 else []
    line = [
        "chromium",
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    found = json.loads(
        re.search("<title>(.*)</title>", subprocess.run(line, capture_output=True, text=True, timeout=90).stdout)[1]
    )
    headings = ["Models against data sets", "Classes", "Confusion", "mIoU against training time"]
    assert found == {"markup": 0, "images": 4 + 2 * 4 * 4, "broken": 0, "asText": True, "headings": headings}


def test_predictions_may_follow_a_class_list_that_starts_at_one(tmp_path):
    truth = np.repeat(np.uint8([[1, 2, 3]]), 4, 0)
    save(tmp_path / "data/images/a.png", np.zeros((4, 3, 3), np.uint8))
    save(tmp_path / "data/masks/a.png", truth)
    write(tmp_path / "data/classes.txt", "ignore\nsky\nroad\ncar")
    for name, mask in (("values", truth), ("indices", truth - 1), ("either", truth.clip(1, 2))):
        save(tmp_path / name / "a.png", mask)
    for name in ("values", "indices"):
        assert nightseg.evaluate(tmp_path / "data", predictions=tmp_path / name)[0].miou == 100
    with pytest.raises(NightsegError, match="could be the values"):
        nightseg.evaluate(tmp_path / "data", predictions=tmp_path / "either")


def test_a_map_with_two_lines_for_one_class_is_refused(day, tmp_path):
    with pytest.raises(NightsegError, match="two lines for 'Road'"):
        nightseg.evaluate(day, class_map=write(tmp_path / "map.yaml", "Road: sky\nroad: car"))
