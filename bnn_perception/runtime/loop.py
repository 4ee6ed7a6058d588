"""The one path from a camera's message to the alarm, which the node, replay, evaluation and calibration all take."""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Answer
from bnn_perception.errors import ConfigError, FrameError, InferenceError
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.inference.picture import FLAT_COLOUR, GRID, Cells, FreezeDetector, blank_part, is_flat
from bnn_perception.inference.prediction import Prediction, Result, State
from bnn_perception.inference.stuck import StuckDetector
from bnn_perception.model.interface import Model
from bnn_perception.model.kinds import make_model, read_model
from bnn_perception.model.listening import ListeningModel
from bnn_perception.ood.alarm import Alarm
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.runtime.perception import Perception
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.sources import Frame
from bnn_perception.sources.folder import read_mask
from bnn_perception.tasks import Tasks


class FrameLoop:
    """This takes one camera's frames in order, and keeps what carries over from one to the next."""

    def __init__(self, perception: Perception, parameters: LoopParameters | None = None) -> None:
        self.perception = perception
        self._parameters = parameters or LoopParameters()
        self._seed = perception.seed
        self._counted_cells = perception.ignore.counted(GRID)
        self.tasks = perception.predictor.tasks
        self.alarm_sources = self.tasks.alarm_sources(self._parameters)
        check_alarm(self._parameters, self.tasks)
        self.restart()

    @classmethod
    def load(
        cls, parameters: LoopParameters, *, deterministic: bool = False, shared: SharedBackbones | None = None
    ) -> "FrameLoop":
        options = parameters.model_dump(
            include={"model", "device", "precision", "backend", "calibration", "samples", "seed", "steering"}
        )
        perception = Perception.load(**options, ignore=_mask(parameters), deterministic=deterministic, shared=shared)
        return cls(perception, parameters)

    def restart(self) -> None:
        """Forget the frames so far, as at the start of a drive."""
        parameters = self._parameters
        self._alarm = Alarm(raise_after=parameters.alarm_raise_after, clear_after=parameters.alarm_clear_after)
        self._freezes, model = FreezeDetector(), self.perception.model
        self._stuck = StuckDetector() if isinstance(model, ListeningModel) and not model.listening.can_repeat else None
        self._last: tuple[int, tuple[int, ...]] | None = None

    def process(self, frame: Frame) -> Result:
        """Decode the frame, predict with the ignore mask, and update the alarm. A bad frame raises `FrameError`."""
        rgb, answer, start = frame.decode(), answer_of(frame), time.perf_counter()
        if self._parameters.resample:
            # By stamp, not by count, so that a replay draws the same networks although the vehicle dropped frames.
            self.perception.reseed(self._seed + abs(frame.stamp_ns))
        prediction = self.perception(rgb, answer)
        return self._result(frame, rgb, answer, prediction, time.perf_counter() - start)

    def process_all(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Result | FrameError | InferenceError]]:
        """Give what `process` gives or raises for each frame. They are decoded ahead, and batched if that is faster."""
        size = 1 if self._parameters.resample else self.perception.batch_size
        decoded = decoded_ahead(frames, size)
        while batch := list(itertools.islice(decoded, size)):
            predicted = self._predicted(batch) if len(batch) > 1 else []
            for frame, found in itertools.zip_longest(batch, predicted):
                try:
                    result = self._result(frame, *found) if found else self.process(frame)
                except (FrameError, InferenceError) as error:
                    yield frame, error
                else:
                    yield frame, result

    def _predicted(self, batch: list[Frame]) -> list[tuple[NDArray[np.uint8], Answer | None, Prediction, float]]:
        """It is empty if any frame is bad, so that they are then taken one at a time."""
        with suppress(FrameError, InferenceError):
            pictures, answers = [frame.decode() for frame in batch], [answer_of(frame) for frame in batch]
            start = time.perf_counter()
            predictions = self.perception.batch(pictures, answers)
            elapsed = (time.perf_counter() - start) / len(batch)
            return [(*each, elapsed) for each in zip(pictures, answers, predictions, strict=True)]
        return []

    def _result(
        self, frame: Frame, rgb: NDArray[np.uint8], answer: Answer | None, prediction: Prediction, elapsed: float
    ) -> Result:
        stamp_ns = frame.stamp_ns
        if prediction.risk and (limit := self._parameters.expected_error_limit):
            prediction = dataclasses.replace(prediction, risk=prediction.risk.with_limit(limit))
        flags = self.tasks.flagged_by(prediction, self._parameters.alarm_on)
        alarm = self._alarm.update(stamp_ns, bool(flags))
        state, detail = self._state(stamp_ns, rgb, answer)
        change, samples = self._change(stamp_ns, rgb.shape[:2]), self.perception.samples
        return Result(stamp_ns, frame.frame_id, rgb, prediction, alarm, state, samples, elapsed, change, flags, detail)

    def _change(self, stamp_ns: int, size: tuple[int, ...]) -> str:
        (last_ns, last_size), self._last = self._last or (stamp_ns - 1, size), (stamp_ns, size)
        changes = []
        if size != last_size:
            changes.append(f"The size changed from {last_size[1]}x{last_size[0]} to {size[1]}x{size[0]}.")
        if stamp_ns < last_ns:
            changes.append(f"The stamp went back by {(last_ns - stamp_ns) / 1e9:.3g} s.")
        if stamp_ns == last_ns:
            changes.append("The stamp has not advanced.")
        return " ".join(changes)

    def _state(self, stamp_ns: int, rgb: NDArray[np.uint8], answer: Answer | None) -> tuple[State, str]:
        cells = Cells.of(rgb, self._counted_cells)
        frozen = self._freezes.update(stamp_ns, cells)
        if self._stuck and answer is not None and self._stuck.update(stamp_ns, rgb, answer):
            frozen = frozen or "Their node is stuck: its answer stays exactly the same while the picture changes."
        if blank := FLAT_COLOUR if is_flat(rgb) else blank_part(cells):
            return State.BLANK, blank
        return State.FROZEN if frozen else State.OK, frozen


