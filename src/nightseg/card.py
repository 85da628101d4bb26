"""Frozen, serialisable descriptions of a model. No PyTorch here: an ONNX file carries the same card."""

import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open

from nightseg.data.classes import Classes, Colour
from nightseg.errors import NightsegError

FORMAT_VERSION = 2
METADATA_KEY = "nightseg"
# Below this, the coarsest features of a convolutional encoder would be a single pixel.
SHORTEST_SIDE = 64


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ExtraEncoder(Record, frozen=True):
    """A further encoder for feature fusion."""

    input: str | tuple[str, ...]
    """Papers: its representation, as in `model.input`."""
    encoder: str | None = None
    """Papers: its name, or `null` for that of `model.encoder`."""


class Spec(Record, frozen=True):
    """The parts of the network."""

    input: str | tuple[str, ...] = "rgb"
    """The representation that the encoder reads, such as `rgb` or `W`, or a list of them to stack."""
    standardise: Literal["fixed", "image", "none"] = "fixed"
    """Papers: the input is standardised by `fixed` statistics, by each `image`'s own, or not at all."""
    statistics: Literal["encoder", "imagenet"] = "encoder"
    """The mean and standard deviation for RGB: those that the encoder was pretrained with, or ImageNet's."""
    padding: Literal["replicate", "zeros"] = "replicate"
    """Papers: CIConv's padding. `zeros` is that of its authors' code, and draws a false edge round the frame."""
    encoder: str = "vit_small_patch14_dinov2.lvd142m"
    """A timm convolutional network or plain vision transformer, or `fc-densenet56`, `67` or `103`. One that would not
    run as published, such as Swin or EVA-02, is refused."""
    pretrained: bool = True
    """Whether the encoder starts from its published weights."""
    frozen: bool | Literal["auto"] = "auto"
    """Whether the encoder's weights stay fixed. `auto` freezes a pretrained transformer."""
    adapters: Annotated[int, Meta(ge=0, le=1024)] = 0
    """The rank of a transformer's LoRA adapters, or 0 for none."""
    stride: Annotated[int, Meta(ge=2, le=64)] | Literal["auto"] | None = "auto"
    """A transformer's pixels for each token, or a ResNet's output stride. `auto` is 16 for a transformer, 8 under an
    ASPP head, and otherwise the encoder's own."""
    norm: Literal["batch", "instance", "instance-early"] = "batch"
    """Papers: `instance` replaces every batch norm, and `instance-early` the first half of the encoder's."""
    head: str = "light"
    """The decoder: `light`, or the papers' `refinenet`, `refinenet-narrow`, `aspp`, `aspp-multi` or `dense`."""
    detail: str | None = "auto"
    """The representation that the light head's fine branch reads, or `null` for no branch. `auto` is `W-floor` with a
    transformer, and otherwise `null`."""
    beside: tuple[ExtraEncoder, ...] = ()
    """Papers: more encoders whose features are fused with the first's, as in `[{input: n-lambda}]`."""
    experts: tuple["Spec", ...] = ()
    """Papers: the parts of each model that `experts` names. nightseg fills it in."""
    fusion: Literal["concat", "sum", "average", "cmode"] = "concat"
    """Papers: `concat` or `sum` joins the features of `beside`; `average` or `cmode` joins `experts`."""


class Borrowed(Record, frozen=True):
    """A frozen encoder that stays on the hub."""

    repository: str
    checksum: str


class Card(Record, frozen=True):
    """Everything that a model file says beside its tensors."""

    spec: Spec
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    size: tuple[int, int]
    stretch: bool = False
    needs_colour: bool = False
    recipe: str = ""
    trained_on: str = ""
    terms: str = ""
    scores: dict[str, float] = {}
    borrowed: dict[str, Borrowed] = {}
    format: int = FORMAT_VERSION

    @property
    def class_list(self) -> Classes:
        return Classes(self.classes, self.colours)

    @property
    def classifies(self) -> bool:
        """Whether it gives one class for a whole picture."""
        return self.spec.head.startswith("classifier")

    @property
    def works_in_tiles(self) -> bool:
        return not self.classifies and not _has_instance_norm(self.spec)

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        return working_size(height, width, self.size, self.stretch)


def _has_instance_norm(spec: Spec) -> bool:
    return spec.norm != "batch" or any(map(_has_instance_norm, spec.experts))


def working_size(height: int, width: int, size: tuple[int, int], stretch: bool) -> tuple[int, int]:
    """The size at which a network sees a picture: `size` itself, or its area in the picture's own shape."""
    if stretch:
        return size
    zoom = math.sqrt(size[0] * size[1] / (height * width))
    rows, columns = (min(max(int(side * zoom + 0.5), SHORTEST_SIDE), longest_side(size)) for side in (height, width))
    return rows, columns


def longest_side(size: tuple[int, int]) -> int:
    """Bounds the work that a picture one pixel high can cause."""
    return 4 * max(size)


def from_format_1(spec: Spec) -> Spec:
    """Format 1 gave every encoder ImageNet's statistics."""
    return replace(spec, statistics="imagenet", experts=tuple(map(from_format_1, spec.experts)))


class _Version(msgspec.Struct):
    format: int


def encode_card(card: Card) -> str:
    return msgspec.json.encode(card).decode()


def read_card(path: Path) -> Card:
    try:
        with safe_open(path, "np") as file:
            return decode_card((file.metadata() or {}).get(METADATA_KEY), path)
    except SafetensorError as error:
        raise NightsegError(f"{path} is cut short, or is not a model file ({error}). Copy it again.") from None


def decode_card(text: str | None, source: object) -> Card:
    if text is None:
        raise NightsegError(f"{source} was not written by nightseg: it does not say what model it holds.")
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT_VERSION:
            raise NightsegError(
                f"{source} is in the newer format {version}; this nightseg reads {FORMAT_VERSION}. Upgrade nightseg."
            )
        card = msgspec.json.decode(text, type=Card)
        return (
            card if version == FORMAT_VERSION else replace(card, spec=from_format_1(card.spec), format=FORMAT_VERSION)
        )
    except msgspec.DecodeError as error:
        raise NightsegError(f"{source} has a damaged description ({error}). Copy the file again.") from None
