"""One prediction against its truth: the tallies of every family that applies, and how badly it went."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bnn_perception.datasets.truth import Truth
from bnn_perception.evaluation.metrics.histogram import Histogram, Tally
from bnn_perception.evaluation.metrics.ood import tally_anomalies, tally_frame
from bnn_perception.evaluation.metrics.segmentation import Judged, tally_pixels
from bnn_perception.evaluation.metrics.steering import LEAST_VARIANCE, tally_angle
from bnn_perception.inference.prediction import Map, Prediction

CONFIDENT = 0.9


@dataclass(frozen=True)
class Judgement:
    tallies: dict[str, Tally]
    """By family."""
    pixels: Judged | None
    faults: dict[str, float]
    """By the gallery's section. Higher is worse."""


def judge(prediction: Prediction, truth: Truth, *, out: bool, large_error: float) -> Judgement:
    """`out` says that the frame is out of distribution."""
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

    flagged = {"flagged": prediction.ood.flagged} if novelty else {}
    tallies = {
        "mean": {name: Histogram.single(1, v) for name, v in (means | flagged).items()},
        "ood.frame": tally_frame(means, out=out),
    }
    faults = {"missed" if out else "strange": -score if out else score for score in novelty.values()}
    if truth.anomalies is not None:
        tallies["ood.pixel"] = tally_anomalies(softmax | maps, truth.anomalies)
    pixels = None
    if truth.labels is not None and segmentation and plain.probabilities is not None:
        pixels = Judged.of(segmentation.probabilities, truth.labels)
        tallies["segmentation"] = tally_pixels(pixels, maps)
        tallies["segmentation.deterministic"] = tally_pixels(Judged.of(plain.probabilities, truth.labels), softmax)
        if known := np.count_nonzero(pixels.known):
            faults["wrong_pixels"] = np.count_nonzero(pixels.wrong) / known
            faults["confident_pixels"] = np.count_nonzero(pixels.wrong & (pixels.confidence >= CONFIDENT)) / known
    if truth.steering is not None and steering and plain.steering:
        variances = {"aleatoric": steering.aleatoric_variance, "epistemic": steering.epistemic_variance}
        total, noise = sum(variances.values()), {"deterministic": plain.steering.aleatoric_variance}
        measures = variances | {"total": total} | novelty
        tallies["steering"] = tally_angle(steering, truth.steering, measures, large_error=large_error)
        tallies["steering.deterministic"] = tally_angle(plain.steering, truth.steering, noise, large_error=large_error)
        faults["wrong_angle"] = abs(steering.mean - truth.steering)
        faults["confident_angle"] = faults["wrong_angle"] / max(total, LEAST_VARIANCE) ** 0.5
    return Judgement({family: tally for family, tally in tallies.items() if tally}, pixels, faults)
