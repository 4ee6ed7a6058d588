"""Pairing the frames that a config names with their truths. It is quick, so mistakes show before the trunk runs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.sources import Frame
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.folder import IMAGE_SUFFIXES, ImageFiles, list_files
from bnn_perception.sources.images import decode_message
from bnn_perception.sources.labels import read_labels, to_indices
from bnn_perception.sources.stamped import field_value, nearest_messages
from bnn_perception.sources.steering_log import read_steering_log
from bnn_perception.training.config import (
    Bags,
    Folder,
    Labelled,
    LabelledBags,
    SegmentationConfig,
    Steered,
    SteeredBags,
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


def labelled_clips(entries: Sequence[Labelled], config: SegmentationConfig) -> list[Clip[LabelReader]]:
    palette = [entry.colour for entry in config.classes]

    def from_file(path: Path) -> LabelReader:
        return partial(read_labels, path, palette=palette, void=config.void)

    def from_message(origin: str, message: Any) -> LabelReader:
        return lambda: to_indices(decode_message(message), palette=palette, void=config.void, origin=origin)

    clips = []
    for entry in entries:
        if isinstance(entry, LabelledBags):
            for clip in _bag_clips(entry, entry.labels_topic, tolerance=0):
                clips.append(clip.map(partial(from_message, f"{entry.labels_topic} in {clip.path}")))
        else:
            files = {path.stem: path for path in _listed(entry.labels)}
            clips.append(_folder_clip(entry, files, f"{entry.labels} has no label").map(from_file))
    return clips


def steered_clips(entries: Sequence[Steered]) -> list[Clip[float]]:
    """Truths are front-wheel radians."""
    clips = []
    for entry in entries:
        if isinstance(entry, SteeredBags):
            read = partial(field_value, field=entry.field)
            logged = [clip.map(read) for clip in _bag_clips(entry, entry.steering_topic, tolerance=entry.tolerance)]
        else:
            log = read_steering_log(entry.log, frame_column=entry.frame_column, angle_column=entry.angle_column)
            logged = [_folder_clip(entry, log, f"{entry.log} has no angle")]
        clips += [clip.map(partial(_front_wheels, ratio=entry.ratio, origin=clip.path)) for clip in logged]
    return clips


def _front_wheels(logged: float, *, ratio: float, origin: Path) -> float:
    if not abs(angle := logged / ratio) < np.pi / 2:
        raise InputError(
            f"The log of {origin} turns the front wheels by {angle:.3g} rad. "
            "Set `ratio` to the logged units for each radian of the front wheels."
        )
    return angle


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir() or not (files := list_files(folder, IMAGE_SUFFIXES)):
        raise InputError(f"{folder} is not a folder of images.")
    return files


def _folder_clip(entry: Folder, truths: dict[str, T], complaint: str) -> Clip[T]:
    frames = list(ImageFiles(entry.images, _listed(entry.images)).timed(entry.rate))[:: entry.every]
    if missing := [frame.name for frame in frames if Path(frame.name).stem not in truths]:
        raise InputError(
            f"{complaint} for {missing[0]} ({len(missing)} of {len(frames)} images lack one). "
            f"Names must match, but its first is {next(iter(truths))!r}."
        )
    matched = [truths[Path(frame.name).stem] for frame in frames]
    return Clip(entry.images, [frame.time_ns for frame in frames], partial(iter, frames), matched)


def _bag_clips(entry: Bags, truth_topic: str, *, tolerance: float) -> Iterator[Clip[Any]]:
    """Truths are the messages nearest in stamp. A frame with none within `tolerance` seconds is left out."""
    for path in entry.bags:
        stamps = [(frame.stamp_ns, frame.time_ns) for frame in _bag_frames(path, entry)]
        with Bag(path) as bag:
            truths = nearest_messages(bag, truth_topic, [stamp for stamp, _ in stamps], tolerance=tolerance)
        if not any(kept := [truth is not None for truth in truths]):
            raise InputError(f"No frame of {path} has a message on {truth_topic} within {tolerance:g} s of its stamp.")
        times = [time for _, time in itertools.compress(stamps, kept)]
        yield Clip(path, times, partial(_bag_frames, path, entry, kept), list(itertools.compress(truths, kept)))


def _bag_frames(path: Path, entry: Bags, kept: Sequence[bool] | None = None) -> Iterator[Frame]:
    with Bag(path) as bag:
        frames = itertools.islice(bag.frames(bag.camera(entry.topic)), None, None, entry.every)
        yield from frames if kept is None else itertools.compress(frames, kept)
