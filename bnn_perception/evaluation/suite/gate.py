"""The CI gate: a suite's limits, and the comparison with an earlier summary."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydantic

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.evaluation.suite.config import Limit, Suite
from bnn_perception.evaluation.suite.groups import value_of
from bnn_perception.schema import explain

_TOLERANCES = {
    "segmentation.miou": 0.01,
    "segmentation.ece": 0.01,
    "segmentation.log_probability": 0.02,
    "segmentation.errors.entropy.ause": 0.01,
    "risk.mae": 0.01,
    "steering.rmse": 0.0005,
    "steering.log_probability": 0.1,
    "steering.auce": 0.02,
    "ood.frame.novelty.auroc": 0.01,
    "ood.frame.mutual_information.auroc": 0.02,
    "ood.frame.steering_epistemic.auroc": 0.02,
    "ood.pixel.novelty.ap": 0.02,
    "ood.pixel.novelty.fpr95": 0.02,
    "alarm.in.flagged": 0.02,
    "alarm.out.flagged": 0.02,
}
_LOWER_IS_BETTER = (
    "ece",
    "brier",
    "ause",
    "rmse",
    "auce",
    "large_errors",
    "fpr95",
    "delay",
    "missed",
    "mae",
    "true_error",
    "error_bound",
    "wrong.share",
    "right.flagged",
)


class Check(NamedTuple):
    passed: bool
    text: str


class _Score(pydantic.BaseModel):
    value: pydantic.FiniteFloat


class _Group(pydantic.BaseModel):
    scores: dict[str, _Score]


class _Suite(pydantic.BaseModel):
    name: str
    sha256: str | None


class Baseline(pydantic.BaseModel):
    """This holds as much of an earlier `summary.json` as the comparison reads."""

    format_version: Literal[1]
    suite: _Suite
    groups: dict[str, _Group]

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        path = path / "summary.json" if path.is_dir() else path
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except pydantic.ValidationError as error:
            raise ConfigError(f"{path} is not a summary that `bnn evaluate` wrote: {explain(error)}.") from error
        except (OSError, ValueError, RecursionError) as error:
            raise ConfigError(f"The baseline {path} cannot be read: {one_line(error)}.") from error


def gate_checks(summary: Mapping[str, Any], suite: Suite, baseline: Baseline | None) -> list[Check]:
    """Empty if there is no gate."""
    if not suite.limits and not baseline:
        return []
    checks = [Check(False, f"{name} was not evaluated. {cause}") for name, cause in summary["unreadable"].items()]
    checks += [_limit(limit, summary["groups"]) for limit in suite.limits]
    return checks + (list(_regressions(summary, suite, baseline)) if baseline else [])


def _limit(limit: Limit, groups: Mapping[str, Any]) -> Check:
    bounds = {"at least": limit.min, "at most": limit.max}
    wanted = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    if (value := value_of(groups.get(limit.group), limit.score)) is None:
        cause = "it lacks the frames or the truth for it" if limit.group in groups else "it has no frames"
        return Check(False, f"{limit.score} of {limit.group} must be {wanted}, but cannot be computed: {cause}.")
    passed = (limit.min is None or value >= limit.min) and (limit.max is None or value <= limit.max)
    return Check(passed, f"{limit.score} of {limit.group} is {value:.4g}, and must be {wanted}.")


def _regressions(summary: Mapping[str, Any], suite: Suite, baseline: Baseline) -> Iterator[Check]:
    if summary["unreadable"] or baseline.suite.sha256 is None:
        yield Check(False, "The baseline cannot be compared: its run or this one left an input out.")
        return
    if baseline.suite.sha256 != summary["suite"]["sha256"]:
        yield Check(
            False,
            f"The baseline is from another suite ({baseline.suite.name}): its inputs, their truth or the way they are "
            "read differ. Evaluate the earlier bundle on this suite.",
        )
        return
    changes = []
    for name, group in baseline.groups.items():
        for score, tolerance in (_TOLERANCES | suite.tolerances).items():
            if score in group.scores and not name.startswith("input:"):
                changes.append(_change(name, score, group.scores[score].value, summary, tolerance))
    yield from (check for check in changes if not check.passed)
    held = sum(check.passed for check in changes)
    if held or not changes:
        yield Check(bool(changes), f"{held} of {len(changes)} scores are as good as the baseline's, within tolerance.")


def _change(group: str, score: str, old: float, summary: Mapping[str, Any], tolerance: float) -> Check:
    if (new := value_of(summary["groups"].get(group), score)) is None:
        return Check(False, f"{score} of {group} was {old:.4g} in the baseline, but now cannot be computed.")
    lower_is_better = score.endswith(_LOWER_IS_BETTER) or score.startswith(("alarm.in.", "shifts.unnoticed."))
    if score.startswith("mean.") or score.endswith(
        ("coverage_90", "rmse_straight", "pavpu_threshold", "risk.expected_error", "drivable.expected_error")
    ):
        worse_by = abs(new - old)  # Neither way is better.
    else:
        worse_by = new - old if lower_is_better else old - new
    text = f"{score} of {group} went from {old:.4g} to {new:.4g}; the tolerance is {tolerance:g}."
    return Check(worse_by <= tolerance, text)
