"""Cross-validation folds made of blocks of time. Neighbouring frames are near copies, so frames are never shuffled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError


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
