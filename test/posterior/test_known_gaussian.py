"""Every method on Bayesian linear regression, whose posterior is a known Gaussian."""

import pytest
import torch

from bnn_perception.posterior.dropout import fit_dropout
from bnn_perception.posterior.ensemble import fit_ensemble
from bnn_perception.posterior.hmc import Chain, Nuts, convergence
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem
from bnn_perception.posterior.variational import fit_variational

NOISE, LENGTH_SCALE = 0.25, 2.0
DESCENT = OptimiserSettings(steps=1000, learning_rate=0.02)


class Regression:
    """Few points and correlated inputs, so that the prior and the covariances both matter."""

    def __init__(self):
        torch.manual_seed(0)
        inputs = torch.randn(30, 3) @ torch.tensor([[1, 0.9, 0], [0, 0.4, 0.3], [0, 0, 0.5]]) + 0.5
        targets = inputs @ torch.tensor([1.0, -2, 1.5]) + 1 + NOISE**0.5 * torch.randn(30)
        design = torch.cat([inputs, torch.ones(30, 1)], dim=1)
        self.precision = design.T @ design / NOISE + LENGTH_SCALE**2 * torch.eye(4)
        self.pull = design.T @ targets / NOISE
        self.covariance = self.precision.inverse()
        self.mean, self.deviation = self.covariance @ self.pull, self.covariance.diagonal().sqrt()
        self.problem = Problem(Layout([3, 1]), inputs[:, None], [targets], self.cost, LENGTH_SCALE)

    @staticmethod
    def cost(outputs, targets):
        return (outputs[:, 0] - targets) ** 2 / (2 * NOISE)

    def assert_near(self, weights, expected, deviations):
        assert ((weights - expected) / self.deviation).abs().max() < deviations


@pytest.fixture
def known():
    return Regression()


def test_hmc_has_the_mean_and_covariance(known):
    samplers = Nuts(warm_up=100, draws=600), Nuts(warm_up=200, draws=600, compile=True)
    chains = [nuts.chain(known.problem, OptimiserSettings(200, learning_rate=0.05)) for nuts in samplers]
    draws = torch.cat([chain.draws for chain in chains])
    known.assert_near(draws.mean(dim=0), known.mean, 0.12)
    root = torch.linalg.cholesky(known.precision)
    torch.testing.assert_close((draws @ root).T.cov(), torch.eye(4), atol=0.2, rtol=0)
    r_hat, effective = convergence(chains, known.problem.outputs)
    assert r_hat.max() < 1.02
    assert effective.min() > 400
    assert [chain.divergences for chain in chains] == [0, 0]


@pytest.mark.parametrize("other", [lambda draws: draws + 1, lambda draws: 3 * draws], ids=["apart", "wider"])
def test_chains_that_disagree_have_not_converged(other):
    torch.manual_seed(0)
    chains = [Chain(torch.randn(500, 1), 0), Chain(other(torch.randn(500, 1)), 0)]
    assert convergence(chains, torch.clone).r_hat > 1.1


def test_variational_inference_finds_the_mean_field_optimum(known):
    mean, deviation = fit_variational(known.problem, DESCENT, draws=32)
    known.assert_near(mean, known.mean, 0.05)
    optimum = known.precision.diagonal() ** -0.5
    torch.testing.assert_close(deviation, optimum, rtol=0.05, atol=0)
    assert (optimum / known.deviation).min() < 0.5


def test_every_member_of_an_ensemble_finds_the_mean(known):
    known.assert_near(fit_ensemble(known.problem, DESCENT, members=4), known.mean, 0.02)


@pytest.mark.parametrize("rate", [0.001, 0.2])
def test_dropout_finds_the_mean_shrunk_by_its_rate(known, rate):
    masked = torch.tensor([1.0, 1, 1, 0]) * known.precision.diagonal() * rate / (1 - rate)
    expected = torch.linalg.solve(known.precision + masked.diag(), known.pull)
    known.assert_near(fit_dropout(known.problem, DESCENT, rates=[rate], draws=256), expected, 0.1)
    if rate < 0.01:
        known.assert_near(expected, known.mean, 0.2)
