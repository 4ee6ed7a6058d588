"""What a team's own node answers for a frame, and the topic on which it does so."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from bnn_perception.schema import Schema

SHIPPED = Path(__file__).with_name("bundles")
ANSWER_TIMEOUT = 1.5
"""Seconds of images with no answer, after which their node counts as silent."""


@dataclass(frozen=True)
class Detection:
    """A box, in the camera's pixels from the top left."""

    name: str
    """Its class."""
    probability: float
    x: float
    y: float
    width: float
    height: float


Answer = NDArray[Any] | Sequence[Detection] | float
"""A mask of any size (`height x width` class indices, or `height x width x 3` RGB), boxes, or a steering angle."""


class AnswerTopic(Schema):
    kind: Literal["mask", "detections", "steering"]
    topic: str
    field: str | None = None
    """For steering, the path to the angle within the message."""


def answer_topic_of(model: str) -> AnswerTopic | None:
    """Give the topic that a bundle listens to, without loading it. Loading it will name any fault."""
    path = SHIPPED / model if model in os.listdir(SHIPPED) else Path(model).expanduser()
    with suppress(OSError, RecursionError, ValueError, LookupError, TypeError):
        manifest = json.loads((path if path.name == "bundle.json" else path / "bundle.json").read_bytes())
        return AnswerTopic.model_validate(manifest["answers"])
    return None
