"""Scores of each measure as a detector of what is out of distribution, by frame and by pixel."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID
from bnn_perception.evaluation.metrics import ranking
from bnn_perception.evaluation.metrics.histogram import (
    FRAME_STEPS,
    PIXEL_STEPS,
    Curves,
    Histogram,
    Scores,
    Tally,
    named,
    quantise,
)
from bnn_perception.evaluation.metrics.segmentation import to_size
from bnn_perception.inference.prediction import Map


def tally_frame(measures: Mapping[str, float], *, out: bool) -> Tally:
    return {name: Histogram.single(not out, out, at=int(quantise(v, FRAME_STEPS))) for name, v in measures.items()}


def tally_anomalies(measures: Mapping[str, Map], mask: NDArray[np.uint8]) -> Tally:
    """`mask` is 1 on an anomaly, 0 elsewhere and `VOID` where it is not known."""
    known = mask != VOID
    anomalous = mask[known] == 1
    return {
        name: Histogram.of(quantise(to_size(values, mask.shape)[known], PIXEL_STEPS), ~anomalous, anomalous)
        for name, values in measures.items()
    }


def ood_scores(tally: Tally) -> Scores:
    return {key: value for name in tally for key, value in named(name, ranking.detection(tally[name])).items()}


def ood_curves(tally: Tally) -> Curves:
    return {key: value for name in tally for key, value in named(name, ranking.detection_curves(tally[name])).items()}
