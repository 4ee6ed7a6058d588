"""Scores of a frame's expected error and its bound, against its true error."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnn_perception.evaluation.metrics.histogram import Curves, Histogram, Scores, Tally, curve
from bnn_perception.ood.risk import HARM_CASES

Mask = NDArray[np.bool_]
_LEVELS = 40


class Mistakes(NamedTuple):
    """These are masks at the size of the labels."""

    area: Mask
    wrong: Mask

    @property
    def share(self) -> float:
        """This is the true error. An empty area has none."""
        return int(np.count_nonzero(self.wrong)) / max(1, int(np.count_nonzero(self.area)))


def shows_drivable(drivable: Sequence[bool], merged: Sequence[int]) -> bool:
    """Tell whether labels can score the drivable area: none may stand for both a drivable class and another."""
    return len(set(zip(merged, drivable, strict=False))) == len(set(merged))


def mistakes(
    chosen: NDArray[np.uint8], truth: NDArray[np.uint8], counted: Mask, drivable: Sequence[bool], merged: Sequence[int]
) -> tuple[Mistakes, Mistakes]:
    """Find the counted pixels with the wrong class, and of those that are called drivable, the ones that are not.

    `merged` is the label of each class, if some share one. `chosen` and `truth` both hold labels.
    """
    is_drivable = np.zeros(256, bool)
    is_drivable[list(itertools.compress(merged or range(len(drivable)), drivable))] = True
    called = counted & is_drivable[chosen]
    return Mistakes(counted, counted & (chosen != truth)), Mistakes(called, called & ~is_drivable[truth])


def tally_risk(expected: float, bound: float, true: float) -> Tally:
    """All three are shares of pixels. A bound of 1 claims nothing, so it neither holds nor fails."""
    sums = 1, expected, true, expected**2, true**2, expected * true, abs(expected - true), bound
    claim = bound < 1, true <= bound < 1
    return {"sums": Histogram.single(*sums, *claim, at=int(_LEVELS * math.sqrt(expected)))}


def risk_scores(tally: Tally) -> Scores:
    if not tally:
        return {}
    frames, *sums = tally["sums"].totals()
    expected, true, expected_squared, true_squared, product, gap, bound, claimed, held = (
        each / frames for each in sums
    )
    scores = {"expected_error": expected, "true_error": true, "mae": gap, "error_bound": bound, "bounded": claimed}
    if claimed:
        scores["coverage"] = held / claimed
    variances = expected_squared - expected**2, true_squared - true**2
    if min(variances) > 1e-12:
        scores["pearson"] = (product - expected * true) / math.sqrt(math.prod(variances))
    return scores


def risk_curves(tally: Tally) -> Curves:
    """Give the mean true error of the frames at each level of expected error."""
    if not tally:
        return {}
    frames, expected, true = tally["sums"].sums.T[:3]
    return {"reliability": curve(expected / frames, true / frames)}


def tally_harm(*, strange: bool, wrong: bool, flagged: bool) -> Tally:
    """`strange` is the flag of novelty, and `flagged` that of expected error."""
    return {HARM_CASES[strange, wrong]: Histogram.single(1, flagged)}


def harm_scores(tally: Tally) -> Scores:
    """Give each case's share of the frames, and the share of its own frames that expected error flags."""
    totals = {case: histogram.totals() for case, histogram in tally.items()}
    if not (everything := sum(frames for frames, _ in totals.values())):
        return {}
    scores = {f"{case}.share": totals.get(case, [0])[0] / everything for case in HARM_CASES.values()}
    return scores | {f"{case}.flagged": flagged / frames for case, (frames, flagged) in totals.items() if frames}
