"""Percentile intervals from resampling whole units, such as drives or blocks of time."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from bnn_perception.evaluation.metrics.histogram import Floats, Histogram, Scores, Tally

REPLICATES = 200
LEAST_UNITS = 4


def intervals(strata: Sequence[Sequence[Tally]], score: Callable[[Tally], Scores]) -> dict[str, tuple[float, float]]:
    return {name: bounds for name, drawn in replicates(strata, score).items() if (bounds := interval(drawn))}


def interval(drawn: Floats) -> tuple[float, float] | None:
    """Give the 95% interval.

    A score that one replicate in twenty cannot give has none. Nor has one that never varies, such as no false alarms:
    resampling cannot show what was not seen, and an interval of no width would claim certainty.
    """
    low, high = np.nanquantile(drawn, [0.025, 0.975]).tolist()
    return (low, high) if np.isfinite(drawn).mean() >= 0.95 and not math.isclose(low, high) else None


def replicates(strata: Sequence[Sequence[Tally]], score: Callable[[Tally], Scores]) -> dict[str, Floats]:
    """Give each score of each resampling, or NaN. Each stratum is resampled by itself, and must have enough units.

    The weights depend only on the numbers of units, so two models' replicates on the same footage are paired.
    """
    if min(map(len, strata)) < LEAST_UNITS:
        return {}
    units = [unit for stratum in strata for unit in stratum]
    stacks = {}
    for name in dict.fromkeys(name for unit in units for name in unit):
        holders = [index for index, unit in enumerate(units) if name in unit]
        bins = np.unique(np.concatenate([units[index][name].bins for index in holders]))
        stacks[name] = holders, bins, np.stack([units[index][name].spread(bins) for index in holders])

    generator = np.random.default_rng(0)
    values: dict[str, Floats] = defaultdict(lambda: np.full(REPLICATES, np.nan))
    for number in range(REPLICATES):
        weights = np.concatenate([generator.multinomial(len(each), [1 / len(each)] * len(each)) for each in strata])
        replicate = {}
        for name, (holders, bins, sums) in stacks.items():
            if weights[holders].any():
                replicate[name] = Histogram(bins, np.einsum("u,ubc->bc", weights[holders].astype(float), sums))
        for name, value in score(replicate).items():
            values[name][number] = value
    return dict(values)
