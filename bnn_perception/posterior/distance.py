"""A sampled function whose variance grows away from the training features, as a Gaussian process's does.

Sample t adds s(z) W_t z to a head's outputs, where z is a cell's feature at unit length and W_t has standard normal
entries. That is a draw from the Gaussian process with the kernel s(z) s(z') z.z'. With d(z) the mean cosine distance to
the nearest inducing points, s(z) = deviation (d - floor) / (1 - floor), and it is zero within `floor`.
docs/maths.md gives the reasons.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.posterior.networks import Networks, sample_generator

_NEIGHBOURS = 8


def distances(directions: Tensor, centres: Tensor) -> Tensor:
    """Give the mean cosine distance from each of `N x channels` unit vectors to its nearest centres."""
    return 1 - (directions @ centres.T).topk(min(_NEIGHBOURS, len(centres)), sorted=False).values.mean(dim=1)


def directions_of(features: Tensor, channels: int) -> Tensor:
    """Give the last channels of `batch x channels x rows x columns` features as `cells x channels` unit vectors."""
    cells = features[:, -channels:].movedim(1, 3).flatten(0, 2)
    return functional.normalize(cells.float(), dim=1).to(cells.dtype)


class DistanceTerm(nn.Module):
    """Its mean is zero, so it adds spread to a head and leaves the ordinary pass as it is."""

    centres: Tensor
    """The inducing points, at unit length."""

    def __init__(
        self, *, channels: int, outputs: int, centres: int, floor: float, deviation: float, stream: int
    ) -> None:
        super().__init__()
        self.floor, self.deviation, self.stream = floor, deviation, stream
        self._shape = outputs, channels
        self.register_buffer("centres", torch.zeros(centres, channels))

    def forward(self, features: Tensor, networks: Networks) -> Tensor:
        """Take `batch x channels x rows x columns` features to `batch x T x outputs x rows x columns`."""
        batch, _, rows, columns = features.shape
        directions = directions_of(features, self.centres.shape[1])
        scale = self.deviation * ((distances(directions, self.centres) - self.floor) / (1 - self.floor)).clamp(0, 1)
        return networks(scale * directions.T).unflatten(2, (batch, rows, columns)).movedim(2, 0)

    def draw(self, seed: int, samples: int) -> Networks:
        noise = [sample_generator(seed, self.stream, t).standard_normal(self._shape) for t in range(samples)]
        return self._networks(torch.from_numpy(np.stack(noise)).to(self.centres))

    def point(self) -> Networks:
        return self._networks(self.centres.new_zeros(1, *self._shape))

    def _networks(self, weights: Tensor) -> Networks:
        return Networks([weights], [weights.new_zeros(*weights.shape[:2], 1)])
