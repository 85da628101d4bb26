"""Results that are slow to compute, such as a large encoder's features, kept on disk under a hash of their inputs."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.torch import save
from torch import Tensor, nn

from nightseg.files import atomic
from nightseg.model.build import checksum


class TensorCache:
    """For one network. `settings` is whatever else its results depend on. Runs may share `folder`."""

    def __init__(self, folder: Path, network: nn.Module, *settings: object) -> None:
        self._folder = folder / hashlib.sha256(repr((checksum(network), settings)).encode()).hexdigest()[:16]

    def file_for(self, picture: np.ndarray, compute: Callable[[], dict[str, Tensor]]) -> Path:
        """The safetensors file of the picture's results, which are computed first if need be."""
        digest = hashlib.sha256(repr(picture.shape).encode() + picture.tobytes())
        path = self._folder / f"{digest.hexdigest()[:32]}.safetensors"
        if not path.exists():
            content = save({name: tensor.contiguous().cpu() for name, tensor in compute().items()})
            with atomic(path) as partial:
                partial.write_bytes(content)
        return path
