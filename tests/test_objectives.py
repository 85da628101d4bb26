import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import opened
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import nightseg
from nightseg.card import Card, Spec
from nightseg.data.classes import CAMVID
from nightseg.data.label_space import LabelSpace
from nightseg.model.build import build
from nightseg.model.store import read_model
from nightseg.nn.dlinv import Decomposer
from nightseg.studies.dlinv_training import Decomposition
from nightseg.training.cluster import launch
from nightseg.training.loop import Hooks, Loop
from nightseg.training.losses import LabelLoss
from nightseg.training.methods import METHODS, Setup
from nightseg.training.methods.distil import soft_cross_entropy
from nightseg.training.parents import Parent
from nightseg.training.recipe import Loss
from nightseg.training.settings import make_recipe, recipe_content
from nightseg.training.views import views


@pytest.fixture
def batch(day, night):
    def stack(folder):
        return torch.from_numpy(np.stack([opened(folder / f"{index}.png") for index in range(2)]))

    source, target = (stack(folder / "images").permute(0, 3, 1, 2) / 255 for folder in (day, night))
    return {
        "source": source,
        "labels": stack(day / "masks").long(),
        "source_labels": stack(day / "masks").long(),
        "target": target,
        "target_labels": stack(night / "masks").long(),
    }


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("nightseg.training.loop.prefers_bfloat16", lambda device: False)
    torch.manual_seed(0)


def make(kind, recipe, spec, network=None, teacher=None):
    card, space = Card(spec, CAMVID.names, CAMVID.colours, (96, 128)), LabelSpace(CAMVID.names)
    return METHODS[kind](Setup(recipe, network or build(spec, 11), card, space, None, None, teacher=teacher))


def losses_of(objective, batch):
    history = []
    Loop(launch("cpu"), objective, 2, Hooks(record=lambda step, values: history.append(values))).run(lambda step: batch)
    return history


@pytest.mark.parametrize(
    ("kind", "falling"),
    [
        ("supervised", ["labels"]),
        ("distil", ["soft", "target"]),
        ("adversarial", ["labels", "discriminator"]),
    ],
)
def test_each_objective_lowers_its_losses(kind, falling, batch, run):
    recipe = make_recipe(
        {"steps": 25, "distil": {"soft": 1, "temperature": 1}, "optimiser": {"rate": 0.01}, "augment": {"night": 0}}
    )
    objective = make(kind, recipe, Spec(encoder="toy-norm"), teacher=Parent.read(run / "model.safetensors", "run"))
    history = losses_of(objective, batch)
    assert all(history[-1][f"loss/{name}"] < 0.98 * history[0][f"loss/{name}"] for name in falling)


def test_self_training_moves_only_the_head_and_towards_what_the_views_agree_on(run, batch):
    network = read_model(run / "model.safetensors")[0]
    before, model = copy.deepcopy(network), nightseg.load(run, device="cpu", float32=True).runtime
    day, night = ((batch[kind][0].permute(1, 2, 0) * 255).byte().numpy() for kind in ("source", "target"))
    features = {
        f"{name}.{view}.{level}": feature.permute(0, 2, 3, 1)
        for name, picture in (("day", day), ("night", night))
        for view, rgb in enumerate(views(model, picture))
        for level, feature in enumerate(model.network.encode(rgb))
    }
    recipe = make_recipe(
        {"steps": 40, "footage": {"dropout": 0, "temperature": 1, "renewals": 1e-3}}
    )  # a still teacher
    objective = make("self-train", recipe, None, network)
    losses_of(objective, features)

    plain, mirrored, large = (before.logits(rgb)[0] for rgb in views(model, night))
    others = (F.interpolate(one, plain.shape[2:], mode="bilinear") for one in (mirrored.flip(3), large))
    agreed, adapted = ((plain + sum(others)) / 3).softmax(1), objective.network.logits(views(model, night)[0])[0]
    after, at_first = (F.kl_div(one.log_softmax(1), agreed, reduction="sum") for one in (adapted, plain))
    assert after < 0.8 * at_first
    assert_close(objective.network.encoder.state_dict(), before.encoder.state_dict(), atol=0, rtol=0)
    moved, followed = (
        one.head.classify.weight - before.head.classify.weight for one in (network, objective.final_network)
    )
    assert 0.3e-3 < followed.norm() / moved.norm() < 1.5e-3


@given(seed=st.integers(0, 999), balance=st.floats(0, 1))
def test_the_soft_loss_is_least_at_the_answer_whatever_the_class_weights(seed, balance):
    answer = 3 * torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    logits, loss = (
        answer.clone().requires_grad_(),
        LabelLoss(Loss(class_balance=balance), LabelSpace("abc"), np.array([90, 9, 1])),
    )
    assert torch.autograd.grad(loss.soft([logits], [answer]), logits)[0].abs().max() < 1e-6


def test_decomposition_lowers_its_loss(batch):
    pair = {"first": batch["source"][..., ::8, ::8], "second": batch["source"][..., ::8, ::8] * 0.4}
    history = losses_of(Decomposition(make_recipe({"steps": 60}), Decomposer()), pair)
    assert sum(history[-1].values()) < sum(history[0].values()) / 2


