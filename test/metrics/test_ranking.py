import numpy as np
import pytest
from sklearn import metrics

from bnn_perception.datasets.labels import VOID
from bnn_perception.metrics import ranking
from bnn_perception.metrics.histogram import PIXEL_STEPS, Histogram, merged, quantise
from bnn_perception.metrics.ood import accumulate_anomalies, accumulate_frame, ood_scores


def reference(positive, values):
    false, true, _ = metrics.roc_curve(positive, values, drop_intermediate=False)
    return {
        "auroc": metrics.roc_auc_score(positive, values),
        "ap": metrics.average_precision_score(positive, values),
        "fpr95": false[np.argmax(true >= 0.95)],
    }


@pytest.mark.parametrize("levels", [2, 7, 5000])
def test_it_equals_scikit_learn_with_any_number_of_ties(levels):
    generator = np.random.default_rng(levels)
    bins = generator.integers(0, levels, 3000)
    positive = generator.random(3000) < 0.1 + 0.5 * bins / levels
    assert ranking.detection(Histogram.of(bins, ~positive, positive)) == pytest.approx(reference(positive, bins))


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 1])
def test_frames_are_ranked_whatever_the_measures_scale(scale):
    generator = np.random.default_rng(0)
    out = generator.random(400) < 0.3
    values = scale * np.exp(generator.normal(out, 1))
    accumulator = merged(accumulate_frame({"m": value}, out=side) for value, side in zip(values, out, strict=True))
    expected = {f"m.{name}": value for name, value in reference(out, values).items()}
    assert ood_scores(accumulator) == pytest.approx(expected, abs=0.004)


def test_pixels_are_ranked_without_void():
    generator = np.random.default_rng(0)
    mask = generator.choice(np.array([0, 1, VOID], np.uint8), (200, 300), p=[0.8, 0.1, 0.1])
    values = generator.gamma(2 + 3 * (mask != 0), 0.05).astype(np.float32)
    expected = {f"m.{name}": value for name, value in reference(mask[mask != VOID], values[mask != VOID]).items()}
    assert ood_scores(accumulate_anomalies({"m": values}, mask)) == pytest.approx(expected, abs=0.002)


def test_precision_and_recall_are_those_of_the_top_tenth():
    generator = np.random.default_rng(0)
    ranks = generator.permutation(1000)
    wrong = generator.random(1000) < ranks / 2000
    scores = ranking.error_detection(Histogram.of(ranks, ~wrong, wrong))
    assert scores["precision"] == pytest.approx(metrics.precision_score(wrong, ranks >= 900))
    assert scores["recall"] == pytest.approx(metrics.recall_score(wrong, ranks >= 900))


def test_one_side_alone_gives_no_score():
    assert ood_scores(accumulate_frame({"m": 1.0}, out=True)) == {}


def test_memory_is_bounded_by_the_bins():
    bins = quantise(np.random.default_rng(0).random(10**6), PIXEL_STEPS)
    assert len(Histogram.of(bins, bins).bins) <= PIXEL_STEPS
