import numpy as np
import pytest

from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.segmentation import (
    accumulate_harm,
    accumulate_risk,
    harm_scores,
    mistakes,
    risk_scores,
)


def test_the_scores_are_numpys():
    generator = np.random.default_rng(0)
    expected = generator.uniform(0, 0.3, 200)
    true = expected * generator.uniform(0.5, 2, 200)
    scores = risk_scores(merged(map(accumulate_risk, expected, 1.5 * expected, true)))
    assert scores["pearson"] == pytest.approx(np.corrcoef(expected, true)[0, 1])
    assert scores["mae"] == pytest.approx(np.abs(expected - true).mean())
    assert scores["coverage"] == pytest.approx(np.mean(true <= 1.5 * expected))
    assert "pearson" not in risk_scores(merged([accumulate_risk(0.1, 1, 0.2)] * 3))


def test_a_withheld_bound_does_not_count_as_one_that_held():
    withheld, held, broken = (
        accumulate_risk(0.1, 1, 0.5),
        accumulate_risk(0.1, 0.2, 0.1),
        accumulate_risk(0.1, 0.2, 0.5),
    )
    scores = risk_scores(merged([withheld] * 16 + [held] + [broken] * 3))
    assert (scores["bounded"], scores["coverage"]) == pytest.approx((0.2, 0.25))
    assert "coverage" not in risk_scores(withheld)


def test_strange_and_wrong_are_counted_apart():
    frames = [(True, False, False), (False, True, True), (False, True, False), (False, False, False)]
    scores = harm_scores(merged(accumulate_harm(strange=s, wrong=w, flagged=f) for s, w, f in frames))
    shares = [scores[f"{case}.share"] for case in ("strange_but_right", "familiar_but_wrong", "strange_and_wrong")]
    assert (shares, scores["familiar_but_wrong.flagged"]) == ([0.25, 0.5, 0], 0.5)


def test_only_calling_a_pixel_drivable_that_is_not_counts_against_the_drivable_area():
    chosen, truth = np.array([2, 2, 2, 3, 0, 1], np.uint8), np.array([2, 3, 0, 3, 2, 0], np.uint8)
    drivable = [False, False, True, True]
    counted = np.ones(6, bool)
    assert [each.share for each in mistakes(chosen, truth, counted, drivable, ())] == [4 / 6, 1 / 4]
    assert [each.share for each in mistakes(chosen, truth, truth != 0, drivable, ())] == [2 / 4, 0]
    assert [each.share for each in mistakes(chosen, truth, chosen < 2, drivable, ())] == [1, 0]
