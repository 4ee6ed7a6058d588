"""Scores of class probabilities against labels, of each measure as a detector of wrong pixels, and of expected error.

AUSE is from Ilg et al., Uncertainty Estimates and Multi-Hypotheses Networks for Optical Flow (2018), on the Brier
error; PAvPU from Mukhoti and Gal, Evaluating Bayesian Deep Learning Methods for Semantic Segmentation (2018).
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, bands, resized
from bnn_perception.inference.prediction import Map
from bnn_perception.metrics import ranking
from bnn_perception.metrics.histogram import (
    PIXEL_STEPS,
    Accumulator,
    Curves,
    Floats,
    Histogram,
    Scores,
    curve,
    merged,
    named,
    quantise,
    under,
)
from bnn_perception.ood.risk import HARM_CASES

Mask = NDArray[np.bool_]
ALL_ROWS = slice(None)
CONFIDENT = 0.9
PATCH = 4
PATCH_ACCURACY = 0.5
"""A patch is accurate if more than this share of its labelled pixels is right."""
_BINS = 10
_RISK_BINS = 40
_DROPPED = np.arange(100) / 100
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class ScoredPixels:
    """This is one prediction against its labels.

    Every array holds some rows of the labels, at their size, and means nothing where they are void.
    """

    truth: NDArray[np.uint8]
    chosen: NDArray[np.uint8]
    """The published labels. Accuracy, IoU and the wrong pixels are theirs."""
    likeliest: NDArray[np.uint8]
    """The top class of the probabilities, which `confidence` is about. An adopted network's mask can differ from it."""
    confidence: Map
    likelihood: Map
    brier: Map
    shape: tuple[int, ...]
    """That of all the labels."""
    rows: slice

    @classmethod
    def of(
        cls,
        probabilities: NDArray[np.float32],
        labels: NDArray[np.uint8],
        rows: slice = ALL_ROWS,
        mask: NDArray[np.uint8] | None = None,
    ) -> "ScoredPixels":
        """`probabilities` is `classes x h x w`, at any size. One class at a time is enlarged.

        `mask` is from `published_labels`. Without one, the likeliest class is chosen.
        """
        truth = labels[rows]
        likeliest = np.zeros_like(truth)
        confidence, likelihood, brier = np.zeros((3, *truth.shape), np.float32)
        for index, coarse in enumerate(probabilities):
            share, here = to_size(coarse, labels.shape, rows), truth == index
            np.copyto(likeliest, np.uint8(index), where=share > confidence)
            np.maximum(confidence, share, out=confidence)
            np.copyto(likelihood, share, where=here)
            brier += (share - here) ** 2
        chosen = likeliest if mask is None else mask[rows]
        return cls(truth, chosen, likeliest, confidence, likelihood, brier, labels.shape, rows)

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.truth != VOID

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return self.known & (self.chosen != self.truth)


def merged_probabilities(probabilities: NDArray[np.float32], merged: Sequence[int]) -> NDArray[np.float32]:
    """Add each class's probability to that of its label, where the labels cannot tell some classes apart."""
    if len(set(merged)) == len(merged):
        return probabilities
    summed = np.zeros_like(probabilities)
    for index, label in enumerate(merged):
        summed[label] += probabilities[index]
    return summed


def published_labels(mask: NDArray[np.uint8], shape: tuple[int, ...], merged: Sequence[int]) -> NDArray[np.uint8]:
    """Give a published mask at the labels' `shape`, with the label of each class where some classes share one."""
    labels = resized(mask, shape)
    return np.array(merged, np.uint8)[labels] if len(merged) else labels


def to_size(values: Map, shape: tuple[int, ...], rows: slice = ALL_ROWS) -> Map:
    """Give these rows of the map, once it is interpolated to `shape`."""
    if len(wanted := np.arange(shape[0])[rows]) == shape[0]:
        return np.asarray(cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR), np.float32)
    wide = to_size(values, (len(values), shape[1]))
    places = ((wanted + 0.5) * len(values) / shape[0] - 0.5).clip(0, len(values) - 1)
    above, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
    return np.asarray(wide[above] * (1 - share) + wide[np.minimum(above + 1, len(values) - 1)] * share, np.float32)


