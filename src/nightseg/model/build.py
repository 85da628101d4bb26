"""From a spec to a network. A combination that cannot work is refused here, with the reason."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import timm
import torch
from msgspec.structs import replace
from torch import nn

from nightseg import hub
from nightseg.card import Spec
from nightseg.errors import NightsegError, choose
from nightseg.nn import densenet
from nightseg.nn.encoders import (
    SUPPORTED,
    Branch,
    ConvEncoder,
    Detail,
    Encoder,
    TimmEncoder,
    ViTEncoder,
    is_transformer,
    published,
)
from nightseg.nn.fusion import Average, Fused, Gated
from nightseg.nn.heads import AsppHead, ClassifierHead, Head, LightHead
from nightseg.nn.network import Network, Plain
from nightseg.nn.norms import batch_norms, use_instance_norm
from nightseg.nn.refinenet import RefineNetHead
from nightseg.nn.representations import Stacked, representation
from nightseg.nn.toy import ToyEncoder

# The encoders that are not timm's. None has published weights.
ENCODERS: dict[str, Callable[[int], Encoder]] = {
    **{name: partial(densenet.DenseEncoder, name) for name in densenet.VARIANTS},
    "toy": ToyEncoder,
    "toy-residual": partial(ToyEncoder, residual=True),
    "toy-norm": partial(ToyEncoder, norm=True),
    "toy-wide": partial(ToyEncoder, width=288),
}
HEADS: dict[str, Callable[..., Head]] = {
    "light": LightHead,
    "refinenet": RefineNetHead,
    "refinenet-narrow": partial(RefineNetHead, width=64),  # as much narrower as ResNet-18 is than ResNet-101
    "aspp": AsppHead,
    "aspp-multi": partial(AsppHead, levels=2),
    "dense": densenet.DenseHead,
    "classifier": ClassifierHead,
    "classifier-flat": partial(ClassifierHead, cells=3),
}


def resolve(spec: Spec) -> Spec:
    """Settle each "auto": a transformer is frozen, takes a token each 16 pixels, and gets a W-floor detail branch."""
    transformer = is_transformer(spec.encoder)
    pretrained = spec.pretrained and spec.encoder not in ENCODERS
    automatic = {
        "frozen": transformer and pretrained,
        "stride": 16 if transformer else 8 if spec.head.startswith("aspp") and spec.encoder not in ENCODERS else None,
        "detail": "W-floor" if transformer and spec.head == "light" else None,
    }
    settled = {field: value for field, value in automatic.items() if getattr(spec, field) == "auto"}
    return replace(spec, pretrained=pretrained, **settled)


def build(spec: Spec, classes: int, fetch: bool | Collection[str] = True) -> Network:
    """`fetch` says whether pretrained encoders get their hub weights, or lists the repositories that do."""
    spec = resolve(spec)
    if spec.experts:
        return combine(spec.fusion, [build(expert, classes, fetch) for expert in spec.experts], classes)
    encoder: Encoder = _branch(spec, fetch)
    if spec.beside:
        if spec.fusion != "concat" and spec.fusion != "sum":
            raise NightsegError(f"Features are fused by 'concat' or 'sum'; '{spec.fusion}' is for experts.")
        others = [replace(spec, input=other.input, encoder=other.encoder or spec.encoder) for other in spec.beside]
        encoder = Fused([encoder, *(_branch(other, fetch) for other in others)], spec.fusion)
    widths, strides, detail = encoder.widths, encoder.strides, None
    if spec.detail:
        if spec.head != "light":
            raise NightsegError(f"Only the light head reads a detail branch, not '{spec.head}'. Set model.detail=null.")
        edges = representation(spec.detail, spec.padding)
        detail = Branch(edges, Detail(edges.channels))
        widths, strides = detail.widths + widths, detail.strides + strides
    options = {"variant": spec.encoder if spec.encoder in densenet.VARIANTS else "fc-densenet56"}
    head = choose("head", spec.head, HEADS)(widths, strides, classes, **(options if spec.head == "dense" else {}))
    if spec.norm == "instance":
        use_instance_norm(head)
        if detail:
            use_instance_norm(detail)
    return Plain(encoder, head, detail)


def refuse_unsupported(spec: Spec) -> None:
    """Try each timm encoder's architecture, before any download. Stored models are not held to this."""
    for name in _timm_names(spec):
        published(name)
        try:
            with torch.no_grad(), torch.random.fork_rng([]):
                # The tokens do not depend on the depth, and a shallow transformer is quick to build.
                probe = (
                    ViTEncoder(name, 3, None, None, 0, depth=1) if is_transformer(name) else ConvEncoder(name, 3, None)
                )
                works = probe.eval().works_as_published(3)
        except (NightsegError, AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
            works = False
        if not works:
            raise NightsegError(f"nightseg cannot run the encoder '{name}' as it was published. {SUPPORTED}")


def encoder_terms(spec: Spec) -> list[str]:
    """A line for each pretrained encoder, with the licence that timm gives for its weights."""
    configs = [published(name) for name in _timm_names(spec)] if spec.pretrained else []
    return [f"Encoder {one.hf_hub_id}: {one.license or 'see its page for the licence'}." for one in configs]


def checksum(module: nn.Module) -> str:
    return hub.checksum(tensor.cpu().half().numpy() for _, tensor in sorted(module.state_dict().items()))


def fetch_encoder(repository: str) -> Path:
    return hub.fetch(repository, partial(_are_tensors_of, repository.rpartition("/")[2]))


def _are_tensors_of(name: str, shapes: hub.Shapes) -> bool:
    """Whether they are exactly those of timm's model `name`, its classifier aside."""
    if not timm.is_model(name):
        return False
    with torch.device("meta"):
        model = timm.create_model(name)
    head = model.pretrained_cfg.get("classifier") or ()
    unused = tuple(f"{layer}." for layer in ([head] if isinstance(head, str) else head))
    wanted = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    differing = {key for key, _ in wanted.items() ^ shapes.items()}
    return all(key.startswith(unused) or key.endswith("num_batches_tracked") for key in differing)


def _timm_names(spec: Spec) -> list[str]:
    names = [spec.encoder, *(other.encoder or spec.encoder for other in spec.beside)]
    return [name for name in dict.fromkeys(names) if name not in ENCODERS]


def combine(fusion: str, experts: list[Network], classes: int) -> Network:
    if len(experts) < 2 or fusion not in ("average", "cmode"):
        raise NightsegError("Late fusion needs at least two experts, and model.fusion=average or cmode.")
    return Average(experts) if fusion == "average" else Gated(experts, classes)


def _branch(spec: Spec, fetch: bool | Collection[str]) -> Branch:
    names = [spec.input] if isinstance(spec.input, str) else spec.input
    if not names:
        raise NightsegError("model.input names no representation.")
    planes = Stacked([representation(name, spec.padding) for name in names], spec.standardise)
    if spec.adapters and not is_transformer(spec.encoder):
        raise NightsegError(f"Adapters fit a vision transformer, and '{spec.encoder}' is not one.")
    if spec.encoder in ENCODERS:
        if spec.frozen or spec.stride:
            raise NightsegError(f"'{spec.encoder}' has no pretrained weights to freeze, and no choice of stride.")
        encoder = ENCODERS[spec.encoder](planes.channels)
    else:
        encoder = _timm_encoder(spec, planes.channels, fetch)
        if spec.statistics == "encoder":
            config = published(spec.encoder)
            planes.use_rgb_statistics(config.mean, config.std)
    if spec.norm != "batch":
        if not batch_norms(encoder):
            raise NightsegError(
                f"'{spec.encoder}' has no batch norm for instance norm to replace. Use model.norm=batch."
            )
        use_instance_norm(encoder, 1.0 if spec.norm == "instance" else 0.5)
    return Branch(planes, encoder)


def _timm_encoder(spec: Spec, channels: int, fetch: bool | Collection[str]) -> TimmEncoder:
    repository, weights = published(spec.encoder).hf_hub_id, None
    if spec.pretrained and (fetch if isinstance(fetch, bool) else repository in fetch):
        if repository is None:
            raise NightsegError(f"timm publishes no weights for '{spec.encoder}'. Set model.pretrained=false.")
        weights = fetch_encoder(repository)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it lists the classifier weights that features do without
    stride = spec.stride if isinstance(spec.stride, int) else None
    encoder: TimmEncoder
    if is_transformer(spec.encoder):
        encoder = ViTEncoder(spec.encoder, channels, weights, stride, spec.adapters)
    else:
        encoder = ConvEncoder(spec.encoder, channels, weights, stride)
    if spec.frozen:
        encoder.freeze()
        if weights and repository and spec.norm == "batch":
            encoder.borrowed = repository, checksum(encoder.body)
    return encoder
