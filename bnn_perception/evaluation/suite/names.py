"""The names of the scores, as limits and `summary.json` spell them."""

import difflib

from bnn_perception.ood.risk import HARM_CASES

PIXEL_MEASURES = ("softmax", "entropy", "mutual_information", "variation_ratio", "novelty")
ERROR_MEASURES = ("error_probability", *PIXEL_MEASURES)
FRAME_MEASURES = (*PIXEL_MEASURES, "steering_epistemic", "expected_error")
STEERING_MEASURES = ("deterministic", "total", "aleatoric", "epistemic", "novelty")

SEGMENTATION = ("miou", "accuracy", "log_probability", "brier", "ece")
STEERING = ("rmse", "rmse_straight", "log_probability", "coverage_90", "auce", "large_errors")
RISK = ("pearson", "mae", "coverage", "bounded", "expected_error", "true_error", "error_bound")
FLAGS = ("flagged", "by_novelty", "by_expected_error", "up")
DETECTION = ("auroc", "ap", "fpr95")
STEERING_ERRORS = (*DETECTION, "precision", "recall")
PIXEL_ERRORS = ("ause", "pavpu", "pavpu_threshold", *STEERING_ERRORS)
_FRAMES = ("", "shifts.")
"""As they were recorded, or at every severity of every shift."""

SCORES = frozenset(
    [f"segmentation.{way}{score}" for way in ("", "deterministic.") for score in SEGMENTATION]
    + [f"segmentation.errors.{measure}.{score}" for measure in ERROR_MEASURES for score in PIXEL_ERRORS]
    + [f"steering.{way}{score}" for way in ("", "deterministic.") for score in STEERING]
    + [f"steering.errors.{measure}.{score}" for measure in STEERING_MEASURES for score in STEERING_ERRORS]
    + [f"ood.frame.{measure}.{score}" for measure in FRAME_MEASURES for score in DETECTION]
    + [f"ood.pixel.{measure}.{score}" for measure in PIXEL_MEASURES for score in DETECTION]
    + [f"alarm.in.{score}" for score in (*FLAGS, "false_per_hour")]
    + [f"alarm.out.{score}" for score in (*FLAGS, "delay", "missed")]
    + [f"mean.{measure}" for measure in (*FRAME_MEASURES, "flagged", "risk_flagged")]
    + [f"{frames}risk.{area}{score}" for frames in _FRAMES for area in ("", "drivable.") for score in RISK]
    + [f"{frames}harm.{case}.{n}" for frames in _FRAMES for case in HARM_CASES.values() for n in ("share", "flagged")]
    + [f"shifts.doubled.{flag}" for flag in ("novelty", "expected_error", "either")]
    + [f"shifts.unnoticed.{measure}" for measure in FRAME_MEASURES]
)


def known_score(name: str) -> str:
    if name in SCORES or name.startswith(("segmentation.iou.", "segmentation.deterministic.iou.")):
        return name
    meant = difflib.get_close_matches(name, SCORES, n=1, cutoff=0.4)
    raise ValueError(f"there is no score {name!r}" + (f"; the nearest is {meant[0]}" if meant else ""))
