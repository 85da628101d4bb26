"""The bundled models in ONNX Runtime, which start from the cache where they can."""

import hashlib
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nightseg import hub
from nightseg.cache import cached
from nightseg.card import read_card
from nightseg.data.stamps import digest
from nightseg.extras import require_extra
from nightseg.locate import graph_file
from nightseg.runtimes.onnx_runtime import OnnxRuntime, Sessions, open_session

if TYPE_CHECKING:
    from nightseg.nn.network import Network
    from nightseg.runtimes.weightless import WeightlessGraph

# The encoders whose models are faster in int8 and score as well: see the speed benchmark's `precision` table.
INT8_ENCODERS = ("vit_small_patch14_dinov2.lvd142m",)
# Raise it when the same files are to give another graph, so that no cache holds the earlier one.
_CACHE_FORMAT = 1


class BundledRuntime(OnnxRuntime):
    """`path` is the model file. On a CPU, a transformer's linear layers run in int8 unless `float32`."""

    def __init__(self, path: Path, name: str, device: str | None = None, float32: bool = False) -> None:
        card = read_card(path)
        self._path, self._may_quantise = path, not float32 and card.spec.encoder in INT8_ENCODERS
        self._network = cache(partial(_pytorch_network, path))
        super().__init__(card, name, device)

    def _open(self, threads: int) -> Sessions:
        int8 = self._may_quantise and not self._gpu
        self.precision = "int8" if int8 else "float32"
        if self.card.borrowed and not int8:  # the cache would only hold a second copy of a large encoder
            stages = [(graph.SerializeToString(), weights) for graph, weights in self._graph.stages(self._encoders())]
        else:
            stages = [(graph, {}) for graph in self._graphs_with_weights(_weight_bits() if int8 else None)]
        self._weight_bytes = len(stages[-1][0]) + sum(weight.nbytes for weight in stages[-1][1].values())
        return [open_session(graph, self._name, self._gpu, threads, weights) for graph, weights in stages]

    def _graphs_with_weights(self, bits: int | None) -> list[bytes]:
        encoders = self._encoders()
        own = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (self._path, graph_file(self._path))]
        # An encoder's checksum is slow, so it is verified again only when its file has changed.
        borrowed = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in encoders.values()]
        return cached(
            f"{self._path.stem}-{f'int{bits}' if bits else 'float32'}",
            digest(_CACHE_FORMAT, own, borrowed),
            lambda: self._graph.with_weights(encoders, bits),
        )

    def _encoders(self) -> dict[str, Path]:
        """The file of each borrowed encoder, by the prefix of its keys."""

        def fits(prefix: str, found: hub.Shapes) -> bool:
            return self._graph.shapes_under(prefix).items() <= found.items()

        return {prefix: hub.fetch(one.repository, partial(fits, prefix)) for prefix, one in self.card.borrowed.items()}

    @cached_property
    def _graph(self) -> "WeightlessGraph":
        from nightseg.runtimes.weightless import WeightlessGraph  # `onnx` is slow to import, and the cache needs none

        return WeightlessGraph(self._path, self.card)

    def pytorch_network(self) -> "Network":
        return self._network()


def _weight_bits() -> int:
    """8, or 7 if a trial product saturates at 16 bits, as it does on x86 processors without VNNI."""

    def derive() -> list[bytes]:
        from nightseg.runtimes.quantising import summing_graph

        return [summing_graph(64).SerializeToString()]

    (graph,) = cached("saturation-probe", str(_CACHE_FORMAT), derive)
    (sums,) = open_session(graph, "its test of int8", None, 1).run(None, {"rows": np.ones((64, 64), np.float32)})
    return 8 if np.allclose(sums, 64, rtol=0.02) else 7


def _pytorch_network(path: Path) -> "Network":
    require_extra("train", "A model's PyTorch network")
    from nightseg.runtimes.pytorch import TorchRuntime

    return TorchRuntime.open(path, None, float32=True).network
