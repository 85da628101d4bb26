"""A run does what was asked, or says why it cannot."""

import os
import shutil
import signal

import numpy as np
import pytest
import timm
import torch
import yaml
from helpers import ROOT, TINY, TINY_FLAGS, opened, same_tensors, save, weights, write
from safetensors.torch import save_file
from test_resilience import at_step
from torch.testing import assert_close

import nightseg
from nightseg import NightsegError
from nightseg.card import Card, Spec, decode_card, encode_card
from nightseg.model.build import build, encoder_terms, refuse_unsupported
from nightseg.training.divergence import Divergence
from nightseg.training.loop import Interrupted
from nightseg.training.parents import resumed_file
from nightseg.training.recipe import Recipe
from nightseg.training.settings import Request

FORMAT_1 = ROOT / "tests/fixtures/format-1"
QUICK = {"report": False, "device": "cpu"}
SMALL_VIT = {"model.encoder": "test_vit", "model.pretrained": False, "model.frozen": True, "crop": [96, 96]}


def test_a_recipe_file_keeps_the_commands_own_defaults(tmp_path):
    small = write(tmp_path / "small.yaml", "batch: 2\noptimiser.rate: 0.001\nminutes: 3")
    student = Request("student", small, {}, {}).recipe()
    assert (student.model.encoder, student.size) == ("mobilenetv3_large_100.ra_in1k", (288, 384))
    assert (student.batch, student.optimiser.rate, student.optimiser.encoder_factor) == (2, 0.001, 0.5)
    assert (student.minutes, student.steps) == (3, None)
    start = Spec(input="lifted-rgb", adapters=8)
    assert Request("default", small, {}, {}).recipe(start).model == start
    other = write(tmp_path / "other.yaml", "model: {encoder: resnet18}")
    assert Request("default", other, {}, {}).recipe(start).model == Spec(encoder="resnet18")


def test_a_section_that_is_set_whole_is_replaced():
    found = Request("default", "refinenet", {}, {"optimiser": {}, "optimiser.rate": 0.5}).recipe().optimiser
    assert (found.name, found.rate) == ("adamw", 0.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set batch=2 --set batch=3", "'batch' is given twice"),
        ("--seed 1 --set seed=2", "'seed' is given twice"),
        ("--steps 5 --set epochs=2", "one budget"),
        ("--steps 5 --minutes 1", "one budget"),
        ("--recipe {two}", "one budget"),
        ("--recipe {twice}", "'optimiser.rate' is given twice"),
        ("--set teacher=default", "'teacher' would have no effect"),
        ("--set footage.weight=2", "'footage.weight' would have no effect"),
        ("--recipe fc-densenet --set optimiser.encoder_factor=0.1 --set stem=reset", "'stem' would have no effect"),
        ("--recipe fc-densenet --set optimiser.encoder_factor=0", "learns at the head's rate"),
        ("--set loss.anchor=1", "no adapters"),
        ("--set model.stride=0", "model.stride"),
        ("--set model.adapters=-1", "model.adapters"),
        ("--set optimiser.rate=.inf", "optimiser.rate"),
        ("--set objective=magic", "Unknown objective"),
    ],
)
def test_what_cannot_be_meant_is_refused_before_any_work(flags, message, day, tmp_path, cli):
    two = write(tmp_path / "two.yaml", "steps: 5\nminutes: 1")
    twice = write(tmp_path / "twice.yaml", "optimiser.rate: 0.1\noptimiser: {rate: 0.2}")
    outcome = cli("train", day, "--out", tmp_path / "run", *flags.format(two=two, twice=twice).split())
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "run/recipe.yaml").exists()


def test_a_runs_own_recipe_repeats_it(run, day, night, tmp_path):
    nightseg.distil(run, day, tmp_path / "a", target=night / "images", settings=TINY, steps=2, **QUICK)
    nightseg.train(day, tmp_path / "b", target=night / "images", recipe=tmp_path / "a/recipe.yaml", **QUICK)
    assert same_tensors(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_diverged_run_is_a_failure(day, tmp_path, cli):
    flags = ["--set", "model.encoder=toy-norm", "--set", "crop=[64,64]", "--set", "optimiser.rate=3"]
    outcome = cli("train", day, "--out", tmp_path, *flags, "--steps", 30)
    assert (outcome.status, "diverged" in outcome.err) == (1, True)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("losses", "diverged"),
    [
        ([3, 9, 9, 9] + [2.5] * 20, True),
        ([3, 9, 9, 9] + [1] * 20, False),
        ([3, 3, 30, 3, 3], False),
        ([0.1, 2, 2], False),
    ],
)
def test_a_spike_that_passes_is_not_divergence(losses, diverged):
    watch = Divergence()
    for step, loss in enumerate(losses):
        watch.record(step, loss, 2.4)
    assert watch.happened == diverged


