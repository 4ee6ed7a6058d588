"""Cross-validation folds made of blocks of time. Neighbouring frames are near copies, so frames are never shuffled."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.training.footage import BLOCK_SECONDS

_FOLDS = 5


def time_folds(drives: Sequence[Sequence[int]], *, folds: int, block_seconds: float) -> NDArray[np.int64]:
    """Return the fold of every frame, given each drive's stamps in nanoseconds.

    A drive gives each fold one unbroken run of its blocks, so that few held-out frames border a fitted one.
    With fewer blocks than `folds`, there are fewer folds.
    """
    assigned, dealt = [], 0
    for stamps in drives:
        blocks = (np.array(stamps) - min(stamps)) // round(block_seconds * 1e9)
        distinct, rank = np.unique(blocks, return_inverse=True)
        runs = min(folds, len(distinct))
        assigned.append((dealt + rank * runs // len(distinct)) % folds)
        dealt += runs
    if dealt < 2:
        raise InputError(
            f"Calibration holds out blocks of {block_seconds:g} s, and the footage fills only one. "
            "Add footage, or correct `rate` or `block_seconds`."
        )
    return np.concatenate(assigned)


def drive_folds(drives: Sequence[Sequence[int]], *, folds: int) -> NDArray[np.int64]:
    """Likewise, with no drive in two folds."""
    if len(drives) < 2:
        raise InputError("`split: drive` holds out whole drives, and there is only one. Add some, or split by time.")
    return np.repeat(np.arange(len(drives)) % folds, [len(stamps) for stamps in drives])


def calibration_folds(drives: Sequence[Sequence[float]]) -> NDArray[np.int64]:
    """`drives` holds seconds. Whole drives are held out if there are enough, and a short one is cut more finely."""
    longest = max(max(drive) - min(drive) for drive in drives)
    block = longest + 1 if len(drives) >= _FOLDS else max(1e-3, min(BLOCK_SECONDS, longest / _FOLDS))
    return time_folds([[round(t * 1e9) for t in drive] for drive in drives], folds=_FOLDS, block_seconds=block)


def too_short(drives: Sequence[Sequence[float]], false_alarm_rate: float) -> list[str]:
    """Give a warning if these drives, in seconds, hold too few independent frames for the rate."""
    blocks = sum(len({time // BLOCK_SECONDS for time in drive}) for drive in drives)
    if blocks >= (needed := math.ceil(1 / false_alarm_rate)):
        return []
    return [
        f"{sum(max(drive) - min(drive) for drive in drives):.0f} s of footage is too short to support a false-alarm "
        f"rate of {100 * false_alarm_rate:g}%. Neighbouring frames are near copies, so that takes at least {needed} "
        f"blocks of {BLOCK_SECONDS:g} s, and it has {blocks}. Expect more false alarms on other drives."
    ]
