"""The report's tables: the scores of each group, with the ways of measuring side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bnn_perception.evaluation.suite.names import FRAME_MEASURES, PIXEL_MEASURES, STEERING_MEASURES
from bnn_perception.ood.risk import HARM_CASES

WORDS = {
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
_DETECTION = {"auroc": "AUROC ↑", "ap": "AP ↑", "fpr95": "FPR95 ↓"}
_ERRORS = {"precision": "Precision ↑", "recall": "Recall ↑", **_DETECTION}


def words(name: str) -> str:
    """Return the plain words for a measure or a group."""
    if ":" in name:
        return name.removeprefix("input:") if name.startswith("input:") else f"tag {name.removeprefix('tag:')}"
    return WORDS.get(name, name.replace("_", " "))


class Part(NamedTuple):
    """This holds the rows of one group. A cell is a score with its interval, or `None`."""

    group: str
    note: str
    rows: dict[str, list[Mapping[str, float | None] | None]]


@dataclass(frozen=True)
class ScoreTable:
    family: str
    """Whose units of resampling apply."""
    rows: Mapping[str, str]
    """Each row's label, and how its scores' names begin."""
    columns: Mapping[str, str]
    """How the names end, and each one's heading."""

    def parts(self, groups: Mapping[str, Any]) -> list[Part]:
        parts = []
        for name, group in groups.items():
            rows = {k: [group["scores"].get(f"{v}.{end}") for end in self.columns] for k, v in self.rows.items()}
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
    steering = {"rmse": "RMSE, rad ↓", "rmse_straight": "RMSE of going straight", **likelihood}
    steering |= {"coverage_90": "Coverage of 90%", "auce": "AUCE ↓", "large_errors": "Large errors ↓"}
    pixel_errors = {"ause": "AUSE ↓", "pavpu": "PAvPU ↑", "pavpu_threshold": "Its threshold", **_ERRORS}
    alarm = {"flagged": "Flagged", "up": "Alarm up", "false_per_hour": "False alarms an hour ↓"}
    alarm |= {"delay": "Delay, s ↓", "missed": "Onsets missed ↓"}
    ious = {"sampled": "segmentation.iou", "one pass": "segmentation.deterministic.iou"}
    risk = {"expected_error": "Expected error", "true_error": "True error", "mae": "Mean absolute error ↓"}
    risk |= {"pearson": "Pearson ↑", "error_bound": "Mean bound ↓", "coverage": "Frames under their bound"}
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
        "classes": ScoreTable("segmentation", ious, {name: name for name in classes}),
        "pixel_errors": ScoreTable("segmentation", _measures("segmentation.errors", PIXEL_MEASURES), pixel_errors),
        "steering": ScoreTable("steering", _ways("steering"), steering),
        "steering_errors": ScoreTable("steering", _measures("steering.errors", STEERING_MEASURES), _ERRORS),
    }
