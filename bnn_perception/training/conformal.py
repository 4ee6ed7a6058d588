"""Split conformal prediction where frames come in blocks of time.

Neighbouring frames are near copies, so it is the blocks that are taken as exchangeable, and each has the same weight
(Lee, Barber and Willett, Distribution-free inference with hierarchical data, 2023).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
