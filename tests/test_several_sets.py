"""Training on several data sets, each with its own class list."""

import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, opened, save, weights, write
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import nightseg
from nightseg import NightsegError
from nightseg.card import Spec
from nightseg.data.classes import CAMVID_NAMES, CITYSCAPES_NAMES, Classes
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import UNLABELLED, LabelSpace, join_classes
from nightseg.data.matching import match_classes
from nightseg.model.build import build
from nightseg.training.batches import Sampler
from nightseg.training.frames import FrameStore
from nightseg.training.losses import LabelLoss
from nightseg.training.recipe import Augment, Loss
from nightseg.training.sources import Source

TWENTY = (*CITYSCAPES_NAMES, "ego vehicle")
NETWORK = build(Spec(encoder="toy"), 3)


def listed(*lists):
    return [Dataset("plain", Classes.named(names), [], name=f"set-{number}") for number, names in enumerate(lists)]


def meanings(model, data, renames=None, complete=False):
    """For each class of the data: the model's classes that it allows, and those that it says nothing about."""
    space = LabelSpace(model)
    table = space.add(listed(data)[0], renames or {}, complete)
    labels = {name: space.labels[number] for name, number in zip(data, table, strict=False) if number != UNLABELLED}
    return {
        name: tuple({model[i] for i in part} for part in (one.allowed, one.unknown)) for name, one in labels.items()
    }


def test_street_lists_join_into_the_finest_in_any_order():
    for lists in ((CAMVID_NAMES, CITYSCAPES_NAMES, TWENTY), (TWENTY, CAMVID_NAMES)):
        assert join_classes(listed(*lists), {}).names == TWENTY
    found = meanings(TWENTY, CAMVID_NAMES)
    assert found["car"] == ({"car", "truck", "bus", "train"}, {"ego vehicle"})
    assert found["bicyclist"][0] == {"rider", "motorcycle", "bicycle"}
    assert meanings(TWENTY, CAMVID_NAMES, complete=True)["pavement"] == ({"sidewalk"}, set())
    assert meanings(CAMVID_NAMES, CITYSCAPES_NAMES)["truck"] == ({"car"}, set())


def test_twenty_classes_are_scored_on_camvid_as_nineteen_are():
    nineteen, twenty = (match_classes(names, CAMVID_NAMES) for names in (CITYSCAPES_NAMES, TWENTY))
    assert twenty.names == CAMVID_NAMES
    assert twenty.predicted.tolist() == [*nineteen.predicted, 11]
    assert CAMVID_NAMES[twenty.predicted[TWENTY.index("bus")]] == "car"


def test_a_background_holds_what_its_list_leaves_out():
    model = join_classes(listed(["background", "car"], ["Background", "person"]), {}).names
    assert model == ("background", "car", "person")
    assert meanings(model, ["background", "car"]) == {
        "background": ({"background", "person"}, set()),
        "car": ({"car"}, {"person"}),
    }


def test_a_map_renames_merges_covers_and_ignores():
    lists = ["road", "car", "truck", "van"], ["street", "vehicle", "junk"]
    renames = {"street": "road", "van": "car", "vehicle": ["car", "truck"], "junk": None}
    model = join_classes(listed(*lists), renames).names
    assert model == ("road", "car", "truck")
    assert meanings(model, lists[1], renames) == {"street": ({"road"}, set()), "vehicle": ({"car", "truck"}, set())}
    assert meanings(model, lists[0], renames)["van"] == ({"car"}, set())
    assert match_classes(model, lists[1], renames).predicted.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("other", "line"),
    [
        (["road", "cars"], "'car: cars'"),
        (["road", "vehicle"], r"'vehicle: \[car, truck\]'"),
        (["Strasse", "Auto"], "shares no class with the others .*Strasse, Auto.* such as 'road: "),
    ],
)
def test_lists_that_cannot_be_joined_show_the_line_to_add(other, line):
    with pytest.raises(NightsegError, match=line):
        join_classes(listed(["road", "car", "truck"], other), {})


def test_a_map_can_keep_similar_names_apart():
    assert len(join_classes(listed(["road", "car"], ["road", "cart"]), {"car": "car"})) == 3


@given(seed=st.integers(0, 999))
def test_a_broad_label_is_learnt_as_a_sum_and_a_lacking_class_gets_no_gradient(seed):
    space = LabelSpace(["road", "car", "truck", "person"])
    table = space.add(listed(["road", "vehicle"])[0], {"vehicle": ["car", "truck"]})
    generator = torch.Generator().manual_seed(seed)
    logits, mask = torch.randn(2, 4, 6, 6, generator=generator).requires_grad_(), torch.arange(72).view(2, 6, 6) % 2
    labels, pixels = torch.from_numpy(table[mask]).long(), np.ones(len(space.labels))
    known = logits[:, :3].softmax(1)
    expected = -torch.where(mask == 0, known[:, 0], known[:, 1] + known[:, 2]).log().mean()
    assert_close(LabelLoss(Loss(class_balance=0, dice=0), space, pixels)(NETWORK, [logits], labels), expected)
    (gradient,) = torch.autograd.grad(LabelLoss(Loss(), space, pixels)(NETWORK, [logits], labels), logits)
    assert not gradient[:, 3].any()
    assert gradient[:, :3].any()


