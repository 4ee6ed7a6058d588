"""The steering head: a sampled network, and a Bayesian linear layer whose spread grows away from the training data."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.linear import LinearSpread
from bnn_perception.posterior.networks import Networks, Posterior, SampledLayers, drawn_networks

GRID = (7, 17)
LOG_NOISE_RANGE = (-10, 4)
_CELL_WIDTH = 16
_SKETCH_GRID = (2, 4)
_SKETCH_WIDTH = 64


class SampledAngles(NamedTuple):
    """This holds what T networks say about a batch of frames. Means and variances are `batch x T`, in radians."""

    means: Tensor
    variances: Tensor
    bin_logits: Tensor | None = None
    """`batch x T x bins`, if the angle is classified."""


class SteeringHead(nn.Module):
    """Sample t predicts N(mean_t + w_t . sketch, noise_t), in radians. It always runs in float32.

    The regressor works in units of `angle_scale`. Its noise is `noise[0] + noise[1] * its own variance`, both
    factors coming from cross-validation, since residuals on the training frames are too small.
    """

    angle_scale: Tensor
    noise: Tensor
    projection: Tensor

    def __init__(self, *, channels: int, skip_top: float, width: int, dropout: float, linear_spread: bool) -> None:
        super().__init__()
        self.channels = channels
        self.skip_top = skip_top
        self.encode = nn.Sequential(
            nn.Conv2d(channels, _CELL_WIDTH, 1, bias=False),
            nn.BatchNorm2d(_CELL_WIDTH),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(_CELL_WIDTH * GRID[0] * GRID[1], width),
            nn.ReLU(),
        )
        self.regressor: SampledLayers = DropoutPerceptron([width, width // 2, 2], rate=dropout, stream=1)
        sketch_size = _SKETCH_WIDTH * _SKETCH_GRID[0] * _SKETCH_GRID[1]
        self.spread = LinearSpread(sketch_size, stream=2) if linear_spread else None
        self.register_buffer("projection", torch.randn(_SKETCH_WIDTH, channels, 1, 1) / channels**0.5)
        self.register_buffer("angle_scale", torch.ones(()))
        self.register_buffer("noise", torch.tensor([0.0, 1.0]))

    def pool(self, features: Tensor) -> Tensor:
        """Backbone features of any camera to `batch x channels x GRID`, without the top `skip_top` of the frame."""
        top = int(self.skip_top * features.shape[2])
        return functional.adaptive_avg_pool2d(features[:, -self.channels :, top:].float(), GRID)

    def sketch(self, pooled: Tensor) -> Tensor:
        """Return a fixed random projection, `batch x numbers`.

        Being untrained, it keeps what steering would discard.
        """
        return functional.conv2d(functional.adaptive_avg_pool2d(pooled, _SKETCH_GRID), self.projection).flatten(1)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Return one network's mean and noise variance for each item, without the linear layer."""
        return self._in_radians(self.regressor(self.encode(pooled)[:, :, None])[:, :, 0])

    def posteriors(self) -> list[Posterior]:
        return [posterior for posterior in (self.regressor, self.spread) if posterior is not None]

    @property
    def most(self) -> int:
        """Return how many different networks it can give."""
        return self.regressor.most

    def draw(self, seed: int, samples: int) -> list[Networks]:
        return drawn_networks(self.posteriors(), seed, min(samples, self.most))

    def sample(self, pooled: Tensor, networks: list[Networks]) -> tuple[Tensor, Tensor]:
        """Every drawn network's mean and noise variance, each `T x batch`."""
        means, variances = self._in_radians(networks[0](self.encode(pooled).T))
        if self.spread is not None:
            means = means + networks[1](self.sketch(pooled).T)[:, 0]
        return means, variances

    def _in_radians(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        variance = self.angle_scale**2 * outputs[:, 1].clamp(*LOG_NOISE_RANGE).exp()
        return self.angle_scale * outputs[:, 0], self.noise[0] + self.noise[1] * variance
