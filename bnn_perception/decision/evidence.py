"""What one frame says about the ground, pixel by pixel."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnn_perception.errors import FrameError
from bnn_perception.geometry import small_grey

Map = NDArray[np.float32]
_FAMILIAR_UP_TO = 0.75
"""As a share of the novelty limit."""
_FAINTEST_EDGE = 0.1
"""As a share of the brightness round it."""
_LEAST_ODDS = 1e-12
_GREY_LEVELS = 16
"""So many count as much as a log odds of 1."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """This holds maps of the same size, which cover the image."""

    drivable: Map
    """The mean probability of the drivable classes."""
    trust: Map
    """From 0 to 1: how much the pixel counts."""
    strangeness: Map
    """Novelty as a share of its limit. From 1, a pixel is novel."""
    texture: Map | None = None
    """Fine detail that moves with the ground: the picture's, or else that of the log odds. It may be of any size."""

    @classmethod
    def of(
        cls,
        probabilities: Map,
        drivable: ArrayLike,
        *,
        mutual_information: Map | None = None,
        novelty: Map | None = None,
        novelty_limit: float = math.inf,
        picture: NDArray[np.uint8] | None = None,
    ) -> "Evidence":
        """`probabilities` is `classes x h x w`, and `drivable` has a flag for each class.

        `picture` is the frame, in RGB or grey and of any size. A frozen camera shows far more clearly with it.
        """
        flags = np.asarray(drivable, bool)
        share = probabilities[flags].sum(axis=0).clip(0, 1)
        strangeness = np.zeros_like(share) if novelty is None else novelty / np.float32(novelty_limit)
        # At log 2, the networks are split evenly between two classes.
        agreement = (
            np.ones_like(share) if mutual_information is None else (1 - mutual_information / math.log(2)).clip(0, 1)
        )
        if not np.isfinite([share, agreement, strangeness]).all():
            raise FrameError("The segmentation is not finite.")
        if picture is None:
            rest = np.maximum(probabilities[~flags].sum(axis=0), 1 - share - 1e-6)
            shades = np.log((rest + _LEAST_ODDS) / (share + _LEAST_ODDS), dtype=np.float32)
        else:
            shades = small_grey(picture).astype(np.float32) / _GREY_LEVELS
        level = np.asarray(cv2.blur(shades, (7, 7)), np.float32)
        if picture is not None:
            contrast = np.abs(shades - level) / (level + 1)
            strangeness = np.where(_stains(share, strangeness, contrast), strangeness / 2, strangeness)
        trust = agreement * ((1 - strangeness) / (1 - _FAMILIAR_UP_TO)).clip(0, 1)
        return cls(share, trust, strangeness, shades - level)

    @classmethod
    def of_message(
        cls, message: Any, *, novelty_limit: float = 0.0, picture: NDArray[np.uint8] | None = None
    ) -> "Evidence":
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
            probabilities,
            message.drivable,
            mutual_information=information,
            novelty=novelty,
            novelty_limit=limit,
            picture=picture,
        )


def _stains(drivable: Map, strangeness: Map, contrast: Map) -> NDArray[np.bool_]:
    """Find the pixels that may be strange only for their light or their dirt.

    An object has an outline, so they are road with no edge near. Where most
    of the road is strange, nothing is excused.
    """
    is_road = drivable > 0.5
    if 2 * np.count_nonzero(is_road & (strangeness < _FAMILIAR_UP_TO)) <= np.count_nonzero(is_road):
        return np.zeros_like(is_road)
    edges = cv2.resize(cv2.dilate(contrast, np.ones((5, 5), np.uint8)), drivable.shape[::-1])
    return np.asarray(is_road & (edges < _FAINTEST_EDGE), bool)
