"""The tasks, one in each file, and what those of a model say together. Other code asks these, and not the manifest."""

import dataclasses
import math
from collections import ChainMap
from collections.abc import Iterator

from bnn_perception.inference.parameters import AlarmOn, LoopParameters
from bnn_perception.inference.prediction import Prediction, Result
from bnn_perception.messages import legend
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.overlays import fit_width
from bnn_perception.model.manifest import Description
from bnn_perception.tasks.detection import DetectionTask
from bnn_perception.tasks.novelty import NoveltyTask
from bnn_perception.tasks.segmentation import SegmentationTask
from bnn_perception.tasks.steering import SteeringTask
from bnn_perception.tasks.task import Columns, Draw, Task

SHOWN: tuple[type[Task], ...] = SegmentationTask, DetectionTask, SteeringTask, NoveltyTask
"""This is the order in which people are shown them."""
KINDS = SHOWN[-1], *SHOWN[:-1]
"""This is the order in which they work. Novelty comes first, since the others use it."""
TRUTH_COLUMNS = [name for kind in reversed(SHOWN) for name in kind.truth_columns]


class Tasks:
    def __init__(self, manifest: Description) -> None:
        self.manifest = manifest
        self._tasks = [kind(manifest) for kind in KINDS if getattr(manifest, kind.name)]
        self.shown = sorted(self._tasks, key=lambda task: SHOWN.index(type(task)))
        drawn = [task.overlays() for task in self.shown]
        self.overlays: dict[str, Draw] = {name: ChainMap(*drawn)[name] for each in drawn for name in each}
        """If two tasks draw one name, the first that is shown does."""

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def alarm_sources(self, parameters: LoopParameters) -> tuple[str, ...]:
        """Name the flags that can raise the alarm."""
        return tuple(task.flag for task in self._heard(parameters.alarm_on) if task.can_flag(parameters))

    def flagged_by(self, prediction: Prediction, alarm_on: AlarmOn) -> tuple[str, ...]:
        return tuple(task.flag for task in self._heard(alarm_on) if task.flags(prediction))

    def columns(self, prediction: Prediction) -> Columns:
        """A value that is not a number is left out."""
        columns: Columns = dataclasses.asdict(prediction.means) if prediction.means else {}
        for task in self:
            columns |= task.columns(prediction)
        return {name: value for name, value in columns.items() if value is not None and not math.isnan(value)}

    def key_height(self, width: int) -> int:
        """Give the rows below the camera's picture. All the overlays have as many, and so share a calibration."""
        return legend.LINE * (1 + max(task.key_lines(width) for task in self))

    def draw(self, name: str, result: Result, *, width: int) -> Picture:
        """Draw one of the `overlays`, as RGB, at most `width` wide."""
        drawn = self.overlays[name](camera := fit_width(result.rgb, width), result)
        return legend.with_key(*drawn, alarm=result.alarm, height=self.key_height(camera.shape[1]))

    def _heard(self, alarm_on: AlarmOn) -> Iterator[Task]:
        return (task for task in self if alarm_on in (task.flag, "either"))
