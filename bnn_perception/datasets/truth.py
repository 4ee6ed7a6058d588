"""The ground truth of one input, frame by frame."""

import glob
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from bnn_perception.classes import Colour, SemanticClass
from bnn_perception.datasets import cvat, label_studio
from bnn_perception.datasets.description import Angles, Input, Labels, PixelTruth
from bnn_perception.datasets.drawings import UNREAD_FORMATS, Export, filled
from bnn_perception.datasets.labels import VOID, Legend, PixelReader, Pixels, Truth, check_cover
from bnn_perception.datasets.steering import Signal, front_wheels, read_signal, read_steering_log, unsound_stamps
from bnn_perception.errors import InputError
from bnn_perception.sources import Frame, Source
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.decoder import header_of
from bnn_perception.sources.folder import IMAGE_SUFFIXES, Tub, is_tub, list_files, masked_name

TUB_RATIO = -1 / math.radians(25)
"""A tub steers from -1 to 1, right positive. Unless the user says otherwise, 1 is taken as 25 degrees."""
_INSPECTED = 24
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST_STUCK = 1
"""Frames in a row whose stamp does not advance. More is a broken clock, and not one slip."""


class TruthReader:
    """Ask for frames in order. A frame with no truth near it gets `None`, and is counted in `missing`."""

    def __init__(self, source: Source, drive: Input, classes: Sequence[SemanticClass], kinds: Collection[str]) -> None:
        """Of `labels` and `steering`, only the `kinds` that the model can be scored against are read."""
        self._name, contents = drive.name, drive.contents
        self._finder = finder = TruthFinder(source, drive)
        self._labels = self._anomalies = self._steering = None
        if contents.labels and "labels" in kinds:
            self._labels = finder.labels(contents.labels, classes)
        if masks := contents.anomalies:
            meaning = dict.fromkeys(masks.void, VOID) | dict.fromkeys(masks.values, 1)
            self._anomalies = finder.pixels(masks, Legend(meaning, otherwise=0))
        if contents.steering and "steering" in kinds:
            self._steering = finder.angles(contents.steering)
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
        truth = Truth(labels, anomalies, self._steering(frame) if self._steering else None, self._finder.merged)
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
        self.merged: list[int] = []
        """The label of each class, once `labels` has found some that cannot tell all classes apart."""

    def labels(self, spec: Labels, classes: Sequence[SemanticClass]) -> Callable[[Frame], PixelReader | None]:
        if spec.folder and (read_export := export_reader(path := self._drive.located(spec.folder))):
            if spec.classes is not None:
                raise InputError(f"{path} names its own classes. Leave out labels.classes.")
            self.files += sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
            return self._drawn(read_export(path, {each.name: n for n, each in enumerate(classes)}), spec, classes)
        if spec.classes is None:
            if spec.otherwise:
                raise InputError("labels.otherwise goes with labels.classes, or with a labelling tool's export.")
            return self.pixels(spec, Legend.of([entry.colour for entry in classes], spec.void))
        self.merged = spec.merged(classes)
        merged = self.merged or range(len(classes))

        def label(key: str) -> int:
            return merged[spec.indices(key, classes)[0]]

        meaning = {value: label(key) for key, values in spec.classes.items() for value in values}
        otherwise = label(spec.otherwise) if spec.otherwise else None
        return self.pixels(spec, Legend(meaning | dict.fromkeys(void_of(spec, meaning), VOID), otherwise))

    def _drawn(
        self, export: Export, spec: Labels, classes: Sequence[SemanticClass]
    ) -> Callable[[Frame], PixelReader | None]:
        drawings, names = export.of_drive(self._source), [entry.name for entry in classes]
        if spec.otherwise:
            is_void = spec.otherwise == "void" and "void" not in names
            bare = [] if is_void else spec.indices(spec.otherwise, classes)
        elif bare := export.bare_classes(len(classes)):
            self._source.warn(
                f"What is not drawn in {export.path} counts as {' + '.join(names[index] for index in bare)}. "
                "To leave it out, set `otherwise: void`."
            )
        if len(bare) > 1:
            self.merged = [bare[0] if index in bare else index for index in range(len(classes))]
        return lambda frame: partial(filled, drawings[frame.key], bare) if frame.key in drawings else None

    def pixels(self, spec: PixelTruth, legend: Legend) -> Callable[[Frame], PixelReader | None]:
        if spec.topic:
            matcher = StampMatcher(bag := self._bag(spec.topic), spec.topic, tolerance=spec.tolerance)
            origin = f"{spec.topic} in {self._drive.name}"
            _refuse_binary(spec, (legend.decode(each, origin) for each in bag.frames(bag.camera(spec.topic))), origin)
            return lambda frame: partial(legend.decode, near, origin) if (near := matcher.at(frame)) else None
        folder = self._drive.located(spec.folder or "")
        if folder.is_file():
            raise InputError(f"{folder} is not a folder of label images. {UNREAD_FORMATS}")
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Correct `folder`.")
        files = {} if spec.file else _label_files(folder, self._source)
        some = (
            sorted(folder.glob(glob.escape(spec.file).replace("{frame}", "*").lstrip("/")))
            if spec.file
            else files.values()
        )
        _refuse_binary(spec, map(legend.read, dict.fromkeys(some)), str(folder))

        def find(frame: Frame) -> PixelReader | None:
            path = folder / spec.file.replace("{frame}", frame.key) if spec.file else files.get(frame.key)
            if not path or not path.exists():
                return None
            self.files.append(path)
            return partial(legend.read, path)

        return find

    def angles(self, spec: Angles) -> Callable[[Frame], float | None]:
        """The angles are radians of the front wheels, left positive."""
        named: dict[str, float] = {}
        signal = None
        ratio, unsound = spec.ratio, Counter[int]()
        if spec.topic and spec.field:
            signal = read_signal(self._bag(spec.topic), spec.topic, spec.field)
        elif is_tub(log := self._drive.located(spec.log or "")):
            named = {record.image.stem: record.angle for record in Tub(log).records if record.angle is not None}
            ratio = TUB_RATIO if (spec.ratio, spec.scale) == (1, 1) else spec.ratio
        else:
            self.files.append(log)
            column = spec.stamp_column or spec.frame_column
            named = read_steering_log(log, frame_column=column, angle_column=spec.angle_column)
            if spec.stamp_column:
                stamps = [_stamp(text, spec.stamp_unit, log) for text in named]
                signal = Signal(list(named.values()), stamps, stamps)
        if signal and isinstance(bag := self._source, Bag):
            camera = bag.camera(self._drive.contents.topic)
            if unsound := unsound_stamps((header_of(message)[0], time) for time, message in bag.messages(camera)):
                bag.warn(
                    f"{unsound.total()} frames of {camera.name} in {bag.path} have a stamp that is zero, repeated or "
                    "in whole seconds, so their steering is matched by the time of recording."
                )

        def find(frame: Frame) -> float | None:
            logged, is_sound = named.get(frame.key), frame.stamp_ns not in unsound
            if signal:
                logged = signal.at(frame, delay=spec.delay, tolerance=spec.tolerance, is_stamp_sound=is_sound)
            if logged is None:
                return None
            remedy = "Set `ratio` to the logged units for each radian. Correct `scale` and `offset`, if you gave them."
            return front_wheels(spec.scale * logged / ratio + spec.offset, self._drive.name, remedy)

        return find

    def _bag(self, topic: str) -> Bag:
        if not isinstance(self._source, Bag):
            raise InputError(f"{self._drive.name} is not a bag, so it has no {topic}. Give the truth as files.")
        return self._source


