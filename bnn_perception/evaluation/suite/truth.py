"""The ground truth of one input, frame by frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.evaluation.suite.config import Angles, Labels, Pictures
from bnn_perception.evaluation.suite.jobs import Job
from bnn_perception.network.manifest import Description
from bnn_perception.sources import Frame, Source
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.companion import Companion
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files
from bnn_perception.sources.labels import VOID, Legend, check_cover
from bnn_perception.sources.signal import Signal, front_wheels, read_signal
from bnn_perception.sources.steering_log import read_steering_log

Pixels = NDArray[np.uint8]
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Truth:
    labels: Pixels | None
    anomalies: Pixels | None
    """1 on an anomaly."""
    steering: float | None


class Truths:
    """Ask for frames in order. A frame with no truth near it gets `None`, and is counted in `missing`."""

    def __init__(self, source: Source, job: Job, manifest: Description, msg_path: Sequence[Path]) -> None:
        self._source, self._job = source, job
        self.files: list[Path] = []
        """Those read so far."""
        treatment = job.treatment
        self._labels = self._anomalies = self._steering = None
        if treatment.labels and manifest.segmentation:
            self._labels = self._pictures(treatment.labels, _label_legend(treatment.labels, manifest))
        if masks := treatment.anomalies:
            meaning = dict.fromkeys(masks.void, VOID) | dict.fromkeys(masks.values, 1)
            self._anomalies = self._pictures(masks, Legend(meaning, otherwise=0))
        if treatment.steering and manifest.steering:
            self._steering = self._angles(treatment.steering, msg_path)
        readers = {"labels": self._labels, "anomalies": self._anomalies, "steering": self._steering}
        self.missing = {kind: 0 for kind, reader in readers.items() if reader}
        for kind in readers:
            if getattr(treatment, kind) and kind not in self.missing:
                source.warnings.append(f"The bundle has no head to score against the {kind} of {job.name}.")

    def of(self, frame: Frame, shape: tuple[int, ...]) -> Truth:
        """`shape` is the decoded frame's."""
        labels, anomalies = (read(frame) if read else None for read in (self._labels, self._anomalies))
        for pixels in (labels, anomalies):
            if pixels is not None:
                check_cover(pixels.shape, shape)
        truth = Truth(labels, anomalies, self._steering(frame) if self._steering else None)
        for kind in self.missing:
            self.missing[kind] += getattr(truth, kind) is None
        return truth

    def require_some(self, frames: int, example: Frame) -> None:
        for kind, count in self.missing.items():
            if count == frames:
                raise InputError(
                    f"No frame of {self._job.name} matches its {kind}. One is called {example.key} and stamped "
                    f"{example.stamp_ns / 1e9:.3f} s: check the names, or the stamps and the `tolerance`."
                )

    def _pictures(self, spec: Pictures, legend: Legend) -> Callable[[Frame], Pixels | None]:
        if spec.topic:
            companion = Companion(self._bag(spec.topic), spec.topic, tolerance=spec.tolerance)
            origin = f"{spec.topic} in {self._job.name}"
            return lambda frame: legend.decode(near, origin) if (near := companion.at(frame)) else None
        folder = self._job.located(spec.folder or "")
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Correct `folder`.")
        files = {} if spec.file else {path.stem: path for path in list_files(folder, IMAGE_SUFFIXES)}

        def read(frame: Frame) -> Pixels | None:
            path = folder / spec.file.replace("{frame}", frame.key) if spec.file else files.get(frame.key)
            if not path or not path.exists():
                return None
            self.files.append(path)
            return legend.read(path)

        return read

    def _angles(self, spec: Angles, msg_path: Sequence[Path]) -> Callable[[Frame], float | None]:
        named: dict[str, float] = {}
        signal = None
        if spec.topic and spec.field:
            signal = read_signal(self._bag(spec.topic), spec.topic, spec.field, msg_path=msg_path)
        else:
            log = self._job.located(spec.log or "")
            self.files.append(log)
            column = spec.stamp_column or spec.frame_column
            named = read_steering_log(log, frame_column=column, angle_column=spec.angle_column)
            if spec.stamp_column:
                signal = Signal([_stamp(text, spec.stamp_unit, log) for text in named], list(named.values()))

        def read(frame: Frame) -> float | None:
            logged = signal.at(frame, delay=spec.delay, tolerance=spec.tolerance) if signal else named.get(frame.key)
            if logged is None:
                return None
            return front_wheels(spec.scale * logged + spec.offset, self._job.name, "Correct `scale` and `offset`.")

        return read

    def _bag(self, topic: str) -> Bag:
        if not isinstance(self._source, Bag):
            raise InputError(f"{self._job.name} is not a bag, so it has no {topic}. Give the truth as files.")
        return self._source


def _label_legend(spec: Labels, manifest: Description) -> Legend:
    classes = manifest.segmentation.classes if manifest.segmentation else []
    if spec.classes is None:
        return Legend.of([entry.colour for entry in classes], spec.void)
    names = [entry.name for entry in classes]
    if unknown := [name for name in spec.classes if name not in names]:
        raise InputError(f"labels.classes has {unknown[0]!r}, but the bundle's classes are {', '.join(names)}.")
    meaning = {value: names.index(name) for name, values in spec.classes.items() for value in values}
    return Legend(dict.fromkeys(spec.void, VOID) | meaning)


def _stamp(text: str, unit: str, log: Path) -> int:
    try:
        stamp = Decimal(text.replace(",", ".")) * _NANOSECONDS[unit]
        if abs(stamp) < 2**62:
            return int(stamp)
    except ArithmeticError:
        pass
    raise InputError(
        f"{log} has the stamp {text!r}, which is no time in {unit}. Check `stamp_column` and `stamp_unit`."
    )
