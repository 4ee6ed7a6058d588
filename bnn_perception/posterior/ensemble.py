"""Ensembles (Lakshminarayanan, Pritzel and Blundell, Simple and Scalable Predictive Uncertainty Estimation, 2017).

Each member starts from its own random weights and descends to a mode of the posterior:
w = argmin of -log p(data | w) + l^2 |w|^2 / 2. They see the same batches, so that they can be fitted as one.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bnn_perception.posterior.networks import Networks, SampledLayers, sample_generator
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem, Rows


def fit_ensemble(problem: Problem, optimiser: OptimiserSettings, *, members: int) -> Tensor:
    """`members x size`."""
    return descend_to_modes(problem, optimiser, problem.layout.initial(members), label="ensemble")


def descend_to_modes(problem: Problem, optimiser: OptimiserSettings, vectors: Tensor, *, label: str) -> Tensor:
    def objective(rows: Rows) -> Tensor:
        return problem.costs(vectors, rows).mean() + problem.prior_cost(vectors).mean() / len(problem)

    optimiser.minimise(objective, [vectors], rows=len(problem), label=label)
    return vectors


class StoredNetworks(SampledLayers):
    """With `last_layer`, they differ only in that layer, and the others are stored once."""

    common: Tensor
    own: Tensor
    """Each network's share of the weights. Bundles store it under this name."""

    def __init__(self, widths: Sequence[int], *, count: int, last_layer: bool, stream: int) -> None:
        super().__init__(widths, stream=stream)
        self.most = count
        self._layout = Layout(widths)
        differing = self._layout.last_layer if last_layer else self._layout.size
        self.register_buffer("common", torch.zeros(self._layout.size - differing))
        self.register_buffer("own", torch.zeros(count, differing))

    def draw(self, seed: int, samples: int) -> Networks:
        """The seed sets their order. None is used twice, so there may be fewer than `samples`."""
        return self._networks(sample_generator(seed, self.stream, 0).permutation(self.most)[:samples].tolist())

    def point(self) -> Networks:
        """Return the first network, since the mean of their weights need not be a working one."""
        return self._networks([0])

    def divide_outputs(self, divisor: float) -> None:
        self.own[:, -self._layout.last_layer :] /= divisor

    def _networks(self, chosen: list[int]) -> Networks:
        return self._layout.networks(torch.cat([self.common.expand(len(chosen), -1), self.own[chosen]], dim=1))
