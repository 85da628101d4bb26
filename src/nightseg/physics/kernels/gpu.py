"""CIConv in three Triton launches: across, then down with the invariant, then standardising.

The scale is read on the device, so the host never waits.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from nightseg.physics import formulas
from nightseg.result_files import require_writable

try:
    require_writable(Path(triton.knobs.cache.dir))
except OSError:  # a read-only home folder, as in many containers: Triton cannot compile without a cache
    _temporary_cache = tempfile.TemporaryDirectory(prefix="nightseg-triton-")
    os.environ["TRITON_CACHE_DIR"] = _temporary_cache.name

# Triton evaluates a kernel's annotations, and allows only its own types there.
Block: TypeAlias = tl.tensor


def _jit(formula: Callable[..., Any]) -> Any:
    # Triton wants its language module among a function's globals, which `formulas` must not import.
    return triton.jit(FunctionType(formula.__code__, {"tl": tl, "Number": Block, "__name__": formula.__module__}))


_TERMS = {name: _jit(term) for name, term in formulas.TERMS.items()}
_standardised, _standardised_slope = _jit(formulas.standardised), _jit(formulas.standardised_slope)
_EPS, _LIMIT, _STEP = (tl.constexpr(value) for value in (formulas.EPS, formulas.SCALE_LIMIT, formulas.SLOPE_STEP))
_COLOUR = tl.constexpr(sum(formulas.GAUSSIAN_COLOUR, ()))
_ROWS, _COLUMNS = tl.constexpr(8), tl.constexpr(64)


def fused_ciconv(
    rgb: Tensor, invariant: str, scale: Tensor, k: float, zeros: bool, with_slope: bool
) -> tuple[Tensor, Tensor]:
    """The output, and its slope in the scale (meaningless unless `with_slope`)."""
    images, _, height, width = rgb.shape
    output = rgb.new_empty(images, 1, height, width)
    slope = torch.empty_like(output) if with_slope else output
    tiles = -(-height // _ROWS.value) * -(-width // _COLUMNS.value)
    sums = rgb.new_empty(images, tiles, 4, dtype=torch.float64)
    # Smoothed and differentiated across, then the slopes of those, for each of the three planes.
    halfway = rgb.new_empty(images, 12 if with_slope else 6, height, width)
    shared = scale, halfway, height, width, float(k), zeros, with_slope
    with torch.cuda.device(rgb.device.index if rgb.is_cuda else -1):
        _across_tile[(tiles, images)](*shared, rgb, *rgb.stride())
        _log_tile[(tiles, images)](*shared, output, slope, sums, _TERMS[invariant])
        _standardise[(-(-height * width // 8192), images)](output, slope, sums, height * width, tiles, with_slope)
    return output, slope


@triton.jit
def _bell(t: Block, sigma: Block) -> Block:
    """The Gaussian at offset t, and its slope in the scale."""
    z = t * t / (sigma * sigma)
    bell = tl.exp(-0.5 * z)
    return bell, bell * z * 0.6931471805599453


@triton.jit
def _taps(t: Block, sigma: Block, totals: Block) -> Block:
    """The smoothing and derivative taps at offset t, then their slopes."""
    bell, slope = _bell(t, sigma)
    g, d = bell / totals[0], -t * bell / totals[1]
    return g, d, (slope - g * totals[2]) / totals[0], (-t * slope - d * totals[3]) / totals[1]


@triton.jit
def _add(total: Block, weight: Block, planes: Block) -> Block:
    return total[0] + weight * planes[0], total[1] + weight * planes[1], total[2] + weight * planes[2]


@triton.jit
def _gaussian_colour(rgb: Block) -> Block:
    r, g, b = rgb
    return (
        _COLOUR[0] * r + _COLOUR[1] * g + _COLOUR[2] * b,
        _COLOUR[3] * r + _COLOUR[4] * g + _COLOUR[5] * b,
        _COLOUR[6] * r + _COLOUR[7] * g + _COLOUR[8] * b,
    )


@triton.jit
def _squared(term: tl.constexpr, level: Block, down: Block, across: Block) -> Block:
    A, B, C = level
    return term(A, B, C, down[0], down[1], down[2], _EPS) + term(A, B, C, across[0], across[1], across[2], _EPS) + _EPS


@triton.jit
def _stepped(planes: Block, slopes: Block, step: tl.constexpr) -> Block:
    return (
        planes[0].to(tl.float64) + slopes[0].to(tl.float64) * step,
        planes[1].to(tl.float64) + slopes[1].to(tl.float64) * step,
        planes[2].to(tl.float64) + slopes[2].to(tl.float64) * step,
    )


@triton.jit
def _filter(scale: Block, k: Block) -> Block:
    """σ, the reach, and the sums that normalise the two filters, with their slopes."""
    stored = tl.load(scale)
    sigma = tl.exp2(tl.minimum(tl.maximum(stored, -_LIMIT), _LIMIT))
    reach = tl.ceil(k * sigma + 0.5).to(tl.int32)
    nothing = stored * 0  # carries a NaN scale to the output
    totals = (nothing, nothing, nothing, nothing)
    for t in range(-reach, reach + 1):
        bell, bell_slope = _bell(t, sigma)
        distance = tl.maximum(t, -t)
        totals = (
            totals[0] + bell,
            totals[1] + distance * bell,
            totals[2] + bell_slope,
            totals[3] + distance * bell_slope,
        )
    return sigma, reach, totals


@triton.jit
def _place(width: Block) -> Block:
    """This program's image, rows and columns."""
    tile, across = tl.program_id(0), tl.cdiv(width, _COLUMNS)
    y, x = tile // across * _ROWS + tl.arange(0, _ROWS), tile % across * _COLUMNS + tl.arange(0, _COLUMNS)
    return tl.program_id(1).to(tl.int64), y[:, None], x[None, :]


