import json
import logging
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import NO_JUDGE, TINY, make_dataset, noise, opened, same_tensors, save, weights, write
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nightseg
from nightseg import NightsegError
from nightseg.training.batches import Sampler
from nightseg.training.frames import FrameStore
from nightseg.training.methods.self_train import nothing_to_gain
from nightseg.training.methods.supervised import Supervised
from nightseg.training.recipe import Augment
from nightseg.training.sources import Source

STEM = "encoder.encoder.stages.0.0.weight"


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_learns_and_leaves_a_whole_folder(run):
    assert {path.name for path in run.glob("[!.]*")} == {
        "model.safetensors",
        "recipe.yaml",
        "metrics.json",
        "report.html",
        "resume.pt",
        "tensorboard",
    }
    curve = [point["miou"] for point in metrics(run)["curve"]]
    assert len(curve) == 5
    assert curve[-1] > max(curve[0], 25)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss/labels")] == list(range(1, 121))
    assert nightseg.load(run).card.scores == {nightseg.load(run).card.trained_on: curve[-1]}


def test_minutes_fit_the_whole_schedule(day, tmp_path, monkeypatch):
    """On a clock by which getting ready takes 2 s and a step 0.25 s, six seconds hold 16 steps."""
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    for module in ("start", "loop"):
        monkeypatch.setattr(f"nightseg.training.{module}.time", clock)
    monkeypatch.setattr(Supervised, "prepare", lambda *_: setattr(clock, "now", clock.now + 2))
    monkeypatch.setattr(Supervised, "after_step", lambda *_: setattr(clock, "now", clock.now + 0.25))
    nightseg.train(day, tmp_path, settings=TINY, minutes=0.1, report=False)
    assert [metrics(tmp_path)[key] for key in ("setup_seconds", "steps", "seconds")] == [2, 16, 6]
    last_rate = torch.load(tmp_path / "resume.pt")["optimisers"][0]["param_groups"][0]["lr"]
    assert last_rate == pytest.approx(0.01 * (1 + math.cos(math.pi * 15 / 16)) / 2)