@pytest.mark.parametrize("corners", [False, True])
def test_sampled_points_estimate_the_whole_loss_and_can_favour_boundaries(corners, monkeypatch):
    monkeypatch.setattr(NETWORK, "align_corners", corners)
    torch.manual_seed(0)
    labels = (torch.arange(96) // 32).expand(8, 64, 96)
    logits = 6 * torch.nn.functional.one_hot(labels[:, ::8, ::8]).permute(0, 3, 1, 2).float()

    def loss(**settings):
        return LabelLoss(Loss(class_balance=0, dice=0, **settings), LabelSpace("abc"), np.ones(3))(
            NETWORK, [logits], labels
        ).item()

    errors = torch.nn.functional.cross_entropy(NETWORK.enlarge(logits, (64, 96)), labels, reduction="none")[0, 0]
    emphasis = torch.ones(96).index_fill(0, torch.tensor([30, 31, 32, 33, 62, 63, 64, 65]), 5)
    assert loss(points=6000) == pytest.approx(errors.mean().item(), rel=0.05)
    assert loss(points=6000, boundary=4) == pytest.approx((errors @ emphasis / emphasis.sum()).item(), rel=0.05)


def test_sources_are_drawn_by_weight(tmp_path):
    sources = []
    for value, weight in ((0, 1), (1, 3)):
        store = FrameStore(tmp_path / str(value), lambda *size: size)
        store.put(0, np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8))
        sources.append(Source(store, np.ones((1, 1)), np.full(256, value, np.int16), weight))
    _, labels = Sampler(sources, (4, 4), Augment(), 600, (0,))(0)
    assert labels.float().mean().item() == pytest.approx(0.75, abs=0.05)


def squares(folder, names, labels):
    """Grey pictures with a red and a blue square, whose mask values are `labels`."""
    for index in range(4):
        picture, mask = np.full((64, 96, 3), 110, np.uint8), np.zeros((64, 96), np.uint8)
        for left, colour, label in zip((4 + 4 * index, 60), ((220, 30, 30), (30, 30, 220)), labels, strict=True):
            picture[16:48, left : left + 28], mask[16:48, left : left + 28] = colour, label
        save(folder / "images" / f"{index}.png", picture)
        save(folder / "masks" / f"{index}.png", mask)
    write(folder / "classes.txt", "\n".join(names))
    return folder


def test_a_set_that_lacks_a_class_does_not_teach_that_it_is_absent(tmp_path, cli):
    # The heavy set calls the blue square road, since it knows no people.
    sets = squares(tmp_path / "a", ["road", "auto"], (1, 0)), squares(tmp_path / "b", ["road", "car", "person"], (1, 2))
    flags = [part for key, value in (TINY | {"augment.night": 0}).items() for part in ("--set", f"{key}={value}")]
    flags += ["--weight", 4, "--weight", 1, "--map", write(tmp_path / "map.yaml", "auto: car")]
    outcome = cli("train", *sets, "--out", tmp_path / "run", "--steps", 60, *flags)
    assert outcome.status == 0, outcome.err
    model = nightseg.load(tmp_path / "run")
    assert model.classes == ["road", "car", "person"]
    assert min(nightseg.evaluate(sets[1], model)[0].iou.values()) > 70
    assert cli("train", *sets, "--out", tmp_path / "other", "--weight", 1).status == 2


def test_fine_tuning_keeps_each_class_that_matches(run, day, tmp_path):
    data = shutil.copytree(day, tmp_path / "data")
    write(data / "classes.txt", "Person\nnew\nSidewalk\nsky")
    for path in (data / "masks").iterdir():
        save(path, opened(path) % 4)
    nightseg.train(data, tmp_path / "run", init=run, settings={"optimiser.rate": 1e-9}, steps=1, report=False)
    for key in ("head.classify.weight", "head.classify.bias"):
        assert_close(weights(tmp_path / "run")[key][[0, 2, 3]], weights(run)[key][[9, 4, 0]])


@given(zoom=st.floats(0.8, 2), step=st.integers(0, 99))
def test_a_crop_of_coarse_planes_lies_over_the_crop_of_the_picture(zoom, step, tmp_path_factory):
    rows, columns = np.mgrid[:120, :200]
    picture = np.dstack([2 * rows, columns, rows]).astype(np.uint8)
    store = FrameStore(tmp_path_factory.mktemp("frames"), lambda *size: size)
    store.put(0, picture)
    augment = Augment(zoom=(zoom, zoom), pad=False, rotate=10)
    crop = Sampler([Source(store, np.zeros((1, 1)))], (48, 64), augment, 1, (0,)).draw(step)[0]
    coarse = torch.nn.functional.avg_pool2d(torch.from_numpy(picture).permute(2, 0, 1).float(), 4)
    assert np.median(np.abs(crop.of(coarse, (48, 64)).permute(1, 2, 0).numpy() - crop.picture)) < 0.5