@triton.jit
def _load(at: Block, plane: Block, kept: Block) -> Block:
    return tl.load(at, kept, 0.0), tl.load(at + plane, kept, 0.0), tl.load(at + 2 * plane, kept, 0.0)


@triton.jit
def _store(at: Block, plane: Block, rgb: Block, kept: Block) -> None:
    first, second, third = _gaussian_colour(rgb)
    tl.store(at, first, kept)
    tl.store(at + plane, second, kept)
    tl.store(at + 2 * plane, third, kept)


@triton.jit
def _across_tile(
    scale: Block,
    halfway: Block,
    height: Block,
    width: Block,
    k: Block,
    zeros: tl.constexpr,
    with_slope: tl.constexpr,
    rgb: Block,
    image_stride: Block,
    plane_stride: Block,
    row_stride: Block,
    column_stride: Block,
) -> None:
    sigma, reach, totals = _filter(scale, k)
    image, y, x = _place(width)
    inside, row = (y < height) & (x < width), rgb + image * image_stride + y * row_stride
    blank = tl.zeros((_ROWS, _COLUMNS), tl.float32)
    empty = (blank, blank, blank)
    smoothed, derived, smoothed_slope, derived_slope = empty, empty, empty, empty
    for t in range(-reach, reach + 1):
        column = tl.minimum(tl.maximum(x + t, 0), width - 1)
        pixel = _load(row + column * column_stride, plane_stride, inside & (column == x + t) if zeros else inside)
        g, d, g_slope, d_slope = _taps(t, sigma, totals)
        smoothed, derived = _add(smoothed, g, pixel), _add(derived, d, pixel)
        if with_slope:
            smoothed_slope, derived_slope = _add(smoothed_slope, g_slope, pixel), _add(derived_slope, d_slope, pixel)
    plane = tl.cast(height, tl.int64) * width
    at = halfway + image * (12 if with_slope else 6) * plane + y * width + x
    _store(at, plane, smoothed, inside)
    _store(at + 3 * plane, plane, derived, inside)
    if with_slope:
        _store(at + 6 * plane, plane, smoothed_slope, inside)
        _store(at + 9 * plane, plane, derived_slope, inside)


