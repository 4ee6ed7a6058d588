"""A perceptron's weights as one vector, which is how the methods fit and store them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bnn_perception.posterior.networks import Networks


@dataclass(frozen=True)
class Layout:
    """A network is stored as one vector: layer after layer, each with its weights by row and then its biases."""

    widths: Sequence[int]
    towers: int = 1
    """Separate perceptrons of this shape, side by side, as for a mean and a variance."""

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        pairs = itertools.pairwise(self.widths)
        return [shape for inputs, outputs in pairs for shape in ((outputs, inputs), (outputs, 1))]

    @cached_property
    def sizes(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    @property
    def size(self) -> int:
        return self.towers * sum(self.sizes)

    @property
    def last_layer(self) -> int:
        return sum(self.sizes[-2:])

    def networks(self, vectors: Tensor) -> Networks:
        """Unpack `T x size` vectors into networks."""
        parts = vectors.reshape(len(vectors) * self.towers, -1).split(self.sizes, dim=1)
        tensors = [part.view(-1, *shape).contiguous() for part, shape in zip(parts, self.shapes, strict=True)]
        return Networks(tensors[::2], tensors[1::2])

    def vectors(self, networks: Networks) -> Tensor:
        layers = zip(networks.weights, networks.biases, strict=True)
        return torch.cat([part.flatten(1) for layer in layers for part in layer], dim=1).view(-1, self.size)

    def initial(self, count: int) -> Tensor:
        """`count x size` random weights, uniform within 1 / sqrt(a layer's inputs)."""
        reach = [inputs**-0.5 for inputs in self.widths[:-1] for _ in range(2)]
        bounds = torch.tensor(reach).repeat_interleave(torch.tensor(self.sizes)).repeat(self.towers)
        return torch.empty(count, self.size).uniform_(-1, 1) * bounds
