"""Which frames count as independent: blocks of time, the folds that are made of them, and conformal bounds over them.

Neighbouring frames are near copies, so frames are never shuffled. Times can be wrong, so pictures have a say too. It is
the blocks that are taken as exchangeable, and each has the same weight (Lee, Barber and Willett, Distribution-free
inference with hierarchical data, 2023).
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnn_perception.datasets.clips import Clip
from bnn_perception.datasets.labels import PixelReader
from bnn_perception.errors import InputError
from bnn_perception.sources.images import Rgb

BLOCK_SECONDS = 10.0
"""Frames that are further apart than this are taken as independent."""
_THUMBNAIL = (32, 24)
_SAME = 1.5
"""Thumbnails that differ by fewer grey levels show the same view."""
_SEQUENCE = 2 / 3
"""In a sequence, neighbours differ by less than this share of what any two frames do. On real drives, the share is
about 0.3 at 15 Hz, 0.55 at 1 Hz and 0.8 at 0.1 Hz. For unrelated stills it is 1."""
_NEAR = 0.8
"""Frames of a sequence are near copies until they differ by this share."""
_LEAST_FRAMES = 5
"""Fewer do not show whether they are a sequence."""
_PAIRS = 2000


class Still(NamedTuple):
    seconds: float
    thumbnail: NDArray[np.float32]

    @classmethod
    def of(cls, seconds: float, rgb: Rgb) -> "Still":
        return cls(seconds, cv2.resize(rgb, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32).ravel())


@dataclass(frozen=True)
class Split:
    """Blocks take turns: one is fitted to, and the next sets the bound. With too few for a bound, all are fitted to."""

    blocks: NDArray[np.int64]
    """The block of each frame."""
    confidence: float

    @classmethod
    def of(cls, drives: Sequence[Sequence[Still]], *, block_seconds: float, confidence: float) -> "Split":
        """Blocks of time are joined where they are near copies. With too few, unrelated frames are set apart."""
        for unrelated_apart in (False, True):
            starts = np.concatenate([_block_starts(drive, block_seconds, unrelated_apart) for drive in drives])
            if (split := cls(np.cumsum(starts) - 1, confidence)).has_bound:
                break
        return split

    @classmethod
    def of_clips(cls, clips: Iterable[Clip[PixelReader]], *, block_seconds: float, confidence: float) -> "Split":
        drives = [
            [Still.of(seconds, frame.decode()) for seconds, frame in zip(clip.seconds, clip.frames(), strict=True)]
            for clip in clips
        ]
        return cls.of(drives, block_seconds=block_seconds, confidence=confidence)

    @property
    def count(self) -> int:
        return int(self.blocks.max()) + 1

    @property
    def has_bound(self) -> bool:
        return self.count >= 2 * blocks_needed(self.confidence)

    @property
    def is_fitted(self) -> NDArray[np.bool_]:
        return np.asarray(self.blocks % 2 == 0) if self.has_bound else np.ones(len(self.blocks), bool)

    @property
    def warnings(self) -> list[str]:
        if self.has_bound:
            return []
        return [
            f"A {100 * self.confidence:g}% error bound needs labelled frames from {2 * blocks_needed(self.confidence)} "
            f"separate moments. Near copies count as one, so there are only {self.count}. The bound is therefore 1."
        ]


def _block_starts(drive: Sequence[Still], seconds: float, unrelated_apart: bool) -> NDArray[np.bool_]:
    thumbnails = np.stack([still.thumbnail for still in drive])
    starts = np.diff(time_blocks([[still.seconds for still in drive]], seconds), prepend=-1) != 0
    if unrelated_apart and len(drive) >= _LEAST_FRAMES and _near_copy_distance(thumbnails) == _SAME:
        starts[:] = True
    first, *others = np.flatnonzero(starts)
    near = _near_copy_distance(thumbnails[starts])
    for place in others:
        starts[place] = _distance(thumbnails[place], thumbnails[first]) >= near
        first = place if starts[place] else first
    return starts


def _near_copy_distance(thumbnails: NDArray[np.float32]) -> float:
    if len(thumbnails) < _LEAST_FRAMES:
        return _SAME
    generator, count = np.random.default_rng(0), len(thumbnails)
    one = generator.integers(count, size=_PAIRS)
    other = (one + generator.integers(1, count, _PAIRS)) % count
    usual = float(np.median(_distance(thumbnails[one], thumbnails[other])))
    is_sequence = np.median(_distance(thumbnails[1:], thumbnails[:-1])) < _SEQUENCE * usual
    return max(_SAME, _NEAR * usual) if is_sequence else _SAME


def _distance(one: NDArray[np.float32], other: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.abs(one - other).mean(axis=-1))


_FOLDS = 5


def time_folds(
    drives: Sequence[Sequence[int]], *, folds: int, block_seconds: float | Sequence[float]
) -> NDArray[np.int64]:
    """Return the fold of every frame, from each drive's stamps in nanoseconds. Each may have its own block.

    A drive gives each fold one unbroken run of its blocks, so that few held-out frames border a fitted one.
    With fewer blocks than `folds`, there are fewer folds.
    """
    assigned, dealt = [], 0
    for stamps, seconds in zip(drives, np.broadcast_to(block_seconds, len(drives)).tolist(), strict=True):
        blocks = (np.array(stamps) - min(stamps)) // round(seconds * 1e9)
        distinct, rank = np.unique(blocks, return_inverse=True)
        runs = min(folds, len(distinct))
        assigned.append((dealt + rank * runs // len(distinct)) % folds)
        dealt += runs
    if dealt < 2:
        raise InputError(
            f"Calibration holds out blocks of {seconds:g} s, and the footage fills only one. "
            "Add footage, or correct `rate` or `block_seconds`."
        )
    return np.concatenate(assigned)


def drive_folds(drives: Sequence[Sequence[int]], *, folds: int) -> NDArray[np.int64]:
    """Likewise, with no drive in two folds."""
    if len(drives) < 2:
        raise InputError("`split: drive` holds out whole drives, and there is only one. Add some, or split by time.")
    return np.repeat(np.arange(len(drives)) % folds, [len(stamps) for stamps in drives])


def calibration_folds(drives: Sequence[Sequence[float]]) -> NDArray[np.int64]:
    """`drives` holds seconds. Whole drives are held out if there are enough.

    Otherwise each is cut into blocks, and a short one more finely. Held out whole, one of a few drives would be scored
    as a camera that was never seen, and would set the threshold too high.
    """
    stamps = [[round(time * 1e9) for time in drive] for drive in drives]
    if len(drives) >= _FOLDS:
        return drive_folds(stamps, folds=_FOLDS)
    lengths = [max(1e-3, min(BLOCK_SECONDS, (max(drive) - min(drive)) / _FOLDS)) for drive in drives]
    return time_folds(stamps, folds=_FOLDS, block_seconds=lengths)


def too_short(drives: Sequence[Sequence[float]], false_alarm_rate: float) -> list[str]:
    """Give a warning if these drives, in seconds, hold too few independent frames for the rate."""
    blocks = 1 + time_blocks(drives, BLOCK_SECONDS).max()
    if blocks >= (needed := math.ceil(1 / false_alarm_rate)):
        return []
    return [
        f"{sum(max(drive) - min(drive) for drive in drives):.0f} s of footage is too short to support a false-alarm "
        f"rate of {100 * false_alarm_rate:g}%. Neighbouring frames are near copies, so that takes at least {needed} "
        f"blocks of {BLOCK_SECONDS:g} s, and it has {blocks}. Expect more false alarms on other drives."
    ]


_ROUNDING = 1e-9


def blocks_needed(confidence: float) -> int:
    """Give the fewest blocks from which `block_quantile` is finite."""
    return math.ceil(confidence / (1 - confidence) - _ROUNDING)


def block_quantile(scores: ArrayLike, blocks: ArrayLike, confidence: float) -> float:
    """Give a value that the score of a frame from a new block stays at or under, with this probability.

    The new block counts as one more, whose scores are infinite. So with too few blocks the answer is infinite.
    """
    values, order = np.asarray(scores, float), np.argsort(scores)
    _, block, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    reached = np.cumsum(1 / sizes[block][order]) / (len(sizes) + 1) >= confidence - _ROUNDING
    return float(values[order][reached.argmax()]) if reached.any() else math.inf


def time_blocks(drives: Sequence[Sequence[float]], seconds: float) -> NDArray[np.int64]:
    """Number the block of each frame, from each drive's times in seconds."""
    keys = [(n, (time - times[0] + 1e-6) // seconds) for n, times in enumerate(drives) for time in times]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.array([numbers[key] for key in keys], np.int64)
