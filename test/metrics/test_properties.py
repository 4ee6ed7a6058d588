"""Random predictions: every score stays within its bounds, however the frames are split and merged."""

import math

import numpy as np
import pytest
import scipy.special

from bnn_perception.datasets.labels import VOID
from bnn_perception.inference.prediction import Steering
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.ood import accumulate_anomalies, accumulate_frame, ood_scores
from bnn_perception.metrics.segmentation import PATCH, ScoredPixels, accumulate_pixels, pixel_scores
from bnn_perception.metrics.steering import accumulate_angle, angle_scores

SEEDS = range(40)
BOUNDS = {"brier": (0, 2), "log_probability": (-math.inf, math.inf), "auce": (0, 0.5), "ause": (-0.01, math.inf)}
BOUNDS |= dict.fromkeys(["rmse", "rmse_straight", "pavpu_threshold"], (0, math.inf))


def assert_bounded(scores):
    for name, value in scores.items():
        low, high = BOUNDS.get(name.split(".")[-1], (0, 1))
        assert math.isfinite(value), name
        assert low - 1e-6 <= value <= high + 1e-6, name


def as_workers_merge(accumulators, draw):
    """In any order, and in shares of any size, some empty."""
    shares = np.split(draw.permutation(len(accumulators)), np.sort(draw.integers(0, len(accumulators) + 1, 3)))
    return merged(merged(accumulators[index] for index in share) for share in shares)


def bands(height, draw):
    """Rows cut between patches."""
    edges = [0, *np.unique(PATCH * draw.integers(1, height // PATCH, 4)), height]
    return list(map(slice, edges, edges[1:]))


def measure(shape, draw):
    """Of any scale, with or without ties."""
    return (draw.random(shape).round(draw.choice([0, 1, 6])) * 10 ** draw.uniform(-6, 2)).astype(np.float32)


def test_pixel_scores():
    for seed in SEEDS:
        draw = np.random.default_rng(seed)
        classes, shape = draw.choice([2, 5, 128]), draw.integers(9, 40, 2)
        truth = draw.integers(0, classes, shape).astype(np.uint8)
        logits = draw.normal(draw.uniform(-2, 6) * (truth == np.arange(classes)[:, None, None]))
        shares = scipy.special.softmax(logits * 10 ** draw.uniform(-2, 3), axis=0).astype(np.float32)
        truth[draw.random(shape) < draw.choice([0, 0.5, 0.9])] = VOID
        doubt, names = measure(shape, draw), [str(index) for index in range(classes)]
        whole, *parts = (
            accumulate_pixels(ScoredPixels.of(shares[:, rows], truth[rows]), {"m": doubt[rows]})
            for rows in [slice(None), *bands(shape[0], draw)]
        )
        scores = pixel_scores(whole, names)
        assert scores["log_probability"] <= 0
        assert_bounded(scores)
        assert pixel_scores(as_workers_merge(parts, draw), names) == pytest.approx(scores, rel=1e-9), seed


def test_anomaly_scores():
    for seed in SEEDS:
        draw = np.random.default_rng(seed)
        mask = draw.choice(np.array([0, 1, VOID], np.uint8), draw.integers(9, 40, 2))
        mask[PATCH : PATCH * draw.integers(1, 9)] = VOID
        values = measure(mask.shape, draw)
        whole, *parts = (
            accumulate_anomalies({"m": values[rows]}, mask[rows]) for rows in [slice(None), *bands(len(mask), draw)]
        )
        assert len(ood_scores(whole)) == 3
        assert_bounded(ood_scores(whole))
        assert ood_scores(as_workers_merge(parts, draw)) == ood_scores(whole), seed


def test_frame_and_steering_scores():
    for seed in SEEDS:
        draw = np.random.default_rng(seed)
        frames, angles, count = [], [], draw.choice([1, 2, 256])
        for index, value in enumerate(measure(draw.integers(2, 40), draw)):
            samples, noises = draw.normal(0, 10 ** draw.uniform(-4, 0), count), 10 ** draw.uniform(-10, 0, count)
            steering = Steering(samples.mean(), noises.mean(), samples.var(), samples, noises)
            angles.append(accumulate_angle(steering, draw.normal(0, 0.05), {"m": value}, large_error=0.03))
            frames.append(accumulate_frame({"m": value}, out=index % 2 == 1))
        for accumulators, score in ((angles, angle_scores), (frames, ood_scores)):
            scores = score(merged(accumulators))
            assert scores
            assert_bounded(scores)
            assert score(as_workers_merge(accumulators, draw)) == pytest.approx(scores, rel=1e-9), seed
