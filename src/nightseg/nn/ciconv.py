"""CIConv as a layer."""

import torch
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.physics.ciconv import check_arguments, ciconv, is_traced
from nightseg.physics.formulas import SCALE_LIMIT
from nightseg.physics.gaussian import Padding

# Mean distance outside [0, 1]. Added noise and resampling overshoot stay below it.
_MOST_EXCESS = 0.025
_GPU_CHECK_INTERVAL = 16


class CIConv2d(nn.Module):
    """Colour-invariant edges with a learnt scale: N×3×H×W RGB in [0, 1] to N×1×H×W, standardised per image.

    `invariant` is "E", "W", "C", "N" or "H", and the Gaussian reaches `k` standard deviations. `scale` is the initial
    log₂ σ, which acts as if clipped to ±2.5. `padding` is "replicate", or "zeros" for the reference implementation's
    numbers and its false edge round the frame.
    """

    def __init__(self, invariant: str = "W", k: float = 3, scale: float = 0.0, padding: Padding = "replicate") -> None:
        super().__init__()
        check_arguments(invariant, k, padding)
        self.invariant, self.k, self.padding = invariant, k, padding
        self.scale = nn.Parameter(torch.tensor([float(scale)]))
        self._pinned: float | None = None
        self._gpu_calls = 0
        self._gpu_excess: Tensor | None = None

    def forward(self, rgb: Tensor) -> Tensor:
        output = ciconv(rgb, self.invariant, self.acting_scale, self.k, self.padding)
        if not is_traced() and rgb.numel() and not rgb.is_meta and self._excess(rgb.detach()) > _MOST_EXCESS:
            self._gpu_calls = 0
            raise NightsegError(
                "CIConv2d needs RGB in [0, 1], but its input looks mean-subtracted or scaled to 0–255. "
                "Divide by 255, and standardise after this layer, not before it."
            )
        return output

    @property
    def acting_scale(self) -> Tensor | float:
        return self.scale if self._pinned is None else self._pinned

    def pin_scale_(self) -> None:
        """Make the scale a constant before exporting. A traced layer otherwise uses the widest filter, to suit any."""
        self._pinned = self.scale.item()

    @torch.no_grad()
    def clamp_scale_(self) -> None:
        """Bring the stored scale back into range. Call it after the optimiser's step."""
        self.scale.clamp_(-SCALE_LIMIT, SCALE_LIMIT)

    def extra_repr(self) -> str:
        return f"{self.invariant!r}, k={self.k}, padding={self.padding!r}"

    def _excess(self, rgb: Tensor) -> float:
        """On a GPU only the first call waits. Later ones send a sample now and then, and read what has arrived."""
        if not rgb.is_cuda:
            return float(_measure_excess(rgb))
        if torch.cuda.is_current_stream_capturing():
            return 0.0
        if self._gpu_excess is None or self._gpu_calls == 0:
            with torch.inference_mode(False):
                self._gpu_excess = torch.zeros(1, pin_memory=True)
        if self._gpu_calls % _GPU_CHECK_INTERVAL == 0:
            self._gpu_excess.copy_(_measure_excess(rgb), non_blocking=self._gpu_calls > 0)
        self._gpu_calls += 1
        return float(self._gpu_excess)


def _measure_excess(rgb: Tensor) -> Tensor:
    sample = rgb[:, :, :: rgb.shape[2] // 24 + 1, :: rgb.shape[3] // 24 + 1].float().contiguous()
    return (sample - sample.clamp(0, 1)).abs().mean()
