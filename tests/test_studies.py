import csv
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, make_dataset, noise, opened, same_tensors, save, weights
from msgspec.structs import replace
from safetensors.torch import load_file

import nightseg
from nightseg import NightsegError
from nightseg.studies.grid import Grid
from nightseg.studies.retrieval import ranks
from nightseg.training.settings import make_recipe, recipe_content

pytest.importorskip("mitsuba")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def table(path):
    """Each row's numbers by column."""
    with path.open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return {row[0]: {name: float(cell) for name, cell in zip(header[1:], row[1:], strict=True) if cell} for row in rows}


def test_ranks_count_closer_targets():
    assert ranks(torch.tensor([[0.0], [5], [9]]), torch.tensor([[1.0], [20], [6]])).tolist() == [1, 3, 1]


@pytest.mark.slow
def test_invariants_beat_rgb_under_moved_light_and_finished_cells_are_skipped(out, monkeypatch):
    report = nightseg.study("retrieval", out, data=out / "none", scale="smoke")
    found = table(out / "retrieval-table-2.csv")
    assert found["n-lambda"]["mean rank, direction"] < found["rgb"]["mean rank, direction"]
    assert "rendered with Mitsuba" in report.read_text()
    monkeypatch.setattr("nightseg.studies.retrieval.ranks", None)
    nightseg.study("retrieval", out, data=out / "none", scale="smoke")
    assert table(out / "retrieval-table-2.csv") == found


@pytest.mark.slow
def test_dlinv_learns_an_invariant_that_a_recipe_can_use(out, day, tmp_path):
    nightseg.study("dlinv", out, data=out / "none", scale="smoke")
    change = {name: row["change under moved light"] for name, row in table(out / "dlinv-decomposition.csv").items()}
    assert change["dlinv"] < change["rgb"] / 2
    nightseg.train(
        day,
        tmp_path,
        settings=TINY | {"model.input": "dlinv", "reflectance": out / "reflectance.safetensors"},
        steps=2,
        report=False,
    )
    assert torch.equal(
        weights(tmp_path)["encoder.representation.parts.0.encoder.0.weight"],
        load_file(out / "reflectance.safetensors")["0.weight"],
    )


@pytest.mark.slow
def test_batch_norm_loses_on_dark_and_instance_norm_recovers(out, real_data):
    nightseg.study("robustness", out, data=real_data, scale="smoke")
    found = table(out / "robustness-table-6.csv")
    assert found["BN"]["dark"] + 15 < min(found["BN"]["baseline"], found["IN"]["dark"])
    train, test = ({path.name for path in out.glob(f"data/3dmnist-*/{split}/*/*")} for split in ("train", "test_dark"))
    assert (len(train), len(test), len(train & test)) == (600, 100, 0)


@pytest.mark.slow
def test_noise_on_the_invariant_hurts_a_fused_model(out, real_data):
    nightseg.study("segmentation", out, data=real_data, scale="smoke")
    found = table(out / "segmentation-noise-on-the-invariant.csv")
    assert found["noisy sum rgb n-lambda"]["camvid day, BN"] < found["sum rgb n-lambda"]["camvid day, BN"]


@pytest.mark.slow
def test_adaptation_divides_every_row_alike(out, real_data):
    nightseg.study("adaptation", out, data=real_data, scale="smoke")
    means, by_class = table(out / "adaptation-table-1.csv"), table(out / "adaptation-camvid-dusk.csv")
    assert len(means) == 7
    assert len({tuple(row) for row in by_class.values()}) == 1
    assert all(
        means[name]["camvid dusk"] == pytest.approx(sum(row.values()) / len(row)) for name, row in by_class.items()
    )


def test_a_stopped_cell_goes_on_with_its_stored_recipe(day, tmp_path):
    grid, options = Grid("any", tmp_path, tmp_path, "smoke", "cpu"), {"recipe": "deeplab", "seed": 1}
    settings = {"model.encoder": "toy-norm", "model.head": "light", "model.stride": None, "steps": 2}
    stopped = grid.work / "cell"
    nightseg.train(day, stopped, settings=settings, report=False, **options)
    (stopped / "metrics.json").unlink()
    before = weights(stopped)
    assert grid.train("cell", day, settings | {"optimiser.rate": 0.5}, **options) == stopped
    assert (stopped / "metrics.json").exists()
    assert same_tensors(weights(stopped), before)


