import json
import shutil
import threading

import numpy as np
import pytest
import torch
from helpers import make_dataset, opened, same_tensors, save, weights, write

import nightseg
from nightseg import NightsegError
from nightseg.errors import Cancelled
from nightseg.training.imitation import fading_loss

QUICK = {"report": False, "device": "cpu"}


def held_out(run):
    return json.loads((run / "metrics.json").read_text())["held_out"]


def corrections(folder, night, names, mask, frames=1):
    for index in range(frames):
        save(folder / "images" / f"{index}.png", opened(night / f"images/{index}.png"))
        save(folder / "masks" / f"{index}.png", mask)
    write(folder / "classes.txt", "\n".join(names))
    return folder


def dab(value=0):
    mask = np.full((96, 128), 255, np.uint8)
    mask[80:92, 50:70] = value
    return mask


def test_corrections_help_at_night_and_leave_the_model_and_the_day_alone(run, day, night, tmp_path):
    original, heard = weights(run), []
    settings = {"rehearsal.pictures": str(day / "images")}
    taught = nightseg.teach(
        run, night, tmp_path, settings=settings, steps=60, progress=lambda *news: heard.append(news), **QUICK
    )
    (night_before, day_before), (night_after, day_after) = (
        [score.miou for score in nightseg.evaluate([night, day], model)] for model in (run, taught)
    )
    assert night_after > night_before + 2
    assert day_after > day_before - 3
    assert same_tensors(weights(run), original)

    # Frames 1 and 4 were held out, so the starting score is theirs.
    pair = shutil.copytree(night, tmp_path / "pair", ignore=shutil.ignore_patterns("[0235].png"))
    found = held_out(tmp_path)
    assert (found["frames"], found["before"]) == (2, pytest.approx(nightseg.evaluate(pair, run)[0].miou, abs=0.5))
    assert f"to {found['after']:.1f}" in found["summary"]

    shares = [share for _, share in heard]
    assert shares == sorted(shares)
    assert (shares[0], heard[-1], "Training" in dict(heard)) == (0, ("Done", 1), True)


def test_one_dab_adds_a_class_without_flooding_the_frame(run, model, night, tmp_path, cli):
    labels = corrections(tmp_path / "labels", night, ["puddle", "road"], dab())
    outcome = cli("teach", run, labels, "--out", tmp_path / "run", "--steps", 120)
    assert outcome.status == 0, outcome.err
    assert "1 corrected frame is too few to tell" in outcome.err
    assert held_out(tmp_path / "run")["after"] is None
    taught = nightseg.load(tmp_path / "run")
    assert taught.classes == [*model.classes, "puddle"]
    assert len(set(taught.card.colours)) == len(taught.classes)
    found = taught.segment(night / "images/0.png").mask_of("puddle")
    assert found[dab() == 0].mean() > 0.5
    assert found.mean() < 0.2


def test_a_class_that_nobody_marked_changes_no_answer(run, model, night, tmp_path):
    labels = corrections(tmp_path / "labels", night, ["road", "puddle"], dab())
    taught = nightseg.teach(run, labels, tmp_path / "run", settings={"optimiser.rate": 1e-9}, steps=1, **QUICK)
    picture = night / "images/3.png"
    assert (taught.segment(picture).mask == model.segment(picture).mask).mean() > 0.999


def test_footage_is_rehearsed_too(run, night, tmp_path):
    labels = corrections(tmp_path / "labels", night, ["road", "sky"], dab(1))
    for name, target in (("alone", None), ("held", night / "images")):
        nightseg.teach(run, labels, tmp_path / name, target=target, steps=3, **QUICK)
    assert not same_tensors(weights(tmp_path / "alone"), weights(tmp_path / "held"))


@pytest.mark.parametrize(
    ("names", "mask", "message"),
    [
        (["road", "sky"], dab(255), "No pixel .* is labelled"),
        (["Himmel", "Strasse"], dab(), "No class of .* matches"),
        (["road", "buildings"], dab(1), "'buildings: building'"),
    ],
)
def test_unusable_labels_are_refused_before_any_work(names, mask, message, run, night, tmp_path):
    with pytest.raises(NightsegError, match=message):
        nightseg.teach(run, corrections(tmp_path / "labels", night, names, mask), tmp_path / "run", **QUICK)
    assert not (tmp_path / "run/recipe.yaml").exists()


def test_a_map_settles_other_names(run, model, night, tmp_path):
    labels = corrections(tmp_path / "labels", night, ["Himmel", "Strasse"], dab(1))
    renames = {"Himmel": "sky", "Strasse": "road"}
    assert nightseg.teach(run, labels, tmp_path / "run", class_map=renames, steps=1, **QUICK).classes == model.classes


def test_cancelling_stops_at_the_next_step(run, tmp_path):
    cancel, steps = threading.Event(), []

    def progress(stage, share):
        if stage == "Training":
            steps.append(share)
            cancel.set()

    with pytest.raises(Cancelled):
        nightseg.teach(run, make_dataset(tmp_path / "labels", "night", 2), tmp_path, progress=progress, cancel=cancel)
    assert len(steps) == 1
    assert not (tmp_path / "metrics.json").exists()


def test_only_a_fall_of_a_scarce_class_costs():
    earlier = torch.tensor([0.5, 0.25, 0.25]).view(1, 3, 1, 1)
    logits = torch.tensor([0.25, 0.125, 0.625]).log().view(1, 3, 1, 1)
    assert fading_loss(logits, earlier, [1, 2]).item() == pytest.approx(np.log(2) ** 2)
    assert fading_loss(logits, earlier, []).item() == 0
