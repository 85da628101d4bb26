from functools import partial

import pytest
from helpers import ROOT, write

import nightseg
from nightseg.errors import UsageError
from nightseg.model.build import HEADS
from nightseg.nn.refinenet import RefineNetHead
from nightseg.training.optimisers import Plateau, rate_factor
from nightseg.training.recipe import to_yaml
from nightseg.training.settings import make_recipe, parse_settings, recipe_content


def recipe(name, *settings):
    return make_recipe(recipe_content(name), parse_settings(settings))


def test_a_file_saved_by_windows_or_typed_by_hand(tmp_path):
    found = recipe(
        write(tmp_path / "mine.yaml", "\ufeff\r\noptimiser:\r\n  rate: 1e-4\r\n\r\nbatch: 2  # small\r\n"),
        "crop=[96, 64]",
        "model.input=N",
    )
    assert (found.name, found.optimiser.rate, found.batch, found.crop, found.model.input) == (
        "mine",
        1e-4,
        2,
        (96, 64),
        "N",
    )


@pytest.mark.parametrize("name", [*nightseg.recipes(), *sorted(map(str, (ROOT / "recipes").glob("*.yaml")))])
def test_a_resolved_recipe_reads_back_the_same(name, tmp_path):
    assert recipe(write(tmp_path / "recipe.yaml", to_yaml(recipe(name)))) == recipe(name)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("optimizer.rate=1", "Did you mean 'optimiser.rate'"),
        ("model.encodr=x", "Did you mean 'model.encoder'"),
        ("batch=0", ">= 1 - at `batch`"),
        ("optimiser.rate=fast", "optimiser.rate"),
        ("batch", "KEY=VALUE"),
    ],
)
def test_wrong_settings_say_what_is_wrong(setting, message):
    with pytest.raises(UsageError, match=message):
        recipe("default", setting)


def test_a_budget_that_is_set_replaces_the_recipes_own():
    found = recipe("refinenet", "steps=7")
    assert (found.steps, found.epochs, recipe("refinenet").epochs) == (7, None, 120)


def test_the_papers_schedules():
    steps, poly = recipe("refinenet").optimiser, recipe("adaptsegnet").optimiser
    assert [steps.rate * rate_factor(steps, epoch / 120) for epoch in (0, 29, 30, 119)] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-6]
    )
    assert poly.rate * poly.encoder_factor * rate_factor(poly, 0.5) == pytest.approx(
        2.5e-4 * (1 - 75_000 / 250_000) ** 0.9, rel=1e-4
    )
    plateau, drops = Plateau(), []
    for loss in [3, 2] + [2.5] * 10:
        plateau.record(loss, 1)
        drops.append(plateau.drops)
    assert drops == [0] * 11 + [1]


@pytest.mark.parametrize("name", nightseg.recipes())
@pytest.mark.slow
def test_every_recipe_runs_through_the_command_line(name, day, night, tmp_path, cli, monkeypatch):
    model = recipe(name).model
    small = ["--set", "size=[64,96]", "--set", "batch=2"]
    # At its own width, which test_networks counts, this decoder has 60 million weights.
    monkeypatch.setitem(HEADS, "refinenet", partial(RefineNetHead, width=16))
    if name != "default":
        encoder = (
            "fc-densenet56"
            if "dense" in name
            else "test_vit"
            if "vit" in model.encoder and "refinenet" not in name
            else "test_resnet"
        )
        small += ["--set", f"model.encoder={encoder}", "--set", "model.pretrained=false"]
    if "teacher-" in name:
        small += ["--set", "model.frozen=true"]
    target = ["--target", night / "images"] if "adaptsegnet" in name else []
    outcome = cli("train", day, "--out", tmp_path, "--recipe", name, "--steps", 2, *small, *target)
    assert outcome.status == 0, outcome.err
    trained = nightseg.load(tmp_path)
    assert trained.segment(night / "images/0.png").mask.shape == (96, 128)
    assert any(isinstance(part, RefineNetHead) for part in trained.network.modules()) == ("refinenet" in name)
