"""Fitting the expected error and its bound to labelled frames that the head has not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, bands
from bnn_perception.metrics.segmentation import (
    Mistakes,
    ScoredPixels,
    merged_probabilities,
    mistakes,
    published_labels,
    shows_drivable,
)
from bnn_perception.ood.masks import IgnoreMask, nearest
from bnn_perception.ood.risk import ERROR_FLOOR, Doubts, ErrorModel, RiskSpec, pixel_doubts
from bnn_perception.training.blocks import Split, block_quantile, blocks_needed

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
    drivable: Area | None
    """There is none if the labels do not tell drivable classes from others."""

    @classmethod
    def of(
        cls,
        probabilities: NDArray[np.float32],
        labels: NDArray[np.uint8],
        drivable: Sequence[bool],
        *,
        merged: Sequence[int] = (),
        ignore: IgnoreMask | None = None,
        mask: NDArray[np.uint8] | None = None,
    ) -> "Observation | None":
        """`probabilities` is `classes x h x w`, and `labels` has any size. With no labelled pixel, there is none.

        `mask` is the published one, of any size, if that is not the top class of the probabilities.
        """
        ignore, coarse = ignore or IgnoreMask(), merged_probabilities(probabilities, merged)
        if mask is None:
            chosen = np.concatenate([ScoredPixels.of(coarse, labels, rows).chosen for rows in bands(labels.shape)])
        else:
            chosen = published_labels(mask, labels.shape, merged)
        if not (counted := (labels != VOID) & ignore.counted_at(labels.shape)).any():
            return None
        of_labels = mistakes(chosen, labels, counted, drivable, merged)
        of_frame, of_drivable = doubts_of(probabilities, drivable, ignore, mask)
        kept = of_frame.counted[0].numpy() > 0
        kept.flat[np.random.default_rng(0).permutation(np.flatnonzero(kept))[_KEPT_PIXELS:]] = False

        def area(doubts: Doubts, found: Mistakes) -> Area:
            pixels, size = kept & (doubts.counted[0].numpy() > 0), probabilities.shape[:0:-1]
            shares = [cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) for mask in found]
            labelled, wrong = (np.asarray(each, np.float32)[pixels] for each in shares)
            return Area(Doubts(*(each[:, torch.from_numpy(pixels)] for each in doubts)), labelled, wrong, found.share)

        on_road = area(of_drivable, of_labels[1]) if shows_drivable(drivable, merged) else None
        return cls(area(of_frame, of_labels[0]), on_road)


def doubts_of(
    probabilities: NDArray[np.float32],
    drivable: Sequence[bool],
    ignore: IgnoreMask,
    mask: NDArray[np.uint8] | None = None,
) -> tuple[Doubts, Doubts]:
    """Give the `pixel_doubts` of one frame's `classes x h x w` probabilities, about a `mask` of any size."""
    size = probabilities.shape[1:]
    labels = None if mask is None else torch.from_numpy(nearest(mask, size))[None]
    return pixel_doubts(
        torch.from_numpy(probabilities)[None], drivable, ignore.weights(size, torch.device("cpu")), labels
    )


def fit_risk(observations: Sequence[Observation | None], split: Split, *, classes: int = 1) -> RiskSpec:
    """With a number of `classes`, each gets its own offset. That learns another site's roads and way of labelling."""
    usable = np.array([observation is not None for observation in observations])
    found, blocks, is_fitted = [each for each in observations if each], split.blocks[usable], split.is_fitted[usable]

    def fit(areas: list[Area], offsets: int) -> ErrorModel:
        model = _fit_chances([area for area, fitted in zip(areas, is_fitted, strict=True) if fitted], offsets)
        expected = np.array([float(model.expected_error(area.doubts)) for area in areas])
        ratios = (np.array([area.error for area in areas]) + ERROR_FLOOR) / (expected + ERROR_FLOOR)
        bound = block_quantile(ratios[~is_fitted], blocks[~is_fitted], split.confidence)
        return model.model_copy(update={"bound": None if math.isinf(bound) else bound})

    frame, on_road = fit([each.frame for each in found], classes), [each.drivable for each in found if each.drivable]
    drivable = fit(on_road, 1) if len(on_road) == len(found) else ErrorModel()
    return RiskSpec(confidence=split.confidence, frame=frame, drivable=drivable)


def fit_limit(
    risk: RiskSpec, expected: Sequence[float], blocks: NDArray[np.int64], rate: float, *, least: float = 0.0
) -> RiskSpec:
    """Set the limit that this `rate` of familiar frames passes, from the `expected` errors of some. It needs no labels.

    With too few blocks of time for the rate, the highest error is given a margin, which grows to twice that error.
    """
    limit = block_quantile(expected, blocks, 1 - rate) + ERROR_FLOOR
    if math.isinf(limit):
        margin = 2 - len(np.unique(blocks)) / blocks_needed(1 - rate)
        limit = max(margin * max(expected), max(expected) + ERROR_FLOOR)
    return risk.model_copy(update={"limit": min(max(limit, least), risk.harmful_error)})


def harmful_on_familiar(risk: RiskSpec, expected: Sequence[float], rate: float) -> list[str]:
    """Give a warning if the harmful error, which caps the limit, flags more of the familiar frames than the rate."""
    if (share := float(np.mean(np.array(expected) > risk.harmful_error))) <= rate:
        return []
    return [
        f"On {share:.0%} of the familiar frames, more than {100 * risk.harmful_error:g}% of the pixels are expected to "
        "be wrong, so the alarm will rise on such footage. Improve the model or, if that much is acceptable, state a "
        "higher harmful error."
    ]


def _fit_chances(areas: Sequence[Area], offsets: int) -> ErrorModel:
    """This is a logistic regression of whether a pixel is wrong, by Newton's method."""
    if not areas:
        return ErrorModel()
    columns = zip(
        *(
            (area.doubts.log_odds[0].numpy(), area.doubts.classes[0].numpy(), area.labelled, area.wrong)
            for area in areas
        ),
        strict=True,
    )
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
