"""CIConv in one pass over the rows, compiled by Numba."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nightseg.physics import formulas, gaussian
from nightseg.physics.formulas import EPS, SCALE_LIMIT, SLOPE_STEP, TERMS
from nightseg.physics.kernels.rows import (
    Array,
    allocating,
    buffers,
    derive_down,
    derive_row,
    f32,
    f64,
    half_filters,
    inline,
    kernel,
    parallel,
    summing,
)
from nightseg.physics.kernels.threads import numba_threads

_E, _W, _C, _N, _H = (inline(term) for term in TERMS.values())
_standardised, _standardised_slope = inline(formulas.standardised), inline(formulas.standardised_slope)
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
    if math.isnan(scale):
        return np.full((2, 2, 3), np.nan, f32)
    sigma, step = 2 ** min(max(scale, -SCALE_LIMIT), SCALE_LIMIT), 1e-5
    reach = gaussian.radius(sigma, k)
    sigmas = torch.tensor([[sigma * 2**shift] for shift in (0, -step, step)], dtype=torch.float64)
    here, below, above = np.stack([half.numpy() for half in gaussian.taps(sigmas, math.inf, reach)], 1)
    return half_filters(np.stack([here, (above - below) / (2 * step)]))


@parallel
def _in_parallel(
    rgb: Array, kind: int, filters: Array, zeros: bool, values: Array, slopes: Array, sums: Array, threads: int
) -> None:
    rows = rgb.shape[0] * rgb.shape[2]
    for part in prange(threads):
        _log_rows(rgb, kind, filters, zeros, values, slopes, sums, rows * part // threads, rows * (part + 1) // threads)
    for part in prange(threads):
        _standardise_rows(values, slopes, sums, rows * part // threads, rows * (part + 1) // threads)


@allocating
def _log_rows(
    rgb: Array, kind: int, filters: Array, zeros: bool, values: Array, slopes: Array, sums: Array, start: int, stop: int
) -> None:
    ring, column, planes = buffers(filters, 3, rgb.shape[3])
    columns = np.zeros((3, 1, 2, rgb.shape[3] + 4), f32)
    _log_rows_using(ring, column, columns, planes, rgb, kind, filters, zeros, values, slopes, sums, start, stop)


@kernel
def _log_rows_using(
    ring: Array,
    column: Array,
    columns: Array,
    planes: Array,
    rgb: Array,
    kind: int,
    filters: Array,
    zeros: bool,
    values: Array,
    slopes: Array,
    sums: Array,
    start: int,
    stop: int,
) -> None:
    height, narrow = rgb.shape[2], len(filters) == 1 and filters.shape[2] == 3
    for row in range(start, stop):
        image, y = row // height, row % height
        fresh, value = row == start or y == 0, values[image, y]
        slope = slopes[image, y] if len(slopes) else value[:0]
        if narrow:
            for plane in range(3):
                derive_down(rgb[image], y, fresh, _COLOUR[plane], filters, zeros, ring[plane], columns[plane])
            _narrow_invariant_row(kind, columns, filters[0], value)
        else:
            derive_row(rgb[image], y, fresh, _COLOUR, filters, zeros, ring, column, planes)
            _invariant_row(kind, planes, value, slope)
        _log(value)
        _add_up(value, slope, sums[image, y])


@kernel
def _narrow_invariant_row(kind: int, columns: Array, taps: Array, value: Array) -> None:
    if kind == 0:
        _narrow_invariant(_E, columns, taps, value)
    elif kind == 1:
        _narrow_invariant(_W, columns, taps, value)
    elif kind == 2:
        _narrow_invariant(_C, columns, taps, value)
    elif kind == 3:
        _narrow_invariant(_N, columns, taps, value)
    else:
        _narrow_invariant(_H, columns, taps, value)


@inline
def _narrow_invariant(term: Callable[..., float], columns: Array, taps: Array, value: Array) -> None:
    """Up to σ = 0.5 a filter has five taps. Then filtering across fits in the same loop, and nine rows go unstored."""
    eps: float = f32(EPS)  # type: ignore[assignment]
    weights = taps[0, 0], taps[0, 1], taps[0, 2], taps[1, 1], taps[1, 2]
    for x in range(len(value)):
        A, a_down, a_across = _five_taps(columns, 0, x, weights)
        B, b_down, b_across = _five_taps(columns, 1, x, weights)
        C, c_down, c_across = _five_taps(columns, 2, x, weights)
        value[x] = _squared(term, (A, B, C), (a_down, b_down, c_down), (a_across, b_across, c_across), eps)


@inline
def _five_taps(columns: Array, plane: int, x: int, weights: tuple) -> tuple[float, float, float]:
    """One plane smoothed, derived downwards and derived across."""
    centre, near, far, near_slope, far_slope = weights
    level, down = columns[plane, 0, 0], columns[plane, 0, 1]
    return (
        centre * level[x + 2] + near * (level[x + 3] + level[x + 1]) + far * (level[x + 4] + level[x]),
        centre * down[x + 2] + near * (down[x + 3] + down[x + 1]) + far * (down[x + 4] + down[x]),
        near_slope * (level[x + 3] - level[x + 1]) + far_slope * (level[x + 4] - level[x]),
    )


@kernel
def _invariant_row(kind: int, planes: Array, value: Array, slope: Array) -> None:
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


@inline
def _stepped(planes: Array, part: int, x: int, step: float) -> tuple[float, float, float]:
    return (
        planes[0, part, 0, x] + step * planes[1, part, 0, x],
        planes[0, part, 1, x] + step * planes[1, part, 1, x],
        planes[0, part, 2, x] + step * planes[1, part, 2, x],
    )


@inline
def _plain(planes: Array, part: int, x: int) -> tuple[float, float, float]:
    return planes[0, part, 0, x], planes[0, part, 1, x], planes[0, part, 2, x]


@inline
def _squared(term: Callable[..., float], level: tuple, down: tuple, across: tuple, eps: float) -> float:
    A, B, C = level
    return term(A, B, C, down[0], down[1], down[2], eps) + term(A, B, C, across[0], across[1], across[2], eps) + eps


@inline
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


@kernel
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


@summing
def _add_up(value: Array, slope: Array, sums: Array) -> None:
    total = squares = slopes = products = 0.0
    for x in range(len(value)):
        total += value[x]
        squares += f64(value[x]) * value[x]
    for x in range(len(slope)):
        slopes += slope[x]
        products += f64(slope[x]) * value[x]
    sums[0], sums[1], sums[2], sums[3] = total, squares, slopes, products


@kernel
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
