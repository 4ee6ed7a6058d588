"""Fitting the expected error and its bound to labelled frames that the head has not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, bands
from bnn_perception.evaluation.metrics.risk import Mistakes, mistakes
from bnn_perception.evaluation.metrics.segmentation import Judged, merged_probabilities
from bnn_perception.ood.conformal import block_quantile, blocks_needed, time_blocks
from bnn_perception.ood.detector import IgnoreMask
from bnn_perception.ood.risk import ERROR_FLOOR, Doubts, ErrorModel, PixelDoubts, RiskSpec

_KEPT_PIXELS = 20_000
"""The most of one frame."""
_PRIOR_PRECISION = 100.0
"""It holds the slope near 1, and the offset of a class with few pixels near 0."""
_SHARED_OFFSET_PRECISION = 1.0
"""One offset for all classes is left nearly free, so that the mean expected error is the mean true error."""
_LEAST_SLOPE = 0.3
"""Easy footage, whose few errors have little to do with doubt, must not teach the estimate to ignore doubt."""
_NEWTON_STEPS = 100


class Area(NamedTuple):
    """This is what is kept of one frame, or of the part of it that is called drivable."""

    doubts: Doubts
    labelled: NDArray[np.float32]
    """For each of those pixels, the share of it that the labels, which may be finer, put in this area."""
    wrong: NDArray[np.float32]
    """Likewise, the share that is wrong."""
    error: float
    """The true one, at the size of the labels."""


@dataclass(frozen=True)
class Observation:
    frame: Area
    drivable: Area

    @classmethod
    def of(
        cls,
        probabilities: NDArray[np.float32],
        labels: NDArray[np.uint8],
        drivable: Sequence[bool],
        *,
        merged: Sequence[int] = (),
        ignore: IgnoreMask | None = None,
    ) -> "Observation | None":
        """`probabilities` is `classes x h x w`, and `labels` has any size. With no labelled pixel, there is none."""
        ignore, coarse = ignore or IgnoreMask(), merged_probabilities(probabilities, merged)
        chosen = np.concatenate([Judged.of(coarse, labels, rows).chosen for rows in bands(labels.shape)])
        if not (counted := (labels != VOID) & ignore.counted_at(labels.shape)).any():
            return None
        of_labels = mistakes(chosen, labels, counted, drivable, merged)
        kept = ignore.counted(probabilities.shape[1:]).copy()
        kept.flat[np.random.default_rng(0).permutation(np.flatnonzero(kept))[_KEPT_PIXELS:]] = False
        called, of_frame, of_drivable = PixelDoubts.of(probabilities, drivable).areas(kept, drivable)

        def area(doubts: Doubts, found: Mistakes, pixels: NDArray[np.bool_]) -> Area:
            size = probabilities.shape[:0:-1]
            shares = [cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) for mask in found]
            labelled, wrong = (np.asarray(each, np.float32)[pixels] for each in shares)
            return Area(doubts, labelled, wrong, found.share)

        return cls(area(of_frame, of_labels[0], kept), area(of_drivable, of_labels[1], called))


@dataclass(frozen=True)
class Split:
    """Blocks of time take turns: one is fitted to, and the next sets the bound."""

    blocks: NDArray[np.int64]
    """The block of each frame."""
    confidence: float
    warnings: list[str]

    @classmethod
    def of(cls, drives: Sequence[Sequence[float]], *, block_seconds: float, confidence: float) -> "Split":
        """`drives` holds the seconds of the labelled frames."""
        wanted = 2 * blocks_needed(confidence)
        blocks, seconds = time_blocks(drives, block_seconds, wanted=wanted)
        start = f"A {100 * confidence:g}% error bound needs labelled frames from {wanted} blocks of {block_seconds:g} s"
        warnings = []
        if blocks.max() + 1 < wanted:
            warnings.append(f"{start}, and there are only {blocks.max() + 1}. The bound is therefore 1.")
        elif seconds < block_seconds:
            warnings.append(
                f"{start}, so they were cut into blocks of {seconds:.2g} s. If frames so close are alike, the bound "
                "will be too tight on other drives. For a folder of unrelated stills, set its rate to 0.1."
            )
        return cls(blocks, confidence, warnings)

    @property
    def is_fitted(self) -> NDArray[np.bool_]:
        return np.asarray(self.blocks % 2 == 0)


def fit_risk(
    observations: Sequence[Observation | None], split: Split, *, false_alarm_rate: float, classes: int = 1
) -> RiskSpec:
    """With a number of `classes`, each gets its own offset. That learns another site's roads and way of labelling."""
    usable = np.array([observation is not None for observation in observations])
    found, blocks, is_fitted = [each for each in observations if each], split.blocks[usable], split.is_fitted[usable]

    def fit(areas: list[Area], offsets: int) -> tuple[ErrorModel, NDArray[np.float64]]:
        model = _fit_chances([area for area, fitted in zip(areas, is_fitted, strict=True) if fitted], offsets)
        expected = np.array([model.expected_error(area.doubts) for area in areas])
        ratios = (np.array([area.error for area in areas]) + ERROR_FLOOR) / (expected + ERROR_FLOOR)
        bound = block_quantile(ratios[~is_fitted], blocks[~is_fitted], split.confidence)
        return model.model_copy(update={"bound": None if math.isinf(bound) else bound}), expected

    frame, expected = fit([each.frame for each in found], classes)
    drivable, _ = fit([each.drivable for each in found], 1)
    limit = min(block_quantile(expected, blocks, 1 - false_alarm_rate), float(expected.max()))
    return RiskSpec(confidence=split.confidence, frame=frame, drivable=drivable, limit=limit)


def _fit_chances(areas: Sequence[Area], offsets: int) -> ErrorModel:
    """This is a logistic regression of whether a pixel is wrong, by Newton's method."""
    if not areas:
        return ErrorModel()
    columns = zip(*((area.doubts.log_odds, area.doubts.classes, area.labelled, area.wrong) for area in areas), strict=True)
    log_odds, classes, labelled, wrong = map(np.concatenate, columns)
    # Pixels of one class with nearly the same doubt are counted together.
    cells = np.rint(20 * log_odds).astype(np.int64) * offsets + np.minimum(classes, offsets - 1)
    distinct, cell = np.unique(cells, return_inverse=True)
    inputs = np.column_stack([distinct // offsets / 20, np.eye(offsets)[distinct % offsets]])
    counts, errors = (np.bincount(cell, shares, len(distinct)) for shares in (labelled, wrong))
    prior = np.eye(1 + offsets)[0]
    precision = np.diag([_PRIOR_PRECISION] + [_PRIOR_PRECISION if offsets > 1 else _SHARED_OFFSET_PRECISION] * offsets)
    weights = prior.copy()

    def descend(free: slice) -> None:
        for _ in range(_NEWTON_STEPS):
            chances = 0.5 + 0.5 * np.tanh(0.5 * inputs @ weights)
            gradient = inputs.T @ (counts * chances - errors) + precision @ (weights - prior)
            curvature = (inputs.T * counts * chances * (1 - chances)) @ inputs + precision
            step = np.linalg.solve(curvature[free, free], gradient[free])
            # A full step can overshoot without end.
            weights[free] -= step / max(1.0, np.abs(inputs[:, free] @ step).max(initial=0))

    descend(slice(None))
    if weights[0] < _LEAST_SLOPE:
        weights[0] = _LEAST_SLOPE
        descend(slice(1, None))
    return ErrorModel(slope=float(weights[0]), offsets=weights[1:].tolist())
