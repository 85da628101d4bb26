"""CIConv in one pass over the rows, compiled by Numba.

Every inner loop runs over one row from index 0, which is what lets LLVM vectorise it.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from nightseg.physics import formulas, gaussian
from nightseg.physics.formulas import EPS, SCALE_LIMIT, SLOPE_STEP, TERMS
from nightseg.physics.kernels.threads import numba_threads

Array = np.ndarray
f32, f64 = np.float32, np.float64

# No "nnan" or "ninf": a NaN in the input must reach the output.
_FAST = {"contract", "arcp", "nsz"}
_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST)
_summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST | {"reassoc"})
_inline = njit(inline="always", error_model="numpy")
_parallel = njit(cache=True, nogil=True, parallel=True)

_E, _W, _C, _N, _H = (_inline(term) for term in TERMS.values())
_standardised, _standardised_slope = _inline(formulas.standardised), _inline(formulas.standardised_slope)
_COLOUR = np.array(formulas.GAUSSIAN_COLOUR, f32)


def fused_ciconv(
    rgb: Tensor, invariant: str, scale: Tensor, k: float, zeros: bool, with_slope: bool
) -> tuple[Tensor, Tensor]:
    """The output, and its slope in the scale (empty unless `with_slope`)."""
    images, _, height, width = rgb.shape
    output = torch.empty(images, 1, height, width, dtype=torch.float32)
    slope = torch.empty(output.shape if with_slope else (0, 1, 1, 1), dtype=torch.float32)
    filters = _filters(float(scale), k)[: 2 if with_slope else 1]
    values, slopes, sums = output.numpy()[:, 0], slope.numpy()[:, 0], np.zeros((images, height, 4))
    arguments = (rgb.contiguous().numpy(), list(TERMS).index(invariant), filters, zeros, values, slopes, sums)
    with numba_threads(output.numel()) as threads:
        if threads > 1:
            _in_parallel(*arguments, threads)
        else:
            _log_rows(*arguments, 0, images * height)
            _standardise_rows(values, slopes, sums, 0, images * height)
    return output, slope


@lru_cache(maxsize=16)
def _filters(scale: float, k: float) -> Array:
    """Taps from 0 outwards, indexed [value or slope, smoothing or derivative]. A zero may pad them: loops take two."""
    if math.isnan(scale):
        return np.full((2, 2, 3), np.nan, f32)
    sigma, step = 2 ** min(max(scale, -SCALE_LIMIT), SCALE_LIMIT), 1e-5
    reach = gaussian.radius(sigma, k)
    sigmas = torch.tensor([[sigma * 2**shift] for shift in (0, -step, step)], dtype=torch.float64)
    here, below, above = np.stack([half.numpy() for half in gaussian.taps(sigmas, math.inf, reach)], 1)[..., reach:]
    return np.pad(np.stack([here, (above - below) / (2 * step)]), [(0, 0), (0, 0), (0, reach % 2)]).astype(f32)


@_parallel
def _in_parallel(
    rgb: Array, kind: int, filters: Array, zeros: bool, values: Array, slopes: Array, sums: Array, threads: int
) -> None:
    rows = rgb.shape[0] * rgb.shape[2]
    for part in prange(threads):
        _log_rows(rgb, kind, filters, zeros, values, slopes, sums, rows * part // threads, rows * (part + 1) // threads)
    for part in prange(threads):
        _standardise_rows(values, slopes, sums, rows * part // threads, rows * (part + 1) // threads)


@_kernel
def _log_rows(
    rgb: Array, kind: int, filters: Array, zeros: bool, values: Array, slopes: Array, sums: Array, start: int, stop: int
) -> None:
    height, width = rgb.shape[2:]
    orders, reach = filters.shape[0], filters.shape[2] - 1
    blank = np.zeros(width, f32)
    # Indexed [value or slope, smoothed or differentiated downwards, plane].
    columns = np.zeros((orders, 2, 3, width + 2 * reach), f32)
    # Indexed [value or slope, smoothed or downwards or across, plane].
    planes = np.zeros((2, 3, 3, width), f32)
    for row in range(start, stop):
        image, y = row // height, row % height
        for order in range(orders):
            for plane in range(3):
                smoothed = columns[order, 0, plane, reach : reach + width]
                derived = columns[order, 1, plane, reach : reach + width]
                _filter_down(rgb[image, plane], y, filters[order], zeros, blank, smoothed, derived)
            for part in range(2):
                _to_gaussian_colour(columns[order, part], reach, zeros)
        for plane in range(3):
            _filter_across(columns[0, 0, plane], columns[0, 1, plane], filters[0], planes[0], plane, False)
            if orders == 2:  # the product rule
                _filter_across(columns[1, 0, plane], columns[1, 1, plane], filters[0], planes[1], plane, False)
                _filter_across(columns[0, 0, plane], columns[0, 1, plane], filters[1], planes[1], plane, True)
        value = values[image, y]
        slope = slopes[image, y] if orders == 2 else blank[:0]
        if kind == 0:
            _invariant(_E, planes, value, slope)
        elif kind == 1:
            _invariant(_W, planes, value, slope)
        elif kind == 2:
            _invariant(_C, planes, value, slope)
        elif kind == 3:
            _invariant(_N, planes, value, slope)
        else:
            _invariant(_H, planes, value, slope)
        _log(value)
        _add_up(value, slope, sums[image, y])


@_inline
def _row(plane: Array, y: int, zeros: bool, blank: Array) -> Array:
    inside = min(max(y, 0), plane.shape[0] - 1)
    return blank if zeros and inside != y else plane[inside]


@_kernel
def _filter_down(plane: Array, y: int, taps: Array, zeros: bool, blank: Array, smoothed: Array, derived: Array) -> None:
    centre, weight = plane[y], taps[0, 0]
    for t in range(1, taps.shape[1], 2):
        g, d, far_g, far_d = taps[0, t], taps[1, t], taps[0, t + 1], taps[1, t + 1]
        above, below = _row(plane, y - t, zeros, blank), _row(plane, y + t, zeros, blank)
        far_above, far_below = _row(plane, y - t - 1, zeros, blank), _row(plane, y + t + 1, zeros, blank)
        for x in range(len(centre)):
            before, after, far_before, far_after = above[x], below[x], far_above[x], far_below[x]
            level, change = (weight * centre[x], f32(0)) if t == 1 else (smoothed[x], derived[x])
            smoothed[x] = level + g * (after + before) + far_g * (far_after + far_before)
            derived[x] = change + d * (after - before) + far_d * (far_after - far_before)


@_kernel
def _to_gaussian_colour(rows: Array, reach: int, zeros: bool) -> None:
    """Turn three padded rows from RGB into E, Eλ, Eλλ, and fill their padding."""
    first, second, third, m = rows[0], rows[1], rows[2], _COLOUR
    for x in range(len(first)):
        r, g, b = first[x], second[x], third[x]
        first[x] = m[0, 0] * r + m[0, 1] * g + m[0, 2] * b
        second[x] = m[1, 0] * r + m[1, 1] * g + m[1, 2] * b
        third[x] = m[2, 0] * r + m[2, 1] * g + m[2, 2] * b
    if not zeros:
        for plane in range(3):
            for t in range(reach):
                rows[plane, t] = rows[plane, reach]
                rows[plane, len(first) - 1 - t] = rows[plane, len(first) - 1 - reach]


@_kernel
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


@_inline
def _stepped(planes: Array, part: int, x: int, step: float) -> tuple[float, float, float]:
    return (
        planes[0, part, 0, x] + step * planes[1, part, 0, x],
        planes[0, part, 1, x] + step * planes[1, part, 1, x],
        planes[0, part, 2, x] + step * planes[1, part, 2, x],
    )


@_inline
def _plain(planes: Array, part: int, x: int) -> tuple[float, float, float]:
    return planes[0, part, 0, x], planes[0, part, 1, x], planes[0, part, 2, x]


@_inline
def _squared(term: Callable[..., float], level: tuple, down: tuple, across: tuple, eps: float) -> float:
    A, B, C = level
    return term(A, B, C, down[0], down[1], down[2], eps) + term(A, B, C, across[0], across[1], across[2], eps) + eps


@_inline
def _invariant(term: Callable[..., float], planes: Array, value: Array, slope: Array) -> None:
    """Write Q + ε, and the slope of its log if `slope` is not empty."""
    eps: float = f32(EPS)  # type: ignore[assignment]
    for x in range(len(value)):
        value[x] = _squared(term, _plain(planes, 0, x), _plain(planes, 1, x), _plain(planes, 2, x), eps)
    for x in range(len(slope)):
        h = SLOPE_STEP
        ahead = _squared(term, _stepped(planes, 0, x, h), _stepped(planes, 1, x, h), _stepped(planes, 2, x, h), EPS)
        behind = _squared(term, _stepped(planes, 0, x, -h), _stepped(planes, 1, x, -h), _stepped(planes, 2, x, -h), EPS)
        slope[x] = f32((ahead - behind) * (0.5 / h)) / value[x]


@_kernel
def _log(row: Array) -> None:
    """Natural log of positive numbers in place, to float32 precision. The C library's log does not vectorise."""
    for x in range(len(row)):
        value = row[x]
        bits = f32(value).view(np.int32)
        exponent = np.int32((bits - 0x3F3504F3) >> 23)  # leaves a mantissa in [√½, √2)
        mantissa = np.int32(bits - (exponent << 23)).view(f32)
        z = (mantissa - f32(1)) / (mantissa + f32(1))
        zz = z * z
        series = z * (f32(2) + zz * (f32(2 / 3) + zz * (f32(2 / 5) + zz * f32(2 / 7))))
        row[x] = series + f32(exponent) * f32(math.log(2)) if value < np.inf else value


