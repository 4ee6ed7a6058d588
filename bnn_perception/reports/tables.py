"""The report's tables: the scores of each group, with the ways of measuring side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bnn_perception.evaluation.metrics.table import (
    ERROR_MEASURES,
    FRAME_MEASURES,
    PIXEL_MEASURES,
    STEERING_MEASURES,
    score_words,
    shown,
    words,
)
from bnn_perception.ood.risk import HARM_CASES

_VERDICTS = {
    "missing": ("bad", "Cannot be computed now"),
    "worse": ("bad", "Worse"),
    "unclear": ("weak", "Worse, but perhaps by chance"),
    "better": ("good", "Better"),
    "same": ("muted", "No clear change"),
}
_DETECTION = {"auroc": "AUROC ↑", "ap": "AP ↑", "fpr95": "FPR95 ↓"}
_ERRORS = {"precision": "Precision ↑", "recall": "Recall ↑", **_DETECTION}


class Change(NamedTuple):
    """This is one score of the comparison with a baseline, as text."""

    key: str
    name: str
    old: str
    new: str
    change: str
    interval: str
    style: str
    verdict: str


def comparison_rows(summary: Mapping[str, Any]) -> list[Change]:
    """The worst come first."""
    rows, compared = [], summary["comparison"]["scores"] if summary["comparison"] else []
    for row in sorted(compared, key=lambda row: list(_VERDICTS).index(row["outcome"])):
        score, old, new = row["score"], row["old"], row["new"]
        now = ("", "") if new is None else (shown(score, new), shown(score, new - old, change=True))
        ends = [shown(score, row[end], change=True) for end in ("low", "high") if row[end] is not None]
        key, name = f"change {score} of {row['group']}", score_words(score, row["group"])
        interval = " to ".join(ends).replace(" points to", " to")
        rows.append(Change(key, name, shown(score, old), *now, interval, *_VERDICTS[row["outcome"]]))
    return rows


class Cell(NamedTuple):
    value: str
    interval: str

    @classmethod
    def of(cls, score: str, scores: Mapping[str, Any]) -> "Cell | None":
        if not (found := scores.get(score)):
            return None
        ends = [shown(score, found[end]) for end in ("low", "high") if found[end] is not None]
        return cls(shown(score, found["value"]), " to ".join(ends))


class Part(NamedTuple):
    """This holds the rows of one group."""

    group: str
    note: str
    rows: dict[str, list[Cell | None]]


@dataclass(frozen=True)
class ScoreTable:
    family: str
    """Whose units of resampling apply."""
    rows: Mapping[str, str]
    """Each row's label, and how its scores' names begin."""
    columns: Mapping[str, str]
    """How the names end, and each one's heading."""
    is_transposed: bool = False
    """Whether the columns give the beginnings, and the rows the ends."""

    def parts(self, groups: Mapping[str, Any]) -> list[Part]:
        parts = []
        for name, group in groups.items():
            pattern = "{1}.{0}" if self.is_transposed else "{0}.{1}"
            rows = {
                label: [Cell.of(pattern.format(row, column), group["scores"]) for column in self.columns]
                for label, row in self.rows.items()
            }
            if rows := {label: cells for label, cells in rows.items() if any(cells)}:
                against = f", against {group['ood_against']}" if self.family == "ood.frame" else ""
                parts.append(Part(name, group["resampled"].get(self.family, "") + against, rows))
        # A side that only repeats rows of everything is left out.
        first = next((part.rows for part in parts if part.group == "all"), {})
        return [part for part in parts if part.group not in ("in", "out") or not part.rows.items() <= first.items()]


def _measures(prefix: str, names: Iterable[str]) -> dict[str, str]:
    return {words(name): f"{prefix}.{name}" for name in names}


def _ways(task: str) -> dict[str, str]:
    return {"sampled": task, "one pass": f"{task}.deterministic"}


def _with_shifts(rows: Mapping[str, str]) -> dict[str, str]:
    return {**rows, **{f"{label}, with all shifts": f"shifts.{name}" for label, name in rows.items()}}


def tables(classes: Iterable[str]) -> dict[str, ScoreTable]:
    likelihood = {"log_probability": "Log predictive probability ↑"}
    segmentation = {"miou": "mIoU ↑", "accuracy": "Accuracy ↑", **likelihood, "brier": "Brier ↓", "ece": "ECE ↓"}
    steering = {"rmse": "RMSE ↓", "rmse_straight": "RMSE of going straight", **likelihood}
    steering |= {"coverage_90": "Coverage of 90%", "auce": "AUCE ↓", "large_errors": "Large errors ↓"}
    pixel_errors = {"ause": "AUSE ↓", "pavpu": "PAvPU ↑", "pavpu_threshold": "Its threshold", **_ERRORS}
    alarm = {"flagged": "Flagged", "by_novelty": "By novelty", "by_expected_error": "By expected error"}
    alarm |= {"up": "Alarm up", "false_per_hour": "False alarms an hour ↓"}
    alarm |= {"delay": "Delay ↓", "missed": "Onsets missed ↓"}
    ious = {"segmentation.iou": "IoU ↑", "segmentation.deterministic.iou": "In one pass ↑"}
    risk = {"expected_error": "Expected error", "true_error": "True error", "mae": "Mean absolute error ↓"}
    risk |= {"pearson": "Pearson ↑", "error_bound": "Mean bound ↓"}
    risk |= {"bounded": "Frames with a bound", "coverage": "Of those, under it"}
    areas, cases = {"whole frame": "risk", "drivable area": "risk.drivable"}, _measures("harm", HARM_CASES.values())
    harm = {"share": "Share of frames", "flagged": "Of those, flagged by expected error"}
    return {
        "risk": ScoreTable("risk", _with_shifts(areas), risk),
        "harm": ScoreTable("harm", _with_shifts(cases), harm),
        "frames": ScoreTable("ood.frame", _measures("ood.frame", FRAME_MEASURES), _DETECTION),
        "alarm": ScoreTable("", _measures("alarm", ("in", "out")), alarm),
        "means": ScoreTable("mean", {"mean": "mean"}, {name: words(name).capitalize() for name in FRAME_MEASURES}),
        "pixels": ScoreTable("ood.pixel", _measures("ood.pixel", PIXEL_MEASURES), _DETECTION),
        "segmentation": ScoreTable("segmentation", _ways("segmentation"), segmentation),
        "classes": ScoreTable("segmentation", {name: name for name in classes}, ious, is_transposed=True),
        "pixel_errors": ScoreTable("segmentation", _measures("segmentation.errors", ERROR_MEASURES), pixel_errors),
        "steering": ScoreTable("steering", _ways("steering"), steering),
        "steering_errors": ScoreTable("steering", _measures("steering.errors", STEERING_MEASURES), _ERRORS),
    }
