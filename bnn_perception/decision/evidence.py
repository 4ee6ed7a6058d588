"""What one frame says about the ground, pixel by pixel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnn_perception.errors import FrameError

Map = NDArray[np.float32]
_FAMILIAR_UP_TO = 0.75
"""As a share of the novelty limit."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """This holds maps of the same size, which cover the image."""

    drivable: Map
    """The mean probability of the drivable classes."""
    trust: Map
    """From 0 to 1: how much the pixel counts."""
    strangeness: Map
    """Novelty as a share of its limit. From 1, a pixel is novel."""

    @classmethod
    def of(
        cls,
        probabilities: Map,
        drivable: ArrayLike,
        *,
        mutual_information: Map | None = None,
        novelty: Map | None = None,
        novelty_limit: float = math.inf,
    ) -> "Evidence":
        """`probabilities` is `classes x h x w`, and `drivable` has a flag for each class."""
        share = probabilities[np.asarray(drivable, bool)].sum(axis=0).clip(0, 1)
        strangeness = np.zeros_like(share) if novelty is None else novelty / np.float32(novelty_limit)
        trust = ((1 - strangeness) / (1 - _FAMILIAR_UP_TO)).clip(0, 1)
        if mutual_information is not None:  # At log 2, the networks are split evenly between two classes.
            trust *= (1 - mutual_information / math.log(2)).clip(0, 1)
        if not np.isfinite([share, trust, strangeness]).all():
            raise FrameError("The segmentation is not finite.")
        return cls(share, trust, strangeness)

    @classmethod
    def of_message(cls, message: Any, *, novelty_limit: float = 0.0) -> "Evidence":
        """Read a `bnn_msgs/Segmentation`. A `novelty_limit` of 0 takes the message's."""
        shape, limit = (message.height, message.width), novelty_limit or message.novelty_limit
        if not any(message.drivable) or not min(shape) or (len(message.novelty) and not limit > 0):
            raise FrameError("The segmentation has no drivable class, no pixels or no novelty limit.")
        try:
            probabilities = np.asarray(message.probabilities, np.float32).reshape(len(message.drivable), *shape)
            information = np.asarray(message.mutual_information, np.float32).reshape(shape)
            novelty = np.asarray(message.novelty, np.float32).reshape(shape) if len(message.novelty) else None
        except ValueError as error:
            raise FrameError("The segmentation's maps do not match its size.") from error
        return cls.of(
            probabilities, message.drivable, mutual_information=information, novelty=novelty, novelty_limit=limit
        )