@triton.jit
def _log_tile(
    scale: Block,
    halfway: Block,
    height: Block,
    width: Block,
    k: Block,
    zeros: tl.constexpr,
    with_slope: tl.constexpr,
    values: Block,
    slopes: Block,
    sums: Block,
    term: tl.constexpr,
) -> None:
    sigma, reach, totals = _filter(scale, k)
    image, y, x = _place(width)
    inside, plane = (y < height) & (x < width), tl.cast(height, tl.int64) * width
    blank = tl.zeros((_ROWS, _COLUMNS), tl.float32)
    empty = (blank, blank, blank)
    level, down, across, level_slope, down_slope, across_slope = empty, empty, empty, empty, empty, empty
    for t in range(-reach, reach + 1):
        row = tl.minimum(tl.maximum(y + t, 0), height - 1)
        at = halfway + image * (12 if with_slope else 6) * plane + row * width + x
        kept = inside & (row == y + t) if zeros else inside
        smoothed, derived = _load(at, plane, kept), _load(at + 3 * plane, plane, kept)
        g, d, g_slope, d_slope = _taps(t, sigma, totals)
        level, down, across = _add(level, g, smoothed), _add(down, d, smoothed), _add(across, g, derived)
        if with_slope:
            smoothed_slope, derived_slope = _load(at + 6 * plane, plane, kept), _load(at + 9 * plane, plane, kept)
            level_slope = _add(_add(level_slope, g, smoothed_slope), g_slope, smoothed)
            down_slope = _add(_add(down_slope, d, smoothed_slope), d_slope, smoothed)
            across_slope = _add(_add(across_slope, g, derived_slope), g_slope, derived)

    squared = _squared(term, level, down, across)
    at_output = image * plane + y * width + x
    value = tl.log(squared)
    tl.store(values + at_output, value, inside)
    counted = tl.where(inside, value, 0).to(tl.float64)
    own_sums = sums + (image * tl.num_programs(0) + tl.program_id(0)) * 4
    tl.store(own_sums, tl.sum(counted))
    tl.store(own_sums + 1, tl.sum(counted * counted))
    if with_slope:
        dl, dd, da = level_slope, down_slope, across_slope
        ahead = _squared(term, _stepped(level, dl, _STEP), _stepped(down, dd, _STEP), _stepped(across, da, _STEP))
        behind = _squared(term, _stepped(level, dl, -_STEP), _stepped(down, dd, -_STEP), _stepped(across, da, -_STEP))
        slope = tl.where(inside, (ahead - behind).to(tl.float32) * (0.5 / _STEP) / squared, 0)
        tl.store(slopes + at_output, slope, inside)
        tl.store(own_sums + 2, tl.sum(slope.to(tl.float64)))
        tl.store(own_sums + 3, tl.sum(slope * counted))


@triton.jit
def _mean(sums: Block, which: tl.constexpr, tiles: Block, pixels: Block) -> Block:
    total = tl.zeros((512,), tl.float64)
    for start in range(0, tiles, 512):
        tile = start + tl.arange(0, 512)
        total += tl.load(sums + tile * 4 + which, tile < tiles, 0)
    return tl.sum(total) / pixels


@triton.jit
def _standardise(
    values: Block, slopes: Block, sums: Block, pixels: Block, tiles: Block, with_slope: tl.constexpr
) -> None:
    image = tl.program_id(1).to(tl.int64)
    own_sums = sums + image * tiles * 4
    mean = _mean(own_sums, 0, tiles, pixels)
    gain = (1 / tl.sqrt(_mean(own_sums, 1, tiles, pixels) - mean * mean + _EPS)).to(tl.float32)
    pixel = tl.program_id(0) * 8192 + tl.arange(0, 8192)
    at, inside = image * pixels + pixel, pixel < pixels
    output = _standardised(tl.load(values + at, inside), mean.to(tl.float32), gain)
    tl.store(values + at, output, inside)
    if with_slope:
        mean_slope = _mean(own_sums, 2, tiles, pixels)
        covariance = (_mean(own_sums, 3, tiles, pixels) - mean * mean_slope).to(tl.float32)
        slope = _standardised_slope(tl.load(slopes + at, inside), output, mean_slope.to(tl.float32), covariance, gain)
        tl.store(slopes + at, slope, inside)
