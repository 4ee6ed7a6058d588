"""Telling a map of classes from the other things that a network can give, by its shape and its values."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bnn_perception.classes import MAX_CLASSES
from bnn_perception.errors import ConfigError

DETECTORS = (
    "A detector is monitored through its node's topic: record that beside the camera, and adopt it with "
    "`network: {detections_topic: ...}`"
)
_MOST_STRETCH = 2.5
"""The ratio of a map's aspect to its input's. A network may itself squeeze a wide picture into a square."""
_DETECTOR_STRIDE, _BOX_NUMBERS = 16, 5


def check_class_count(shape: Sequence[int]) -> None:
    """Refuse too many classes in either layout. The shape alone tells, so the network need not run."""
    if len(shape) == 4 and min(shape[1], shape[3]) > MAX_CLASSES:
        raise too_many_classes(f"The network's output is {list(shape)}, so it has over {MAX_CLASSES} classes")


def too_many_classes(finding: str) -> ConfigError:
    return ConfigError(f"{finding}. Export it with at most {MAX_CLASSES}, by keeping the largest logit of each group.")


def check_is_map(values: Tensor, name: str, shape: list[int], picture: tuple[int, int], classes: int) -> None:
    """`values` is one output as `1 x channels x h x w`, `picture` the input's height and width, and `classes` the
    number of those that are named.
    """
    channels, height, width = values.shape[1:]
    strides = picture[0] / height, picture[1] / width
    aspect = picture[1] / picture[0]
    has_its_shape = abs(height * aspect - width) <= 1 + aspect  # Either side may have been rounded.
    if has_its_shape and channels > MAX_CLASSES:
        raise too_many_classes(f"The network has {channels} classes")
    is_table = (
        channels == 1 and not has_its_shape and (max(strides) > _MOST_STRETCH * min(strides) or _is_rough(values))
    )
    is_coarse = math.prod(strides) >= _DETECTOR_STRIDE**2 and channels >= _BOX_NUMBERS
    if is_table or _ends_in_probabilities(values):
        kind = "table" if is_table else "grid"
        raise ConfigError(f"{name} is {shape}, which is a detector's {kind} and no map of the picture. {DETECTORS}.")
    has_boxes = classes and channels in (
        classes + _BOX_NUMBERS - 1,
        classes + _BOX_NUMBERS,
        3 * (classes + _BOX_NUMBERS),
    )
    if (is_coarse and channels != classes) or (has_boxes and min(strides) > 1):
        raise ConfigError(
            f"{name} is {shape}, which looks like a detector's grid. {DETECTORS}. If it does segment, list its "
            f"{channels} `classes`."
        )
    if channels > MAX_CLASSES:
        raise too_many_classes(f"The network has {channels} classes")


def check_is_soft(values: Tensor, name: str, *, is_stated: bool) -> None:
    """Refuse whole numbers. `values` has its channels on the second axis, and the config may state what they hold."""
    if not torch.equal(values, values.round()):
        return
    if values.shape[1] > 1 and -128 <= values.min() < values.max() - 1 < 255:
        raise ConfigError(
            f"{name} is quantised, and the network does not say by what step. Export it with a float output, or with "
            "QuantizeLinear as its last node."
        )
    if not is_stated:
        raise ConfigError(
            f"{name} holds labels or quantised values, which say nothing of doubt. Export float logits, from before "
            "the argmax."
        )


def _is_rough(values: Tensor) -> bool:
    """Whether neighbours have a correlation under a half along either axis, as a table's columns do."""
    return any(values.diff(dim=axis).square().mean() > values.var() for axis in (2, 3))


def _ends_in_probabilities(values: Tensor) -> bool:
    """Whether each cell has a box's numbers, and after them class probabilities that sum to 1."""
    for start in (_BOX_NUMBERS - 1, _BOX_NUMBERS):
        box, rest = values[:, :start], values[:, start:]
        if rest.shape[1] > 1 and rest.min() >= 0 and (rest.sum(dim=1) - 1).abs().max() < 1e-3 < box.abs().mean():
            return True
    return False
