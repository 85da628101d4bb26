"""Telling a run that diverged, without NaN, from one that had a few bad steps."""

from dataclasses import dataclass, field
from statistics import mean, median

_RECENT_STEPS, _SPIKE_STEPS = 10, 5


@dataclass
class Divergence:
    """A run diverged if its loss stays above twice its starting level for a few steps, and ends above half of it."""

    start: float = 0.0
    recent: list[float] = field(default_factory=list)
    # The step at which the loss first blew up.
    step: int | None = None

    def record(self, step: int, loss: float, chance_loss: float) -> None:
        """A trained model starts low, so the starting level is at least `chance_loss`, that of guessing."""
        self.start = self.start or max(loss, chance_loss)
        self.recent = [*self.recent, loss][-_RECENT_STEPS:]
        if self.step is None and median(self.recent[-_SPIKE_STEPS:]) > 2 * self.start:
            self.step = step

    @property
    def happened(self) -> bool:
        return self.step is not None and mean(self.recent) > self.start / 2
