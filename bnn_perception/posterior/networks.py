"""What every posterior hands to the rest of the code: T small networks that run as one batch."""

import abc
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bnn_perception.schema import MAX_SAMPLES


def sample_generator(seed: int, stream: int, sample: int) -> np.random.Generator:
    """Return the randomness of one sample.

    It is drawn on the host, so it is the same for every device and sample count.
    """
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream, sample))))


class Networks(NamedTuple):
    """These are ReLU perceptrons. Per layer, `weights` is `T x outputs x inputs` and `biases` is `T x outputs x 1`."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]

    def __call__(self, features: Tensor) -> Tensor:
        """`inputs x N` to `T x outputs x N`."""
        # All samples share the first layer's input, so that layer is one plain matrix product.
        samples, outputs, _ = self.weights[0].shape
        hidden = torch.addmm(self.biases[0].flatten(0, 1), self.weights[0].flatten(0, 1), features)
        hidden = hidden.view(samples, outputs, -1)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            hidden = torch.baddbmm(bias, weight, hidden.relu_())
        return hidden

    def joined(self, other: "Networks") -> "Networks":
        """Join both into one batch."""
        weights, biases = zip(self.weights, other.weights, strict=True), zip(self.biases, other.biases, strict=True)
        return Networks([torch.cat(pair) for pair in weights], [torch.cat(pair) for pair in biases])


class Posterior(Protocol):
    def draw(self, seed: int, samples: int) -> Networks:
        """Network t depends only on the seed and t."""
        ...

    def point(self) -> Networks:
        """Return the one network that an ordinary, deterministic pass would use."""
        ...


class SampledLayers(nn.Module, abc.ABC):
    """These are the last layers of a head, under one method's `Posterior`.

    `stream` keeps the draws of two heads apart.
    """

    most = MAX_SAMPLES
    """How many different networks it can give."""

    def __init__(self, widths: Sequence[int], *, stream: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.stream = stream

    def forward(self, features: Tensor) -> Tensor:
        """`batch x inputs x N` to `batch x outputs x N`, by the one deterministic network."""
        return torch.cat([self.point()(item) for item in features])

    @abc.abstractmethod
    def draw(self, seed: int, samples: int) -> Networks: ...

    @abc.abstractmethod
    def point(self) -> Networks: ...

    @abc.abstractmethod
    def divide_outputs(self, divisor: float) -> None: ...


def drawn_networks(
    posteriors: Sequence[Posterior], seed: int, samples: int, *, deterministic: bool = False
) -> list[Networks]:
    """Draw from each posterior. `deterministic` adds its ordinary network as one more, at the end."""
    drawn = [(posterior.draw(seed, samples), posterior) for posterior in posteriors]
    return [networks.joined(posterior.point()) if deterministic else networks for networks, posterior in drawn]
