"""The interface of a detector, which says from a model's features how unfamiliar a frame is."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import ConfigError

_Value = TypeVar("_Value", bound=np.generic)


@dataclass(frozen=True)
class OutOfDistribution:
    score: float
    """Higher is stranger. It does not depend on the number of samples."""
    p_value: float
    flagged: bool


class Detector(Protocol):
    @property
    def channels(self) -> int:
        """How many of the last channels of the features it reads."""
        ...

    def map(self, features: Tensor) -> Tensor:
        """Score each cell of `batch x channels x rows x columns` features, as `batch x 1 x rows x columns`.

        A second channel, if there is one, scores it against the labelled footage alone.
        """
        ...

    def assess(self, values: NDArray[np.float32], ignore: "IgnoreMask") -> OutOfDistribution:
        """Judge one frame by its `h x w` map."""
        ...


class IgnoreMask:
    """These are pixels that stay out of a frame's scores, such as the bonnet: not zero in a mask of any size."""

    def __init__(self, mask: NDArray[np.generic] | None = None) -> None:
        if mask is not None and (mask.ndim != 2 or np.mean(mask != 0) > 0.9):
            raise ConfigError("The ignore mask must be height x width, and zero on at least a tenth of its pixels.")
        self._mask = torch.zeros(1, 1) if mask is None else torch.from_numpy(mask != 0).float()
        self._counted: NDArray[np.bool_] = np.ones((0, 0), bool)

    def counted(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Say which pixels of a map of this shape are not ignored."""
        if self._counted.shape != shape:
            share = functional.adaptive_avg_pool2d(self._mask[None], (shape[0], shape[1]))[0].numpy()
            self._counted = share <= max(0.5, float(share.min()))
        return self._counted

    def counted_at(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Say the same of a large image, such as a frame's labels, by the nearest pixel of the mask."""
        return nearest(self._mask.numpy() == 0, shape)


def nearest(values: NDArray[_Value], shape: tuple[int, ...]) -> NDArray[_Value]:
    """Resize a mask, by the old pixel that lies under the middle of each new one."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(shape, values.shape, strict=True))
    return np.asarray(values[rows][:, columns])
