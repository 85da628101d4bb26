"""The one training loop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Any

import msgspec
import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor

from nightseg.errors import NightsegError
from nightseg.model.store import borrowed_encoders, own_state
from nightseg.parallel import threaded
from nightseg.progress import bar, console
from nightseg.runtimes.devices import prefers_bfloat16
from nightseg.training.divergence import Divergence
from nightseg.training.objective import Objective
from nightseg.training.optimisers import Plateau, rate_factor

log = logging.getLogger(__name__)

# Reading a loss makes the host wait for the GPU, so there it is done only this often.
_GPU_REPORT_STEPS = 20


class Interrupted(NightsegError):
    """Training stopped on a signal, after saving."""


class Diverged(NightsegError):
    """The loss blew up, or a value is no longer finite."""


@dataclass
class Progress:
    """How far a run has come. `seconds` counts from the call that started it, and goes on after a resume."""

    step: int = 0
    seconds: float = 0.0
    setup_seconds: float = 0.0
    waiting_seconds: float = 0.0
    plateau: Plateau = field(default_factory=Plateau)
    divergence: Divergence = field(default_factory=Divergence)
    # Step, seconds and mIoU at each validation.
    curve: list[tuple[int, float, float]] = field(default_factory=list)


@dataclass
class Hooks:
    save: Callable[[dict[str, Any]], None] | None = None
    validate: Callable[[], float] | None = None
    record: Callable[[int, Mapping[str, float]], None] = lambda step, values: None


class Loop:
    def __init__(self, fabric: Fabric, objective: Objective, frames: int, hooks: Hooks | None = None) -> None:
        self.fabric, self.recipe, self.hooks = fabric, objective.recipe, hooks or Hooks()
        self.objective = objective.to(fabric.device)
        self.optimisers = objective.optimisers()
        self._groups = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]
        self._borrowed = borrowed_encoders(objective)
        self._epoch_steps = math.ceil(frames / (self.recipe.batch * fabric.world_size))
        self._steps = (
            math.ceil(self.recipe.epochs * self._epoch_steps) if self.recipe.epochs else self.recipe.steps or 1
        )
        self._unread: list[dict[str, Tensor]] = []
        self._note = ""
        self.progress = Progress()

    def state(self) -> dict[str, Any]:
        """Plain values and tensors only, so that it loads without unpickling objects."""
        return {
            "objective": own_state(self.objective, self._borrowed),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "position": asdict(self.progress),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(self.objective.state_dict() | state["objective"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        groups = [group for optimiser in self.optimisers for group in optimiser.param_groups]
        self._groups = [(group, rate) for group, (_, rate) in zip(groups, self._groups, strict=True)]
        self.progress = msgspec.convert(state["position"], Progress)

    def run(self, batch_at: Callable[[int], dict[str, Tensor]], started: float | None = None) -> None:
        """Train to the end of the budget. Time since `started`, on the monotonic clock, counts against minutes."""
        fabric, progress = self.fabric, self.progress
        if progress.step == 0:
            progress.seconds = progress.setup_seconds = time.monotonic() - started if started else 0.0
        module = fabric.setup_module(self.objective) if self.optimisers else self.objective
        self.objective.train()

        def load(step: int) -> dict[str, Tensor]:
            return {
                name: part.pin_memory() if fabric.device.type == "cuda" else part
                for name, part in batch_at(step).items()
            }

        batches = threaded(load, count(progress.step), threads=1 if fabric.device.type == "cpu" else 4)
        origin, saved, tenths = time.monotonic() - progress.seconds, progress.seconds, 0
        with _stop_request() as stop, bar("Training", 1.0) as update:
            while True:
                progress.seconds, stopping = self._synchronise(time.monotonic() - origin, stop.is_set())
                done = self._share_done()
                if done >= 1:
                    self._refuse_diverged()
                if done >= 1 or stopping or progress.seconds - saved >= self.recipe.checkpoint_seconds:
                    self._save()
                    saved = progress.seconds
                if done >= 1:
                    return
                if stopping:
                    raise Interrupted(f"Stopped after step {progress.step}, and saved. Add --resume to go on.")
                if self.hooks.validate and progress.step >= 20 and int(done * 5) > len(progress.curve):
                    self._validate(self.hooks.validate)
                asked = time.monotonic()
                batch = next(batches)
                progress.waiting_seconds += time.monotonic() - asked
                self._step(module, batch, done)
                update(done, self._note)
                if not console.is_terminal and int(done * 10) > tenths and progress.seconds > 10:
                    tenths, left = int(done * 10), (progress.seconds - progress.setup_seconds) * (1 / done - 1)
                    log.info("%d%%, %d:%02d left, %s", 10 * tenths, *divmod(left, 60), self._note)

    def _share_done(self) -> float:
        progress = self.progress
        if self.recipe.minutes is None:
            return progress.step / self._steps
        available = max(60 * self.recipe.minutes - progress.setup_seconds, 1e-9)
        return (progress.seconds - progress.setup_seconds) / available if progress.step else 0.0

    def _synchronise(self, seconds: float, stopping: bool) -> tuple[float, bool]:
        """The slowest process's time, and whether any must stop. All must decide alike, or some would hang."""
        if self.fabric.world_size == 1:
            return seconds, stopping
        own = torch.tensor(
            [seconds, self.progress.setup_seconds, stopping], dtype=torch.float64, device=self.fabric.device
        )
        torch.distributed.all_reduce(own, torch.distributed.ReduceOp.MAX)
        seconds, self.progress.setup_seconds, flag = own.tolist()
        return seconds, bool(flag)

    @torch.enable_grad()
    def _step(self, module: torch.nn.Module, batch: dict[str, Tensor], done: float) -> None:
        fabric, progress, settings = self.fabric, self.progress, self.recipe.optimiser
        seed_generators(fabric.device, self.recipe.seed, progress.step, fabric.global_rank)
        for group, rate in self._groups:
            group["lr"] = rate * rate_factor(settings, done, progress.plateau.drops)
        batch = {
            name: part.to(fabric.device, non_blocking=fabric.device.type == "cuda") for name, part in batch.items()
        }
        # Not Fabric's mixed precision: that also rounds the inputs, and the invariants need every bit of them.
        with torch.autocast(fabric.device.type, torch.bfloat16, enabled=prefers_bfloat16(fabric.device)):
            losses = module({name: part if part.is_floating_point() else part.long() for name, part in batch.items()})
        if self.optimisers:
            fabric.backward(torch.stack(list(losses.values())).sum())
        for optimiser in self.optimisers:
            if settings.clip:
                torch.nn.utils.clip_grad_norm_(
                    [p for group in optimiser.param_groups for p in group["params"]], settings.clip
                )
            optimiser.step()
            optimiser.zero_grad()
        self.objective.after_step(done / progress.step if progress.step else 1 / self._steps)
        progress.step += 1
        self._unread.append({name: loss.detach() for name, loss in losses.items()})
        if fabric.device.type == "cpu" or progress.step % _GPU_REPORT_STEPS == 0:
            self._read_losses()

    def _read_losses(self) -> None:
        if not self._unread:
            return
        names = list(self._unread[0])
        table: Any = self.fabric.all_reduce(torch.stack([torch.stack(list(row.values())) for row in self._unread]))
        self._unread = []
        for step, row in enumerate(table.tolist(), self.progress.step - len(table) + 1):
            if not math.isfinite(sum(row)):
                raise _diverged("The loss", step)
            self.progress.plateau.record(sum(row), self._epoch_steps)
            if self.objective.chance_loss:
                self.progress.divergence.record(step, sum(row), self.objective.chance_loss)
            self.hooks.record(step, {f"loss/{name}": value for name, value in zip(names, row, strict=True)})
            self._note = f"step {step}, loss {sum(row):.3f}"

    def _validate(self, validate: Callable[[], float]) -> None:
        self.objective.eval()
        self.progress.curve.append((self.progress.step, self.progress.seconds, validate()))
        self.hooks.record(self.progress.step, {"validation/miou": self.progress.curve[-1][2]})
        self.objective.train()

    def _refuse_diverged(self) -> None:
        self._read_losses()
        if self.progress.divergence.happened:
            raise Diverged(
                f"Training diverged: the loss blew up at step {self.progress.divergence.step}, and did not recover. "
                "Start a new run with a lower optimiser.rate."
            )

    def _save(self) -> None:
        self._read_losses()
        state = self.state()
        if broken := [name for name, value in state["objective"].items() if not value.isfinite().all()]:
            raise _diverged(f"'{broken[0]}'", self.progress.step)
        if self.hooks.save and self.progress.step:
            self.hooks.save(state)


def _diverged(what: str, step: int) -> Diverged:
    return Diverged(
        f"{what} turned NaN or infinite at step {step}, so training stopped. The last good checkpoint, if any, is "
        "kept. Try a lower optimiser.rate."
    )


def seed_generators(device: torch.device, *keys: int) -> None:
    """Seeding each step afresh means that no generator state has to be saved."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def _stop_request() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a request to stop after this step. A second Ctrl-C stops at once."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
