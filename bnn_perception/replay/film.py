"""The pictures of a replay's report, as one video: every frame of a short drive, and each event of a long one."""

import dataclasses
import io
from collections import deque
from dataclasses import dataclass

import av
import cv2
import numpy as np

from bnn_perception.decision.planner import Decision
from bnn_perception.messages.legend import Picture, to_jpeg
from bnn_perception.replay.drive import PICTURE_WIDTH, draw_panels, order_of, why_no_bound
from bnn_perception.replay.engine import Engine, Step
from bnn_perception.replay.stack import StackStep
from bnn_perception.replay.table import Row
from bnn_perception.tasks import Tasks

EVENLY_SPACED = 600
"""About so many frames are pictured whatever happens, over all inputs."""
_AROUND = 10
"""Frames on each side of an event."""
_MOST_WITH_SURROUNDINGS, _MOST = 2, 3
"""As multiples of the evenly spaced frames."""
_RATE = 10
_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "40", "b": "0", "g": "30", "lag-in-frames": "0"}


@dataclass(frozen=True)
class Moment:
    """This is a frame that the report's player can show."""

    time: float
    row: Row | None
    """It is `None` for a frame that was rejected or dropped."""
    error: str
    why_no_bound: str
    decision: Decision | None
    is_onset: bool
    """Whether the alarm rose at this frame."""
    video_time: float | None = None


class Film:
    """An event is a change of the alarm, of the frame's state or of the planner's order."""

    def __init__(self, engine: Engine, *, evenly: int, total: int | None, shows_steering: bool) -> None:
        """`total` is the number of frames to come, if that is known."""
        self._engine, self._evenly, self._total, self.shows_steering = engine, evenly, total or 0, shows_steering
        self.tasks = Tasks(engine.manifest if shows_steering else engine.manifest.model_copy(update={"steering": None}))
        """Those that the report shows."""
        self.moments: list[Moment] = []
        self.frames = 0
        self.is_cut_short = False
        """Whether there were too many events to picture them all."""
        self.panels: dict[str, tuple[int, int, int]] = {}
        """The top row, the width and the height of each picture in the video."""
        self.strangest: Moment | None = None
        self.poster: dict[str, bytes] = {}
        """The pictures of the strangest frame, as JPEG files."""
        self.video = b""
        self._file, self._encoded = io.BytesIO(), 0
        self._container = av.open(self._file, "w", "webm")
        self._stream = self._container.add_stream("libvpx-vp9", _RATE, options=_OPTIONS)
        self._waiting: deque[tuple[int, Moment, Step, StackStep | None]] = deque()
        self._due: set[int] = set()
        self._alarm, self._most_novel = False, -np.inf
        self._state: tuple[object, ...] = ()

    def add(self, time: float, step: Step, row: Row | None, planned: StackStep | None) -> None:
        result, decision, index = step.result, planned.decision if planned else None, self.frames
        if not (result or step.error or decision):
            return
        was_up, self._alarm = self._alarm, result.alarm if result else self._alarm
        state = self._alarm, result.state if result else None, order_of(decision) if decision else None
        if state != self._state:
            reach = _AROUND if len(self.moments) < _MOST_WITH_SURROUNDINGS * self._evenly else 0
            self._due.update(range(index - reach, index + reach + 1))
        if index % (1 + max(self._total - 1, index) // self._evenly) == 0 or (row and self._is_stranger(row)):
            self._due.add(index)
        reason = why_no_bound(result.prediction.risk) if result else ""
        moment = Moment(time, row, step.error, reason, decision, is_onset=self._alarm and not was_up)
        self._waiting.append((index, moment, step, planned))
        self._state, self.frames = state, index + 1
        if len(self._waiting) > _AROUND:
            self._settle()

    def close(self) -> None:
        while self._waiting:
            self._due.add(self.frames - 1)
            self._settle()
        if self._encoded:
            self._container.mux(self._stream.encode(None))
        self._container.close()
        self.video = self._file.getvalue()

    def _is_stranger(self, row: Row) -> bool:
        before, self._most_novel = self._most_novel, max(self._most_novel, row.ood_score or 0)
        return self._most_novel > before

    def _settle(self) -> None:
        index, moment, step, planned = self._waiting.popleft()
        is_due, self._due = index in self._due, {each for each in self._due if each > index}
        if not is_due:
            return
        if self._encoded and len(self.moments) >= _MOST * self._evenly:
            self.is_cut_short = True
            return
        if (result := step.result) and moment.row:
            pictures = draw_panels(result, self.tasks)
            if not self._engine.has_objects:
                pictures.pop("objects", None)
            if planned:
                pictures = {"camera": pictures["camera"], "grid": planned.draw(PICTURE_WIDTH)} | pictures
            moment = dataclasses.replace(moment, video_time=(self._encoded + 0.5) / _RATE)
            self._encode(pictures)
            if not self.strangest or _novelty(moment) > _novelty(self.strangest):
                self.strangest, self.poster = moment, {name: to_jpeg(each) for name, each in pictures.items()}
        self.moments.append(moment)

    def _encode(self, pictures: dict[str, Picture]) -> None:
        """Stack the pictures, at the sizes of the first frame's. Colour is coded in blocks of two pixels."""
        if not self.panels:
            top = 0
            for name, picture in pictures.items():
                height, width = (side + side % 2 for side in picture.shape[:2])
                self.panels[name], top = (top, width, height), top + height
            self._stream.width, self._stream.height = max(width for _, width, _ in self.panels.values()), top
        sheet = np.zeros((self._stream.height, self._stream.width, 3), np.uint8)
        for name, (top, width, height) in self.panels.items():
            sheet[top : top + height, :width] = cv2.resize(
                pictures[name], (width, height), interpolation=cv2.INTER_NEAREST
            )
        frame = av.VideoFrame.from_ndarray(sheet, format="rgb24")
        frame.pts, self._encoded = self._encoded, self._encoded + 1
        self._container.mux(self._stream.encode(frame))


def _novelty(moment: Moment) -> float:
    return (moment.row.ood_score or 0) if moment.row else 0
