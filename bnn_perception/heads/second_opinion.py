"""The second opinion on an adopted network: a dropout head on the backbone, which learned its usual answers.

The backbone holds up where the network does not, so the head goes on giving the answer of good conditions, and their
disagreement is the error. docs/maths.md has the model.
"""

import functools
import statistics

import torch
from torch import Tensor, nn

from bnn_perception.heads.segmentation import MAP_SCALE, Opinion, SampledLogits, SegmentationHead, stretch, to_map
from bnn_perception.heads.steering import SteeringHead
from bnn_perception.posterior.distance import DistanceTerm
from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.networks import Networks, Posterior
from bnn_perception.uncertainty.tensors import constant

_FEATURE_DROPOUT = 0.1
_NETWORK_WEIGHT, _LEAST_LOG_PROBABILITY = 0.5, -4.0
"""The network moves the head's logits by at most 2. That places a boundary, and cannot outvote a head that is sure."""


class SegmentationOpinion(nn.Module):
    sharpening: Tensor
    """From 0 to 1. The head cannot place a boundary within a cell, and this makes up for that where masks are fine."""

    def __init__(self, *, channels: int, classes: int, width: int, dropout: float, replaces_mask: bool) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(_FEATURE_DROPOUT), nn.Conv2d(channels, width, 1), nn.ReLU())
        self.classifier = DropoutPerceptron([width, classes], rate=dropout, stream=0)
        self.replaces_mask = replaces_mask
        self.register_buffer("sharpening", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Return one head's logits for each frame: `batch x classes x rows x columns`."""
        return self.classifier(self.project(features).flatten(2)).unflatten(2, features.shape[-2:])

    def posteriors(self) -> list[Posterior]:
        return [self.classifier]

    def cells(self, features: Tensor, heads: Networks) -> Tensor:
        """Give each drawn head's logits: `batch x T x classes x rows x columns`."""
        hidden = self.project(features)
        return heads(hidden.transpose(0, 1).flatten(1)).unflatten(2, (len(hidden), *hidden.shape[-2:])).movedim(2, 0)

    def sample_alone(self, features: Tensor, heads: Networks) -> SampledLogits:
        """Give the heads' samples with no part for the network, and no detail."""
        cells = self.cells(features, heads)
        batch, _, classes, rows, columns = cells.shape
        return SampledLogits(cells, cells.new_zeros(batch, classes, MAP_SCALE * rows, MAP_SCALE * columns))

    def sample(
        self,
        features: Tensor,
        heads: Networks,
        term: Tensor,
        *,
        own: Tensor,
        passes: Tensor,
        seen: Tensor,
        samples: int,
    ) -> SampledLogits:
        """Let the head and the network take turns. Any networks after the first `samples` are the ordinary pass.

        The head has no more than half of the samples, so that it cannot turn an obstacle of the network's into road.

        `term` is the distance term, `batch x T x classes x rows x columns`. `own` holds the network's logits, as
        `batch x 1 x classes x h x w`, and `passes` those of its own dropout, with T in place of 1 if it has any. `seen`
        is `batch x 1 x h x w`, and 0 where the network's crop cuts the frame away.
        """
        cells, size = (1 + self.sharpening) * self.cells(features, heads), own.shape[-2:]
        nudge = self.sharpening * _NETWORK_WEIGHT * own.log_softmax(dim=2).clamp_min(_LEAST_LOG_PROBABILITY)
        if self.replaces_mask:
            return SampledLogits(_enlarged(cells, size) + nudge, None, _enlarged(term, size))
        of_head = slice(0, samples, 2)
        turns = tuple(t in range(samples)[of_head] for t in range(cells.shape[1]))
        is_head = constant(turns, cells.device).view(-1, 1, 1, 1)
        coarse = _enlarged(is_head * cells, size)
        learned = torch.where(is_head > 0, nudge, passes).addcmul_(coarse, seen[:, None])
        return SampledLogits(learned, None, _enlarged(term, size), Opinion(of_head, seen))


class SteeringOpinion(nn.Module):
    """The variance is `scale[0] + scale[1] * (the network's own noise + the samples' squared disagreement with it)`."""

    scale: Tensor

    def __init__(self, head: SteeringHead) -> None:
        super().__init__()
        self.head = head
        self.register_buffer("scale", torch.tensor([0.0, 1.0]))

    def posteriors(self) -> list[Posterior]:
        return self.head.posteriors()

    def sample(
        self, features: Tensor, heads: Networks, *, own: Tensor, spread: Tensor, noise: Tensor, samples: int
    ) -> tuple[Tensor, Tensor]:
        """Give each sample's step from the network's `own` angle, and its noise variance, both `batch x T`.

        `spread` holds the steps of the distance term and of the network's own dropout. The head's are spread as a
        Gaussian is, so a disagreement widens the interval and does not move it, and the samples fill the interval.
        Any networks after the first `samples` are the ordinary pass.
        """
        steps = self.head.sample(self.head.pool(features), [heads])[0].T - own
        scores = constant(_normal_scores(samples) + (0.0,) * (steps.shape[1] - samples), steps.device)
        return self.scale[1].sqrt() * (scores * steps + spread), self.scale[0] + self.scale[1] * noise


@functools.cache
def _normal_scores(count: int) -> tuple[float, ...]:
    """Give evenly spaced quantiles of a Gaussian, with a mean of 0 and a variance of 1."""
    scores = [statistics.NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)]
    deviation = statistics.pstdev(scores) or 1
    return tuple(score / deviation for score in scores)


def _enlarged(cells: Tensor, size: torch.Size) -> Tensor:
    return stretch(cells, -2, size[0]).T @ cells @ stretch(cells, -1, size[1])


class Correction(nn.Module):
    """In a bundle of format 2, logits = gain * the network's logits + the head's."""

    def __init__(self, head: SegmentationHead) -> None:
        super().__init__()
        self.head = head
        self.gain = nn.Parameter(torch.tensor(0.25))


class UncertaintyHead(nn.Module):
    def __init__(
        self,
        distance_term: DistanceTerm,
        correction: Correction | None = None,
        opinion: SegmentationOpinion | SteeringOpinion | None = None,
    ) -> None:
        super().__init__()
        self.distance_term, self.correction, self.opinion = distance_term, correction, opinion

    def posteriors(self) -> list[Posterior]:
        head = self.correction.head if self.correction else self.opinion
        return [self.distance_term, *(head.posteriors() if head else [])]

    def sample(self, features: Tensor, images: Tensor, logits: Tensor, networks: list[Networks]) -> SampledLogits:
        """Sample a bundle of format 2, which has no second opinion.

        `logits` are the network's at the size of the maps: `batch x 1 x classes x h x w`, or T in place of 1.
        """
        term = self.distance_term(features, networks[0])
        cells, fine = torch.zeros_like(term), logits
        if self.correction:
            cells, detail, *_ = self.correction.head.sample(features, images, networks[1:])
            assert detail is not None
            fine = self.correction.gain * logits + detail[:, None]
        if logits.shape[1] == 1:
            return SampledLogits(cells, fine[:, 0], term)
        cells, term = (to_map(each.flatten(0, 1)).unflatten(0, each.shape[:2]) for each in (cells, term))
        return SampledLogits(cells + fine, None, term)
