"""The thesis's invariants, compiled by Numba. Each takes contiguous N×3×H×W float32 on the CPU."""

import math
from functools import lru_cache

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nightseg.physics import formulas, gaussian
from nightseg.physics.kernels.rows import (
    Array,
    allocating,
    buffers,
    derive_row,
    f32,
    half_filters,
    inline,
    kernel,
    mix_row,
    parallel,
    summing,
)
from nightseg.physics.kernels.threads import numba_threads

_dichromatic, _hue_ratio, _c_lambda = (
    inline(formulas.dichromatic),
    inline(formulas.hue_ratio),
    inline(formulas.c_lambda),
)
_n_lambda_term, _squashed = inline(formulas.n_lambda_term), inline(formulas.squashed)
_COLOUR = np.array(formulas.THESIS_COLOUR, f32)
_SUM_EPS, _ENERGY_EPS = f32(formulas.SUM_EPS), f32(formulas.ENERGY_EPS)
_DICHROMATIC, _HUE_RATIO, _C_LAMBDA, _N_LAMBDA, _SHARES, _BALANCED = range(6)
_UNUSED = np.zeros((0, 0, 0), f32)


def dichromatic(rgb: Tensor) -> Tensor:
    return _run(_DICHROMATIC, rgb, torch.empty_like(rgb))


def hue_ratio(rgb: Tensor) -> Tensor:
    return _run(_HUE_RATIO, rgb, torch.empty_like(rgb[:, :1])).sigmoid_()


def c_lambda(rgb: Tensor) -> Tensor:
    return _run(_C_LAMBDA, rgb, torch.empty_like(rgb[:, :1])).sigmoid_()


def n_lambda(rgb: Tensor, sigma: float) -> Tensor:
    return _run(_N_LAMBDA, rgb, torch.empty_like(rgb[:, :1]), _filters(sigma))


@lru_cache(maxsize=16)
def _filters(sigma: float) -> Array:
    taps = gaussian.ramp_taps(torch.tensor([sigma], dtype=torch.float64), gaussian.radius(sigma, 3))
    return half_filters(torch.stack(taps).numpy()[None])


def comprehensive(rgb: Tensor, rounds: int) -> Tensor:
    # Indexed [image, the last round's or this round's, channel].
    gains, row_sums = np.ones((len(rgb), 2, 3), f32), rgb.new_empty(*rgb.shape[:3], 1)
    for _ in range(rounds):
        gains[:, 0] = gains[:, 1]
        means = _run(_SHARES, rgb, row_sums, gains).numpy().sum((2, 3)) / (rgb.shape[2] * rgb.shape[3])
        gains[:, 1] = 1 / np.where(means > _SUM_EPS, means, 1)
    return _run(_BALANCED, rgb, torch.empty_like(rgb), gains).sigmoid_()


def _run(kind: int, rgb: Tensor, out: Tensor, numbers: Array = _UNUSED) -> Tensor:
    with numba_threads(rgb.numel() // 3) as threads:
        if threads > 1:
            _in_parallel(kind, rgb.numpy(), numbers, out.numpy(), threads)
        else:
            _rows(kind, rgb.numpy(), numbers, out.numpy(), 0, len(rgb) * rgb.shape[2])
    return out


@parallel
def _in_parallel(kind: int, rgb: Array, numbers: Array, out: Array, threads: int) -> None:
    rows = rgb.shape[0] * rgb.shape[2]
    for part in prange(threads):
        _rows(kind, rgb, numbers, out, rows * part // threads, rows * (part + 1) // threads)


@allocating
def _rows(kind: int, rgb: Array, numbers: Array, out: Array, start: int, stop: int) -> None:
    height, width = rgb.shape[2:]
    if kind == _N_LAMBDA:
        ring, column, planes = buffers(numbers, 2, width)
        for row in range(start, stop):
            image, y = row // height, row % height
            derive_row(rgb[image], y, row == start or y == 0, _COLOUR[:2], numbers, False, ring, column, planes)
            _n_lambda_row(planes[0], out[image, 0, y])
    else:
        _pixel_rows(kind, rgb, numbers, out, np.empty((2, width), f32), start, stop)


@kernel
def _pixel_rows(kind: int, rgb: Array, gains: Array, out: Array, spare: Array, start: int, stop: int) -> None:
    height, width = rgb.shape[2:]
    for row in range(start, stop):
        image, y = row // height, row % height
        red, green, blue = rgb[image, 0, y], rgb[image, 1, y], rgb[image, 2, y]
        first, second, third = out[image, 0, y], out[image, out.shape[1] // 2, y], out[image, -1, y]
        if kind == _DICHROMATIC:
            for x in range(width):
                first[x], second[x], third[x] = _dichromatic(red[x], green[x], blue[x], f32(1.5), _SUM_EPS / f32(100))
        elif kind == _SHARES:
            first[0], second[0], third[0] = _shares(red, green, blue, gains[image, 0])
        elif kind == _BALANCED:
            before, (r, g, b) = (gains[image, 0, 0], gains[image, 0, 1], gains[image, 0, 2]), gains[image, 1]
            for x in range(width):
                weight, one = _weight(red[x], green[x], blue[x], before), f32(1)
                first[x], second[x], third[x] = (
                    red[x] * weight * r - one,
                    green[x] * weight * g - one,
                    blue[x] * weight * b - one,
                )
        else:
            lower, higher, plane = spare[0], spare[1], int(kind == _HUE_RATIO)
            mix_row(rgb[image], y, _COLOUR[plane], False, lower)
            mix_row(rgb[image], y, _COLOUR[plane + 1], False, higher)
            for x in range(width):
                first[x] = (
                    _hue_ratio(lower[x], higher[x], _ENERGY_EPS)
                    if plane
                    else _c_lambda(lower[x], higher[x], _ENERGY_EPS)
                )


@inline
def _weight(r: float, g: float, b: float, gains: tuple) -> np.float32:
    total = r * gains[0] + g * gains[1] + b * gains[2]
    return f32(1) / (total if total > _SUM_EPS else f32(1))


@summing
def _shares(red: Array, green: Array, blue: Array, gains: Array) -> tuple:
    r = g = b = f32(0)
    before = gains[0], gains[1], gains[2]
    for x in range(len(red)):
        weight = _weight(red[x], green[x], blue[x], before)
        r, g, b = r + weight * red[x], g + weight * green[x], b + weight * blue[x]
    return r, g, b


@kernel
def _n_lambda_row(planes: Array, out: Array) -> None:
    for x in range(len(out)):
        A, B = planes[0, 0, x], planes[0, 1, x]
        down = _n_lambda_term(A, B, planes[1, 0, x], planes[1, 1, x], _ENERGY_EPS)
        across = _n_lambda_term(A, B, planes[2, 0, x], planes[2, 1, x], _ENERGY_EPS)
        out[x] = _squashed(math.sqrt(down + across + _SUM_EPS * _SUM_EPS), f32(0.1))
