"""One prediction against its truth: the accumulators of every family that applies, and how badly it went."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID
from bnn_perception.datasets.truth import Truth
from bnn_perception.evaluation.metrics.histogram import Accumulator, Histogram
from bnn_perception.evaluation.metrics.ood import accumulate_anomalies, accumulate_frame
from bnn_perception.evaluation.metrics.segmentation import (
    ScoredFrame,
    accumulate_harm,
    accumulate_risk,
    merged_probabilities,
    mistakes,
    published_labels,
    shows_drivable,
)
from bnn_perception.evaluation.metrics.steering import LEAST_VARIANCE, accumulate_angle
from bnn_perception.inference.prediction import Map, Prediction, Risk
from bnn_perception.ood.detector import IgnoreMask
from bnn_perception.uncertainty.regression import Z_90


@dataclass(frozen=True)
class Judgement:
    accumulators: dict[str, Accumulator]
    """By family."""
    pixels: tuple[NDArray[np.bool_], NDArray[np.bool_]] | None
    """Which are wrong, and which the model was sure of."""
    faults: dict[str, float]
    """By the gallery's section. Higher is worse."""
    error: float | None
    """The share of wrong pixels among those that are labelled and not ignored."""
    angle: float | None
    """The true one, in radians."""


@dataclass(frozen=True)
class Rules:
    """These are what a judgement needs besides the frame."""

    large_error: float
    """Radians."""
    harmful_error: float
    """The share of wrong pixels above which a frame counts as wrong."""
    drivable: Sequence[bool]
    ignore: IgnoreMask


def judge(prediction: Prediction, truth: Truth, rules: Rules, *, out: bool) -> Judgement:
    """`out` says that the frame is out of distribution."""
    large_error, risk = rules.large_error, prediction.risk
    plain, segmentation, steering = prediction.deterministic, prediction.segmentation, prediction.steering
    assert plain is not None
    maps: dict[str, Map] = {} if prediction.novelty is None else {"novelty": prediction.novelty}
    novelty = {} if prediction.novelty is None else {"novelty": prediction.ood.score}
    means = novelty | (dataclasses.asdict(prediction.means) if prediction.means else {})
    if segmentation and prediction.means:
        maps |= {name: getattr(segmentation, name) for name in dataclasses.asdict(prediction.means)}
    softmax = {}
    if plain.probabilities is not None and plain.doubt is not None:
        softmax["softmax"], means["softmax"] = 1 - plain.probabilities.max(axis=0), plain.doubt
    if steering:
        means["steering_epistemic"] = steering.epistemic_variance
    if risk:
        means["expected_error"] = risk.expected_error

    flagged = {"flagged": prediction.ood.flagged} if novelty else {}
    if risk and not math.isnan(risk.limit):
        flagged["risk_flagged"] = risk.flagged
    accumulators = {
        "mean": {name: Histogram.single(1, v) for name, v in (means | flagged).items()},
        "ood.frame": accumulate_frame(means, out=out),
    }
    faults = {"missed" if out else "strange": -score if out else score for score in novelty.values()}
    if truth.anomalies is not None:
        accumulators["ood.pixel"] = accumulate_anomalies(softmax | maps, truth.anomalies)
    pixels = error = None
    if truth.labels is not None and segmentation and plain.probabilities is not None:
        labels, known = truth.labels, truth.labels != VOID
        one_pass = merged_probabilities(plain.probabilities, truth.merged)
        accumulators["segmentation.deterministic"] = ScoredFrame.of(one_pass, labels, softmax).accumulator
        judged = ScoredFrame.of(
            merged_probabilities(segmentation.probabilities, truth.merged),
            labels,
            maps | {"error_probability": segmentation.error_probability},
            published_labels(segmentation.labels, labels.shape, truth.merged),
        )
        accumulators["segmentation"], pixels = judged.accumulator, (known & (judged.chosen != labels), judged.is_sure)
        if labelled := np.count_nonzero(known):
            faults["wrong_pixels"] = np.count_nonzero(pixels[0]) / labelled
            if sure := np.count_nonzero(pixels[0] & judged.is_sure):
                faults["confident_pixels"] = sure / labelled
        counted = known & rules.ignore.counted_at(known.shape)
        if risk and counted.any():
            found = mistakes(judged.chosen, labels, counted, rules.drivable, truth.merged)
            error, drivable_error = (each.share for each in found)
            accumulators |= _risk_accumulators(risk, error, drivable_error)
            if not shows_drivable(rules.drivable, truth.merged):
                accumulators.pop("risk.drivable", None)
            if novelty:
                strange, wrong = prediction.ood.flagged, error > rules.harmful_error
                accumulators["harm"] = accumulate_harm(strange=strange, wrong=wrong, flagged=risk.flagged)
                if strange != wrong:
                    faults |= {"strange_but_right": -error} if strange else {"familiar_but_wrong": error}
    if truth.steering is not None and steering and plain.steering:
        variances = {"aleatoric": steering.aleatoric_variance, "epistemic": steering.epistemic_variance}
        total, noise = sum(variances.values()), {"deterministic": plain.steering.aleatoric_variance}
        measures = variances | {"total": total} | novelty
        accumulators["steering"] = accumulate_angle(steering, truth.steering, measures, large_error=large_error)
        accumulators["steering.deterministic"] = accumulate_angle(
            plain.steering, truth.steering, noise, large_error=large_error
        )
        faults["wrong_angle"] = abs(steering.mean - truth.steering)
        if (deviations := faults["wrong_angle"] / max(total, LEAST_VARIANCE) ** 0.5) > Z_90:
            faults["confident_angle"] = deviations
    return Judgement(
        {family: accumulator for family, accumulator in accumulators.items() if accumulator},
        pixels,
        faults,
        error,
        truth.steering,
    )


def _risk_accumulators(risk: Risk, error: float, drivable_error: float) -> dict[str, Accumulator]:
    accumulators = {"risk": accumulate_risk(risk.expected_error, risk.error_bound, error)}
    if not math.isnan(risk.drivable_expected_error):
        accumulators["risk.drivable"] = accumulate_risk(
            risk.drivable_expected_error, risk.drivable_error_bound, drivable_error
        )
    return accumulators
