import numpy as np
import pytest
import torch

from bnn_perception.uncertainty.regression import regression_measures


def test_variances_are_kept_apart():
    measures = regression_measures(torch.tensor([1.0, 5.0]), torch.tensor([0.5, 1.5]))
    assert [float(value) for value in measures] == [3, 1, 4]


def test_any_samples_give_the_moments_of_their_mixture():
    draw = np.random.default_rng(0)
    for _ in range(200):
        count = draw.integers(1, 257)
        means = draw.normal(draw.uniform(-1.5, 1.5), 10 ** draw.uniform(-4, 0), count).astype(np.float32)
        noises = (10 ** draw.uniform(-10, 0, count)).astype(np.float32)
        mean, aleatoric, epistemic = map(float, regression_measures(torch.tensor(means), torch.tensor(noises)))
        assert means.min() <= mean <= means.max()
        assert noises.min() <= aleatoric <= noises.max()
        assert epistemic == pytest.approx(means.var(dtype=float), rel=1e-3)
