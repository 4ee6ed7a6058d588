"""The reduction of the samples, arranged for ONNX Runtime on a CPU. It computes what `reduce_with_torch` does.

That runtime's Resize and its sums over a leading axis are slow, so both are matrix products here. Each band of rows is
small enough to stay in the cache.
"""

import torch
from torch import Tensor

from bnn_perception.tasks.reduction import band_rows, stretch

_TINY = 1e-30


def reduce_in_bands(logits: Tensor, detail: Tensor) -> Tensor:
    """This is a `Reduction`."""
    _, samples, classes, rows, columns = logits.shape
    down, across = stretch(rows).T, stretch(columns)
    band, frames = band_rows(samples * classes * across.shape[1]), []
    for cells, fine in zip(logits.unbind(), detail.unbind(), strict=True):
        parts = zip(down.split(band), fine.split(band, dim=1), strict=True)
        maps = [_reduced(((mix @ cells) @ across + sharp).flatten(2)) for mix, sharp in parts]
        frames.append(torch.cat(maps, dim=1).reshape(classes + 3, *fine.shape[1:]))
    return torch.stack(frames)


def _reduced(logits: Tensor) -> Tensor:
    """Take `T x classes x pixels` to `(classes + 3) x pixels`."""
    samples, _, pixels = logits.shape

    def mean(values: Tensor) -> Tensor:
        return (torch.ones(1, samples) @ values.reshape(samples, -1)).reshape(-1, pixels) / samples

    shifted = logits - logits.amax(dim=1, keepdim=True)
    weights = shifted.exp()
    total = weights.sum(dim=1, keepdim=True)
    probabilities = mean(weights * (inverse := 1 / total))
    sample_entropy = mean(total.log() - (weights * shifted).sum(dim=1, keepdim=True) * inverse)
    entropy = -(probabilities * probabilities.clamp_min(_TINY).log()).sum(dim=0, keepdim=True).clamp_max(0)
    information = torch.minimum((entropy - sample_entropy).clamp_min(0), entropy)
    return torch.cat([probabilities, entropy, information, 1 - mean((shifted == 0).float()).amax(dim=0, keepdim=True)])
