"""The one table of the scores, by the names that limits and `summary.json` use."""

import difflib
import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from bnn_perception.ood.risk import HARM_CASES


class Need(enum.Enum):
    """What a score cannot be computed without. Each value says that it is lacking."""

    LABELS = "none of its inputs has `labels`"
    ANGLES = "none of its inputs has `steering`"
    ANOMALIES = "none of its inputs has `anomalies`"
    IN = "none of its inputs has `distribution: in`"
    OUT = "none of its inputs has `distribution: out`"
    IN_ANYWHERE = "the suite has no frames in distribution"
    SHIFTS = "none of its inputs has `shifts`"
    ACCURACY_OF_ALL = "shifts are scored on the whole suite, against `labels` or `steering`"
    SEGMENTATION = "the bundle does not segment"
    STEERING = "the bundle does not steer"
    DETECTION = "the bundle does not watch a detector"
    NOVELTY = "the network has no feature layer and no calibration, and so no novelty"
    UNKNOWN_OBJECTS = "the bundle reports no objects"
    BOUND = "the model claims no error bound"
    ALARM = "the model has no alarm"
    BY_NOVELTY = "the alarm does not listen to novelty"
    BY_EXPECTED_ERROR = "the alarm does not listen to expected error"
    BY_MISSED_OBJECTS = "the alarm does not listen to missed objects"


class Unit(NamedTuple):
    """This is how people are shown a score. Steering is stored in radians, and shown in degrees."""

    factor: float
    symbol: str


PLAIN, SHARE, NATS, SECONDS = Unit(1, ""), Unit(100, "%"), Unit(1, " nat"), Unit(1, " s")
ANGLE, SQUARED_ANGLE = Unit(math.degrees(1), "°"), Unit(math.degrees(1) ** 2, " deg²")
HIGHER, LOWER, NEITHER = 1, -1, 0


@dataclass(frozen=True)
class Metric:
    words: str
    unit: Unit
    better: int
    needs: tuple[Need, ...] = ()
    tolerance: float | None = None
    """How much worse than a baseline it may be. With none, it is compared only if the suite gives one."""
    table: str = ""
    row: str = ""
    column: str = ""
    """With `table` and `row`, its place in the report."""
    of_class: str = ""

    def shown(self, value: float, *, change: bool = False) -> str:
        """Return the value with its unit. A `change` has a sign, and that of a share is in points."""
        value, symbol = self.unit.factor * value, " points" if change and self.unit == SHARE else self.unit.symbol
        digits = ".0f" if abs(value) >= 1000 else ".1f" if abs(value) >= 10 else ".3g"
        return f"{value:{'+' if change else ''}{digits}}{symbol}"

    def worsening(self, change: float) -> float:
        """Return how much worse a change makes the score. It is negative for an improvement."""
        return abs(change) if self.better == NEITHER else -self.better * change


def metric(name: str) -> Metric:
    """Look a score up. An unknown one raises `ValueError`."""
    if name in METRICS:
        return METRICS[name]
    for prefix, each in _BY_CLASS.items():
        if name.startswith(prefix) and (label := name.removeprefix(prefix)):
            return replace(each, words=each.words.format(label), row=label, of_class=label)
    meant = difflib.get_close_matches(name, METRICS, n=1, cutoff=0.4)
    raise ValueError(f"there is no score {name!r}" + (f"; the nearest is {meant[0]}" if meant else ""))


def words(name: str) -> str:
    """Return the plain words for a measure or a group."""
    if ":" in name:
        return name.removeprefix("input:") if name.startswith("input:") else f"tag {name.removeprefix('tag:')}"
    return _WORDS.get(name, name.replace("_", " "))


def score_words(score: str, group: str = "all") -> str:
    """Return, for example, "AUROC of novelty at finding strange frames (tag night)"."""
    return metric(score).words + ("" if group == "all" else f" ({words(group)})")


_WORDS = {
    "softmax": "softmax of one pass",
    "deterministic": "noise of one pass",
    "total": "total variance",
    "aleatoric": "aleatoric variance",
    "epistemic": "epistemic variance",
    "steering_epistemic": "steering's epistemic variance",
    "all": "everything",
    "in": "in distribution",
    "out": "out of distribution",
}
FRAME_MEASURES = {
    "softmax": (SHARE, Need.SEGMENTATION),
    "entropy": (NATS, Need.SEGMENTATION),
    "mutual_information": (NATS, Need.SEGMENTATION),
    "variation_ratio": (SHARE, Need.SEGMENTATION),
    "novelty": (PLAIN, Need.NOVELTY),
    "steering_epistemic": (SQUARED_ANGLE, Need.STEERING),
    "expected_error": (SHARE, Need.SEGMENTATION),
}
_PIXEL_MEASURES = ("softmax", "entropy", "mutual_information", "variation_ratio", "novelty")
ALARM_SOURCES = {
    "novelty": Need.BY_NOVELTY,
    "expected_error": Need.BY_EXPECTED_ERROR,
    "missed_objects": Need.BY_MISSED_OBJECTS,
}

