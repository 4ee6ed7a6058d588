"""MC dropout (Gal and Ghahramani, Dropout as a Bayesian Approximation, 2016).

Sample t of a layer is W_t = W diag(z_t) / (1 - rate), with z_t ~ Bernoulli(1 - rate) for each input channel.
The mask is the same at every pixel, so it folds into the weights and costs nothing while a frame is processed.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.posterior.networks import Networks, SampledLayers, sample_generator
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem, Rows


class DropoutPerceptron(SampledLayers):
    """This is a ReLU perceptron with channel dropout before each layer."""

    def __init__(self, widths: Sequence[int], *, rate: float, stream: int) -> None:
        super().__init__(widths, stream=stream)
        self.rate = rate
        self.layers = nn.ModuleList(nn.Conv1d(inputs, outputs, 1) for inputs, outputs in itertools.pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        """`batch x inputs x N` to `batch x outputs x N`: a fresh network per item in training, else no dropout."""
        for depth, layer in enumerate(self.layers):
            features = layer(functional.dropout1d(features.relu() if depth else features, self.rate, self.training))
        return features

    @torch.no_grad()
    def draw(self, seed: int, samples: int) -> Networks:
        generators = [sample_generator(seed, self.stream, sample) for sample in range(samples)]
        weights, biases = [], []
        for layer in self.layers:
            weight, bias = layer.get_parameter("weight")[:, :, 0], layer.get_parameter("bias")
            kept = np.stack([generator.random(weight.shape[1]) >= self.rate for generator in generators])
            weights.append(weight * torch.from_numpy(kept).to(weight)[:, None, :] / (1 - self.rate))
            biases.append(bias[None, :, None].repeat(samples, 1, 1))
        return Networks(weights, biases)

    def point(self) -> Networks:
        """Dropout off."""
        weights = [layer.get_parameter("weight")[None, :, :, 0] for layer in self.layers]
        return Networks(weights, [layer.get_parameter("bias")[None, :, None] for layer in self.layers])

    @torch.no_grad()
    def set_point(self, vector: Tensor) -> None:
        for parameter, values in zip(self.parameters(), vector.split(Layout(self.widths).sizes), strict=True):
            parameter.copy_(values.view_as(parameter))

    @torch.no_grad()
    def divide_outputs(self, divisor: float) -> None:
        for parameter in self.layers[-1].parameters():
            parameter.div_(divisor)


def dropout_masks(layout: Layout, rates: Sequence[float], count: int) -> Tensor:
    """`count x size` factors that make samples of the weights. `rates` has one for each layer's inputs."""
    networks = layout.networks(torch.ones(count, layout.size))
    for weight, rate in zip(networks.weights, rates, strict=True):
        weight *= functional.dropout(torch.ones(len(weight), 1, weight.shape[2]), rate)
    return layout.vectors(networks)


def fit_dropout(problem: Problem, optimiser: OptimiserSettings, *, rates: Sequence[float], draws: int = 4) -> Tensor:
    """Return the weights with dropout off. Each step averages over `draws` masks.

    The prior costs what it does on average over the masks: p l^2 |M|^2 / 2, where M = W / p is a weight that is kept,
    with probability p. That is the L2 term that ties tau to lambda in the paper.
    """
    vector = problem.first_guess()

    def objective(rows: Rows) -> Tensor:
        sampled = vector * dropout_masks(problem.layout, rates, draws)
        return problem.costs(sampled, rows).mean() + problem.prior_cost(sampled).mean() / len(problem)

    optimiser.minimise(objective, [vector], rows=len(problem), label="dropout")
    return vector
