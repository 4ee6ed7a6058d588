import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import uncertainty_toolbox
from sklearn import metrics

from bnn_perception.inference.prediction import Steering
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.steering import accumulate_angle, angle_scores


def scores_of(means, deviations, truths):
    """A row for each frame, and a column for each sample."""
    accumulators = []
    for samples, spread, truth in zip(means, deviations, truths, strict=True):
        steering = Steering(samples.mean(), (spread**2).mean(), samples.var(), samples, spread**2)
        accumulators.append(accumulate_angle(steering, truth, {"noise": steering.aleatoric_variance}, large_error=0.02))
    return angle_scores(merged(accumulators))


@pytest.mark.parametrize("boldness", [0.5, 1, 2])
def test_one_gaussian_scores_as_in_uncertainty_toolbox(boldness):
    generator = np.random.default_rng(0)
    mean, deviation = generator.normal(0, 0.05, 800), generator.uniform(0.002, 0.03, 800)
    truth = generator.normal(mean, boldness * deviation)
    scores = scores_of(mean[:, None], deviation[:, None], truth)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, mean))
    assert scores["log_probability"] == pytest.approx(-uncertainty_toolbox.nll_gaussian(mean, deviation, truth))
    covered = uncertainty_toolbox.get_proportion_in_interval(mean, deviation, truth, 0.9)
    assert scores["coverage_90"] == pytest.approx(covered)
    area = uncertainty_toolbox.miscalibration_area(mean, deviation, truth, num_bins=101)
    assert scores["auce"] == pytest.approx(area, abs=5e-4)
    large = np.abs(truth - mean) > 0.02
    top = deviation > np.quantile(deviation, 0.9)
    assert scores["errors.noise.ap"] == pytest.approx(metrics.average_precision_score(large, deviation), abs=0.003)
    assert scores["errors.noise.recall"] == pytest.approx(metrics.recall_score(large, top), abs=0.01)


def test_samples_are_scored_as_a_mixture():
    generator = np.random.default_rng(0)
    means, deviations = generator.normal(0, 0.05, (300, 4)), generator.uniform(0.005, 0.02, (300, 4))
    truth = generator.normal(0, 0.05, 300)
    mixture = scipy.stats.norm(means, deviations)
    below = mixture.cdf(truth[:, None]).mean(axis=1)
    scores = scores_of(means, deviations, truth)
    assert scores["log_probability"] == pytest.approx(np.log(mixture.pdf(truth[:, None]).mean(axis=1)).mean())
    levels = np.linspace(0, 1, 101)
    covered = (np.abs(2 * below - 1) < levels[:, None]).mean(axis=1)
    assert scores["auce"] == pytest.approx(scipy.integrate.trapezoid(np.abs(covered - levels), levels), abs=1e-4)


def test_the_coverage_is_that_of_the_published_interval():
    means, deviations = np.tile([-0.1, 0.1], (2, 1)), np.full((2, 2), 1e-3)
    assert scores_of(means, deviations, [0.16, -0.17])["coverage_90"] == 0.5  # It reaches 0.1645 either way.


def test_a_far_miss_stays_finite():
    scores = scores_of(np.zeros((1, 2)), np.full((1, 2), 1e-4), [1.0])
    assert scores["log_probability"] == pytest.approx(scipy.stats.norm.logpdf(1, 0, 1e-4))
    assert scores["coverage_90"] == 0
