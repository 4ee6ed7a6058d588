"""Cross-validation folds made of blocks of time. Neighbouring frames are near copies, so frames are never shuffled."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.training.footage import BLOCK_SECONDS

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
    blocks = sum(len({time // BLOCK_SECONDS for time in drive}) for drive in drives)
    if blocks >= (needed := math.ceil(1 / false_alarm_rate)):
        return []
    return [
        f"{sum(max(drive) - min(drive) for drive in drives):.0f} s of footage is too short to support a false-alarm "
        f"rate of {100 * false_alarm_rate:g}%. Neighbouring frames are near copies, so that takes at least {needed} "
        f"blocks of {BLOCK_SECONDS:g} s, and it has {blocks}. Expect more false alarms on other drives."
    ]