_LIKELIHOOD = Metric("Log predictive probability", NATS, HIGHER)
_SEGMENTATION = {
    "miou": Metric("mIoU", SHARE, HIGHER),
    "accuracy": Metric("Accuracy", SHARE, HIGHER),
    "log_probability": _LIKELIHOOD,
    "brier": Metric("Brier score", PLAIN, LOWER),
    "ece": Metric("ECE", SHARE, LOWER),
}
_STEERING = {
    "rmse": Metric("RMSE", ANGLE, LOWER),
    "rmse_straight": Metric("RMSE of going straight", ANGLE, NEITHER),
    "log_probability": _LIKELIHOOD,
    "coverage_90": Metric("Coverage of the 90% interval", SHARE, NEITHER),
    "auce": Metric("AUCE", PLAIN, LOWER),
    "large_errors": Metric("Large errors", SHARE, LOWER),
}
_RANKING = {
    "auroc": Metric("AUROC", PLAIN, HIGHER),
    "ap": Metric("AP", SHARE, HIGHER),
    "fpr95": Metric("FPR95", SHARE, LOWER),
}
_ERRORS = _RANKING | {"precision": Metric("Precision", SHARE, HIGHER), "recall": Metric("Recall", SHARE, HIGHER)}
_RISK = {
    "expected_error": Metric("Expected error", SHARE, NEITHER),
    "true_error": Metric("True error", SHARE, LOWER),
    "mae": Metric("Miss of the expected error", SHARE, LOWER),
    "pearson": Metric("Correlation of expected and true error", PLAIN, HIGHER),
    "error_bound": Metric("Error bound", SHARE, LOWER),
    "bounded": Metric("Share of frames with an error bound", SHARE, HIGHER),
    "coverage": Metric("Share of claimed error bounds that held", SHARE, HIGHER, (Need.BOUND,)),
}
_REPORTS = {
    "reported": Metric("Share reported", SHARE, HIGHER),
    "false_per_frame": Metric("False reports a frame", PLAIN, LOWER),
}
_TOLERANCES = {
    "segmentation.miou": 0.01,
    "segmentation.ece": 0.01,
    "segmentation.log_probability": 0.02,
    "segmentation.errors.entropy.ause": 0.01,
    "segmentation.errors.error_probability.auroc": 0.01,
    "risk.mae": 0.01,
    "steering.rmse": 0.0005,
    "steering.log_probability": 0.1,
    "steering.auce": 0.02,
    "objects.detector.miss_rate": 0.02,
    "objects.missed.reported": 0.05,
    "objects.missed.false_per_frame": 0.05,
    "ood.frame.novelty.auroc": 0.01,
    "ood.frame.mutual_information.auroc": 0.02,
    "ood.frame.steering_epistemic.auroc": 0.02,
    "ood.pixel.novelty.ap": 0.02,
    "ood.pixel.novelty.fpr95": 0.02,
    **{f"alarm.{side}.{flag}": 0.02 for side in ("in", "out") for flag in ("flagged", "by_novelty")},
}
_SEGMENTED, _STEERED = (Need.LABELS, Need.SEGMENTATION), (Need.ANGLES, Need.STEERING)
_SHIFTED = Need.SHIFTS, Need.ACCURACY_OF_ALL
_IOU = Metric("IoU of {}", SHARE, HIGHER, _SEGMENTED, 0.05, table="classes", column="IoU")
_BY_CLASS = {
    "segmentation.iou.": _IOU,
    "segmentation.deterministic.iou.": replace(_IOU, words="IoU of {} in one pass", tolerance=None, column="One pass"),
}
METRICS: dict[str, Metric] = {}


def _row(prefix: str, sentence: str, place: tuple[str, str], scores: Mapping[str, Metric], *needs: Need) -> None:
    """Enter `prefix.NAME` for each score, as one row of a table. Its words fill the sentence, and head its column."""
    for ending, score in scores.items():
        METRICS[f"{prefix}.{ending}"] = replace(
            score,
            words=sentence.format(score.words),
            needs=(*needs, *score.needs),
            tolerance=_TOLERANCES.get(f"{prefix}.{ending}"),
            table=place[0],
            row=place[1],
            column=score.words,
        )


def _enter_accuracy(task: str, scores: Mapping[str, Metric], *needs: Need) -> None:
    _row(task, f"{{}} of {task}", (task, "sampled"), scores, *needs)
    _row(f"{task}.deterministic", f"{{}} of {task} in one pass", (task, "one pass"), scores, *needs)


def _enter_errors(task: str, measure: str, scores: Mapping[str, Metric], *needs: Need) -> None:
    sentence = f"{{}} of {words(measure)} at finding the errors of {task}"
    needs += (Need.NOVELTY,) if measure == "novelty" else ()
    _row(f"{task}.errors.{measure}", sentence, (f"{task}_errors", words(measure)), scores, *needs)


