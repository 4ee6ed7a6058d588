"""The ground truth of one input, frame by frame."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.description import Angles, Input, Labels, PixelTruth
from bnn_perception.datasets.labels import VOID, Legend, check_cover
from bnn_perception.datasets.matching import StampMatcher
from bnn_perception.datasets.signal import Signal, front_wheels, read_signal
from bnn_perception.datasets.steering_log import read_steering_log
from bnn_perception.errors import InputError
from bnn_perception.model.manifest import Colour, Description, SemanticClass
from bnn_perception.sources import Frame, Source
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files

Pixels = NDArray[np.uint8]
PixelReader = Callable[[], Pixels]
"""Label images are large, so each is read only when it is needed."""
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Truth:
    labels: Pixels | None
    anomalies: Pixels | None
    """1 on an anomaly."""
    steering: float | None
    merged: Sequence[int] = ()
    """The label of each of the model's classes. Several share one if the labels are coarser than the model."""


class TruthReader:
    """Ask for frames in order. A frame with no truth near it gets `None`, and is counted in `missing`."""

    def __init__(self, source: Source, drive: Input, manifest: Description, msg_path: Sequence[Path]) -> None:
        self._name, contents = drive.name, drive.contents
        self._finder = finder = TruthFinder(source, drive)
        self._labels = self._anomalies = self._steering = None
        self._merged: list[int] = []
        if contents.labels and manifest.segmentation:
            self._labels = finder.labels(contents.labels, manifest.segmentation.classes)
            self._merged = contents.labels.merged(manifest.segmentation.classes)
        if masks := contents.anomalies:
            meaning = dict.fromkeys(masks.void, VOID) | dict.fromkeys(masks.values, 1)
            self._anomalies = finder.pixels(masks, Legend(meaning, otherwise=0))
        if contents.steering and manifest.steering:
            self._steering = finder.angles(contents.steering, msg_path)
        readers = {"labels": self._labels, "anomalies": self._anomalies, "steering": self._steering}
        self.missing = {kind: 0 for kind, reader in readers.items() if reader}
        for kind in readers:
            if getattr(contents, kind) and kind not in self.missing:
                source.warn(f"The bundle has no head to score against the {kind} of {drive.name}.")

    @property
    def files(self) -> list[Path]:
        return self._finder.files

    def of(self, frame: Frame, shape: tuple[int, ...]) -> Truth:
        """`shape` is the decoded frame's."""
        labels, anomalies = (
            read() if find and (read := find(frame)) else None for find in (self._labels, self._anomalies)
        )
        for pixels in (labels, anomalies):
            if pixels is not None:
                check_cover(pixels.shape, shape)
        truth = Truth(labels, anomalies, self._steering(frame) if self._steering else None, self._merged)
        for kind in self.missing:
            if getattr(truth, kind) is None:
                self.missing[kind] += 1
        return truth

    def require_some(self, frames: int, example: Frame) -> None:
        for kind, count in self.missing.items():
            if count == frames:
                raise InputError(
                    f"No frame of {self._name} matches its {kind}. One is called {example.key} and stamped "
                    f"{example.stamp_ns / 1e9:.3f} s: check the names, or the stamps and the `tolerance`."
                )


class TruthFinder:
    """Each method gives a function from a frame of the input to its truth, or to `None`. Ask for frames in order."""

    def __init__(self, source: Source, drive: Input) -> None:
        self._source, self._drive = source, drive
        self.files: list[Path] = []
        """The files of truth that have been found so far."""

    def labels(self, spec: Labels, classes: Sequence[SemanticClass]) -> Callable[[Frame], PixelReader | None]:
        if spec.classes is None:
            return self.pixels(spec, Legend.of([entry.colour for entry in classes], spec.void))
        merged = spec.merged(classes) or range(len(classes))

        def label(key: str) -> int:
            return merged[spec.indices(key, classes)[0]]

        meaning = {value: label(key) for key, values in spec.classes.items() for value in values}
        otherwise = label(spec.otherwise) if spec.otherwise else None
        return self.pixels(spec, Legend(meaning | dict.fromkeys(void_of(spec, meaning), VOID), otherwise))

    def pixels(self, spec: PixelTruth, legend: Legend) -> Callable[[Frame], PixelReader | None]:
        if spec.topic:
            matcher = StampMatcher(self._bag(spec.topic), spec.topic, tolerance=spec.tolerance)
            origin = f"{spec.topic} in {self._drive.name}"
            return lambda frame: partial(legend.decode, near, origin) if (near := matcher.at(frame)) else None
        folder = self._drive.located(spec.folder or "")
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Correct `folder`.")
        files = {} if spec.file else {path.stem: path for path in list_files(folder, IMAGE_SUFFIXES)}

        def find(frame: Frame) -> PixelReader | None:
            path = folder / spec.file.replace("{frame}", frame.key) if spec.file else files.get(frame.key)
            if not path or not path.exists():
                return None
            self.files.append(path)
            return partial(legend.read, path)

        return find

    def angles(self, spec: Angles, msg_path: Sequence[Path]) -> Callable[[Frame], float | None]:
        """The angles are radians of the front wheels, left positive."""
        named: dict[str, float] = {}
        signal = None
        if spec.topic and spec.field:
            signal = read_signal(self._bag(spec.topic), spec.topic, spec.field, msg_path=msg_path)
        else:
            log = self._drive.located(spec.log or "")
            self.files.append(log)
            column = spec.stamp_column or spec.frame_column
            named = read_steering_log(log, frame_column=column, angle_column=spec.angle_column)
            if spec.stamp_column:
                signal = Signal([_stamp(text, spec.stamp_unit, log) for text in named], list(named.values()))

        def find(frame: Frame) -> float | None:
            logged = signal.at(frame, delay=spec.delay, tolerance=spec.tolerance) if signal else named.get(frame.key)
            if logged is None:
                return None
            remedy = "Set `ratio` to the logged units for each radian. Correct `scale` and `offset`, if you gave them."
            return front_wheels(spec.scale * logged / spec.ratio + spec.offset, self._drive.name, remedy)

        return find

    def _bag(self, topic: str) -> Bag:
        if not isinstance(self._source, Bag):
            raise InputError(f"{self._drive.name} is not a bag, so it has no {topic}. Give the truth as files.")
        return self._source


def void_of(spec: PixelTruth, listed: Collection[int | Colour]) -> list[int | Colour]:
    """A value that was typed as void is void. The default, 255, gives way to a class that lists it."""
    return [value for value in spec.void if value not in listed or (value != VOID and "void" in spec.model_fields_set)]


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