@_summing_kernel
def _add_up(value: Array, slope: Array, sums: Array) -> None:
    total = squares = slopes = products = 0.0
    for x in range(len(value)):
        total += value[x]
        squares += f64(value[x]) * value[x]
    for x in range(len(slope)):
        slopes += slope[x]
        products += f64(slope[x]) * value[x]
    sums[0], sums[1], sums[2], sums[3] = total, squares, slopes, products


@_kernel
def _standardise_rows(values: Array, slopes: Array, sums: Array, start: int, stop: int) -> None:
    height, width = values.shape[1:]
    for image in range(start // height, (stop + height - 1) // height):
        level = square = slope_level = product = 0.0
        for y in range(height):
            level += sums[image, y, 0] / (height * width)
            square += sums[image, y, 1] / (height * width)
            slope_level += sums[image, y, 2] / (height * width)
            product += sums[image, y, 3] / (height * width)
        mean, gain = f32(level), f32(1 / math.sqrt(square - level * level + EPS))
        mean_slope, covariance = f32(slope_level), f32(product - level * slope_level)
        for y in range(max(start - image * height, 0), min(stop - image * height, height)):
            value = values[image, y]
            for x in range(width):
                value[x] = _standardised(value[x], mean, gain)
            if len(slopes):
                slope = slopes[image, y]
                for x in range(width):
                    slope[x] = _standardised_slope(slope[x], value[x], mean_slope, covariance, gain)
