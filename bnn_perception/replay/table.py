"""`frames.csv` and `decisions.csv`, with a row for each frame, and `objects.csv`, with one for each object."""

import csv
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from bnn_perception.decision.planner import Decision
from bnn_perception.inference.prediction import ReportedObject, Result
from bnn_perception.sources import Frame
from bnn_perception.tasks import Tasks


@dataclass(frozen=True, kw_only=True)
class Row:
    """These are the columns, in order. Those of a task that the bundle lacks are `None`, and empty in the file."""

    stamp_ns: int
    steering_mean: float | None = None
    steering_aleatoric_variance: float | None = None
    steering_epistemic_variance: float | None = None
    entropy: float | None = None
    mutual_information: float | None = None
    variation_ratio: float | None = None
    ood_score: float | None = None
    ood_p_value: float | None = None
    ood_flagged: int
    alarm: int
    state: str
    inference_time: float
    input: str
    file: str
    expected_error: float | None = None
    error_bound: float | None = None
    drivable_expected_error: float | None = None
    drivable_error_bound: float | None = None
    risk_flagged: int | None = None
    flagged_by: str
    missed_area: float | None = None
    seconds: float

    @classmethod
    def of(cls, result: Result, tasks: Tasks, frame: Frame, input_name: str, seconds: float) -> "Row":
        of_tasks: dict[str, Any] = tasks.columns(result.prediction)
        return cls(
            stamp_ns=result.stamp_ns,
            ood_flagged=int(result.prediction.ood.flagged),
            alarm=int(result.alarm),
            state=result.state.name.lower(),
            inference_time=result.inference_time,
            input=input_name,
            file=frame.name,
            flagged_by=" ".join(result.flagged_by),
            seconds=seconds,
            **of_tasks,
        )


class Csv:
    def __init__(self, file: TextIO, columns: Iterable[str]) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self.row(*columns)

    def row(self, *values: object) -> None:
        self._writer.writerow(map(_cell, values))


class FrameCsv(Csv):
    def __init__(self, file: TextIO, extra: Sequence[str] = ()) -> None:
        """`extra` names more columns."""
        super().__init__(file, [*(field.name for field in dataclasses.fields(Row)), *extra])

    def write(self, row: Row, *extra: object) -> None:
        self.row(*dataclasses.astuple(row), *extra)


class DecisionCsv(Csv):
    def __init__(self, file: TextIO) -> None:
        super().__init__(file, ["stamp_ns", "action", "speed", "reason", "angle", "free_distance", "input", "seconds"])

    def write(self, stamp_ns: int, decision: Decision, input_name: str, seconds: float) -> None:
        order = decision.action.name, decision.speed, decision.reason, decision.angle
        self.row(stamp_ns, *order, _number(decision.free_distance), input_name, seconds)


class ObjectCsv(Csv):
    def __init__(self, file: TextIO) -> None:
        columns = "stamp_ns", "kind", "class", "probability", "x", "y", "width", "height", "input", "file", "seconds"
        super().__init__(file, columns)

    def write(self, row: Row, objects: Iterable[ReportedObject]) -> None:
        for found in objects:
            numbers = map(float, (found.probability, found.x, found.y, found.width, found.height))
            self.row(row.stamp_ns, found.kind, found.name, *numbers, row.input, row.file, row.seconds)


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def _cell(value: object) -> object:
    if isinstance(value, float):
        return np.float32(value)  # The precision of the messages, so that live and offline tables are the same.
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