class ScoredFrame(NamedTuple):
    """This is what is kept of a whole frame, whose labels may be too large to judge at once."""

    accumulator: Accumulator
    chosen: NDArray[np.uint8]
    is_sure: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        probabilities: NDArray[np.float32],
        labels: NDArray[np.uint8],
        measures: Mapping[str, Map],
        mask: NDArray[np.uint8] | None = None,
    ) -> "ScoredFrame":
        accumulator: Accumulator = {}
        chosen, is_sure = np.empty_like(labels), np.empty(labels.shape, bool)
        for rows in bands(labels.shape):
            scored = ScoredPixels.of(probabilities, labels, rows, mask)
            accumulator = merged([accumulator, accumulate_pixels(scored, measures)])
            chosen[rows] = scored.chosen
            is_sure[rows] = (scored.confidence >= CONFIDENT) & (scored.likeliest == scored.chosen)
        return cls(accumulator, chosen, is_sure)


def accumulate_pixels(scored: ScoredPixels, measures: Mapping[str, Map]) -> Accumulator:
    """`measures` are maps of any size, higher where the prediction is less sure."""
    known, wrong_map = scored.known, scored.wrong
    if not known.any():
        return {}
    wrong, confidence, brier = wrong_map[known], scored.confidence[known], scored.brier[known]
    everyone, right = np.ones(len(wrong)), ~wrong
    log_probability = np.log(np.maximum(scored.likelihood[known], _LEAST_PROBABILITY), dtype=float).sum()
    levels = np.minimum(confidence * _BINS, _BINS - 1).astype(np.int64)
    accumulator = {
        "confusion": Histogram.of(scored.truth[known].astype(np.int64) << 8 | scored.chosen[known], everyone),
        "reliability": Histogram.of(levels, everyone, (scored.likeliest == scored.truth)[known], confidence),
        "likelihood": Histogram.single(len(wrong), log_probability),
        "oracle": Histogram.of(quantise(brier, PIXEL_STEPS), right, wrong, brier),
    }
    labelled = _patch_sums(known)
    used = labelled > 0
    accurate = (labelled - _patch_sums(wrong_map) > PATCH_ACCURACY * labelled)[used]
    for name, coarse in measures.items():
        values = to_size(coarse, scored.shape, scored.rows)
        means = _patch_sums(values * known)[used] / labelled[used]
        accumulator[f"errors.{name}"] = Histogram.of(quantise(values[known], PIXEL_STEPS), right, wrong, brier)
        accumulator[f"patches.{name}"] = Histogram.of(quantise(means, PIXEL_STEPS), accurate, ~accurate, means)
    return accumulator


def pixel_scores(accumulator: Accumulator, classes: Sequence[str]) -> Scores:
    """mIoU is over the classes that occur in the labels or the predictions."""
    if not accumulator:
        return {}
    confusion = np.zeros((len(classes), len(classes)))
    confusion[np.divmod(accumulator["confusion"].bins, 256)] = accumulator["confusion"].sums[:, 0]
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal()
    iou = {index: float(confusion[index, index] / union[index]) for index in np.flatnonzero(union).tolist()}
    pixels, log_probability = accumulator["likelihood"].totals()
    _, right, confidence = accumulator["reliability"].sums.T
    scores = {
        "miou": sum(iou.values()) / len(iou),
        "accuracy": float(confusion.trace() / pixels),
        "log_probability": log_probability / pixels,
        "brier": accumulator["oracle"].totals()[2] / pixels,
        "ece": float(np.abs(right - confidence).sum() / pixels),
    }
    scores |= {f"iou.{classes[index]}": value for index, value in iou.items()}
    oracle = _sparsification(accumulator["oracle"])
    for name, histogram in under("errors", accumulator).items():
        ause = ranking.area(_DROPPED, _sparsification(histogram) - oracle)
        of_measure = {"ause": ause} | _pavpu(accumulator[f"patches.{name}"]) | ranking.error_detection(histogram)
        scores |= named(f"errors.{name}", of_measure)
    return scores


