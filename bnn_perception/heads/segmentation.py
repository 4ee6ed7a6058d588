"""The segmentation head: sampled logits on the backbone's grid, sharpened by detail that is computed once."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.posterior.distance import DistanceTerm
from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.networks import Networks, Posterior, SampledLayers, drawn_networks
from bnn_perception.uncertainty.tensors import resize

MAP_SCALE = 4
"""Map pixels along one side of a backbone cell."""

_DETAIL_WIDTH = 32


def to_map(cells: Tensor) -> Tensor:
    """`batch x channels x rows x columns` to the resolution of the published maps."""
    return functional.interpolate(cells, scale_factor=MAP_SCALE, mode="bilinear")


def stretch(cells: Tensor, axis: int, pixels: int) -> Tensor:
    """Give the `length x pixels` matrix that interpolates along this axis.

    For many small maps, both torch and ONNX Runtime do two such products faster than a resize.
    """
    same = torch.eye(int(cells.shape[axis]), dtype=cells.dtype, device=cells.device)
    return functional.interpolate(same[None], int(pixels), mode="linear")[0]


def neighbours(pixels: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Return the cells that `to_map` mixes for each of N flat indices into a map, and their weights: both `N x 4`."""

    def along(places: Tensor, size: int) -> tuple[Tensor, Tensor]:
        exact = ((places + 0.5) / MAP_SCALE - 0.5).clamp(0, size - 1)
        first, share = exact.long(), exact.frac()
        return torch.stack([first, (first + 1).clamp_max(size - 1)], dim=1), torch.stack([1 - share, share], dim=1)

    down, down_shares = along(pixels // (MAP_SCALE * columns), rows)
    across, across_shares = along(pixels % (MAP_SCALE * columns), columns)
    cells = columns * down[:, :, None] + across[:, None]
    return cells.flatten(1), (down_shares[:, :, None] * across_shares[:, None]).flatten(1)


class Opinion(NamedTuple):
    """This marks the samples that judge a mask which was made without them."""

    samples: slice
    seen: Tensor
    """`batch x 1 x h x w`. It is 1 where the mask's maker saw the frame, and else 0."""

    def probabilities(self, logits: Tensor) -> Tensor:
        """Take `batch x T x classes x h x w` to those samples' mean probabilities, which are all 0 where not seen."""
        return logits[:, self.samples].softmax(dim=2).mean(dim=1) * self.seen


class SampledLogits(NamedTuple):
    """This holds what T networks say about a batch of frames."""

    learned: Tensor
    """`batch x T x classes x rows x columns`."""
    detail: Tensor | None = None
    """`batch x classes x h x w`, to add to the interpolated logits. Without it, the logits are the size of the maps."""
    distance_term: Tensor | None = None
    """It has the shape of `learned`, and is added to that."""
    opinion: Opinion | None = None

    @property
    def map_size(self) -> tuple[int, int]:
        height, width = (self.learned if self.detail is None else self.detail).shape[-2:]
        return height, width

    def at_temperature(self, temperature: float = 1.0) -> tuple[Tensor, Tensor | None]:
        """Give the whole logits and their detail.

        The temperature leaves the distance term alone, so that calibrating cannot hide what was never learned.
        """
        logits, detail = self.learned, self.detail
        if temperature != 1:
            logits, detail = logits / temperature, None if detail is None else detail / temperature
        return logits if self.distance_term is None else logits + self.distance_term, detail


class SegmentationHead(nn.Module):
    """logits_t = to_map(classifier_t(shared) + distance_term_t(features)) + detail."""

    def __init__(self, *, channels: int, classes: int, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        self.context = _block(width, width)
        self.classifier: SampledLayers = DropoutPerceptron([width, width // 2, classes], rate=dropout, stream=0)
        self.unfold = nn.Sequential(nn.Conv2d(width, _DETAIL_WIDTH * MAP_SCALE**2, 1), nn.PixelShuffle(MAP_SCALE))
        self.edges = nn.Sequential(
            nn.Conv2d(3, _DETAIL_WIDTH, 4, stride=2, padding=1, bias=False), nn.BatchNorm2d(_DETAIL_WIDTH), nn.ReLU()
        )
        self.mix = nn.Sequential(nn.ReLU(), _block(_DETAIL_WIDTH, _DETAIL_WIDTH), _block(_DETAIL_WIDTH, _DETAIL_WIDTH))
        self.detail = nn.Conv2d(_DETAIL_WIDTH, classes, 1, bias=False)
        self.distance_term: DistanceTerm | None = None

    def shared(self, features: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the deterministic part, from the features and the uint8 `batch x 3 x H x W` images that gave them.

        Returns the classifier's input, `batch x width x rows x columns`, and detail logits at map resolution.
        """
        hidden = self.project(features)
        hidden = hidden + self.context(hidden)
        rows, columns = features.shape[-2:]
        pixels = resize(images, (2 * MAP_SCALE * rows, 2 * MAP_SCALE * columns)).to(features.dtype) / 64 - 2
        detail = self.detail(self.mix(self.unfold(hidden) + self.edges(pixels)))
        # Detail may move a boundary but not choose a region's class. Otherwise training would route
        # the decision round the dropout, and the samples would agree everywhere.
        return hidden, detail - to_map(functional.avg_pool2d(detail, MAP_SCALE))

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        """Return one network's logits for each image: `batch x classes x h x w`."""
        hidden, detail = self.shared(features, images)
        return to_map(self.classifier(hidden.flatten(2)).unflatten(2, hidden.shape[-2:])) + detail

    def posteriors(self) -> list[Posterior]:
        return [posterior for posterior in (self.classifier, self.distance_term) if posterior is not None]

    @property
    def most(self) -> int:
        """Return how many different networks it can give."""
        return self.classifier.most

    def draw(self, seed: int, samples: int) -> list[Networks]:
        return drawn_networks(self.posteriors(), seed, min(samples, self.most))

    def sample(self, features: Tensor, images: Tensor, networks: list[Networks]) -> SampledLogits:
        hidden, detail = self.shared(features, images)
        logits = networks[0](hidden.transpose(0, 1).flatten(1))
        logits = logits.unflatten(2, (len(hidden), *hidden.shape[-2:])).movedim(2, 0)
        return SampledLogits(logits, detail, self.distance_term(features, networks[1]) if self.distance_term else None)

    @torch.no_grad()
    def divide_logits(self, temperature: float) -> None:
        self.classifier.divide_outputs(temperature)
        self.detail.weight /= temperature


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
