import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NO_JUDGE, TINY, noise, same_tensors, weights, write
from hypothesis import given
from hypothesis import strategies as st

import nightseg
from nightseg.card import Card, Spec, read_card
from nightseg.data.classes import CAMVID, Classes
from nightseg.errors import UsageError
from nightseg.locate import locate
from nightseg.terms import OPEN_TERMS, is_non_commercial
from nightseg.training.frame_order import varied_first
from nightseg.training.frames import FrameStore
from nightseg.training.guard import Behaviour, harm
from nightseg.training.imitation import area_loss, imitation_loss
from nightseg.training.parents import Parent
from nightseg.training.sources import Source
from nightseg.training.teachers import Labeller, choose_judge, choose_teacher

QUICK = {"report": False, "device": "cpu"}


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def described(names, terms="", network=None):
    card = Card(Spec(), tuple(names), Classes.named(names).colours, (96, 128), terms=terms)
    return Parent(network or torch.nn.Identity(), card, "model", Path())


@pytest.fixture(scope="module")
def expert(night, tmp_path_factory):
    """A toy that knows the night frames, in the place of a larger model."""
    folder = tmp_path_factory.mktemp("expert")
    nightseg.train(night, folder, settings=TINY | {"augment.night": 0}, steps=150, **QUICK)
    return folder


@pytest.mark.slow
def test_a_good_teacher_helps_and_is_kept(run, expert, day, night, tmp_path):
    settings = {"footage.judge": str(expert), "target_size": [96, 128], "optimiser.rate": 5e-3}
    adapted = nightseg.adapt(run, day, night / "images", tmp_path, teacher=expert, settings=settings, steps=80, **QUICK)
    assert metrics(tmp_path)["rejected"] is None
    assert nightseg.evaluate(night, adapted)[0].miou > nightseg.evaluate(night, run)[0].miou + 2


