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

from bnn_perception.posterior.networks import Networks, sample_generator


class DropoutPerceptron(nn.Module):
    """A ReLU perceptron with channel dropout before each layer. `stream` keeps the masks of two heads apart."""

    def __init__(self, widths: Sequence[int], *, rate: float, stream: int) -> None:
        super().__init__()
        self.rate = rate
        self.stream = stream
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
