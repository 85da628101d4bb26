import csv

import pytest
import torch
from helpers import TINY, weights
from safetensors.torch import load_file

import nightseg
from nightseg import NightsegError
from nightseg.studies.retrieval import ranks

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


def test_invariants_beat_rgb_under_moved_light_and_finished_cells_are_skipped(out, monkeypatch):
    report = nightseg.study("retrieval", out, data=out / "none", scale="smoke")
    found = table(out / "retrieval-table-2.csv")
    assert found["n-lambda"]["mean rank, direction"] < found["rgb"]["mean rank, direction"]
    assert "rendered with Mitsuba" in report.read_text()
    monkeypatch.setattr("nightseg.studies.retrieval.ranks", None)
    nightseg.study("retrieval", out, data=out / "none", scale="smoke")
    assert table(out / "retrieval-table-2.csv") == found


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


def test_batch_norm_loses_on_dark_and_instance_norm_recovers(out, real_data):
    nightseg.study("robustness", out, data=real_data, scale="smoke")
    found = table(out / "robustness-table-6.csv")
    assert found["BN"]["dark"] + 15 < min(found["BN"]["baseline"], found["IN"]["dark"])
    train, test = ({path.name for path in out.glob(f"data/3dmnist-*/{split}/*/*")} for split in ("train", "test_dark"))
    assert (len(train), len(test), len(train & test)) == (600, 100, 0)


def test_noise_on_the_invariant_hurts_a_fused_model(out, real_data):
    nightseg.study("segmentation", out, data=real_data, scale="smoke")
    found = table(out / "segmentation-noise-on-the-invariant.csv")
    assert found["noisy sum rgb n-lambda"]["camvid day, BN"] < found["sum rgb n-lambda"]["camvid day, BN"]


def test_adaptation_divides_every_row_alike(out, real_data):
    nightseg.study("adaptation", out, data=real_data, scale="smoke")
    means, by_class = table(out / "adaptation-table-1.csv"), table(out / "adaptation-camvid-dusk.csv")
    assert len(means) == 6
    assert len({tuple(row) for row in by_class.values()}) == 1
    assert all(
        means[name]["camvid dusk"] == pytest.approx(sum(row.values()) / len(row)) for name, row in by_class.items()
    )


@pytest.mark.parametrize(
    ("name", "scale", "source"),
    [
        ("robustness", "small", "idx files"),
        ("retrieval", "paper", "aloi.science"),
        ("adaptation", "paper", "VIPriors"),
        ("segmentation", "small", "dusk/"),
    ],
)
def test_a_missing_data_set_says_where_to_get_it(name, scale, source, tmp_path):
    with pytest.raises(NightsegError, match=source):
        nightseg.study(name, tmp_path, data=tmp_path, scale=scale)
