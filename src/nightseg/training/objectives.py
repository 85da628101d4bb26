"""What the loop minimises. An objective turns named batches into named losses, and never steps an optimiser."""

import math
from collections.abc import Mapping
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from nightseg.errors import NightsegError
from nightseg.nn.dlinv import Decomposer
from nightseg.nn.encoders import Adapter
from nightseg.nn.network import Discriminator, Network
from nightseg.nn.norms import batch_norms
from nightseg.physics.draws import chance
from nightseg.training.augment import Lighting, jitter
from nightseg.training.batches import UNLABELLED
from nightseg.training.losses import LabelLoss, domain_loss, soft_cross_entropy
from nightseg.training.optimisers import make_optimiser
from nightseg.training.recipe import Recipe
from nightseg.training.views import VIEWS, aligned, features_of

# "source" and "labels", and with footage "target" and "target_labels".
Batch = Mapping[str, Tensor]
Losses = dict[str, Tensor]


class Objective(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [make_optimiser(self, self.recipe.optimiser)]

    def after_step(self, share: float) -> None:
        """`share` is the part of the run that one step takes."""


class Supervised(Objective):
    def __init__(self, recipe: Recipe, network: Network, lighting: Lighting, label_loss: LabelLoss) -> None:
        super().__init__(recipe)
        self.network, self.lighting, self.label_loss = network, lighting, label_loss

    @property
    def product(self) -> Network:
        """The network that the run delivers."""
        return self.network

    def forward(self, batch: Batch) -> Losses:
        features = self.network.encode(self.lighting(batch["source"], batch["labels"]))
        losses = {"labels": self.label_loss(self.network, self.network.decode(features), batch["labels"])}
        if self.recipe.loss.anchor and self.recipe.model.adapters:
            losses["anchor"] = self.recipe.loss.anchor * self._drift(features, batch["source"])
        return losses

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [make_optimiser(self.network, self.recipe.optimiser)]

    def after_step(self, share: float) -> None:
        for layer in self.network.scale_layers():
            layer.clamp_scale_()

    def _drift(self, features: list[Tensor], day: Tensor) -> Tensor:
        """How far the adapted encoder's view of a picture, even as night, is from the original's view of it by day."""
        adapters = [module for module in self.network.modules() if isinstance(module, Adapter)]
        for adapter in adapters:
            adapter.active = False
        with torch.no_grad():
            anchors = self.network.get_submodule("encoder")(day)
        for adapter in adapters:
            adapter.active = True
        pairs = zip(features[-len(anchors) :], anchors, strict=True)
        return (
            1 - torch.stack([F.cosine_similarity(own.float(), anchor.float()).mean() for own, anchor in pairs]).mean()
        )


class Distil(Supervised):
    """The labels; any footage as the teacher labelled it; and the teacher's softened answers on the day crops."""

    teacher: Network

    def _learn(self, batch: Batch) -> tuple[Losses, Tensor]:
        """The losses, and the main logits for the source crops."""
        network, labels = self.network, batch["labels"]
        source = self.lighting(batch["source"], labels)
        if "target" not in batch:
            levels = network.logits(source)
            return {"labels": self.label_loss(network, levels, labels)}, levels[0]
        mixed, guessed = paste_classes(source, labels, batch["target"], batch["target_labels"], self.recipe.footage.mix)
        # One pass, so that batch norm sees day and night together.
        levels = network.logits(torch.cat([source, jitter(mixed, self.recipe.augment)]))
        day, night = [logits[: len(source)] for logits in levels], [logits[len(source) :] for logits in levels]
        target = self.recipe.footage.weight * self.label_loss(network, night, guessed)
        return {"labels": self.label_loss(network, day, labels), "target": target}, day[0]

    def with_teacher(self, teacher: Network) -> "Distil":
        # Kept out of the module tree: it never changes, so it needs no saving or synchronising.
        self.__dict__["teacher"] = teacher
        return self

    def forward(self, batch: Batch) -> Losses:
        settings, (losses, logits) = self.recipe.distil, self._learn(batch)
        losses["labels"] = settings.hard * losses["labels"]
        if settings.soft:
            with torch.no_grad():
                taught = self.teacher(batch["source"]).float()
            student = self.network.enlarge(logits, taught.shape[2:])
            losses["soft"] = settings.soft * soft_cross_entropy(student, taught, settings.temperature)
        return losses


class Adversarial(Supervised):
    """AdaptSegNet (Tsai et al. 2018), in one backward pass: the fooling term sees the critics' weights detached."""

    def __init__(self, recipe: Recipe, network: Network, lighting: Lighting, label_loss: LabelLoss) -> None:
        super().__init__(recipe, network, lighting, label_loss)
        levels = min(network.levels, len(recipe.adversarial.weights))
        self.discriminators = nn.ModuleList(Discriminator(len(label_loss.weights)) for _ in range(levels))

    def forward(self, batch: Batch) -> Losses:
        settings, network = self.recipe.adversarial, self.network
        squares = settings.loss == "least-squares"
        source, target = (
            network.logits(self.lighting(batch["source"], batch["labels"])),
            network.logits(batch["target"]),
        )
        fooling, telling = [], []
        for level, critic in enumerate(self.discriminators):
            day = network.enlarge(source[level].detach(), batch["source"].shape[2:]).softmax(1)
            night = network.enlarge(target[level], batch["target"].shape[2:]).softmax(1)
            fixed = {name: weight.detach() for name, weight in critic.named_parameters()}
            fooling.append(settings.weights[level] * domain_loss(functional_call(critic, fixed, night), False, squares))
            telling += [domain_loss(critic(day), False, squares), domain_loss(critic(night.detach()), True, squares)]
        return {
            "labels": self.label_loss(network, source, batch["labels"]),
            "fooling": torch.stack(fooling).sum(),
            "discriminator": torch.stack(telling).sum() / 2,
        }

    def optimisers(self) -> list[torch.optim.Optimizer]:
        critics = torch.optim.Adam(self.discriminators.parameters(), self.recipe.adversarial.rate, betas=(0.9, 0.99))
        return [*super().optimisers(), critics]


class SelfTrain(Supervised):
    """The head learns what a moving average of itself sees in all the views of a night frame together.

    By day it learns the starting model's answers, which holds it still there better than the labels do. The batch is
    one encoded frame of each kind, and the result is the moving average, not a picked checkpoint.
    """

    original: Network

    def __init__(self, recipe: Recipe, network: Network, lighting: Lighting, label_loss: LabelLoss) -> None:
        super().__init__(recipe, network.eval(), lighting, label_loss)
        for encoder in network.encoders():
            encoder.requires_grad_(False)
        self.average = deepcopy(network).requires_grad_(False)
        self.__dict__["original"] = deepcopy(self.average)  # it never changes, so it needs no saving or synchronising

    @property
    def product(self) -> Network:
        return self.average

    def train(self, mode: bool = True) -> "SelfTrain":
        return super().train(False)  # one frame is too little for batch statistics

    def forward(self, batch: Batch) -> Losses:
        day, night = features_of(batch, "day", 0), [features_of(batch, "night", view) for view in range(VIEWS)]
        with torch.no_grad():
            kept = self.original.decode(day)
            agreed = [aligned(level).mean(0) for level in zip(*map(self.average.decode, night), strict=True)]
        settings = self.recipe.footage
        return {
            "day": self._imitate(day, kept),
            "target": settings.weight * self._imitate(night[0], [logits / settings.temperature for logits in agreed]),
        }

    def _imitate(self, features: list[Tensor], answers: list[Tensor]) -> Tensor:
        coarsest, share = features[-1].shape[2:], self.recipe.footage.dropout
        thinned = [F.dropout2d(one, share) if one.shape[2:] == coarsest else one for one in features]
        return self.label_loss.soft(self.network.decode(thinned), answers)

    @torch.no_grad()
    def after_step(self, share: float) -> None:
        # Tied to the run's length: each time that the teacher is renewed, its errors feed back once more.
        pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
        kept, new = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
        torch._foreach_lerp_(kept, new, 1 - math.exp(-self.recipe.footage.renewals * share))


class Statistics(Supervised):
    """AdaBN (Li et al. 2016): each batch norm's statistics become their mean over the footage. No weight changes."""

    def __init__(self, recipe: Recipe, network: Network, lighting: Lighting, label_loss: LabelLoss) -> None:
        super().__init__(recipe, network, lighting, label_loss)
        self._norms = [norm for _, norm in batch_norms(network)]
        if not self._norms:
            raise NightsegError("This model has no batch norm, so it has no statistics to adapt. Use another --method.")
        for norm in self._norms:
            norm.reset_running_stats()
            norm.momentum = None

    def train(self, mode: bool = True) -> "Statistics":
        super().train(False)
        for norm in self._norms:
            norm.train(mode)
        return self

    @torch.no_grad()
    def forward(self, batch: Batch) -> Losses:
        log_probabilities = self.network.logits(batch["target"])[0].float().log_softmax(1)
        return {"entropy": -(log_probabilities.exp() * log_probabilities).sum(1).mean()}

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return []


class Decompose(Objective):
    """DLInv (the thesis's equation 5.1), on "first" and "second": the same scenes under two lights."""

    def __init__(self, recipe: Recipe, decomposer: Decomposer) -> None:
        super().__init__(recipe)
        self.decomposer = decomposer

    def forward(self, batch: Batch) -> Losses:
        pictures = torch.cat([batch["first"], batch["second"]])
        reflectance, shading = self.decomposer(pictures)
        return {
            "reconstruction": 2 * F.l1_loss(reflectance * shading, pictures),
            "invariance": F.l1_loss(*reflectance.chunk(2)),
            "activity": 2e-4 * (reflectance.square().mean() + shading.square().mean()),
        }


def paste_classes(
    source: Tensor, labels: Tensor, target: Tensor, target_labels: Tensor, share: float
) -> tuple[Tensor, Tensor]:
    """Paste a random half of each source crop's classes over a `share` of the target crops, dimmed to their light."""
    chosen = chance(source, 0.5, planes=256) * chance(source, share)
    pasted = chosen.flatten(1).gather(1, labels.clamp_min(0).flatten(1)).view_as(labels).bool() & (labels != UNLABELLED)
    gain = (target.mean((2, 3), keepdim=True) + 0.01) / (source.mean((2, 3), keepdim=True) + 0.01)
    mixed = torch.where(pasted[:, None], (source * gain).clamp(0, 1), target)
    return mixed, torch.where(pasted, labels, target_labels)


OBJECTIVES: dict[str, type[Supervised]] = {
    "supervised": Supervised,
    "distil": Distil,
    "adversarial": Adversarial,
    "self-train": SelfTrain,
    "statistics": Statistics,
}
