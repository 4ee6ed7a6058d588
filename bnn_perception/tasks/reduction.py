"""From the sampled logits of segmentation to its maps and labels."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.tasks.segmentation import MAP_SCALE, SampledLogits, to_map
from bnn_perception.uncertainty.classification import class_measures

Reduction = Callable[[Tensor, Tensor], Tensor]
"""Takes `batch x T x classes x rows x columns` logits and `batch x classes x h x w` detail. Gives float32 maps of
`batch x (classes + 3) x h x w`: the mean probabilities, then entropy, mutual information and variation ratio."""

_LABEL_SCALE = 4
_BAND_LOGITS = 400_000


def reduce_samples(logits: Tensor) -> Tensor:
    """Give the maps of a `Reduction` for `batch x T x classes x ...` logits that need no interpolation."""
    probabilities, *measures = class_measures(logits.movedim(0, 2))
    return torch.cat([probabilities, torch.stack(measures)]).movedim(1, 0)


def reduce_in_one_piece(logits: Tensor, detail: Tensor) -> Tensor:
    return reduce_samples(to_map(logits.float().flatten(0, 1)).unflatten(0, logits.shape[:2]).add_(detail[:, None]))


def reduce_with_torch(logits: Tensor, detail: Tensor) -> Tensor:
    """On a CPU this takes a band of rows at a time, so that the T maps stay in the cache and never exist whole."""
    if logits.device.type != "cpu":
        return reduce_in_one_piece(logits, detail)
    logits, detail = logits.float(), detail.contiguous()[:, None]
    batch, samples, classes, rows, columns = logits.shape
    down, across = stretch(rows).T, stretch(columns)
    band = band_rows(batch * samples * classes * across.shape[1])
    # Stretching down is done whole: for a band of one row, torch would take a path that is five times as slow.
    bands = zip((down @ logits).split(band, dim=3), detail.split(band, dim=3), strict=True)
    return torch.cat([reduce_samples((tall.contiguous() @ across).add_(fine)) for tall, fine in bands], dim=2)


def mean_probabilities(sampled: SampledLogits, temperature: float = 1.0) -> NDArray[np.float32]:
    """Give the predictive mean of the first frame, `classes x h x w`."""
    logits, detail = sampled.at_temperature(temperature)
    return (reduce_samples(logits) if detail is None else reduce_with_torch(logits, detail))[0, :-3].cpu().numpy()


def judging_probabilities(sampled: SampledLogits, temperature: float = 1.0) -> NDArray[np.float32]:
    """Give the probabilities by which the first frame's mask is judged: a second opinion's, or else the mean."""
    if sampled.opinion is None:
        return mean_probabilities(sampled, temperature)
    return sampled.opinion.probabilities(sampled.at_temperature(temperature)[0])[0].cpu().numpy()


def band_rows(logits_in_a_row: int) -> int:
    return max(1, _BAND_LOGITS // logits_in_a_row)


def stretch(cells: int) -> Tensor:
    """Give `to_map` along one axis, as a matrix of `cells x pixels`."""
    return functional.interpolate(torch.eye(cells)[None], scale_factor=MAP_SCALE, mode="linear")[0]


def labels_of(probabilities: Tensor, height: int, width: int) -> Tensor:
    """Give the likeliest class of interpolated `batch x classes x h x w` probabilities, as `batch x height x width`."""
    # Past this scale, finer interpolation only costs time.
    size = min(height, _LABEL_SCALE * probabilities.shape[2]), min(width, _LABEL_SCALE * probabilities.shape[3])
    stacked = probabilities.contiguous(memory_format=torch.channels_last)
    labels = functional.interpolate(stacked, size, mode="bilinear").max(dim=1, keepdim=True).indices.to(torch.uint8)
    # Copying whole rows is several times as fast as interpolating both ways.
    rows = (2 * torch.arange(height, device=labels.device) + 1) * size[0] // (2 * height)
    wide = functional.interpolate(labels, (size[0], width), mode="nearest-exact")
    return torch.stack([each.index_select(0, rows) for each in wide[:, 0]])