def load_model(parameters: LoopParameters) -> Model:
    """Give the model that a loop with these parameters would run, for a caller that needs only to know about it."""
    source, ignore = read_model(parameters.model), IgnoreMask(_mask(parameters))
    model = make_model(source, steering=parameters.steering, calibration=parameters.calibration, ignore=ignore)
    check_alarm(parameters, Tasks(model.description))
    return model


def check_alarm(parameters: LoopParameters, tasks: Tasks) -> None:
    """Refuse an alarm on expected error that could never rise."""
    if parameters.alarm_on != "expected_error":
        return
    start = f"alarm_on is expected_error, but {tasks.manifest.name}"
    if parameters.alarm_on not in (task.flag for task in tasks):
        raise ConfigError(f"{start} does not segment, so it has no expected error. Choose novelty.")
    if not tasks.manifest.novelty:
        raise ConfigError(f"{start} has no alarm until it is calibrated. Run `bnn calibrate --labels`.")
    if not tasks.alarm_sources(parameters):
        raise ConfigError(
            f"{start} has no limit for its expected error. Set expected_error_limit, or run `bnn calibrate --labels`."
        )


def answer_of(frame: Frame) -> Answer | None:
    return frame.answer() if frame.answer else None


def usable_picture(frame: Frame) -> NDArray[np.uint8]:
    """Decode a frame to calibrate on. A blank one raises `FrameError` too."""
    if is_flat(rgb := frame.decode()):
        raise FrameError(FLAT_COLOUR)
    return rgb


def decoded_ahead(frames: Iterable[Frame], count: int = 1) -> Iterator[Frame]:
    """Give the same frames, each decoded on another thread while the `count` before it are inferred."""
    with ThreadPoolExecutor(1, "decoding") as decoder:
        waiting: deque[Frame] = deque()
        for frame in frames:
            waiting.append(dataclasses.replace(frame, decode=decoder.submit(frame.decode).result))
            if len(waiting) > count:
                yield waiting.popleft()
        yield from waiting


def _mask(parameters: LoopParameters) -> NDArray[np.bool_] | None:
    return read_mask(Path(parameters.ignore_mask)) if parameters.ignore_mask else None
