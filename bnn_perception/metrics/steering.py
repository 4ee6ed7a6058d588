"""Scores of a predicted mixture of Gaussians against the true angle, and of each measure as a detector of errors.

AUCE is from Gustafsson, Danelljan and Schön, Evaluating Scalable Bayesian Deep Learning Methods (2020).
"""

import math
from collections.abc import Mapping

import numpy as np

from bnn_perception.inference.prediction import Steering
from bnn_perception.metrics import ranking
from bnn_perception.metrics.histogram import (
    FRAME_STEPS,
    Accumulator,
    Curves,
    Floats,
    Histogram,
    Scores,
    curve,
    named,
    quantise,
    under,
)

LEAST_VARIANCE = 1e-12
"""Radians squared. It keeps the scores finite for a network that claims to have no noise."""
_STEPS = 100
_LEVELS = np.arange(_STEPS + 1) / _STEPS


def accumulate_angle(
    steering: Steering, truth: float, measures: Mapping[str, float], *, large_error: float
) -> Accumulator:
    """Angles are in radians."""
    deviations = np.sqrt(steering.sample_variances.astype(float).clip(LEAST_VARIANCE))
    z = (truth - steering.samples.astype(float)) / deviations
    log_probability = np.logaddexp.reduce(-(z**2) / 2 - np.log(deviations * math.sqrt(math.tau) * len(z)))
    # The level of the narrowest central interval of the mixture that holds the truth.
    level = abs(math.fsum(math.erf(value / math.sqrt(2)) for value in z) / len(z))
    large = abs(steering.mean - truth) > large_error
    low, high = steering.interval
    accumulator = {
        "sums": Histogram.single(1, (steering.mean - truth) ** 2, truth**2, log_probability, large, low < truth < high),
        "levels": Histogram.single(1, at=min(int(level * _STEPS), _STEPS - 1)),
    }
    for name, value in measures.items():
        accumulator[f"errors.{name}"] = Histogram.single(not large, large, at=int(quantise(value, FRAME_STEPS)))
    return accumulator


def angle_scores(accumulator: Accumulator) -> Scores:
    if not accumulator:
        return {}
    frames, squared_error, squared_truth, log_probability, large, covered = accumulator["sums"].totals()
    coverage = _coverage(accumulator["levels"])
    scores = {
        "rmse": math.sqrt(squared_error / frames),
        "rmse_straight": math.sqrt(squared_truth / frames),
        "log_probability": log_probability / frames,
        "coverage_90": covered / frames,
        "auce": ranking.area(_LEVELS, np.abs(coverage - _LEVELS)),
        "large_errors": large / frames,
    }
    for name, histogram in under("errors", accumulator).items():
        scores |= named(f"errors.{name}", ranking.error_detection(histogram))
    return scores


def angle_curves(accumulator: Accumulator) -> Curves:
    curves = {"reliability": curve(_LEVELS, _coverage(accumulator["levels"]))} if accumulator else {}
    for name, histogram in under("errors", accumulator).items():
        curves |= named(f"errors.{name}", ranking.detection_curves(histogram))
    return curves


def _coverage(levels: Histogram) -> Floats:
    covered = np.concatenate([[0], levels.spread(np.arange(_STEPS))[:, 0]]).cumsum()
    return covered / covered[-1]
