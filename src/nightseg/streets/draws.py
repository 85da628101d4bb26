"""The random choices of one scene."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
# sRGB from 0 to 1: one number for a grey, or three.
Colour = Any


class Draws:
    """`night` says whether lamps and windows are lit. No draw may depend on it, so day and night share their shapes."""

    def __init__(self, seed: Sequence[int], night: bool) -> None:
        self.generator, self.night = np.random.default_rng(seed), night

    def uniform(self, low: float = 0, high: float = 1) -> float:
        return low + (high - low) * self.generator.random()

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.uniform(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.generator.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def weighted(self, weights: Mapping[T, float]) -> T:
        totals = np.cumsum(list(weights.values()))
        return list(weights)[int(totals.searchsorted(self.uniform(0, totals[-1])))]

    def positions(self, start: float, end: float, nearest: float, farthest: float) -> list[float]:
        """Places from `start` to `end`, with gaps between `nearest` and `farthest`."""
        places = [start + self.uniform(0, nearest)]
        while places[-1] < end:
            places.append(places[-1] + self.uniform(nearest, farthest))
        return places[:-1]

    def shade_of(self, *colours: Colour) -> np.ndarray:
        """One of the colours, a little changed."""
        return (self.pick(colours) * self.generator.normal(self.uniform(0.85, 1.12), 0.018, 3)).clip(0, 1)

    def hue(self, saturation: float = 0.8, value: float = 0.8) -> np.ndarray:
        return np.array(colorsys.hsv_to_rgb(self.uniform(), saturation * self.uniform(0.6, 1.2), value)).clip(0, 1)

    def word(self, shortest: int = 4, longest: int = 8) -> str:
        letters = [self.pick("aeiou" if n % 2 else "bcdfghklmnprstvw") for n in range(self.integer(shortest, longest))]
        return self.pick((str.upper, str.title))("".join(letters))