def test_an_unwritable_run_folder_is_named_before_training(day, tmp_path, cli, monkeypatch):
    at_step(monkeypatch, 1, lambda _: pytest.fail("it trained"))
    outcome = cli("train", day, "--out", write(tmp_path / "file", "") / "run", *TINY_FLAGS)
    assert (outcome.status, "file" in outcome.err) == (1, True)


@pytest.fixture(scope="module")
def stopped(run, day, night, tmp_path_factory):
    """An adaptation of `base`, named from its own directory, that was stopped."""
    folder = tmp_path_factory.mktemp("stopped")
    (folder / "base").mkdir()
    shutil.copy(run / "model.safetensors", folder / "base")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.chdir(folder)
        at_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        nightseg.adapt(
            "base",
            day,
            night / "images",
            "run",
            method="statistics",
            settings={"batch": 2, "footage.guard": False},
            **QUICK,
        )
    return folder


def test_resuming_refuses_whatever_has_changed(stopped, day, night, tmp_path):
    def resume(data=day, target=night / "images", model="base", out=stopped / "run"):
        nightseg.adapt(model, data, target, out, resume=True, **QUICK)

    reordered, repainted = (shutil.copytree(day, tmp_path / name) for name in ("reordered", "repainted"))
    write(reordered / "classes.txt", "\n".join(reversed((day / "classes.txt").read_text().split())))
    save(repainted / "images/0.png", opened(day / "images/0.png")[:, ::-1])
    for change, message in (
        ({"data": reordered}, "another order"),
        ({"data": repainted}, "other pictures"),
        ({"target": day / "images"}, "another --target"),
        ({"model": FORMAT_1 / "model.safetensors"}, "was not started with"),
        ({"out": tmp_path / "rnu"}, "no run to resume"),
    ):
        with pytest.raises(NightsegError, match=message):
            resume(**change)


@pytest.mark.parametrize("as_first_named", [True, False])
def test_a_run_resumes_from_anywhere_with_moved_data(as_first_named, stopped, day, night, tmp_path):
    out, data = shutil.copytree(stopped / "run", tmp_path / "moved"), shutil.copytree(day, tmp_path / "data")
    nightseg.adapt("base" if as_first_named else stopped / "base", data, night / "images", out, resume=True, **QUICK)
    assert torch.load(out / "resume.pt")["position"]["step"] == 3


def test_a_finished_run_without_its_state_is_never_trained_over(run, day, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    (out / "resume.pt").unlink()
    nightseg.train(day, out, resume=True)
    for change in ({"steps": 200}, {"settings": {"batch": 2}}):
        with pytest.raises(NightsegError, match="--init"):
            nightseg.train(day, out, resume=True, **change)
    assert (out / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_a_folder_whose_name_is_not_utf8_trains(day, tmp_path, caplog):
    caplog.set_level("ERROR", "nightseg")  # pytest-xdist cannot send a log that holds such a name
    data = shutil.copytree(day, tmp_path / os.fsdecode(b"stra\xdfe"))
    assert nightseg.train(data, tmp_path / "run", val=data, settings=TINY, steps=1).card.trained_on.endswith("stra�e")


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "stopped-train"])
def test_models_of_format_1_score_as_they_did(name):
    miou = nightseg.evaluate(FORMAT_1 / "data/day", FORMAT_1 / name)[0].miou
    assert miou == pytest.approx(41.9 if name == "stopped-train" else 44.9, abs=0.5)


@pytest.mark.parametrize(("kind", "miou"), [("train", 44.9), ("self-train", 42.6), ("distil", 41.1)])
@pytest.mark.slow
def test_runs_of_format_1_resume(kind, miou, tmp_path):
    out, day = shutil.copytree(FORMAT_1 / f"stopped-{kind}", tmp_path / "runs/run"), FORMAT_1 / "data/day"
    shutil.copy(FORMAT_1 / "model.safetensors", tmp_path)
    target = None if kind == "train" else FORMAT_1 / "data/night/images"
    model = nightseg.train(day, out, target=target, resume=True, **QUICK)
    assert nightseg.evaluate(day, model)[0].miou == pytest.approx(miou, abs=1)
    assert yaml.safe_load((out / "recipe.yaml").read_text())["model"]["statistics"] == "imagenet"


@pytest.mark.slow
def test_a_run_of_format_1_goes_on_with_the_bundled_model_of_its_day(tmp_path):
    path = resumed_file("init", "default", Recipe(format=1, init="default"), tmp_path / "parents")
    assert nightseg.load(path).classes[:3] == ["sky", "building", "pole"]


