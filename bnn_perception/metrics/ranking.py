"""How well a measure ranks positives first. Histograms are binned by the measure, and begin with the columns
negatives and positives. Values that share a bin count as tied."""

import numpy as np

from bnn_perception.metrics.histogram import Curves, Floats, Histogram, Scores, curve

REVIEWED = 0.1
"""Precision and recall of errors are those of flagging this share of the cases, the most uncertain first."""
_CURVE_POINTS = 80


def detection(histogram: Histogram) -> Scores:
    """AUROC, average precision, and the false-positive rate at 95% recall."""
    false, true = _flagged(histogram)
    if not false[-1] or not true[-1]:
        return {}
    return {
        "auroc": area(false / false[-1], true / true[-1]),
        "ap": float(np.diff(true) @ (true[1:] / (true + false)[1:]) / true[-1]),
        "fpr95": float(false[np.argmax(100 * true >= 95 * true[-1])] / false[-1]),
    }


def error_detection(histogram: Histogram) -> Scores:
    if not (scores := detection(histogram)):
        return {}
    false, true = _flagged(histogram)
    budget = REVIEWED * (false[-1] + true[-1])
    found = np.interp(budget, false + true, true)
    return scores | {"precision": float(found / budget), "recall": float(found / true[-1])}


def detection_curves(histogram: Histogram) -> Curves:
    false, true = _flagged(histogram)
    if not false[-1] or not true[-1]:
        return {}
    progress = false / false[-1] + true / true[-1]
    shown = np.unique(np.searchsorted(progress, np.linspace(0, 2, _CURVE_POINTS)))
    false, true = false[shown], true[shown]
    return {
        "roc": curve(false / false[-1], true / true[-1]),
        "precision_recall": curve(true[1:] / true[-1], true[1:] / (true + false)[1:]),
    }


def area(x: Floats, y: Floats) -> float:
    """Integrate by the trapezoid rule, whose name differs between NumPy 1 and 2."""
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)


def _flagged(histogram: Histogram) -> tuple[Floats, Floats]:
    """Negatives and positives at or above each threshold, from none to all."""
    counts = histogram.sums[::-1, :2]
    false, true = np.concatenate([[[0, 0]], counts[counts.any(axis=1)]]).cumsum(axis=0).T
    return false, true