def _enter_segmentation() -> None:
    _enter_accuracy("segmentation", _SEGMENTATION, *_SEGMENTED)
    for measure in ("error_probability", *_PIXEL_MEASURES):
        unit = FRAME_MEASURES[measure][0] if measure in FRAME_MEASURES else SHARE
        patches = {"pavpu": Metric("PAvPU", SHARE, HIGHER)}
        patches["pavpu_threshold"] = Metric("Threshold of PAvPU", unit, NEITHER)
        _enter_errors("segmentation", measure, _ERRORS | {"ause": Metric("AUSE", PLAIN, LOWER)} | patches, *_SEGMENTED)
    for start, end, needs in (("", "", _SEGMENTED), ("shifts.", ", with all shifts", (*_SEGMENTED, *_SHIFTED))):
        _row(f"{start}risk", f"{{}}{end}", ("risk", f"whole frame{end}"), _RISK, *needs)
        _row(f"{start}risk.drivable", f"{{}} in the drivable area{end}", ("risk", f"drivable area{end}"), _RISK, *needs)
        for (_, is_wrong), case in HARM_CASES.items():
            harm = {"share": Metric("Share", SHARE, LOWER if is_wrong else HIGHER)}
            harm["flagged"] = Metric("Share flagged", SHARE, HIGHER if is_wrong else LOWER)
            sentence = f"{{}} of frames that are {words(case)}{end}"
            _row(f"{start}harm.{case}", sentence, ("harm", words(case) + end), harm, *needs, Need.NOVELTY)
    for flag, more in {"novelty": (Need.NOVELTY,), "expected_error": (), "either": ()}.items():
        caught = {flag: Metric("Share of frames with doubled error", SHARE, HIGHER, more)}
        place = "doubled", f"flagged by {words(flag)}"
        _row("shifts.doubled", f"{{}} that {words(flag)} flags", place, caught, *_SEGMENTED, *_SHIFTED)


def _enter_steering() -> None:
    _enter_accuracy("steering", _STEERING, *_STEERED)
    for measure in ("deterministic", "total", "aleatoric", "epistemic", "novelty"):
        _enter_errors("steering", measure, _ERRORS, *_STEERED)


def _enter_objects() -> None:
    needs, misses = (Need.LABELS, Need.DETECTION), {"miss_rate": Metric("Miss rate", SHARE, LOWER)}
    _row("objects.detector", "{} of their detector", ("objects", "their detector"), misses, *needs)
    _row("objects.missed", "{} of missed objects", ("objects", "missed objects"), _REPORTS, *needs)
    empty = {"empty": Metric("Share truly empty", SHARE, HIGHER)}
    _row("objects.doubted", "{} of doubted boxes", ("objects", "doubted boxes"), empty, *needs)
    needs = Need.ANOMALIES, Need.UNKNOWN_OBJECTS
    _row("objects.unknown", "{} of unknown objects", ("unknown", "unknown objects"), _REPORTS, *needs)


def _enter_measures() -> None:
    for measure, (unit, need) in FRAME_MEASURES.items():
        name = words(measure)
        _row("mean", "Mean {}", ("means", "mean"), {measure: Metric(name, unit, NEITHER)}, need)
        sentence = f"{{}} of {name} at finding strange"
        _row(f"ood.frame.{measure}", f"{sentence} frames", ("frames", name), _RANKING, Need.OUT, Need.IN_ANYWHERE, need)
        if measure in _PIXEL_MEASURES:
            _row(f"ood.pixel.{measure}", f"{sentence} pixels", ("pixels", name), _RANKING, Need.ANOMALIES, need)
        steps = {measure: Metric("Costly steps of severity", PLAIN, LOWER)}
        _row("shifts.unnoticed", f"{{}} at which {name} did not rise", ("unnoticed", name), steps, *_SHIFTED, need)


def _enter_alarm() -> None:
    METRICS["mean.flagged"] = Metric("Share of frames flagged", SHARE, NEITHER, (Need.NOVELTY,))
    by_risk = Metric("Share of frames flagged by expected error", SHARE, NEITHER, (Need.SEGMENTATION,))
    METRICS["mean.risk_flagged"] = by_risk
    false = {"false_per_hour": Metric("False alarms an hour", PLAIN, LOWER)}
    onsets = {"delay": Metric("Delay of the alarm", SECONDS, LOWER)}
    onsets["missed"] = Metric("Share of onsets missed", SHARE, LOWER)
    for side, need, better, more in (("in", Need.IN, LOWER, false), ("out", Need.OUT, HIGHER, onsets)):
        flags = {"flagged": Metric("Share of frames flagged", SHARE, better)}
        for source, heard in ALARM_SOURCES.items():
            flags[f"by_{source}"] = Metric(f"Share of frames flagged by {words(source)}", SHARE, better, (heard,))
        flags["up"] = Metric("Share of frames with the alarm up", SHARE, better)
        _row(f"alarm.{side}", f"{{}} {words(side)}", ("alarm", words(side)), flags | more, need, Need.ALARM)


_enter_segmentation()
_enter_steering()
_enter_objects()
_enter_measures()
_enter_alarm()
