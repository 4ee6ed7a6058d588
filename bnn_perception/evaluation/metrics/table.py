"""The scores: their names, as limits and `summary.json` spell them, and their words and units."""

import difflib
import math
import re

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
_ACRONYMS = {name: name.upper() for name in ("auroc", "ap", "fpr95", "ause", "auce", "ece", "rmse")}
_ENDINGS = _ACRONYMS | {
    "miou": "mIoU",
    "pavpu": "PAvPU",
    "pavpu_threshold": "threshold of PAvPU",
    "brier": "Brier score",
    "log_probability": "log predictive probability",
    "rmse_straight": "RMSE of going straight",
    "coverage_90": "coverage of the 90% interval",
    "coverage": "share of claimed error bounds that held",
    "bounded": "share of frames with an error bound",
    "mae": "miss of the expected error",
    "pearson": "correlation of expected and true error",
    "flagged": "share of frames flagged",
    "risk_flagged": "share of frames flagged by expected error",
    "by_novelty": "share of frames flagged by novelty",
    "by_expected_error": "share of frames flagged by expected error",
    "up": "share of frames with the alarm up",
    "false_per_hour": "false alarms an hour",
    "delay": "delay of the alarm",
    "missed": "share of onsets missed",
}
_SENTENCES = {
    r"(segmentation|steering)\.errors\.(\w+)\.(\w+)": "{2} of {1} at finding the errors of {0}",
    r"ood\.(frame|pixel)\.(\w+)\.(\w+)": "{2} of {1} at finding strange {0}s",
    r"(segmentation|steering)\.deterministic\.(\w+)": "{1} of {0} in one pass",
    r"(segmentation|steering)\.(\w+)": "{1} of {0}",
    r"alarm\.(in|out)\.(\w+)": "{1} {0}",
    r"mean\.((?:risk_)?flagged)": "{0}",
    r"mean\.(\w+)": "mean {0}",
    r"risk\.drivable\.(\w+)": "{0} in the drivable area",
    r"risk\.(\w+)": "{0}",
    r"harm\.(\w+)\.share": "share of frames that are {0}",
    r"harm\.(\w+)\.flagged": "share flagged of frames that are {0}",
    r"doubled\.(\w+)": "share of frames with doubled error that {0} flags",
    r"unnoticed\.(\w+)": "costly steps of severity at which {0} did not rise",
}
_SHARES = re.compile(
    r"(.*\.iou\..*|.*\.(miou|accuracy|ece|ap|fpr95|precision|recall|pavpu|coverage(_90)?|large_errors|mae|share|up|missed"
    r"|(risk_)?flagged|by_(novelty|expected_error)|(expected|true)_error|error_bound|bounded)"
    r"|segmentation\.errors\.error_probability\.pavpu_threshold|mean\.(softmax|variation_ratio)|shifts\.doubled\..*)"
)
_LOWER_IS_BETTER = re.compile(
    r"alarm\.in\..*|shifts\.unnoticed\..*|.*\.(ece|brier|ause|rmse|auce|large_errors|fpr95|delay|missed|mae|true_error"
    r"|error_bound)|.*(wrong\.share|right\.flagged)"
)
_NEITHER_IS_BETTER = re.compile(
    r"mean\..*|.*(coverage_90|rmse_straight|pavpu_threshold|(risk|drivable)\.expected_error)"
)


def words(name: str) -> str:
    """Return the plain words for a measure or a group."""
    if ":" in name:
        return name.removeprefix("input:") if name.startswith("input:") else f"tag {name.removeprefix('tag:')}"
    return WORDS.get(name, name.replace("_", " "))


def score_words(score: str, group: str = "all") -> str:
    """Return, for example, "AUROC of novelty at finding strange frames (tag night)"."""
    name, where = score.removeprefix("shifts."), "" if group == "all" else f" ({words(group)})"
    if ".iou." in score:
        return f"IoU of {score.partition('.iou.')[2]}{' in one pass' * score.startswith('segmentation.det')}{where}"
    match, sentence = next((match, text) for key, text in _SENTENCES.items() if (match := re.fullmatch(key, name)))
    text = sentence.format(*(_ENDINGS.get(part, words(part)) for part in match.groups()))
    text = text if text.startswith("mIoU") else text[0].upper() + text[1:]
    return f"{text}{', with all shifts' * score.startswith(('shifts.risk', 'shifts.harm'))}{where}"


def unit_of(score: str) -> tuple[float, str]:
    """Return the factor and the unit with which people are shown the score."""
    if _SHARES.fullmatch(score):
        return 100, "%"
    if score.endswith(("rmse", "rmse_straight")):
        return math.degrees(1), "°"
    if score == "mean.steering_epistemic":
        return math.degrees(1) ** 2, " deg²"
    is_nats = re.fullmatch(r"(mean|segmentation\.errors)\.(entropy|mutual_information)(\.pavpu_threshold)?", score)
    return 1, " s" if score.endswith(".delay") else " nat" if is_nats or score.endswith("log_probability") else ""


def shown(score: str, value: float, *, change: bool = False) -> str:
    """Return the value with its unit. A `change` has a sign, and that of a share is in points."""
    factor, unit = unit_of(score)
    value, unit = factor * value, " points" if change and unit == "%" else unit
    digits = ".0f" if abs(value) >= 1000 else ".1f" if abs(value) >= 10 else ".3g"
    return f"{value:{'+' if change else ''}{digits}}{unit}"


def worsening(score: str, change: float) -> float:
    """Return how much worse a change makes the score. It is negative for an improvement."""
    if ".iou." in score:
        return -change
    return (
        abs(change) if _NEITHER_IS_BETTER.fullmatch(score) else change if _LOWER_IS_BETTER.fullmatch(score) else -change
    )
