"""Gaussian variational inference: Bayes by Backprop (Blundell, Cornebise, Kavukcuoglu and Wierstra, 2015).

Each weight is N(m, s^2), independently. Fitting minimises E[-log p(data | m + s e)] + KL(q || prior), with e ~ N(0, 1).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bnn_perception.posterior.networks import Networks, SampledLayers, sample_generator
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem, Rows

_FIRST_DEVIATION = 0.003
_PACE = 5.0
"""A deviation may have to grow a hundredfold while a mean moves by tenths, so its logarithm takes longer steps."""


class GaussianPerceptron(SampledLayers):
    mean: Tensor
    deviation: Tensor

    def __init__(self, widths: Sequence[int], *, stream: int) -> None:
        super().__init__(widths, stream=stream)
        self._layout = Layout(widths)
        self.register_buffer("mean", torch.zeros(self._layout.size))
        self.register_buffer("deviation", torch.zeros(self._layout.size))

    def draw(self, seed: int, samples: int) -> Networks:
        noise = [sample_generator(seed, self.stream, t).standard_normal(len(self.mean)) for t in range(samples)]
        return self._layout.networks(self.mean + self.deviation * torch.from_numpy(np.stack(noise)).to(self.mean))

    def point(self) -> Networks:
        return self._layout.networks(self.mean[None])

    def divide_outputs(self, divisor: float) -> None:
        for vector in (self.mean, self.deviation):
            vector[-self._layout.last_layer :] /= divisor


def fit_variational(problem: Problem, optimiser: OptimiserSettings, *, draws: int = 4) -> tuple[Tensor, Tensor]:
    """Every weight's mean and deviation. Each step averages over `draws` networks, in opposite pairs."""
    mean, growth = problem.first_guess(), torch.zeros(problem.layout.size)

    def deviation() -> Tensor:
        return _FIRST_DEVIATION * (_PACE * growth).exp()

    def objective(rows: Rows) -> Tensor:
        offsets = deviation() * torch.randn(draws // 2, len(mean))
        ratio = problem.length_scale * deviation()
        divergence = problem.prior_cost(mean) + (0.5 * ratio**2 - ratio.log() - 0.5).sum()
        return problem.costs(mean + torch.cat([offsets, -offsets]), rows).mean() + divergence / len(problem)

    optimiser.minimise(objective, [mean, growth], rows=len(problem), label="variational")
    return mean, deviation()
