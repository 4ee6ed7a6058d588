"""Scores of the alarm over time: how often it rises for nothing, and how soon it rises when it should."""

from collections.abc import Sequence

from bnn_perception.evaluation.metrics.histogram import Histogram, Scores, Tally, under
from bnn_perception.inference.loop import Result


class Stretch:
    """This follows an unbroken run of frames that are all in, or all out of, distribution."""

    def __init__(self, *, out: bool, was_up: bool, sources: Sequence[str]) -> None:
        """`sources` name what can flag a frame."""
        self._sources = sources
        self._out = out
        self._was_up = was_up
        self._start: float | None = None
        self._noticed = False

    def tally(self, result: Result, *, time: float, period: float) -> Tally:
        """`time` is seconds into the drive, and `period` the seconds that a frame stands for."""
        flagged, rose = result.flagged, result.alarm and not self._was_up
        self._was_up = result.alarm
        tally = {"frames": Histogram.single(1, flagged, result.alarm, period)}
        tally |= {f"by.{source}": Histogram.single(source in result.flagged_by) for source in self._sources}
        if not self._out:
            return tally | {"rises": Histogram.single(rose)}
        if self._start is None:
            self._start = time
        # An alarm that an earlier cause has left up counts only once a frame here is flagged.
        if not self._noticed and result.alarm and flagged:
            self._noticed = True
            tally["onsets"] = Histogram.single(1, 0, time - self._start)
        return tally

    def end(self) -> Tally:
        """Return what is known of the stretch only once its last frame has been seen."""
        return {"onsets": Histogram.single(0, 1, 0)} if self._start is not None and not self._noticed else {}


def alarm_scores(tally: Tally) -> Scores:
    if not tally:
        return {}
    frames, flagged, up, seconds = tally["frames"].totals()
    scores = {"flagged": flagged / frames, "up": up / frames}
    scores |= {f"by_{source}": flags.totals()[0] / frames for source, flags in under("by", tally).items()}
    if "rises" in tally and seconds:
        scores["false_per_hour"] = 3600 * tally["rises"].totals()[0] / seconds
    noticed, missed, delay = tally["onsets"].totals() if "onsets" in tally else (0, 0, 0)
    if noticed + missed:
        scores["missed"] = missed / (noticed + missed)
    if noticed:
        scores["delay"] = delay / noticed
    return scores
