"""What the CPU kernels share: Numba's settings, and Gaussian derivatives one row at a time.

Every inner loop runs over one row from index 0, which is what lets LLVM vectorise it.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core import event

log = logging.getLogger(__name__)

Array = np.ndarray
f32, f64 = np.float32, np.float64


def _cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with its cache on disk, where there is a writable place for one."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # the install and the home folder are both read-only, as in many containers
            return njit(nogil=True, **options)(function)

    return decorate


# No "nnan" or "ninf": a NaN in the input must reach the output.
_FAST = {"contract", "arcp", "nsz"}
allocating = _cached(error_model="numpy", fastmath=_FAST)
# Without Numba's runtime, slices are not reference-counted, which threads would fight over.
kernel = _cached(error_model="numpy", fastmath=_FAST, _nrt=False)
summing = _cached(error_model="numpy", fastmath=_FAST | {"reassoc"}, _nrt=False)
inline = njit(inline="always", error_model="numpy")
parallel = _cached(parallel=True)


class _CompileNotice(event.Listener):
    """Explains the first run's pause. Numba raises the event only for what its cache lacks."""

    given = False

    def on_start(self, started: event.Event) -> None:
        dispatcher = started.data["dispatcher"]
        if not self.given and dispatcher.py_func.__module__.startswith(__package__):
            self.given = True
            kept = "Later runs reuse it." if dispatcher.stats.cache_path else "Set NUMBA_CACHE_DIR to keep it."
            log.info("Compiling a kernel, which takes some seconds. %s", kept)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def half_filters(taps: Array) -> Array:
    """Taps from 0 outwards, indexed [value or slope, smoothing or derivative]. A zero may pad them: loops take two."""
    reach = taps.shape[-1] // 2
    return np.pad(taps[..., reach:], [(0, 0), (0, 0), (0, reach % 2)]).astype(f32)


@allocating
def buffers(filters: Array, planes: int, width: int) -> tuple[Array, Array, Array]:
    """The last rows after the colour matrix; one padded row after filtering downwards; and the result."""
    orders, reach = filters.shape[0], filters.shape[2] - 1
    return (
        np.zeros((planes, 2 * reach + 1, width), f32),
        np.zeros((orders, 2, width + 2 * reach), f32),
        np.zeros((2, 3, planes, width), f32),
    )


@kernel
def derive_row(
    rgb: Array, y: int, fresh: bool, matrix: Array, filters: Array, zeros: bool, ring: Array, column: Array, out: Array
) -> None:
    """Fill `out`, indexed [value or slope, smoothed or downwards or across, plane]. Unless `fresh`, y − 1 came last."""
    for plane in range(len(matrix)):
        derive_down(rgb, y, fresh, matrix[plane], filters, zeros, ring[plane], column)
        _filter_across(column[0, 0], column[0, 1], filters[0], out[0], plane, False)
        if len(filters) == 2:  # the product rule
            _filter_across(column[1, 0], column[1, 1], filters[0], out[1], plane, False)
            _filter_across(column[0, 0], column[0, 1], filters[1], out[1], plane, True)


@kernel
def derive_down(
    rgb: Array, y: int, fresh: bool, weights: Array, filters: Array, zeros: bool, ring: Array, column: Array
) -> None:
    """Fill `column` with one plane's padded row, indexed [value or slope, smoothed or derived downwards]."""
    orders, reach, width = filters.shape[0], filters.shape[2] - 1, rgb.shape[2]
    for row in range(y - reach if fresh else y + reach, y + reach + 1):
        mix_row(rgb, row, weights, zeros, ring[row % len(ring)])
    for order in range(orders):
        smoothed, derived = column[order, 0], column[order, 1]
        _filter_down(ring, y, filters[order], smoothed[reach:], derived[reach:])
        for t in range(0 if zeros else reach):
            smoothed[t], smoothed[reach + width + t] = smoothed[reach], smoothed[reach + width - 1]
            derived[t], derived[reach + width + t] = derived[reach], derived[reach + width - 1]


@inline
def mix_row(rgb: Array, y: int, weights: Array, zeros: bool, out: Array) -> None:
    inside = min(max(y, 0), rgb.shape[1] - 1)
    kept = f32(not zeros or inside == y)
    r, g, b = kept * weights[0], kept * weights[1], kept * weights[2]
    red, green, blue = rgb[0, inside], rgb[1, inside], rgb[2, inside]
    for x in range(len(out)):
        out[x] = r * red[x] + g * green[x] + b * blue[x]


@kernel
def _filter_down(ring: Array, y: int, taps: Array, smoothed: Array, derived: Array) -> None:
    centre, weight = ring[y % len(ring)], taps[0, 0]
    for t in range(1, taps.shape[1], 2):
        g, d, far_g, far_d = taps[0, t], taps[1, t], taps[0, t + 1], taps[1, t + 1]
        above, below = ring[(y - t) % len(ring)], ring[(y + t) % len(ring)]
        far_above, far_below = ring[(y - t - 1) % len(ring)], ring[(y + t + 1) % len(ring)]
        for x in range(len(centre)):
            before, after, far_before, far_after = above[x], below[x], far_above[x], far_below[x]
            level, change = (weight * centre[x], f32(0)) if t == 1 else (smoothed[x], derived[x])
            smoothed[x] = level + g * (after + before) + far_g * (far_after + far_before)
            derived[x] = change + d * (after - before) + far_d * (far_after - far_before)


@kernel
def _filter_across(smoothed: Array, derived: Array, taps: Array, out: Array, plane: int, add: bool) -> None:
    level, down, across = out[0, plane], out[1, plane], out[2, plane]
    reach, weight = taps.shape[1] - 1, taps[0, 0]
    centre, derived_centre = smoothed[reach:], derived[reach:]
    if add:
        for x in range(len(level)):
            level[x] += weight * centre[x]
            down[x] += weight * derived_centre[x]
    for t in range(1, reach + 1, 2):
        g, d, far_g, far_d, fresh = taps[0, t], taps[1, t], taps[0, t + 1], taps[1, t + 1], t == 1 and not add
        left, right = smoothed[reach - t - 1 :], smoothed[reach + t :]
        for x in range(len(level)):
            far_before, before, after, far_after = left[x], left[x + 1], right[x], right[x + 1]
            total, change = (weight * centre[x], f32(0)) if fresh else (level[x], across[x])
            level[x] = total + g * (after + before) + far_g * (far_after + far_before)
            across[x] = change + d * (after - before) + far_d * (far_after - far_before)
        left, right = derived[reach - t - 1 :], derived[reach + t :]
        for x in range(len(level)):
            total = weight * derived_centre[x] if fresh else down[x]
            down[x] = total + g * (right[x] + left[x + 1]) + far_g * (right[x + 1] + left[x])
