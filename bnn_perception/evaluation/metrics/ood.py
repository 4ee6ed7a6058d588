"""Scores of each measure as a detector of what is out of distribution, by frame and by pixel."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, bands
from bnn_perception.evaluation.metrics import ranking
from bnn_perception.evaluation.metrics.histogram import (
    FRAME_STEPS,
    PIXEL_STEPS,
    Curves,
    Histogram,
    Scores,
    Tally,
    merged,
    named,
    quantise,
)
from bnn_perception.evaluation.metrics.segmentation import to_size
from bnn_perception.inference.prediction import Map


def tally_frame(measures: Mapping[str, float], *, out: bool) -> Tally:
    return {name: Histogram.single(not out, out, at=int(quantise(v, FRAME_STEPS))) for name, v in measures.items()}


def tally_anomalies(measures: Mapping[str, Map], mask: NDArray[np.uint8]) -> Tally:
    """`mask` is 1 on an anomaly, 0 elsewhere and `VOID` where it is not known."""

    def of_band(rows: slice) -> Tally:
        known = mask[rows] != VOID
        anomalous = mask[rows][known] == 1
        levels = {
            name: quantise(to_size(values, mask.shape, rows)[known], PIXEL_STEPS) for name, values in measures.items()
        }
        return {name: Histogram.of(each, ~anomalous, anomalous) for name, each in levels.items()}

    return merged(map(of_band, bands(mask.shape)))


def ood_scores(tally: Tally) -> Scores:
    return {key: value for name in tally for key, value in named(name, ranking.detection(tally[name])).items()}


def ood_curves(tally: Tally) -> Curves:
    return {key: value for name in tally for key, value in named(name, ranking.detection_curves(tally[name])).items()}
