"""`frames.csv` and `decisions.csv`, which have a row for each frame."""

import csv
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np

from bnn_perception.decision.planner import Decision
from bnn_perception.inference.loop import Result
from bnn_perception.sources import Frame


@dataclass(frozen=True)
class Row:
    """These are the columns, in order. Those of a task that the bundle lacks are `None`, and empty in the file."""

    stamp_ns: int
    steering_mean: float | None
    steering_aleatoric_variance: float | None
    steering_epistemic_variance: float | None
    entropy: float | None
    mutual_information: float | None
    variation_ratio: float | None
    ood_score: float | None
    ood_p_value: float | None
    ood_flagged: int
    alarm: int
    state: str
    inference_time: float
    input: str
    file: str
    expected_error: float | None
    error_bound: float | None
    drivable_expected_error: float | None
    drivable_error_bound: float | None
    risk_flagged: int | None
    flagged_by: str

    @classmethod
    def of(cls, result: Result, frame: Frame, input_name: str) -> "Row":
        steering, means, ood = result.prediction.steering, result.prediction.means, result.prediction.ood
        risk = result.prediction.risk
        return cls(
            stamp_ns=result.stamp_ns,
            steering_mean=steering.mean if steering else None,
            steering_aleatoric_variance=steering.aleatoric_variance if steering else None,
            steering_epistemic_variance=steering.epistemic_variance if steering else None,
            entropy=means.entropy if means else None,
            mutual_information=means.mutual_information if means else None,
            variation_ratio=means.variation_ratio if means else None,
            ood_score=_number(ood.score),
            ood_p_value=_number(ood.p_value),
            ood_flagged=int(ood.flagged),
            alarm=int(result.alarm),
            state=result.state.name.lower(),
            inference_time=result.inference_time,
            input=input_name,
            file=frame.name,
            expected_error=risk.expected_error if risk else None,
            error_bound=risk.error_bound if risk else None,
            drivable_expected_error=_number(risk.drivable_expected_error) if risk else None,
            drivable_error_bound=_number(risk.drivable_error_bound) if risk else None,
            risk_flagged=int(risk.flagged) if risk else None,
            flagged_by=" ".join(result.flagged_by),
        )


class FrameCsv:
    def __init__(self, file: TextIO, extra: Sequence[str] = ()) -> None:
        """`extra` names more columns. They come straight after `file`, where programs expect them."""
        self._writer = csv.writer(file, lineterminator="\n")
        names = [field.name for field in dataclasses.fields(Row)]
        self._split = names.index("file") + 1
        self._write(names, extra)

    def write(self, row: Row, *extra: object) -> None:
        self._write(dataclasses.astuple(row), extra)

    def _write(self, values: Sequence[object], extra: Sequence[object]) -> None:
        self._writer.writerow(map(csv_cell, (*values[: self._split], *extra, *values[self._split :])))


class DecisionCsv:
    def __init__(self, file: TextIO) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._writer.writerow(["stamp_ns", "action", "speed", "reason", "angle", "free_distance", "input"])

    def write(self, stamp_ns: int, decision: Decision, input_name: str) -> None:
        free = _number(decision.free_distance)
        row = stamp_ns, decision.action.name, decision.speed, decision.reason, decision.angle, free, input_name
        self._writer.writerow(map(csv_cell, row))


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def csv_cell(value: object) -> object:
    if isinstance(value, float):
        return np.float32(value)  # The precision of the messages, so that live and offline tables are the same.
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