@pytest.mark.parametrize(("count", "batch"), [(1, 1), (5, 4), (3, 8)])
def test_any_batch_trains_on_any_number_of_frames(count, batch, tmp_path):
    data = make_dataset(tmp_path / "data", count=count)
    save(data / "images/odd.png", noise(17, 23))
    save(data / "masks/odd.png", np.full((17, 23), 255, np.uint8))
    nightseg.train(data, tmp_path / "run", settings=TINY | {"batch": batch}, steps=4, report=False)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_seeds_repeat_and_leave_the_callers_generator_alone(day, tmp_path):
    state = torch.get_rng_state()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        nightseg.train(day, tmp_path / name, settings=TINY, steps=3, seed=seed, report=False, device="cpu")
    assert same_tensors(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same_tensors(weights(tmp_path / "a"), weights(tmp_path / "c"))
    assert torch.equal(state, torch.get_rng_state())


@given(step=st.integers(0, 9999))
def test_a_picture_and_its_mask_move_together(step, tmp_path_factory):
    mask = np.kron(np.arange(12, dtype=np.uint8).reshape(3, 4), np.ones((30, 30), np.uint8))
    store = FrameStore(tmp_path_factory.mktemp("cache"), lambda *size: size)
    store.put(0, np.dstack([mask * 20] * 3), mask)
    rgb, labels = Sampler([Source(store, np.ones((1, 12)))], (64, 80), Augment(zoom=(0.5, 2), rotate=20), 2, (0,))(step)
    assert (((rgb[:, 0] * 255 / 20 - labels).abs() < 0.01) | (labels == -100)).float().mean() > 0.85
    assert (labels != -100).float().mean() > 0.4


def test_a_used_folder_is_never_destroyed(run, day, night, tmp_path):
    before = (run / "model.safetensors").read_bytes()
    with pytest.raises(NightsegError, match="already holds a run"):
        nightseg.train(day, run, settings=TINY, steps=1)
    with pytest.raises(NightsegError, match="another batch"):
        nightseg.train(day, run, settings={"batch": 2}, resume=True)
    with pytest.raises(NightsegError, match="other data"):
        nightseg.train(make_dataset(tmp_path / "fewer", count=3), run, resume=True)
    shutil.copy(run / "model.safetensors", tmp_path)
    with pytest.raises(NightsegError, match="would overwrite"):
        nightseg.train(day, tmp_path, settings=TINY, steps=1)
    assert (run / "model.safetensors").read_bytes() == before


def test_fine_tuning_on_other_classes_keeps_the_encoder(run, day, tmp_path, caplog):
    data = shutil.copytree(day, tmp_path / "three")
    write(data / "classes.txt", "x\ny\nz")
    for path in (data / "masks").iterdir():
        save(path, opened(path) % 3)
    caplog.set_level(logging.INFO, "nightseg")
    model = nightseg.train(data, tmp_path / "run", init=run, settings={"optimiser.rate": 1e-9}, steps=1, report=False)
    assert model.classes == ["x", "y", "z"]
    assert "These are new: x, y, z" in caplog.text
    torch.testing.assert_close(weights(tmp_path / "run")[STEM], weights(run)[STEM])


@pytest.mark.parametrize("stem", ["sum", "reset"])
def test_fine_tuning_on_an_invariant(stem, run, day, tmp_path):
    nightseg.train(
        day,
        tmp_path,
        init=run,
        settings={"model.input": "W", "stem": stem, "optimiser.rate": 1e-9},
        steps=1,
        report=False,
    )
    assert torch.allclose(weights(tmp_path)[STEM], weights(run)[STEM].sum(1, keepdim=True), atol=1e-6) == (
        stem == "sum"
    )


def test_a_classifier_trains_on_an_invariant_and_starts_a_segmenter(day, tmp_path):
    for index in range(12):
        stripes = np.tile(np.repeat(noise(1, 8, index), 8, 1), (64, 1, 1))
        for name, pixels in (("upright", stripes), ("level", stripes.swapaxes(0, 1))):
            save(
                tmp_path / "data" / ("train" if index < 8 else "val") / name / f"{index}.png",
                np.ascontiguousarray(pixels),
            )
    settings = TINY | {"model.input": "W"}
    nightseg.train(tmp_path / "data", tmp_path / "classifier", settings=settings, steps=40)
    assert metrics(tmp_path / "classifier")["validation"]["accuracy"] == 100
    nightseg.train(
        day, tmp_path / "run", init=tmp_path / "classifier", settings={"optimiser.rate": 1e-9}, steps=1, report=False
    )
    torch.testing.assert_close(weights(tmp_path / "run")[STEM], weights(tmp_path / "classifier")[STEM])


@pytest.mark.slow
def test_a_fused_model_is_one_file_that_every_command_takes(run, day, night, tmp_path):
    copy = shutil.copytree(run, tmp_path / "expert")
    nightseg.train(
        day,
        tmp_path / "fused",
        settings={"experts": [run, copy], "model.fusion": "cmode", "crop": [64, 64]},
        steps=2,
        report=False,
    )
    shutil.rmtree(copy)
    fused = weights(tmp_path / "fused")
    assert same_tensors(
        {key.removeprefix("experts.1."): value for key, value in fused.items() if key.startswith("experts.1.")},
        weights(run),
    )
    for method in ("self-train", "adversarial", "statistics"):
        adapted = nightseg.adapt(
            tmp_path / "fused",
            day,
            night / "images",
            tmp_path / method,
            method=method,
            steps=1,
            report=False,
            settings={"footage.guard": False},
        )
        assert adapted.card.spec.fusion == "cmode"


def test_experts_with_different_classes_are_refused(run, day, tmp_path):
    other = shutil.copytree(day, tmp_path / "other")
    write(other / "classes.txt", "\n".join("abcdefghijk"))
    nightseg.train(other, tmp_path / "expert", settings=TINY, steps=1, report=False)
    with pytest.raises(NightsegError, match="same classes"):
        nightseg.train(day, tmp_path / "fused", settings={"experts": [run, tmp_path / "expert"]})


def test_empty_tiny_and_daytime_targets_are_called_so(run, day, tmp_path, caplog):
    (tmp_path / "target").mkdir()
    for reason in ("is empty", "too few frames"):
        with pytest.raises(NightsegError, match=reason):
            nightseg.adapt(run, day, tmp_path / "target", tmp_path / "run", teacher=run, steps=1)
        save(tmp_path / "target/a.png", noise())
    nightseg.adapt(run, day, day / "images", tmp_path / "run", teacher=run, settings=NO_JUDGE, steps=1, report=False)
    assert "looks like daytime" in caplog.text


def test_footage_that_the_model_is_steady_on_leaves_it_alone(run, day, tmp_path, caplog):
    nightseg.adapt(
        run, day, day / "images", tmp_path / "kept", method="self-train", settings=NO_JUDGE, steps=9, report=False
    )
    assert same_tensors(weights(tmp_path / "kept"), weights(run))
    assert "nothing to mend" in caplog.text
    nightseg.adapt(
        run, day, day / "images", tmp_path / "forced", method="self-train", settings={"footage.guard": False}, steps=2
    )
    assert not same_tensors(weights(tmp_path / "forced"), weights(run))


def test_agreement_is_compared_over_the_classes_seen_in_both():
    day = np.array([90, 70, 20, np.nan])
    assert "agree to 77 and 80" in nothing_to_gain(day, np.array([88, 66, np.nan, 5]))
    assert nothing_to_gain(day, np.array([85, 45, np.nan, 99])) is None
