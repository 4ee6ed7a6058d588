import numpy as np
import torch
from sklearn.linear_model import BayesianRidge

from bnn_perception.posterior.linear import LinearSpread


def test_draws_have_the_covariance_that_scikit_learn_finds():
    generator = np.random.default_rng(0)
    features = generator.normal(2, [1, 1, 1, 0.3, 1e-3], (200, 5))
    targets = features @ [0.5, -1, 0.2, 0.4, 0] + generator.normal(0, 0.5, 200)
    reference = BayesianRidge().fit(features, targets)
    spread = LinearSpread(5, stream=0)
    spread.fit(torch.tensor(features).float(), torch.tensor(targets).float(), noise_variance=1 / reference.alpha_)

    steps = np.eye(5)
    draws = spread.draw(0, 6000)(torch.tensor(features.mean(axis=0) + steps).float().T)[:, 0].numpy()
    np.testing.assert_allclose(draws.var(axis=0), np.diag(reference.sigma_), rtol=0.12)
    assert (np.abs(draws.mean(axis=0)) < 0.06 * draws.std(axis=0)).all()
    assert draws[:, 4].var() > 100 * draws[:, 0].var(), "the direction that the data does not span stays wide"
