import numpy as np
import pytest
import scipy.stats

from bnn_perception.evaluation.scores import interval, replicates, unnoticed
from bnn_perception.metrics.histogram import Histogram


def test_only_a_fall_in_accuracy_without_a_rise_in_doubt_is_counted():
    pairs = [(0.7, 0.01), (0.71, 0.009), (0.6, 0.02), (0.5, 0.02), (0.4, 0.015), (0.3, 0.03)]
    steps = [
        {"severity": severity, "scores": {"segmentation.miou": {"value": miou}, "mean.entropy": {"value": entropy}}}
        for severity, (miou, entropy) in enumerate(pairs)
    ]
    assert unnoticed({"fog": steps}) == {"entropy": (["fog 3", "fog 4"], 4)}


def mean(accumulator):
    count, total = accumulator["x"].totals()
    return {"mean": total / count}


def intervals(strata, score):
    return {name: bounds for name, drawn in replicates(strata, score).items() if (bounds := interval(drawn))}


def units(values, frames=1):
    return [{"x": Histogram.single(frames, frames * value)} for value in values]


def test_the_interval_is_scipys():
    values = np.random.default_rng(0).normal(5, 1, 40)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert intervals([units(values)], mean)["mean"] == pytest.approx(tuple(expected), abs=0.05)


def test_near_copies_within_a_unit_do_not_narrow_it():
    values = np.random.default_rng(0).normal(5, 1, 10)
    assert intervals([units(values, frames=1000)], mean)["mean"] == pytest.approx(
        intervals([units(values)], mean)["mean"]
    )


def test_too_few_units_give_none():
    assert intervals([units(range(10)), units(range(3))], mean) == {}


def test_a_score_that_never_varies_gets_none():
    assert intervals([units([0] * 10)], mean) == {}
