"""`bnn_msgs/Status`: what became of a frame."""

import dataclasses
import math
from dataclasses import dataclass

from bnn_perception.inference.loop import Result, State
from bnn_perception.messages.standard import Fields, header

_NO_MEANS = dict.fromkeys(("entropy", "mutual_information", "variation_ratio"), math.nan)


@dataclass
class Counts:
    frames_received: int = 0
    frames_processed: int = 0
    frames_dropped: int = 0
    frames_rejected: int = 0


def result_status(result: Result, counts: Counts, *, latency: float) -> Fields:
    prediction = result.prediction
    return {
        "header": header(result.stamp_ns, result.frame_id),
        "state": int(result.state),
        "detail": " ".join(filter(None, [result.detail, result.change])),
        **(dataclasses.asdict(prediction.means) if prediction.means else _NO_MEANS),
        "ood_score": prediction.ood.score,
        "ood_p_value": prediction.ood.p_value,
        "ood_flagged": prediction.ood.flagged,
        "alarm": result.alarm,
        "samples": result.samples,
        "inference_time": result.inference_time,
        "latency": float(latency),
        **dataclasses.asdict(counts),
    }


def failure_status(header: Fields, state: State, detail: str, counts: Counts, latency: float) -> Fields:
    """Both flags are set, so that a consumer that reads only the alarm still distrusts the frame."""
    return {
        "header": header,
        "state": int(state),
        "detail": detail,
        **_NO_MEANS,
        "ood_score": math.nan,
        "ood_p_value": math.nan,
        "ood_flagged": True,
        "alarm": True,
        "latency": float(latency),
        **dataclasses.asdict(counts),
    }