def pixel_curves(accumulator: Accumulator) -> Curves:
    if not accumulator:
        return {}
    pixels, right, confidence = accumulator["reliability"].sums.T
    curves = {"reliability": curve(confidence / pixels, right / pixels)}
    curves["errors.oracle.sparsification"] = curve(_DROPPED, _sparsification(accumulator["oracle"]))
    for name, histogram in under("errors", accumulator).items():
        of_measure = {"sparsification": curve(_DROPPED, _sparsification(histogram))} | ranking.detection_curves(
            histogram
        )
        curves |= named(f"errors.{name}", of_measure)
    return curves


def _sparsification(histogram: Histogram) -> Floats:
    """Return the mean error that remains as the top bins are dropped, over the full error. Ties go evenly."""
    right, wrong, error = np.concatenate([[[0, 0, 0]], histogram.sums]).cumsum(axis=0).T
    if not error[-1]:
        return np.zeros_like(_DROPPED)
    kept = 1 - _DROPPED
    return np.interp(kept, (right + wrong) / (right + wrong)[-1], error / error[-1]) / kept


def _pavpu(patches: Histogram) -> Scores:
    """A patch is uncertain if its mean measure is above the mean of all the patches."""
    accurate, inaccurate, measure = patches.sums.T
    counts = accurate + inaccurate
    threshold = measure.sum() / counts.sum()
    uncertain = measure > threshold * counts
    agreeing = accurate[~uncertain].sum() + inaccurate[uncertain].sum()
    return {"pavpu": float(agreeing / counts.sum()), "pavpu_threshold": float(threshold)}


def _patch_sums(values: NDArray[Any]) -> Floats:
    """Patches at the bottom and right edges may be smaller."""
    rows, columns = (np.arange(0, side, PATCH) for side in values.shape)
    return np.add.reduceat(np.add.reduceat(values, rows, axis=0, dtype=float), columns, axis=1)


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


def accumulate_risk(expected: float, bound: float, true: float) -> Accumulator:
    """All three are shares of pixels. A bound of 1 claims nothing, so it neither holds nor fails."""
    sums = 1, expected, true, expected**2, true**2, expected * true, abs(expected - true), bound
    claim = bound < 1, true <= bound < 1
    return {"sums": Histogram.single(*sums, *claim, at=int(_RISK_BINS * math.sqrt(expected)))}


def risk_scores(accumulator: Accumulator) -> Scores:
    if not accumulator:
        return {}
    frames, *sums = accumulator["sums"].totals()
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


def risk_curves(accumulator: Accumulator) -> Curves:
    """Give the mean true error of the frames at each level of expected error."""
    if not accumulator:
        return {}
    frames, expected, true = accumulator["sums"].sums.T[:3]
    return {"reliability": curve(expected / frames, true / frames)}


def accumulate_harm(*, strange: bool, wrong: bool, flagged: bool) -> Accumulator:
    """`strange` is the flag of novelty, and `flagged` that of expected error."""
    return {HARM_CASES[strange, wrong]: Histogram.single(1, flagged)}


def harm_scores(accumulator: Accumulator) -> Scores:
    """Give each case's share of the frames, and the share of its own frames that expected error flags."""
    totals = {case: histogram.totals() for case, histogram in accumulator.items()}
    if not (everything := sum(frames for frames, _ in totals.values())):
        return {}
    scores = {f"{case}.share": totals.get(case, [0])[0] / everything for case in HARM_CASES.values()}
    return scores | {f"{case}.flagged": flagged / frames for case, (frames, flagged) in totals.items() if frames}