def test_an_encoder_gets_its_own_statistics_unless_it_was_stored_with_imagenets():
    spec, grey = Spec(encoder="vit_tiny_patch16_224.augreg_in21k", pretrained=False), torch.full((1, 3, 2, 2), 0.75)
    assert_close(build(spec, 2).encoder.representation(grey), torch.full_like(grey, 0.5))
    stored = encode_card(Card(spec, ("a",), ((0, 0, 0),), (64, 64), format=1)).replace('"statistics":"encoder",', "")
    red = build(decode_card(stored, "").spec, 2).encoder.representation(grey)[0, 0, 0, 0]
    assert red.item() == pytest.approx((0.75 - 0.485) / 0.229)


@pytest.mark.parametrize(
    "name",
    [
        "aimv2_large_patch14_224",
        "deit_tiny_distilled_patch16_224",
        "swin_tiny_patch4_window7_224",
        "eva02_tiny_patch14_224",
    ],
)
@pytest.mark.slow
def test_encoders_that_would_run_wrongly_are_refused_by_name(name):
    with pytest.raises(NightsegError, match=name):
        refuse_unsupported(Spec(encoder=name))


@torch.no_grad()
def test_a_transformers_features_are_timms_own():
    spec = Spec(encoder="deit_tiny_patch16_224", pretrained=False)
    refuse_unsupported(spec)
    encoder, planes = build(spec, 2).encoder.encoder.eval(), torch.randn(1, 3, 224, 224)
    expected = encoder.body.forward_intermediates(planes, [5, 8, 11], norm=True, intermediates_only=True)
    assert_close(encoder(planes), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "file", "fits"),
    [
        ("resnet18.a1_in1k", "resnet18", True),
        ("resnet18.a1_in1k", "resnet34", False),
        ("resnet18.a1_in1k", "test_vit", False),
        ("test_vit.r160_in1k", "test_vit", True),
        ("test_vit.r160_in1k", "test_resnet", False),
    ],
)
def test_encoder_weights_load_strictly(encoder, file, fits, tmp_path, monkeypatch):
    save_file(timm.create_model(file).state_dict(), tmp_path / f"{encoder}.safetensors")
    monkeypatch.setenv("NIGHTSEG_ENCODERS", str(tmp_path))
    if fits:
        assert build(Spec(encoder=encoder, input="W"), 2)(torch.rand(2, 3, 64, 64)).isfinite().all()
    else:
        with pytest.raises(NightsegError, match="does not hold the weights"):
            build(Spec(encoder=encoder), 2)


def test_an_encoders_licence_reaches_the_card(day, tmp_path, monkeypatch):
    assert encoder_terms(Spec(encoder="convnextv2_atto.fcmae")) == ["Encoder timm/convnextv2_atto.fcmae: cc-by-nc-4.0."]
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "test_vit.r160_in1k.safetensors")
    monkeypatch.setenv("NIGHTSEG_ENCODERS", str(tmp_path))
    settings = {"model.encoder": "test_vit.r160_in1k", "terms": "Mine."}
    card = nightseg.train(day, tmp_path / "run", settings=settings, steps=1, **QUICK).card
    assert card.terms == "Mine.\nEncoder timm/test_vit.r160_in1k: apache-2.0."


def test_cached_features_train_a_head_and_are_computed_once(day, tmp_path):
    settings = SMALL_VIT | {"objective": "cached", "model.detail": "rgb", "augment.night": 0}
    settings |= {
        "cache.folder": tmp_path / "cache",
        "cache.crops": 12,
        "cache.window": [64, 80],
        "optimiser.rate": 0.01,
    }
    model = nightseg.train(day, tmp_path / "a", settings=settings, steps=40, **QUICK)
    assert nightseg.evaluate(day, model)[0].accuracy > 65
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.safetensors")}
    nightseg.train(day, tmp_path / "b", settings=settings | {"loss.boundary": 2}, steps=3, **QUICK)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.safetensors")} == written
    assert len(written) == 12


def test_a_student_learns_its_teachers_features(run, day, night, tmp_path, monkeypatch):
    history = []
    monkeypatch.setattr("nightseg.training.folder.RunFolder.record", lambda _, step, values: history.append(values))
    settings = TINY | {"distil.features": 1, "augment.camera": 0.5, "batch": 2, "distil.day_size": [96, 128]}
    nightseg.distil(run, day, tmp_path, target=night / "images", settings=settings, steps=60, **QUICK)
    for name in ("loss/features", "loss/day features"):
        first, last = (np.mean([values[name] for values in part]) for part in (history[:10], history[-10:]))
        assert last < first < 0.8  # unrelated features lie at 1, and the projection is fitted before the first step
    assert not (tmp_path / ".feature-cache").exists()
