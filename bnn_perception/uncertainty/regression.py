"""Measures of a sampled regressor, whose prediction is an equal mixture of Gaussians (Kendall and Gal, 2017)."""

from statistics import NormalDist
from typing import NamedTuple

from torch import Tensor

Z_90 = NormalDist().inv_cdf(0.95)
"""Standard deviations either side of the mean that hold 90% of a Gaussian."""


class RegressionMeasures(NamedTuple):
    mean: Tensor
    aleatoric_variance: Tensor
    epistemic_variance: Tensor


def regression_measures(means: Tensor, variances: Tensor) -> RegressionMeasures:
    """Reduce each network's mean and noise variance, both `samples x ...`. The two variances sum to the total."""
    mean = means.mean(dim=0)
    return RegressionMeasures(mean, variances.mean(dim=0), (means - mean).square().mean(dim=0))
