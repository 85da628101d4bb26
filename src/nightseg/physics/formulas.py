"""CIConv's formulas, written once in plain arithmetic so that PyTorch, Numba and Triton all run them.

A, B, C are the smoothed planes E, Eλ, Eλλ, and a, b, c their derivatives along one axis. Each invariant returns
that axis's share of the squared invariant. Number literals are avoided: Numba would widen float32 to match them.
"""

from typing import Any

Number = Any  # a tensor, a scalar or a Triton block

EPS = 1e-5
SCALE_LIMIT = 2.5
GAUSSIAN_COLOUR = ((0.06, 0.63, 0.27), (0.30, 0.04, -0.35), (0.34, -0.60, 0.17))
# The kernels differentiate a formula by stepping along its arguments' exact slopes, in float64.
SLOPE_STEP = 1e-8


def e_term(A: Number, B: Number, C: Number, a: Number, b: Number, c: Number, eps: Number) -> Number:
    return a * a + b * b + c * c


def w_term(A: Number, B: Number, C: Number, a: Number, b: Number, c: Number, eps: Number) -> Number:
    return (a * a + b * b + c * c) / ((A + eps) * (A + eps))


def c_term(A: Number, B: Number, C: Number, a: Number, b: Number, c: Number, eps: Number) -> Number:
    first = b * A - B * a
    second = c * A - C * a
    return (first * first + second * second) / ((A * A + eps) * (A * A + eps))


def n_term(A: Number, B: Number, C: Number, a: Number, b: Number, c: Number, eps: Number) -> Number:
    cross = b * A - B * a
    first = cross / (A * A + eps)
    second = ((c * A - C * a) * A - (B + B) * cross) / (A * A * A + eps)
    return first * first + second * second


def h_term(A: Number, B: Number, C: Number, a: Number, b: Number, c: Number, eps: Number) -> Number:
    turn = (C * b - B * c) / (B * B + C * C + eps)
    return turn * turn


TERMS = {"E": e_term, "W": w_term, "C": c_term, "N": n_term, "H": h_term}


def standardised(value: Number, mean: Number, gain: Number) -> Number:
    """`gain` is 1 / √(variance + ε)."""
    return (value - mean) * gain


def standardised_slope(slope: Number, output: Number, mean_slope: Number, covariance: Number, gain: Number) -> Number:
    """The slope of `standardised`, given the slope of its value and their covariance over the image."""
    return (slope - mean_slope - output * covariance * gain) * gain
