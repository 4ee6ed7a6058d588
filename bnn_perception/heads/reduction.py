"""From the sampled logits of segmentation to its maps and labels."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.heads.segmentation import MAP_SCALE, SampledLogits, stretch, to_map
from bnn_perception.uncertainty.classification import ClassMeasures, class_measures

Reduction = Callable[[Tensor, Tensor | None], ClassMeasures]
"""Takes `batch x T x classes x rows x columns` logits, and `batch x classes x h x w` detail to add once they are
interpolated. Without detail, they have the size of the maps already. Each measure has the batch as its first axis."""

_LABEL_SCALE = 4
_BAND_LOGITS = 400_000


def reduce_whole(logits: Tensor, detail: Tensor | None = None) -> ClassMeasures:
    """This `Reduction` suits a GPU."""
    if detail is not None:
        logits = to_map(logits.float().flatten(0, 1)).unflatten(0, logits.shape[:2]).add_(detail[:, None])
    measures = class_measures(logits.movedim(0, 2))
    return measures._replace(probabilities=measures.probabilities.movedim(1, 0))


def reduce_in_bands(logits: Tensor, detail: Tensor | None = None) -> ClassMeasures:
    """This `Reduction` suits a CPU. It takes a band of rows at a time, so that the T maps stay in the cache."""
    frames = []
    for number, cells in enumerate(logits.float().unbind()):
        bands = [class_measures(band.flatten(2)) for band in _bands(cells, None if detail is None else detail[number])]
        size = (cells if detail is None else detail).shape[-2:]
        frames.append([torch.cat(parts, dim=-1).unflatten(-1, size) for parts in zip(*bands, strict=True)])
    return ClassMeasures(*(torch.stack(measure) for measure in zip(*frames, strict=True)))


def _bands(cells: Tensor, detail: Tensor | None) -> Iterator[Tensor]:
    samples, classes, rows, columns = cells.shape
    height = max(1, _BAND_LOGITS // (samples * classes * (columns if detail is None else detail.shape[2])))
    if detail is None:
        yield from cells.split(height, dim=2)
        return
    # Stretching down is done whole: for a band of one row, torch would take a path that is five times as slow.
    tall, across = stretch(cells, 2, MAP_SCALE * rows).T @ cells, stretch(cells, 3, MAP_SCALE * columns)
    for part, fine in zip(tall.split(height, dim=2), detail.contiguous().split(height, dim=1), strict=True):
        yield (part.contiguous() @ across).add_(fine)


def reduce_with_torch(logits: Tensor, detail: Tensor | None = None) -> ClassMeasures:
    return (reduce_in_bands if logits.is_cpu else reduce_whole)(logits, detail)


def mean_probabilities(sampled: SampledLogits, temperature: float = 1.0) -> NDArray[np.float32]:
    """Give the predictive mean of the first frame, `classes x h x w`."""
    return reduce_with_torch(*sampled.at_temperature(temperature)).probabilities[0].cpu().numpy()


def judging_probabilities(sampled: SampledLogits, temperature: float = 1.0) -> NDArray[np.float32]:
    """Give the probabilities by which the first frame's mask is judged: a second opinion's, or else the mean."""
    if sampled.opinion is None:
        return mean_probabilities(sampled, temperature)
    return sampled.opinion.probabilities(sampled.at_temperature(temperature)[0])[0].cpu().numpy()


def labels_of(probabilities: Tensor, height: int, width: int) -> Tensor:
    """Give the likeliest class of interpolated `batch x classes x h x w` probabilities, as `batch x height x width`."""
    # Past this scale, finer interpolation only costs time.
    size = min(height, _LABEL_SCALE * probabilities.shape[2]), min(width, _LABEL_SCALE * probabilities.shape[3])
    stacked = probabilities.contiguous(memory_format=torch.channels_last)
    labels = functional.interpolate(stacked, size, mode="bilinear").max(dim=1).indices.to(torch.uint8)
    return resized_labels(labels, (height, width))


def resized_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize uint8 `batch x h x w` labels, by the old pixel that lies under the middle of each new one."""
    if labels.shape[1:] == size:
        return labels
    old_height = labels.shape[1]
    rows = (2 * torch.arange(size[0], device=labels.device) + 1) * old_height // (2 * size[0])

    def across(masks: Tensor) -> Tensor:
        return functional.interpolate(masks[:, None], (masks.shape[1], size[1]), mode="nearest-exact")[:, 0]

    def down(masks: Tensor) -> Tensor:
        return torch.stack([each.index_select(0, rows) for each in masks.unbind()])

    # Copying whole rows is several times as fast as interpolating, so that is done at the smaller height.
    return down(across(labels)) if old_height < size[0] else across(down(labels))
