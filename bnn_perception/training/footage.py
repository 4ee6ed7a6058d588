"""Pairing the frames that a config names with their truths."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.sources import Frame
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.companion import Companion
from bnn_perception.sources.datasets import CITYSCAPES, COMMA10K, Drives, cityscapes_drives, comma10k_drives
from bnn_perception.sources.folder import IMAGE_SUFFIXES, ImageFiles, list_files, read_image
from bnn_perception.sources.labels import Legend
from bnn_perception.sources.signal import front_wheels, read_signal
from bnn_perception.sources.steering_log import read_steering_log
from bnn_perception.sources.udacity import read_driving_log
from bnn_perception.training.config import (
    Bags,
    Cityscapes,
    Comma10k,
    Folder,
    Labelled,
    LabelledBags,
    SegmentationConfig,
    Steered,
    SteeredBags,
    UdacityLog,
)

T = TypeVar("T")
U = TypeVar("U")
LabelReader = Callable[[], NDArray[np.uint8]]


@dataclass(frozen=True)
class Clip(Generic[T]):
    """The frames of one drive, in order, each with its truth. `frames` reads them anew at each call."""

    path: Path
    times_ns: list[int]
    frames: Callable[[], Iterator[Frame]]
    truths: list[T]

    def map(self, change: Callable[[T], U]) -> "Clip[U]":
        return Clip(self.path, self.times_ns, self.frames, [change(truth) for truth in self.truths])

    def only(self, kept: Sequence[bool]) -> "Clip[T]":
        times, truths = list(itertools.compress(self.times_ns, kept)), list(itertools.compress(self.truths, kept))
        return Clip(self.path, times, lambda: itertools.compress(self.frames(), kept), truths)


def labelled_clips(entries: Sequence[Labelled], config: SegmentationConfig) -> list[Clip[LabelReader]]:
    legend = Legend.of([entry.colour for entry in config.classes], config.void)
    names = [entry.name for entry in config.classes]

    def from_file(path: Path) -> LabelReader:
        return partial(legend.read, path)

    def from_topic(topic: str, bag: Bag) -> Callable[[Frame], LabelReader | None]:
        companion, origin = Companion(bag, topic, tolerance=0), f"{topic} in {bag.path}"
        return lambda frame: partial(legend.decode, near, origin) if (near := companion.at(frame)) else None

    clips: list[Clip[LabelReader]] = []
    for entry in entries:
        if isinstance(entry, LabelledBags):
            clips += _bag_clips(entry, partial(from_topic, entry.labels_topic), f"{entry.labels_topic} with its stamp")
        elif isinstance(entry, Cityscapes):
            drives = cityscapes_drives(entry.cityscapes, entry.subset)
            clips += _dataset_clips(entry.cityscapes, drives, CITYSCAPES.legend(names), entry.every)
        elif isinstance(entry, Comma10k):
            drives = comma10k_drives(entry.comma10k)
            clips += _dataset_clips(entry.comma10k, drives, COMMA10K.legend(names), entry.every)
        else:
            files = {path.stem: path for path in _listed(entry.labels)}
            clips.append(_folder_clip(entry, files, f"{entry.labels} has no label").map(from_file))
    return clips


def steered_clips(entries: Sequence[Steered], msg_path: Sequence[Path] = ()) -> list[Clip[float]]:
    """Truths are front-wheel radians."""

    def from_topic(entry: SteeredBags, bag: Bag) -> Callable[[Frame], float | None]:
        signal = read_signal(bag, entry.steering_topic, entry.field, msg_path=msg_path)
        return partial(signal.at, tolerance=entry.tolerance)

    clips = []
    for entry in entries:
        if isinstance(entry, UdacityLog):
            clips.append(_stills(entry.udacity_log, read_driving_log(entry.udacity_log)[:: entry.every]))
            continue
        if isinstance(entry, SteeredBags):
            wanted = f"{entry.steering_topic} within {entry.tolerance:g} s of its stamp"
            logged = list(_bag_clips(entry, partial(from_topic, entry), wanted))
        else:
            log = read_steering_log(entry.log, frame_column=entry.frame_column, angle_column=entry.angle_column)
            logged = [_folder_clip(entry, log, f"{entry.log} has no angle")]
        clips += [clip.map(partial(_front_wheels, ratio=entry.ratio, origin=clip.path)) for clip in logged]
    return clips


def _front_wheels(logged: float, *, ratio: float, origin: Path) -> float:
    return front_wheels(logged / ratio, origin, "Set `ratio` to the logged units for each radian of the front wheels.")


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir() or not (files := list_files(folder, IMAGE_SUFFIXES)):
        raise InputError(f"{folder} is not a folder of images.")
    return files


def _stills(path: Path, stills: Sequence[tuple[float, Path, T]]) -> Clip[T]:
    """From each frame's seconds, file and truth."""
    times = [round(1e9 * seconds) for seconds, _, _ in stills]
    frames = [Frame(t, t, partial(read_image, file), file.name) for t, (_, file, _) in zip(times, stills, strict=True)]
    return Clip(path, times, partial(iter, frames), [truth for _, _, truth in stills])


def _dataset_clips(root: Path, drives: Drives, legend: Legend, every: int) -> Iterator[Clip[LabelReader]]:
    chosen = itertools.cycle([True] + [False] * (min(every, 10**6) - 1))  # Across drives, since many have one frame.
    for name, stills in drives.items():
        if kept := list(itertools.compress(stills, chosen)):
            yield _stills(root / name, kept).map(lambda labels: partial(legend.read, labels))


def _folder_clip(entry: Folder, truths: dict[str, T], complaint: str) -> Clip[T]:
    frames = list(ImageFiles(entry.images, _listed(entry.images)).timed(entry.rate))[:: entry.every]
    if missing := [frame.name for frame in frames if Path(frame.name).stem not in truths]:
        raise InputError(
            f"{complaint} for {missing[0]} ({len(missing)} of {len(frames)} images lack one). "
            f"Names must match, but its first is {next(iter(truths))!r}."
        )
    matched = [truths[Path(frame.name).stem] for frame in frames]
    return Clip(entry.images, [frame.time_ns for frame in frames], partial(iter, frames), matched)


def _bag_clips(entry: Bags, follow: Callable[[Bag], Callable[[Frame], T | None]], wanted: str) -> Iterator[Clip[T]]:
    """`follow` finds each frame's truth in a bag. A frame with none is left out."""
    for path in entry.bags:
        with Bag(path) as bag:
            truth_of = follow(bag)
            pairs = [(frame.time_ns, truth_of(frame)) for frame in _bag_frames(path, entry)]
        if not any(kept := [truth is not None for _, truth in pairs]):
            raise InputError(f"No frame of {path} has a message on {wanted}.")
        times = [time for time, _ in itertools.compress(pairs, kept)]
        yield Clip(path, times, partial(_bag_frames, path, entry, kept), [t for _, t in pairs if t is not None])


def _bag_frames(path: Path, entry: Bags, kept: Sequence[bool] | None = None) -> Iterator[Frame]:
    with Bag(path) as bag:
        frames = itertools.islice(bag.frames(bag.camera(entry.topic)), None, None, entry.every)
        yield from frames if kept is None else itertools.compress(frames, kept)
