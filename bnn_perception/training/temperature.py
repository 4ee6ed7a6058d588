"""The temperature under which the predictive mean makes labelled pixels likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.datasets.labels import VOID
from bnn_perception.heads.segmentation import SampledLogits, to_map

SAMPLES = 16
_NUMBERS = 32_000_000
"""The most logits that are kept of all the frames together."""
_PIXELS = 200_000
_AT_ONCE = 4096
"""Pixels, whose logits then stay in the processor's cache."""


@dataclass(frozen=True)
class LabelledPixels:
    learned: Tensor
    """`classes x T x pixels` logits, with their detail. A softmax is several times as fast along a leading axis."""
    distance_term: Tensor
    """The same shape."""
    truth: Tensor

    @classmethod
    def of(cls, logits: SampledLogits, labels: Tensor, *, frames: int) -> "LabelledPixels":
        """Choose random pixels of one of so many `frames`. `labels` is `h x w`, the size of the maps."""
        learned, term = logits.learned[0], None if logits.distance_term is None else logits.distance_term[0]
        if logits.detail is not None:
            learned, term = to_map(learned) + logits.detail[0], None if term is None else to_map(term)
        count = min(_PIXELS, _NUMBERS // learned[:, :, 0, 0].numel())
        chosen = labelled_pixels(labels, 1 + count // frames)
        learned = learned.flatten(2)[:, :, chosen].transpose(0, 1).cpu()
        term = torch.zeros_like(learned) if term is None else term.flatten(2)[:, :, chosen].transpose(0, 1).cpu()
        return cls(learned, term, labels.flatten()[chosen].long())

    @classmethod
    def joined(cls, parts: Sequence["LabelledPixels"]) -> "LabelledPixels":
        return cls(
            *(torch.cat(tensors, dim=-1) for tensors in zip(*(vars(part).values() for part in parts), strict=True))
        )

    def log_mean(self, temperature: float, merged: Sequence[int] = ()) -> Tensor:
        """Give `pixels x classes` log probabilities. `merged` is the label of each class, if some share one."""
        parts = zip(self.learned.split(_AT_ONCE, dim=2), self.distance_term.split(_AT_ONCE, dim=2), strict=True)
        mean = torch.cat([(logits / temperature + term).softmax(dim=0).mean(dim=1).T for logits, term in parts])
        if merged:
            mean = torch.zeros_like(mean).index_add_(1, torch.tensor(merged), mean)
        return mean.clamp_min(1e-12).log()

    def best_temperature(self, candidates: Tensor, merged: Sequence[int] = ()) -> float:
        return min(candidates.tolist(), key=lambda t: functional.nll_loss(self.log_mean(t, merged), self.truth).item())


def labelled_pixels(labels: Tensor, count: int) -> Tensor:
    """Give the flat indices of up to `count` random pixels that are not void."""
    known = (labels.flatten() != VOID).nonzero()[:, 0]
    return known[torch.randperm(len(known))[:count]]