@pytest.mark.parametrize("method", ["teacher", "self-train", "adversarial"])
def test_every_method_that_wrecks_the_model_returns_the_unadapted_one(
    method, run, day, night, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("nightseg.training.methods.self_train.nothing_to_gain", lambda day, night: None)
    own = {"teacher": {"teacher": str(run)}, "self-train": {"footage.renewals": 1000}}.get(method, {})
    settings = {"optimiser.rate": 30, "footage.judge": str(run)} | own
    nightseg.adapt(run, day, night / "images", tmp_path, method=method, settings=settings, steps=3, **QUICK)
    assert same_tensors(weights(tmp_path), weights(run))
    assert f"did harm: {metrics(tmp_path)['rejected']}" in caplog.text


def test_statistics_are_checked_too_and_the_rejected_model_is_kept_aside(run, day, night, tmp_path):
    settings = {"footage.judge": str(run)}  # against itself, any change is a loss
    nightseg.adapt(run, day, night / "images", tmp_path, method="statistics", settings=settings, **QUICK)
    before, after = metrics(tmp_path)["checks"]["agreement"]
    assert (before > 99, after < 95) == (True, True)
    assert same_tensors(weights(tmp_path), weights(run))
    assert nightseg.evaluate(day, tmp_path / "rejected.safetensors")[0].miou != nightseg.evaluate(day, run)[0].miou


@pytest.mark.slow
def test_a_bundled_model_needs_no_day_data_and_learns_from_accurate(night, tmp_path, cli):
    small = ["--set", "target_size=[96,128]", "--set", "crop=[96,128]"]
    outcome = cli("adapt", "fast", "--target", night / "images", "--out", tmp_path, "--steps", 2, *small)
    assert outcome.status == 0, outcome.err
    assert "accurate labelled 2 frames" in outcome.err
    card, start = read_card(locate(tmp_path)), read_card(locate("fast"))
    assert (card.classes, card.trained_on, is_non_commercial(card)) == (start.classes, start.trained_on, True)
    assert None not in metrics(tmp_path)["checks"]["agreement"]


def test_own_classes_get_a_teacher_from_the_day_data(day, night, tmp_path, monkeypatch):
    own = shutil.copytree(day, tmp_path / "own")
    write(
        own / "classes.txt", "\n".join(f"part {n}" for n in range(len((day / "classes.txt").read_text().splitlines())))
    )
    nightseg.train(own, tmp_path / "day", settings=TINY, steps=2, **QUICK)
    with pytest.raises(UsageError, match="give its labelled day DATA"):
        nightseg.adapt(tmp_path / "day", target=night / "images", out=tmp_path / "none", steps=1)
    recipes = nightseg.training.settings.built_in_recipes()
    small = {"encoder": "test_vit", "pretrained": False, "frozen": True, "detail": "rgb"}
    monkeypatch.setitem(recipes["teacher-base"], "model", small)
    adapted = nightseg.adapt(tmp_path / "day", own, night / "images", tmp_path / "run", steps=2, **QUICK)
    assert read_card(locate(tmp_path / "run/stages/teacher-base")).classes == adapted.card.classes
    assert not is_non_commercial(adapted.card)


def test_the_teacher_suits_the_classes_and_the_terms():
    streets, parts = described(CAMVID.names), described(["background", "car", "person", "cone", "bump", "curve"])
    assert [choose_teacher(one, {}, True) for one in (streets, parts)] == ["accurate", "teacher-base"]
    assert [choose_judge(one, {}) for one in (streets, parts, described(["a", "b"]))] == ["accurate", "accurate", None]
    free = described(CAMVID.names, OPEN_TERMS)
    assert [choose_teacher(free, {}, has_data) for has_data in (True, False)] == ["teacher-base", None]
    assert choose_judge(free, {}) is None


def test_adapt_without_data_keeps_its_checks(run, night, tmp_path):
    nightseg.adapt(run, target=night / "images", out=tmp_path, teacher=run, settings=NO_JUDGE, steps=1, **QUICK)
    assert metrics(tmp_path)["checks"]["agreement"] == [None, None]


def test_a_teachers_answer_is_carried_into_other_classes():
    teacher = described(["road", "car", "sky"])
    labeller = Labeller(teacher, ["road", "cone", "car"], {}, torch.device("cpu"), Path())
    assert labeller.match.names == ("road", "car")
    groups, own = torch.tensor([0.1, 0.7, 0.2]).view(3, 1, 1), torch.tensor([0.6, 0.2, 0.2]).view(3, 1, 1)
    # The cone keeps its 0.2. Of the other 0.8, the teacher's sky is left to the model's own answer.
    expected = [0.1 * 0.8 + 0.2 * 0.6, 0.2, 0.7 * 0.8 + 0.2 * 0.2]
    assert labeller.in_classes(groups, own.log()).flatten().tolist() == pytest.approx(expected)


@given(st.integers(0, 999), st.sampled_from([["road", "cone"], ["background", "car", "bump"], ["sky", "car", "road"]]))
def test_carried_answers_are_probabilities(seed, names):
    torch.manual_seed(seed)
    labeller = Labeller(described(["road", "car", "sky"]), names, {}, torch.device("cpu"), Path())
    groups = (4 * torch.randn(len(labeller.match.names) + 1, 2, 3)).softmax(0)
    wanted = labeller.in_classes(groups, 8 * torch.randn(len(names), 2, 3))
    assert wanted.min() >= 0
    assert wanted.sum(0).flatten().tolist() == pytest.approx([1] * 6, abs=1e-4)


@given(st.integers(0, 999))
def test_imitation_and_area_losses_are_least_at_the_answer(seed):
    torch.manual_seed(seed)
    logits = torch.randn(2, 4, 3, 5)
    for loss in (imitation_loss, area_loss):
        assert loss(logits, logits.softmax(1)).item() == pytest.approx(0, abs=1e-5)
        assert loss(logits + torch.tensor([2.0, 0, 0, 0]).view(4, 1, 1), logits.softmax(1)) > 0.01


def test_unlike_frames_come_before_near_copies(tmp_path):
    store = FrameStore(tmp_path, lambda *size: size)
    scenes = [noise(9, 16, seed).repeat(8, 0).repeat(8, 1) for seed in range(3)]
    for index, scene in enumerate([0, 0, 0, 1, 1, 0, 2, 0]):
        store.put(index, scenes[scene])
    store.put(8, np.zeros_like(scenes[0]))
    chosen = varied_first(Source(store, np.zeros((9, 1))), list(range(9)), 3)
    assert sorted([0, 0, 0, 1, 1, 0, 2, 0, None][index] for index in chosen) == [0, 1, 2]


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ({"agreement": 55.0}, "fell from 60.0 to 55.0"),
        ({"agreement": 70.0, "night_labels": np.arange(100) % 3}, None),
        ({"day_miou": 40.0}, "by day fell"),
        ({"night_labels": np.zeros(100, int)}, "stopped finding car"),
        ({"night_labels": np.arange(100) // 50}, "changed its answer on 50%"),
        ({}, None),
    ],
)
def test_harm_is_named(after, reason):
    before = {"day_miou": 50.0, "night_labels": np.arange(100) % 2, "agreement": 60.0}
    found = harm(Behaviour(**before), Behaviour(**before | after), ["road", "car", "sky"])
    assert reason in found if reason else found is None
