"""The way back: one frame's published messages to the `Result` that they came from."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.inference.loop import Result, State
from bnn_perception.inference.parameters import AlarmOn
from bnn_perception.inference.prediction import FrameMeans, Prediction, Segmentation, Steering
from bnn_perception.messages.outputs import RISK_FIELDS, SEGMENTATION_MAPS
from bnn_perception.ood.novelty import OutOfDistribution
from bnn_perception.ood.risk import Risk
from bnn_perception.sources.source import stamp_ns


def published_result(
    messages: Mapping[str, Any], rgb: NDArray[np.uint8], alarm_on: AlarmOn = "either", why_no_bound: str = ""
) -> Result:
    """`messages` holds one message for each of the node's result topics, by its name below the node's.

    `why_no_bound` is from the node's latest diagnostic, since no message of a frame has it.
    """
    status = messages["status"]
    segmentation = steering = means = risk = None
    if distribution := messages.get("segmentation/distribution"):
        segmentation = Segmentation(
            _pixels(messages["segmentation/mask"], "u1"),
            np.array(distribution.probabilities, np.float32).reshape(-1, distribution.height, distribution.width),
            **{name: _pixels(messages[f"uncertainty/{name}"], "<f4") for name in SEGMENTATION_MAPS},
        )
    if not math.isnan(status.entropy):
        means = FrameMeans(status.entropy, status.mutual_information, status.variation_ratio)
    if message := messages.get("steering"):
        steering = Steering(
            message.mean,
            message.aleatoric_variance,
            message.epistemic_variance,
            np.array(message.samples, np.float32),
            np.array(message.sample_variances, np.float32),
        )
    if message := messages.get("risk"):
        reason = why_no_bound if message.error_bound >= 1 else ""
        risk = Risk(**{name: getattr(message, name) for name in RISK_FIELDS}, why_no_bound=reason)
    novelty = _pixels(messages["uncertainty/novelty"], "<f4") if "uncertainty/novelty" in messages else None
    ood = OutOfDistribution(status.ood_score, status.ood_p_value, status.ood_flagged)
    return Result(
        stamp_ns(status.header),
        status.header.frame_id,
        rgb,
        Prediction(segmentation, steering, novelty, ood, means, risk=risk),
        status.alarm,
        State(status.state),
        status.samples,
        status.inference_time,
        alarm_on=alarm_on,
        detail=status.detail if status.state != State.OK else "",
    )


def _pixels(image: Any, dtype: str) -> NDArray[Any]:
    return np.frombuffer(image.data, dtype).reshape(image.height, image.width)