def _label_files(folder: Path, source: Source) -> dict[str, Path]:
    """Give each label image by its frame's name, which it has as it is, or with an ending such as _mask."""
    frames = {path.resolve() for path in source.files}
    found = [path for path in list_files(folder, IMAGE_SUFFIXES) if path.resolve() not in frames]
    if not found and (others := list_files(folder, (".json", ".xml", ".txt"))):
        raise InputError(f"{folder} holds {others[0].name}, but no label image. {UNREAD_FORMATS}")
    if not found and folder.resolve() == source.path.resolve():
        raise InputError(f"{folder} holds both frames and labels, so name each label NAME_mask.png.")
    return {name: path for path in found if (name := masked_name(path))} | {path.stem: path for path in found}


def _refuse_binary(spec: PixelTruth, images: Iterator[Pixels], origin: str) -> None:
    """In masks of 0 and 255, the default void would swallow one of the two classes."""
    if spec.void != [VOID] or spec.is_void_stated:
        return
    seen: set[int] = set()
    with suppress(InputError):  # A bad image is reported at its own frame.
        for labels in itertools.islice(images, _INSPECTED):
            seen.update(np.flatnonzero(cv2.calcHist([labels], [0], None, [256], [0, 256])).tolist())
            if len(seen - {VOID}) > 1:
                return
    if VOID in seen and len(seen) == 2:
        raise InputError(
            f"{origin} holds only one value and 255, which is void by default. For a mask of two classes, list 255 "
            "under `classes`, as in {road: [255], other: [0]}, or `values`. If 255 is void, say so with `void: [255]`."
        )


