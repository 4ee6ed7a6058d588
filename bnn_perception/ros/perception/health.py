"""The node's health, and its diagnostic (REP 107). Times are on the steady clock, whatever `use_sim_time` says."""

import dataclasses
import math
import time
from collections import deque
from dataclasses import dataclass, field

from diagnostic_msgs.msg import DiagnosticStatus

from bnn_perception.inference.prediction import Result, State
from bnn_perception.ros.common.context import loss_remedy
from bnn_perception.runtime.perception import Perception
from bnn_perception.runtime.topics import Counts
from bnn_perception.tasks import KINDS

_WINDOW = 5.0
_FEWEST = 3
_LEAST_SHARE = 0.05


class Losses:
    def __init__(self) -> None:
        self.total = 0
        self._samples: deque[tuple[float, int, int]] = deque()
        """The time, and how many images had been lost and received by then."""

    def recent_share(self, received: int) -> float:
        """Return the share that was lost in the last seconds of calls, or 0 if that is too little to matter."""
        now = time.monotonic()
        self._samples.append((now, self.total, received))
        while self._samples[0][0] < now - _WINDOW:
            self._samples.popleft()
        _, lost_before, received_before = self._samples[0]
        lost = self.total - lost_before
        share = lost / (lost + received - received_before) if lost >= _FEWEST else 0.0
        return share if share >= _LEAST_SHARE else 0.0


Finding = tuple[bytes, str]
"""A `DiagnosticStatus` level and its reason."""

_FAULT_SHOWN_FOR = 3.0
_FIRST_FRAMES = 15
_ALARM_CAUSES = {kind.flag: kind.cause for kind in KINDS}


@dataclass
class Health:
    alarm_sources: tuple[str, ...]
    """What can raise the alarm."""
    counts: Counts = field(default_factory=Counts)
    losses: Losses = field(default_factory=Losses)
    last_arrival: float = field(default_factory=time.monotonic)
    result: Result | None = None
    fault: str = ""
    """Why the most recent bad frame was bad."""
    fault_time: float = -math.inf
    faulty: bool = False
    """Whether the very last frame was bad."""
    change: str = ""
    """The most recent break in the camera's clock or mode."""
    change_time: float = -math.inf
    mismatch: str = ""
    """How the camera_info differs from the images, if it does."""
    causes: tuple[str, ...] = ()
    """What flagged the most recent flagged frame."""
    quiet_frames: int = 0
    alarmed_frames: int = 0

    def note_result(self, result: Result) -> None:
        self.counts.frames_processed += 1
        self.causes = result.flagged_by or self.causes
        self.result, self.faulty = result, False
        if result.change:
            self.change, self.change_time = result.change, time.monotonic()
        if result.state == State.OK:
            self.alarmed_frames += result.alarm
            self.quiet_frames += not result.alarm

    def note_fault(self, cause: str) -> None:
        self.counts.frames_rejected += 1
        self.fault, self.fault_time, self.faulty = cause, time.monotonic(), True

    def silent_for(self) -> float:
        return time.monotonic() - self.last_arrival

    def findings(self, perception: Perception, topic: str) -> list[Finding]:
        found = []
        if self.faulty or time.monotonic() - self.fault_time < _FAULT_SHOWN_FOR:
            level = DiagnosticStatus.ERROR if self.faulty else DiagnosticStatus.WARN
            found.append((level, f"Rejected a frame from {topic}: {self.fault}"))
        if time.monotonic() - self.change_time < _FAULT_SHOWN_FOR:
            found.append((DiagnosticStatus.WARN, f"{topic}: {self.change}"))
        if share := self.losses.recent_share(self.counts.frames_received):
            loss = f"{share:.0%} of the images on {topic} are lost before they reach the node."
            found.append((DiagnosticStatus.WARN, f"{loss} {loss_remedy()}"))
        if self.mismatch:
            found.append((DiagnosticStatus.WARN, f"{topic}: {self.mismatch}"))
        if self.result and self.result.state != State.OK:
            found.append((DiagnosticStatus.WARN, f"{topic} is {self.result.state.name.lower()}. {self.result.detail}"))
        if self.result and self.result.alarm:
            found.append((DiagnosticStatus.WARN, f"Alarm: {', and '.join(_ALARM_CAUSES[c] for c in self.causes)}."))
            if "novelty" in self.causes and self.quiet_frames < min(self.alarmed_frames, _FIRST_FRAMES):
                remedy = "If this road is ordinary, the camera is new to the bundle: run `bnn calibrate` on its drives."
                found.append((DiagnosticStatus.WARN, f"It has been up since the first frames. {remedy}"))
        if perception.fallbacks:
            found.append((DiagnosticStatus.WARN, f"Running {perception.backend}. {'. '.join(perception.fallbacks)}."))
        if perception.samples == 1:
            found.append((DiagnosticStatus.WARN, "With one sample, every epistemic measure is zero."))
        return found

    def values(self, perception: Perception) -> dict[str, object]:
        values = {"model": perception.manifest.name, "backend": perception.backend, "samples": perception.samples}
        values |= dataclasses.asdict(self.counts) | {"frames_lost": self.losses.total}
        values |= {"alarm_on": " ".join(self.alarm_sources)}
        if result := self.result:
            values |= {"alarm": result.alarm, "ood_p_value": f"{result.prediction.ood.p_value:.4f}"}
            values |= {"alarm_cause": " ".join(self.causes) if result.alarm else ""}
            values |= {"inference_time": f"{result.inference_time:.4f}"}
            if risk := result.prediction.risk:
                values |= {"expected_error": f"{risk.expected_error:.4f}", "error_bound": f"{risk.error_bound:.4f}"}
                values |= {"why_no_bound": risk.why_no_bound}
        if not self.alarm_sources:
            values["alarm"] = "none: the network names no feature layer"
        return values
