"""What is kept of one input while it is replayed: a few numbers a frame, and a bounded set of pictures."""

import dataclasses
import math
import re
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.planner import Action, Decision
from bnn_perception.inference.prediction import Result, State
from bnn_perception.messages.legend import Picture, to_jpeg
from bnn_perception.messages.overlays import fit_width
from bnn_perception.ood.risk import HARM_CASES, Risk
from bnn_perception.replay.engine import Step
from bnn_perception.replay.table import Row
from bnn_perception.replay.wording import by
from bnn_perception.sources.source import Clock
from bnn_perception.tasks import TRUTH_COLUMNS, Tasks

_MEANS = (
    "steering_mean",
    "steering_aleatoric_variance",
    "steering_epistemic_variance",
    "entropy",
    "mutual_information",
    "variation_ratio",
    "ood_score",
    "inference_time",
    "expected_error",
    "drivable_expected_error",
)
_SERIES = [field.name for field in dataclasses.fields(Row) if field.type is not str] + TRUTH_COLUMNS
PICTURE_WIDTH = 480
_MAX_REASONS = 5
_MOST_ONSETS = 24
_EMPTY_BOUND = "The bound was 1, which says nothing."


@dataclass(frozen=True)
class Snapshot:
    index: int
    time: float
    row: Row
    pictures: dict[str, bytes]
    """JPEG files, by name."""
    is_onset: bool
    """Whether the alarm rose at this frame."""


@dataclass(frozen=True)
class Event:
    """This is a run of frames with the alarm up, or with an order to slow or stop for one kind of reason."""

    start: float
    end: float
    what: str
    reason: str


def draw_panels(result: Result, tasks: Tasks) -> dict[str, Picture]:
    """Return the camera's picture and each overlay."""
    overlays = {name: tasks.draw(name, result, width=PICTURE_WIDTH) for name in tasks.overlays}
    return {"camera": fit_width(result.rgb, PICTURE_WIDTH)} | overlays


def draw_pictures(result: Result, tasks: Tasks) -> dict[str, bytes]:
    """Return those as JPEG files."""
    return {name: to_jpeg(picture) for name, picture in draw_panels(result, tasks).items()}


def order_of(decision: Decision) -> tuple[Action, str]:
    """Give its action and its kind of reason: the words before the first number."""
    return decision.action, "" if decision.action == Action.DRIVE else re.split(r"\d", decision.reason)[0]


def why_no_bound(risk: Risk | None) -> str:
    """It is empty where a bound below 1 is claimed, and where nothing is segmented."""
    return (risk.why_no_bound or _EMPTY_BOUND) if risk and risk.error_bound >= 1 else ""