def export_reader(path: Path) -> Callable[[Path, Mapping[str, int]], Export] | None:
    """Give the reader for what a labelling tool exported, if the path is that and not a folder of label images."""
    if path.is_file() and path.suffix.lower() == ".json":
        return label_studio.read_export
    is_zip = path.is_file() and path.suffix.lower() == ".zip"
    return cvat.read_export if is_zip or (path / cvat.LABEL_MAP).is_file() else None


def void_of(spec: PixelTruth, listed: Collection[int | Colour]) -> list[int | Colour]:
    """A value that was typed as void is void. The default, 255, gives way to a class that lists it."""
    return [value for value in spec.void if value not in listed or value != VOID]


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


class StampMatcher:
    """This follows a topic of label images beside the camera, without holding it in memory."""

    def __init__(self, bag: Bag, topic: str, *, tolerance: float) -> None:
        try:
            self._images = bag.frames(bag.camera(topic))
        except InputError as error:
            raise InputError(f"{bag.path} has no images on {topic}. `bnn info` lists its topics.") from error
        self._tolerance_ns = round(tolerance * 1e9)
        self._current, self._next = next(self._images, None), next(self._images, None)
        self._last_ns: int | None = None
        self._stuck = 0
        self._complaint = (
            f"The stamps of the frames in {bag.path} do not advance, so {topic} cannot be matched to them."
        )

    def at(self, frame: Frame) -> Frame | None:
        """Return the image stamped nearest to `frame`, within the tolerance. Ask for frames in order."""
        if self._last_ns is not None and frame.stamp_ns <= self._last_ns:
            self._stuck += 1
            if self._stuck > _MOST_STUCK:
                raise InputError(self._complaint)
            # The image that was found for this stamp belongs to an earlier frame. The next may share the stamp too.
            if not self._next or self._next.stamp_ns != frame.stamp_ns:
                return None
            self._current, self._next = self._next, next(self._images, None)
            return self._current
        self._last_ns, self._stuck = frame.stamp_ns, 0

        def gap(image: Frame) -> int:
            return abs(image.stamp_ns - frame.stamp_ns)

        while (
            self._current
            and self._next
            and (
                (self._current.stamp_ns != frame.stamp_ns and self._next.stamp_ns <= frame.stamp_ns)
                or gap(self._next) < gap(self._current)
            )
        ):
            self._current, self._next = self._next, next(self._images, None)
        return self._current if self._current and gap(self._current) <= self._tolerance_ns else None
