"""Sums by bin: all that is kept of a frame. Their size is bounded by the bins, however many pixels go in."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
PIXEL_STEPS = 1 << 11
FRAME_STEPS = 1 << 16
_LARGEST = 1e4


@dataclass(frozen=True)
class Histogram:
    bins: NDArray[np.int64]
    """The occupied bins, ascending."""
    sums: Floats
    """`bins x columns`. Counts are whole numbers, which float64 adds exactly up to 2^53."""

    @classmethod
    def of(cls, bins: NDArray[np.int64], *columns: NDArray[Any]) -> "Histogram":
        """Add up each column by bin. All are flat and equally long."""
        occupied = np.flatnonzero(np.bincount(bins))
        return cls(occupied, np.stack([np.bincount(bins, column)[occupied] for column in columns], 1).astype(float))

    @classmethod
    def single(cls, *values: float, at: int = 0) -> "Histogram":
        return cls(np.array([at]), np.array([values], float))

    def __add__(self, other: "Histogram") -> "Histogram":
        bins = np.union1d(self.bins, other.bins)
        return Histogram(bins, self.spread(bins) + other.spread(bins))

    def spread(self, bins: NDArray[np.int64]) -> Floats:
        """Return the sums on `bins`, which include its own."""
        sums = np.zeros((len(bins), self.sums.shape[1]))
        sums[np.searchsorted(bins, self.bins)] = self.sums
        return sums

    def totals(self) -> list[float]:
        return self.sums.sum(axis=0).tolist()


Accumulator = dict[str, Histogram]
Scores = dict[str, float]
"""A score that the data cannot give is left out."""
Curves = dict[str, dict[str, list[float]]]


def merged(accumulators: Iterable[Accumulator]) -> Accumulator:
    total: Accumulator = {}
    for accumulator in accumulators:
        for name, histogram in accumulator.items():
            total[name] = total[name] + histogram if name in total else histogram
    return total


def quantise(values: ArrayLike, steps: int) -> NDArray[np.int64]:
    """Bins in the order of non-negative values, even in their fourth root, since uncertainties crowd towards zero."""
    return np.asarray(np.sqrt(np.sqrt(np.clip(values, 0, _LARGEST))) * steps, np.int64)


def named(prefix: str, scores: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in scores.items()}


def under(prefix: str, accumulator: Accumulator) -> Accumulator:
    """Return the histograms called `prefix.NAME`, by NAME."""
    return {
        name.removeprefix(f"{prefix}."): value for name, value in accumulator.items() if name.startswith(f"{prefix}.")
    }


def curve(x: Floats, y: Floats) -> dict[str, list[float]]:
    return {"x": np.round(x, 5).tolist(), "y": np.round(y, 5).tolist()}
