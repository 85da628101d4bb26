"""CIConv's formulas, written once in plain arithmetic so that PyTorch, Numba and Triton all run them.

A, B, C are the smoothed planes E, Eλ, Eλλ, and a, b, c their derivatives along one axis. Each invariant returns
that axis's share of the squared invariant. Number literals are avoided: Numba would widen float32 to match them.
A value's slope is its derivative with respect to CIConv's scale.
"""

from typing import Any

Number = Any  # a tensor, a scalar or a Triton block

EPS = 1e-5
SCALE_LIMIT = 2.5
GAUSSIAN_COLOUR = ((0.06, 0.63, 0.27), (0.30, 0.04, -0.35), (0.34, -0.60, 0.17))
# The kernels find a formula's slope by a finite difference of this step, in float64.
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


# The thesis's invariants. Their ε are far below one 8-bit step, so that the invariance lasts into the dark.
THESIS_COLOUR = ((0.0024, 0.0252, 0.0108), (0.0119, 0.0017, -0.0140), (0.0137, -0.0240, 0.0066))
SUM_EPS, ENERGY_EPS = 1e-6, 1e-7


def dichromatic(r: Number, g: Number, b: Number, total: Number, eps: Number) -> tuple[Number, Number, Number]:
    """The squared differences of the channels, scaled to add up to `total`."""
    first, second, third = (r - g) * (r - g), (g - b) * (g - b), (b - r) * (b - r)
    gain = total / (first + second + third + eps)
    return first * gain, second * gain, third * gain


def hue_ratio(B: Number, C: Number, eps: Number) -> Number:
    """B / C, without its pole."""
    return B * C / (C * C + eps * eps)


def c_lambda(A: Number, B: Number, eps: Number) -> Number:
    """Twice Cλ, as its mapping function takes it."""
    return (B + B) / (A + eps)


def n_lambda_term(A: Number, B: Number, a: Number, b: Number, eps: Number) -> Number:
    change = (b * (A + eps) - B * a) / ((A + eps) * (A + eps))
    return change * change


def squashed(length: Number, knee: Number) -> Number:
    """Nλ's mapping function: from [0, ∞) to [0, 1 + knee), with 1 kept at 1."""
    return (length + knee * length) / (length + knee)