def test_results_from_other_data_are_not_passed_off_as_new(tmp_path):
    def add_objects(numbers):
        for number in numbers:
            for tag in ("l8c1", "l3c1", "l1c1", "i110"):
                save(tmp_path / f"data/aloi/png4/{number}/{number}_{tag}.png", noise(seed=number))

    add_objects(range(1, 31))
    broken = tmp_path / "data/aloi/png4/1/1_l8c1.png"
    broken.write_bytes(b"cut")
    with pytest.raises(NightsegError, match="1_l8c1"):
        nightseg.study("retrieval", tmp_path / "out", data=tmp_path / "data", scale="smoke")
    add_objects([1])
    nightseg.study("retrieval", tmp_path / "out", data=tmp_path / "data", scale="smoke")
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert (
        "30 objects from ALOI" in nightseg.study("retrieval", tmp_path / "out", data=moved, scale="smoke").read_text()
    )
    with pytest.raises(NightsegError, match="other files"):  # it would call ALOI's results rendered
        nightseg.study("retrieval", tmp_path / "out", data=tmp_path / "data", scale="smoke")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Run a study at paper scale on two-frame data sets, with a toy for every model. Give the recipes it asked for."""
    labels = np.tile(np.repeat(np.array([7, 26], np.uint8), 32), (64, 1))
    for top, gt, part in [
        *((source, "gtFine", split) for source in ("cityscapes", "minicity") for split in ("train", "val")),
        ("nighttime-driving", "gtCoarse_daytime_trainvaltest", "test/night"),
    ]:
        for stem in "ab":
            save(tmp_path / top / "leftImg8bit" / part / f"{stem}_leftImg8bit.png", noise(64, 64))
            save(tmp_path / top / gt / part / f"{stem}_{gt.partition('_')[0]}_labelIds.png", labels)
    nightseg.train(tmp_path / "cityscapes", tmp_path / "toy", settings=TINY, steps=1, report=False)
    asked = {}

    def train(data, run, *, recipe, settings, **_):
        asked[run.name] = make_recipe(recipe_content(recipe), settings)
        shutil.copytree(tmp_path / "toy", run)

    def study(name):
        nightseg.study(name, tmp_path / "out", data=tmp_path, scale="paper")
        return asked

    monkeypatch.setattr("nightseg.studies.grid.train", train)
    return study


@pytest.mark.slow
def test_segmentation_at_paper_scale_follows_the_thesis(published):
    asked = published("segmentation")
    single, fused = asked["fine-tune_comp.instance.0"], asked["sum_comp_n-lambda.batch.0"]
    assert (single.model.encoder, single.model.norm, single.size, single.crop, single.batch) == (
        "fc-densenet67",
        "instance",
        (256, 512),
        (224, 224),
        4,
    )
    assert (fused.model.input, fused.model.beside[0].input, fused.batch) == ("comp", "n-lambda", 3)
    assert asked["cmode_rgb_comp.batch.0"].optimiser.schedule == "poly"
    assert asked["cmode_rgb_comp.batch.0"].experts[1].endswith("fine-tune_comp.batch.0")


@pytest.mark.slow
def test_adaptation_at_paper_scale_follows_ju(published, tmp_path):
    asked = published("adaptation")
    found = [
        (one.model.head, one.size, one.batch, one.epochs) for one in (asked["RefineNet.2"], asked["AdaptSegNet.2"])
    ]
    assert found == [("refinenet", (512, 1024), 3, 175), ("aspp-multi", (720, 1280), 1, 175)]
    rows = table(tmp_path / "out/adaptation-table-1.csv")
    evened = [row["paper: night, one divisor"] for row in list(rows.values())[:4]]
    assert evened == pytest.approx([25.1, 27.6, 33.8, 25.6], abs=0.05)


@pytest.fixture(scope="module")
def night_scale(tmp_path_factory, run):
    """Both street studies at night scale on tiny trees, with the toy `run` for every model.

    Gives the data folder, the output folder, and what each training was asked, by the name of its run folder.
    """
    data, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("night-scale")
    folders = {
        "bdd/train": ("day", 3),
        "bdd/day": ("day", 1),
        "bdd/night": ("night", 2),
        "nuimages/night": ("night", 1),
    }
    for folder, (time, count) in folders.items():
        make_dataset(data / folder, time, count)
    shutil.copytree(data / "bdd/train/images", data / "bdd/night-unlabelled")
    asked = []

    def record(data, folder, *, recipe, settings, target=None, **_):
        asked.append((folder.name, data, target, make_recipe(recipe_content(recipe), settings)))
        shutil.copytree(run, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nightseg.studies.grid.train", record)
        for name in ("segmentation", "adaptation"):
            nightseg.study(name, out, data=data, scale="night")
    return data, out, asked


@pytest.mark.slow
def test_the_night_scale_trains_by_day_and_adapts_to_unlabelled_frames(night_scale):
    _, out, asked = night_scale
    assert not any(recipe.footage.guard for _, _, target, recipe in asked if target)
    assert {data for _, data, _, _ in asked} == {out / "data/bdd-train"}
    assert {(name[:-2], recipe.objective, target) for name, _, target, recipe in asked if target} == {
        (name, method, out / "data/bdd-night-unlabelled")
        for name, method in [
            ("AdaptSegNet", "adversarial"),
            ("W-AdaptSegNet", "adversarial"),
            ("W-AdaptSegNet_mean-subtracted", "adversarial"),
            ("DeepLab_night-statistics", "statistics"),
        ]
    }
    assert [
        len(list(out.glob(f"data/{pictures}/*.png"))) for pictures in ("bdd-train/images", "bdd-night-unlabelled")
    ] == [3, 3]


@pytest.mark.slow
def test_the_night_scale_trains_each_network_once_for_both_studies(night_scale):
    _, out, asked = night_scale
    recipes = {name: recipe for name, _, _, recipe in asked}
    assert len(recipes) == len(asked)
    assert not {"rgb.batch.0", "W.batch.0"} & recipes.keys()
    assert recipes["average_rgb_W.batch.1"].experts == tuple(
        str(out / "night/adaptation/bdd" / name) for name in ("RefineNet.1", "W-RefineNet.1")
    )
    with_instance_norm = recipes["W.instance.0"]
    assert with_instance_norm.model == replace(recipes["W-RefineNet.0"].model, norm="instance")
    assert with_instance_norm.optimiser == recipes["W-RefineNet.0"].optimiser


@pytest.mark.parametrize(
    ("folder", "column"),
    [
        ("bdd-day", "bdd day"),
        ("bdd-night", "bdd night (model-labelled)"),
        ("nuimages-night", "nuimages night (model-labelled)"),
    ],
)
@pytest.mark.slow
def test_the_night_scale_reports_what_evaluate_gives(night_scale, run, folder, column):
    _, out, _ = night_scale
    (expected,) = nightseg.evaluate(out / "data" / folder, run)
    assert table(out / "adaptation-table-1.csv")["AdaptSegNet"][column] == pytest.approx(expected.miou)
    assert table(out / "segmentation-rgb-against-w.csv")["W, instance norm"][column] == pytest.approx(expected.miou)


@pytest.mark.slow
def test_the_night_scale_keeps_each_label_on_its_pixels(night_scale):
    data, out, _ = night_scale
    original, shrunk = opened(data / "bdd/night/masks/1.png"), opened(out / "data/bdd-night/masks/1.png")
    assert np.array_equal(shrunk, original.repeat(3, 0).repeat(4, 1))  # from 128×96 to 512×288


@pytest.mark.parametrize("name", ["retrieval", "robustness", "dlinv"])
def test_a_study_without_street_scenes_refuses_the_night_scale(name, cli, tmp_path):
    outcome = cli("study", name, "--out", tmp_path / "out", "--scale", "night")
    assert outcome.status == 2
    assert "no night scale" in outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "scale", "source"),
    [
        ("robustness", "small", "idx files"),
        ("retrieval", "paper", "aloi.science"),
        ("adaptation", "paper", "VIPriors"),
        ("segmentation", "small", "dusk/"),
        ("adaptation", "night", "BDD100K"),
    ],
)
def test_a_missing_data_set_says_where_to_get_it(name, scale, source, tmp_path):
    with pytest.raises(NightsegError, match=source):
        nightseg.study(name, tmp_path, data=tmp_path, scale=scale)
