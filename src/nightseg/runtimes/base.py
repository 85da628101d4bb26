"""What every runtime offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from nightseg.card import Card
from nightseg.errors import NightsegError

if TYPE_CHECKING:
    from nightseg.nn.network import Network

Window = tuple[slice, slice]  # rows, columns


class Runtime(ABC):
    """Pixels to coarse logits, which plain bilinear enlargement turns into the network's answer.

    Pixels are RGB as `read_picture` gives them. A network runs in two stages: its representations, which take
    statistics of the whole picture, and then the rest, which may take a tile at a time. Any thread may call it.
    """

    card: Card
    batch_size = 1
    # The only height and width that it takes, if it was exported for one.
    fixed_size: tuple[int, int] | None = None
    # False for an exported file that settles the size itself.
    resizable = True
    # The narrowest type that its network computes in.
    precision = "float32"

    @property
    def device_name(self) -> str:
        return "cpu"

    @abstractmethod
    def represent(self, pixels: np.ndarray) -> Any:
        """N×H×W×3 pixels to N×P×H×W planes, in the runtime's own kind of array."""

    @abstractmethod
    def classify(self, planes: Any) -> np.ndarray:
        """Planes to N×C×h×w float32 logits."""

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        return self.classify(self.represent(pixels))

    def tile_logits(self, frame: np.ndarray, windows: Sequence[Window]) -> Iterator[np.ndarray]:
        """C×h×w logits for each window of one H×W×3 frame."""
        planes = self.represent(frame[None])
        return (self.classify(planes[:, :, rows, columns])[0] for rows, columns in windows)

    @contextmanager
    def two_workers(self) -> Iterator[Callable[[], None] | None]:
        """Yield a set-up function for each of two worker threads, or None if one thread is faster."""
        yield None

    def pytorch_network(self) -> "Network":
        raise NightsegError("An exported file holds no PyTorch network. Load the run folder that it came from.")
