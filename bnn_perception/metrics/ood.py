"""Scores of noticing what is out of distribution: of each measure by frame and by pixel, and of the alarm."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, bands
from bnn_perception.inference.prediction import Map, Result
from bnn_perception.metrics import ranking
from bnn_perception.metrics.histogram import (
    FRAME_STEPS,
    PIXEL_STEPS,
    Accumulator,
    Curves,
    Histogram,
    Scores,
    merged,
    named,
    quantise,
    under,
)
from bnn_perception.metrics.segmentation import to_size


def accumulate_means(measures: Mapping[str, float]) -> Accumulator:
    return {name: Histogram.single(1, value) for name, value in measures.items()}


def mean_scores(accumulator: Accumulator) -> Scores:
    return {name: sums.totals()[1] / sums.totals()[0] for name, sums in accumulator.items()}


def accumulate_frame(measures: Mapping[str, float], *, out: bool) -> Accumulator:
    return {name: Histogram.single(not out, out, at=int(quantise(v, FRAME_STEPS))) for name, v in measures.items()}


def accumulate_anomalies(measures: Mapping[str, Map], mask: NDArray[np.uint8]) -> Accumulator:
    """`mask` is 1 on an anomaly, 0 elsewhere and `VOID` where it is not known."""

    def of_band(rows: slice) -> Accumulator:
        known = mask[rows] != VOID
        anomalous = mask[rows][known] == 1
        levels = {
            name: quantise(to_size(values, mask.shape, rows)[known], PIXEL_STEPS) for name, values in measures.items()
        }
        return {name: Histogram.of(each, ~anomalous, anomalous) for name, each in levels.items()}

    return merged(map(of_band, bands(mask.shape)))


def ood_scores(accumulator: Accumulator) -> Scores:
    return {
        key: value for name in accumulator for key, value in named(name, ranking.detection(accumulator[name])).items()
    }


def ood_curves(accumulator: Accumulator) -> Curves:
    return {
        key: value
        for name in accumulator
        for key, value in named(name, ranking.detection_curves(accumulator[name])).items()
    }


class Stretch:
    """This follows an unbroken run of frames that are all in, or all out of, distribution."""

    def __init__(self, *, out: bool, was_up: bool, sources: Sequence[str], is_first: bool = False) -> None:
        """`sources` name what can flag a frame. `is_first` says that the alarm has seen no frame before."""
        self._is_first = is_first
        self._sources = sources
        self._out = out
        self._was_up = was_up
        self._start: float | None = None
        self._noticed = False

    def accumulate(self, result: Result, *, time: float, period: float) -> Accumulator:
        """`time` is seconds into the drive, and `period` the seconds that a frame stands for."""
        flagged, rose = result.flagged, result.alarm and not self._was_up
        self._was_up = result.alarm
        accumulator = {"frames": Histogram.single(1, flagged, result.alarm, period)}
        accumulator |= {f"by.{source}": Histogram.single(source in result.flagged_by) for source in self._sources}
        if not self._out:
            return accumulator | {"rises": Histogram.single(rose)}
        if self._start is None:
            self._start = time
        # An alarm that an earlier cause has left up counts only once a frame here is flagged.
        if not self._noticed and result.alarm and flagged:
            self._noticed = True
            accumulator["onsets"] = Histogram.single(1, 0, time - self._start, self._is_first)
        self._is_first = False
        return accumulator

    def end(self) -> Accumulator:
        """Return what is known of the stretch only once its last frame has been seen."""
        return {"onsets": Histogram.single(0, 1, 0, 0)} if self._start is not None and not self._noticed else {}


def alarm_scores(accumulator: Accumulator) -> Scores:
    if not accumulator:
        return {}
    frames, flagged, up, seconds = accumulator["frames"].totals()
    scores = {"flagged": flagged / frames, "up": up / frames}
    scores |= {f"by_{source}": flags.totals()[0] / frames for source, flags in under("by", accumulator).items()}
    if "rises" in accumulator and seconds:
        scores["false_per_hour"] = 3600 * accumulator["rises"].totals()[0] / seconds
    noticed, missed, delay, _ = _onsets(accumulator)
    if noticed + missed:
        scores["missed"] = missed / (noticed + missed)
    if noticed:
        scores["delay"] = delay / noticed
    return scores


def alarm_notes(accumulator: Accumulator) -> dict[str, str]:
    noticed, _, _, at_once = _onsets(accumulator)
    note = f"{at_once:.0f} of {noticed:.0f} rose at an input's first frame, which skips the debounce"
    return {"delay": note} if at_once else {}


def _onsets(accumulator: Accumulator) -> list[float]:
    """Give the onsets that were noticed and missed, the sum of the delays, and the alarms at a first frame."""
    return accumulator["onsets"].totals() if "onsets" in accumulator else [0, 0, 0, 0]