class Drive:
    def __init__(
        self, *, name: str, topic: str, tasks: Tasks, alarm_sources: Sequence[str], max_snapshots: int = 0
    ) -> None:
        self.name = name
        self.topic = topic
        self.warnings: list[str] = []
        self.dropped = 0
        self.samples = 0
        self.alarm_sources = alarm_sources
        self.without_bound: Counter[str] = Counter()
        """The frames on which no error bound is claimed, by the reason."""
        self.rejections: Counter[str] = Counter()
        self.states: Counter[str] = Counter()
        self.state_details: dict[str, str] = {}
        """What was wrong with the first frame of each state but OK."""
        self._tasks = tasks
        self._series = {column: array("f") for column in _SERIES}
        self._times = array("d")
        self._flags = {source: array("b") for source in alarm_sources}
        self.risk: Risk | None = None
        """That of the last frame, for its limit and its confidence."""
        self.speeds = array("f")
        """The speed ordered at each frame, if the stack is replayed too."""
        self.objects: Counter[str] = Counter()
        """The objects that were reported, by kind. One that is in several frames counts in each."""
        self._orders: list[Event] = []
        self._order: tuple[Action, str] | None = None
        self.stack: dict[str, Any] | None = None
        self.clock = Clock()
        self._max_snapshots = max_snapshots
        self._stride = 1
        self._evenly: list[Snapshot] = []
        self._onsets: list[Snapshot] = []
        self.strangest: Snapshot | None = None

    @property
    def frames(self) -> int:
        return len(self._times)

    @property
    def times(self) -> NDArray[np.float64]:
        return np.array(self._times)

    @property
    def flagged(self) -> NDArray[np.bool_]:
        """Say of each frame whether it counted towards the alarm."""
        return np.array(list(self._flags.values()), bool).reshape(len(self._flags), self.frames).sum(axis=0) > 0

    def series(self, column: str) -> NDArray[np.float64]:
        """Return a column of `frames.csv`, with NaN for an empty cell."""
        return np.array(self._series[column], np.float64)

    def add(
        self, step: Step, decision: Decision | None = None, *, scored: Mapping[str, float | None] = {}
    ) -> Row | None:
        """`scored` holds the columns that an evaluation adds."""
        self.clock.advance(step.frame)
        if decision:
            self._note_order(decision)
        if step.result is None:
            if not step.error:
                self.dropped += 1
            elif step.error in self.rejections or len(self.rejections) < _MAX_REASONS:
                self.rejections[step.error] += 1
            else:
                self.rejections["Other causes."] += 1
            return None
        row = Row.of(step.result, self._tasks, step.frame, self.name, self.clock.time)
        self._keep_pictures(step.result, row)
        self.states[row.state] += 1
        if step.result.state != State.OK:
            self.state_details.setdefault(row.state, step.result.detail)
        self.samples, self.risk = step.result.samples, step.result.prediction.risk
        if reason := why_no_bound(self.risk):
            self.without_bound[reason] += 1
        for source, flags in self._flags.items():
            flags.append(source in step.result.flagged_by)
        if decision:
            self.speeds.append(decision.speed)
        self.objects.update(found.kind for found in step.result.prediction.objects)
        self._times.append(self.clock.time)
        for column, values in self._series.items():
            value = getattr(row, column, scored.get(column))
            values.append(math.nan if value is None else value)
        return row

    def snapshots(self) -> list[Snapshot]:
        """Evenly spaced frames, the strangest, and the first of each alarm."""
        by_index = {snapshot.index: snapshot for snapshot in (*self._evenly, *self._onsets, self.strangest) if snapshot}
        return [by_index[index] for index in sorted(by_index)]

    def alarms(self) -> list[dict[str, Any]]:
        """Return when each alarm rose, when it cleared or the drive ended, and which flags raised it."""
        edges = np.flatnonzero(np.diff(self.series("alarm"), prepend=0, append=0))
        return [
            {
                "start": self._times[rise],
                "end": self._times[fall],
                "raised_by": [source for source, flags in self._flags.items() if flags[rise]],
            }
            for rise, fall in np.minimum(edges, self.frames - 1).reshape(-1, 2).tolist()
        ]

    def events(self) -> list[Event]:
        alarms = [Event(a["start"], a["end"], "ALARM", f"Raised {by(a['raised_by'])}.") for a in self.alarms()]
        return sorted([*alarms, *self._orders], key=lambda event: event.start)

    def thinning_warning(self, rate: float) -> str:
        """Say what thinning may have hidden. The alarm needs a run of flagged frames."""
        flagged = self.flagged
        stretches = np.split(np.arange(self.frames), np.flatnonzero(np.diff(flagged)) + 1)
        alarm = self.series("alarm")
        missed = [self.times[stretch[0]] for stretch in stretches if flagged[stretch[0]] and not alarm[stretch].any()]
        text = (
            f"{self.name} was thinned to {rate:g} frames a second, so an alarm that the node would raise for less than "
            f"{2 / rate:.2g} s can be missing here."
        )
        if missed:
            text += f" Flagged frames raised no alarm at {', '.join(f'{time:.1f} s' for time in missed[:5])}."
        return f"{text} Run it without a rate to be sure."

    def summary(self) -> dict[str, Any]:
        means = {column: float(self.series(column).mean()) for column in _MEANS}
        return {
            "input": self.name,
            "topic": self.topic,
            "frames": self.frames,
            "frames_dropped": self.dropped,
            "frames_rejected": self.rejections.total(),
            "rejections": dict(self.rejections),
            "states": dict(self.states),
            "state_details": self.state_details,
            "duration": self.clock.time,
            "flagged_share": float(self.flagged.mean()),
            "flagged_by": {source: float(np.mean(flags)) for source, flags in self._flags.items()},
            "frames_without_bound": dict(self.without_bound),
            "harm": self._harm(),
            "alarm_share": float(self.series("alarm").mean()),
            "alarms": self.alarms(),
            "objects": dict(self.objects),
            "means": {column: None if math.isnan(mean) else mean for column, mean in means.items()},
            "warnings": self.warnings,
            "stack": self.stack,
        }

    def _harm(self) -> dict[str, int] | None:
        """Count the frames by whether they are strange, and by whether they are expected to be wrong."""
        if not self._tasks.manifest.novelty or not self.risk or math.isnan(self.risk.limit):
            return None
        counts = Counter(zip(self._series["ood_flagged"], self._series["risk_flagged"], strict=True))
        return {name: counts[flags] for flags, name in HARM_CASES.items()}

    def _note_order(self, decision: Decision) -> None:
        before, self._order, now = self._order, order_of(decision), self.clock.time
        if decision.action == Action.DRIVE:
            return
        if self._order == before:
            self._orders[-1] = dataclasses.replace(self._orders[-1], end=now)
        else:
            self._orders.append(Event(now, now, decision.action.name, decision.reason))

    def _keep_pictures(self, result: Result, row: Row) -> None:
        due = self.frames % self._stride == 0
        stranger = self.strangest is None or (row.ood_score or 0) > (self.strangest.row.ood_score or 0)
        was_up = bool(self.frames and self._series["alarm"][-1])
        is_onset = result.alarm and not was_up and len(self._onsets) < _MOST_ONSETS
        if not (self._max_snapshots and (due or stranger or is_onset)):
            return
        snapshot = Snapshot(self.frames, self.clock.time, row, draw_pictures(result, self._tasks), is_onset)
        if is_onset:
            self._onsets.append(snapshot)
        if stranger:
            self.strangest = snapshot
        if due:
            self._evenly.append(snapshot)
        if len(self._evenly) > self._max_snapshots:
            self._evenly, self._stride = self._evenly[::2], 2 * self._stride
