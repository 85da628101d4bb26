"""The model file: safetensors, with the card as JSON in its header."""

from pathlib import Path

import torch
from msgspec.structs import replace
from safetensors.torch import load_file, save
from torch import Tensor, nn

from nightseg import hub
from nightseg.card import METADATA_KEY, Borrowed, Card, encode_card, read_card
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.model.build import build, checksum
from nightseg.model.foreign import is_pytorch_file, read_reference
from nightseg.nn.encoders import TimmEncoder
from nightseg.nn.network import Network


def borrowed_encoders(module: nn.Module) -> dict[str, Borrowed]:
    """The encoders that still hold their hub weights, by the prefix of those weights' keys."""
    return {
        f"{name}.body.": Borrowed(*child.borrowed)
        for name, child in module.named_modules()
        if isinstance(child, TimmEncoder) and child.borrowed and child.borrowed[1] == checksum(child.body)
    }


def own_state(module: nn.Module, borrowed: dict[str, Borrowed]) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in module.state_dict().items() if not key.startswith(tuple(borrowed))}


def write_model(path: Path, network: Network, card: Card, half: bool = False) -> None:
    """`half` halves the file by rounding weights, though not batch statistics, to 16 bits."""
    card = replace(card, borrowed=borrowed_encoders(network), needs_colour=network.needs_colour)
    rounded = {name for name, _ in network.named_parameters()} if half else set()
    state = own_state(network, card.borrowed)
    tensors = {key: (value.half() if key in rounded else value).cpu().contiguous() for key, value in state.items()}
    with atomic(path, durable=True) as partial:
        partial.write_bytes(save(tensors, {METADATA_KEY: encode_card(card)}))


@torch.random.fork_rng([])  # building draws weights, which should not disturb the caller's seed
def read_model(path: Path) -> tuple[Network, Card]:
    if is_pytorch_file(path):
        return read_reference(path)
    card, tensors = read_card(path), load_file(path)
    network = build(card.spec, len(card.classes), fetch={encoder.repository for encoder in card.borrowed.values()})
    for prefix, expected in card.borrowed.items():
        if network.get_submodule(prefix.removesuffix(".body.")).borrowed != (expected.repository, expected.checksum):
            raise hub.other_weights(expected.repository, path)
    wanted = own_state(network, card.borrowed)
    if odd := [key for key in (*wanted, *tensors) if _shape(wanted, key) != _shape(tensors, key)]:
        raise NightsegError(f"{path} does not fit its own description: '{odd[0]}' is missing, extra or misshapen.")
    network.load_state_dict(tensors, strict=False)
    return network.eval(), card


def _shape(state: dict[str, Tensor], key: str) -> tuple[int, ...] | None:
    return tuple(state[key].shape) if key in state else None