def test_the_anchor_is_zero_until_the_adapters_move(batch):
    settings = {"model.adapters": 2, "loss.anchor": 1, "steps": 5}
    recipe = make_recipe(recipe_content("deeplab"), settings | {"optimiser": {"encoder_factor": 1}})
    history = losses_of(
        make("supervised", recipe, Spec(encoder="test_vit", pretrained=False, frozen=True, adapters=2)), batch
    )
    assert history[0]["loss/anchor"] == pytest.approx(0, abs=1e-6)
    assert history[-1]["loss/anchor"] > 1e-5


def test_statistics_become_the_footages_and_no_weight_moves(batch):
    objective = make("statistics", make_recipe({"steps": 2}), Spec(encoder="toy-norm"))
    before, branch = copy.deepcopy(list(objective.parameters())), objective.network.encoder
    losses_of(objective, batch)
    convolution, norm = branch.encoder.stages[0][:2]
    assert_close(norm.running_mean, convolution(branch.representation(batch["target"])).mean((0, 2, 3)).detach())
    assert all(map(torch.equal, before, objective.parameters()))


@pytest.mark.parametrize(("name", "head"), [("adaptsegnet", "aspp-multi"), ("adaptsegnet-ls", "aspp")])
def test_the_adversarial_step_equals_a_plain_two_optimiser_step(name, head, batch):
    weights = [0.5, 0.2] if name == "adaptsegnet" else [0.5]  # large, so that a wrong fooling term shows
    recipe = make_recipe(
        recipe_content(name), {"steps": 2, "optimiser.schedule": "constant", "adversarial.weights": weights}
    )
    objective = make("adversarial", recipe, Spec("W", encoder="toy-norm", head=head)).double()
    batch = {key: part.double() if part.is_floating_point() else part for key, part in batch.items()}
    network, critics = copy.deepcopy((objective.network, objective.discriminators))
    network.enlarge = objective.network.enlarge = lambda logits, size: F.interpolate(
        logits, size, mode="bilinear", align_corners=True
    )
    losses_of(objective, batch)

    def adversarial(logits, label):
        return (F.mse_loss if name.endswith("ls") else F.binary_cross_entropy_with_logits)(
            logits, torch.full_like(logits, label)
        )

    decayed = [
        weight
        for key, weight in network.named_parameters()
        if ("scale" not in key and key.split(".")[-2] != "1") or "head" in key
    ]
    groups = [{"params": decayed, "weight_decay": 5e-4}, {"params": [network.scale_layers()[0].scale]}]
    sgd, adam = torch.optim.SGD(groups, 2.5e-3, 0.9), torch.optim.Adam(critics.parameters(), 1e-4, (0.9, 0.99))
    for _ in range(2):
        sgd.zero_grad()
        adam.zero_grad()
        critics.requires_grad_(False)
        source = [network.enlarge(logits, (96, 128)) for logits in network.logits(batch["source"])]
        sum(
            share * F.cross_entropy(logits, batch["labels"]) for share, logits in zip((1, 0.1), source, strict=False)
        ).backward()
        target = [network.enlarge(logits, (96, 128)) for logits in network.logits(batch["target"])]
        sum(
            share * adversarial(critic(logits.softmax(1)), 0)
            for share, critic, logits in zip(weights, critics, target, strict=True)
        ).backward()
        critics.requires_grad_(True)
        for critic, day, night in zip(critics, source, target, strict=True):
            (
                adversarial(critic(day.detach().softmax(1)), 0) / 2
                + adversarial(critic(night.detach().softmax(1)), 1) / 2
            ).backward()
        sgd.step()
        adam.step()
    assert_close(objective.network.state_dict(), network.state_dict(), atol=1e-7, rtol=1e-6)
    assert_close(objective.discriminators.state_dict(), critics.state_dict(), atol=1e-6, rtol=0)
    assert network.scale_layers()[0].scale != 0


def test_label_loss_is_weighted_cross_entropy_and_zero_without_labels():
    network, logits = build(Spec(encoder="toy"), 3), torch.randn(2, 3, 8, 8, requires_grad=True)
    labels = torch.randint(3, (2, 8, 8))
    labels[0, :4] = -100
    weighted = LabelLoss(Loss(class_balance=0.5, dice=0), LabelSpace("abc"), np.array([16, 4, 1]) * 100)
    assert_close(weighted(network, [logits], labels), F.cross_entropy(logits, labels, torch.tensor([0.25, 0.5, 1])))
    empty = LabelLoss(Loss(), LabelSpace("abc"), np.ones(3))(network, [logits], torch.full_like(labels, -100))
    assert empty == 0
    assert not torch.autograd.grad(empty, logits)[0].any()


def test_the_distillation_term():
    student, teacher = torch.tensor([[0.0, 0.0]]), torch.tensor([[5.0, 0.0]])
    assert soft_cross_entropy(student, teacher, 5).item() == pytest.approx(np.log(2))
    assert soft_cross_entropy(teacher, teacher, 5).item() == pytest.approx(
        0.58220, abs=1e-5
    )  # the entropy of softmax(1, 0)
