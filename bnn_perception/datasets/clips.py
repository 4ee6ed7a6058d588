"""The frames that a training config names, each paired with its truth."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import AnswerTopic
from bnn_perception.classes import Colour, SemanticClass
from bnn_perception.datasets.description import Input
from bnn_perception.datasets.entries import Cityscapes, Comma10k, Labelled, Steered, UdacityLog
from bnn_perception.datasets.labels import Legend, PixelReader
from bnn_perception.datasets.layouts import CITYSCAPES, COMMA10K, Drives, cityscapes_drives, comma10k_drives
from bnn_perception.datasets.steering import read_driving_log
from bnn_perception.datasets.truth import TruthFinder, export_reader
from bnn_perception.errors import FrameError, InputError
from bnn_perception.progress import track
from bnn_perception.sources import Frame, Source
from bnn_perception.sources.folder import read_image

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Clip(Generic[T]):
    """This holds the frames of one drive, in order, each with its truth. `frames` reads them anew at each call."""

    path: Path
    times_ns: list[int]
    frames: Callable[[], Iterator[Frame]]
    truths: list[T]
    merged: Sequence[int] = ()
    """The label of each class, if its labels cannot tell some classes apart."""
    warnings: Sequence[str] = ()
    """Of damage that was worked round."""

    @property
    def seconds(self) -> list[float]:
        """Return each frame's time since the first. It never goes back, even if the recording's clock does."""
        return (np.diff(self.times_ns, prepend=self.times_ns[0]).clip(0).cumsum() / 1e9).tolist()

    def map(self, change: Callable[[T], U]) -> "Clip[U]":
        return Clip(
            self.path, self.times_ns, self.frames, [change(truth) for truth in self.truths], self.merged, self.warnings
        )

    def only(self, kept: Sequence[bool]) -> "Clip[T]":
        times, truths = list(itertools.compress(self.times_ns, kept)), list(itertools.compress(self.truths, kept))
        return replace(self, times_ns=times, frames=lambda: itertools.compress(self.frames(), kept), truths=truths)


def labelled_clips(
    entries: Sequence[Labelled],
    classes: Sequence[SemanticClass],
    void: Sequence[int | Colour] | None,
    answers: AnswerTopic | None = None,
) -> list[Clip[PixelReader]]:
    """`void` applies to entries that list none of their own."""
    names = [entry.name for entry in classes]
    clips: list[Clip[PixelReader]] = []
    for entry in entries:
        if answers and isinstance(entry, Cityscapes | Comma10k):
            raise InputError(f"A set of images has no answers on {answers.topic}. Give bags that hold that topic.")
        if isinstance(entry, Cityscapes):
            drives = cityscapes_drives(entry.cityscapes, entry.subset)
            clips += _layout_clips(entry.cityscapes, drives, CITYSCAPES.legend(names), entry.every)
        elif isinstance(entry, Comma10k):
            clips += _layout_clips(entry.comma10k, comma10k_drives(entry.comma10k), COMMA10K.legend(names), entry.every)
        else:
            for drive in entry.inputs():
                if (labels := drive.contents.labels) is None:
                    raise InputError(f"{drive.name} is listed under segmentation, so it needs `labels`.")
                spec = labels if labels.is_void_stated or void is None else labels.model_copy(update={"void": void})
                wanted = f"{labels.topic} with its stamp" if labels.topic else f"{labels.folder} has no label"
                find = partial(TruthFinder.labels, spec=spec, classes=classes)
                # An export holds only the frames that have been labelled so far.
                by_name = bool(labels.folder) and not export_reader(drive.located(labels.folder or ""))
                clips.append(_clip(drive, find, wanted, answers, by_name=by_name))
    return clips


def steered_clips(
    entries: Sequence[Steered], msg_path: Sequence[Path] = (), answers: AnswerTopic | None = None
) -> list[Clip[float]]:
    """The truths are radians of the front wheels."""
    clips = []
    for entry in entries:
        if isinstance(entry, UdacityLog):
            if answers:
                raise InputError(f"A driving log has no answers on {answers.topic}. Give bags that hold that topic.")
            clips.append(_stills(entry.udacity_log, read_driving_log(entry.udacity_log)[:: entry.every]))
            continue
        for drive in entry.inputs():
            if (spec := drive.contents.steering) is None:
                raise InputError(f"{drive.name} is listed under steering, so it needs `steering`.")
            by_name = not (spec.topic or spec.stamp_column)
            wanted = (
                f"{spec.log} has no angle"
                if by_name
                else f"{spec.topic or spec.log} within {spec.tolerance:g} s of its stamp"
            )
            find = partial(TruthFinder.angles, spec=spec)
            clips.append(_clip(drive, find, wanted, answers, msg_path, by_name=by_name))
    return clips


def unlabelled_clips(
    inputs: Iterable[Input], answers: AnswerTopic | None = None, msg_path: Sequence[Path] = ()
) -> list[Clip[bool]]:
    return [
        _clip(drive, lambda _: lambda frame: True, "its camera", answers, msg_path, by_name=False) for drive in inputs
    ]


def frames_of(clips: Sequence[Clip[T]], label: str) -> Iterator[tuple[Frame, T]]:
    """Give each frame with its truth, under a progress bar."""
    pairs = (pair for clip in clips for pair in zip(clip.frames(), clip.truths, strict=True))
    return track(pairs, label, frame_count(clips))


def frame_count(clips: Sequence[Clip[T]]) -> int:
    return sum(len(clip.truths) for clip in clips)


def warnings_of(clips: Iterable[Clip[T]]) -> list[str]:
    return list(dict.fromkeys(warning for clip in clips for warning in clip.warnings))


def common_merging(clips: Sequence[Clip[PixelReader]]) -> Sequence[int]:
    """Frames that set one temperature must be judged on the same classes."""
    if len({tuple(clip.merged) for clip in clips}) > 1:
        raise InputError("The labels that a temperature is fitted to must all join the same classes with `+`.")
    return clips[0].merged


def thinned(clips: Sequence[Clip[T]], most: int) -> list[Clip[T]]:
    """Keep at most this many frames of all the clips, evenly spaced."""
    return only(clips, evenly_spaced(frame_count(clips), most))


def evenly_spaced(total: int, most: int) -> NDArray[np.bool_]:
    """Flag at most this many of so many frames."""
    kept = np.zeros(total, bool)
    kept[np.linspace(0, total - 1, min(most, total)).round().astype(int)] = True
    return kept


def only(clips: Sequence[Clip[T]], kept: NDArray[np.bool_]) -> list[Clip[T]]:
    """`kept` has a flag for each frame of all the clips."""
    parts = np.split(kept, np.cumsum([len(clip.truths) for clip in clips])[:-1])
    return [clip.only(part.tolist()) for clip, part in zip(clips, parts, strict=True) if part.any()]


def _clip(
    drive: Input,
    finder: Callable[[TruthFinder], Callable[[Frame], T | None]],
    wanted: str,
    answers: AnswerTopic | None,
    msg_path: Sequence[Path] = (),
    *,
    by_name: bool,
) -> Clip[T]:
    """A frame with no truth near its stamp is left out. One whose name has no match is a mistake."""
    with drive.open(msg_path) as source:
        find = finder(truths := TruthFinder(source, drive))
        found = [(frame.name or frame.key, frame.time_ns, find(frame)) for frame in _usable(drive, source, answers)]
    missing = [name for name, _, truth in found if truth is None]
    if missing and by_name:
        raise InputError(
            f"{wanted} for {missing[0]} ({len(missing)} of {len(found)} images lack one). Names must match."
        )
    if len(missing) == len(found):
        cause = f"{wanted} for any of its names" if wanted.endswith("label") else f"none has a message on {wanted}"
        raise InputError(f"No frame of {drive.name} can be used: {cause}.")

    def frames() -> Iterator[Frame]:
        with drive.open(msg_path) as source:
            yield from itertools.compress(_usable(drive, source, answers), (truth is not None for _, _, truth in found))

    times = [time for _, time, truth in found if truth is not None]
    return Clip(
        drive.path, times, frames, [truth for _, _, truth in found if truth is not None], truths.merged, source.warnings
    )


def _usable(drive: Input, source: Source, answers: AnswerTopic | None) -> Iterator[Frame]:
    """Leave out the frames whose answer never came or cannot be decoded, unless that is all of them."""
    is_any_usable, cause = False, ""
    for frame in drive.frames(source, answers):
        try:
            answered = replace(frame, answer=partial(_same, frame.answer())) if frame.answer else frame
        except FrameError as error:
            cause = cause or str(error)
        else:
            is_any_usable = True
            yield answered
    if cause and not is_any_usable:
        raise InputError(f"No frame of {drive.name} has a usable answer. {cause}")


def _same(value: T) -> T:
    return value


def _stills(path: Path, stills: Sequence[tuple[float, Path, T]]) -> Clip[T]:
    """Make a clip from each frame's seconds, file and truth."""
    times = [round(1e9 * seconds) for seconds, _, _ in stills]
    frames = [Frame(t, t, partial(read_image, file), file.name) for t, (_, file, _) in zip(times, stills, strict=True)]
    return Clip(path, times, partial(iter, frames), [truth for _, _, truth in stills])


def _layout_clips(root: Path, drives: Drives, legend: Legend, every: int) -> Iterator[Clip[PixelReader]]:
    chosen = itertools.cycle([True] + [False] * (min(every, 10**6) - 1))  # Across drives, since many have one frame.
    for name, stills in drives.items():
        if kept := list(itertools.compress(stills, chosen)):
            yield _stills(root / name, kept).map(lambda labels: partial(legend.read, labels))
