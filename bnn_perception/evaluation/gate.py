"""The CI gate: enough usable frames, a suite's limits, and the comparison with an earlier run.

Both runs resample the same blocks with the same random weights, and a summary keeps each score's replicates. So the
differences of those replicates are a bootstrap of the change, without the noise that both models share.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.evaluation.scores import REPLICATES, note_on, value_of
from bnn_perception.evaluation.suite import Limit, ScoreName, Suite
from bnn_perception.metrics.table import metric, score_words
from bnn_perception.schema import explain

_BY_CHANCE = 0.025
"""A worsening may be noise if at least this share of the replicates shows an improvement."""
_LEAST_PAIRS = 20


class _Score(pydantic.BaseModel):
    value: pydantic.FiniteFloat
    replicates: pydantic.Base64Bytes | None = None


class _Group(pydantic.BaseModel):
    scores: dict[ScoreName, _Score]
    resampled: dict[str, str] = {}


class _Named(pydantic.BaseModel):
    name: str
    sha256: str | None = None


class Baseline(pydantic.BaseModel):
    """This holds as much of an earlier `summary.json` as the comparison reads."""

    format_version: Literal[1]
    suite: _Named
    bundle: _Named
    settings: dict[str, Any] = {}
    groups: dict[str, _Group]
    path: Path | None = None
    """The file that it was read from."""

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        path = path / "summary.json" if path.is_dir() else path
        try:
            return cls.model_validate(json.loads(path.read_bytes())).model_copy(update={"path": path})
        except pydantic.ValidationError as error:
            raise ConfigError(f"{path} is not a summary that `bnn evaluate` wrote: {explain(error)}.") from error
        except (OSError, ValueError, RecursionError) as error:
            raise ConfigError(f"The baseline {path} cannot be read: {one_line(error)}.") from error

    @property
    def name(self) -> str:
        return f"{self.bundle.name} ({(self.bundle.sha256 or '')[:8]})"

    def obstacle(self, suite_sha256: str | None) -> str:
        """Say why it cannot be compared with a run of this suite, if it cannot."""
        if suite_sha256 is None or self.suite.sha256 is None:
            return "The baseline cannot be compared: its run or this one left an input out."
        if self.suite.sha256 != suite_sha256:
            return (
                f"The baseline is from another suite ({self.suite.name}): its inputs, their truth or the way they are "
                "read differ. Evaluate the earlier bundle on this suite."
            )
        return ""


def tolerance_of(score: str, typed: Mapping[str, float]) -> float | None:
    """Return how much worse the score may be, or `None` if it is not compared."""
    return typed.get(score, metric(score).tolerance)


def changes(
    baseline: Baseline, summary: Mapping[str, Any], tolerances: Mapping[str, float]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `comparison` in `summary.json`. A score that repeats another group's is left out."""
    seen, same_blocks = set(), baseline.settings.get("block_seconds") == summary["settings"]["block_seconds"]
    for name, old_group in baseline.groups.items():
        group = summary["groups"].get(name, {"scores": {}, "resampled": {}})
        units = group["resampled"]
        is_paired = same_blocks and all(units.get(family, text) == text for family, text in old_group.resampled.items())
        for score, old in old_group.scores.items():
            new = group["scores"].get(_counterpart(score, baseline, summary), {})
            tolerance = tolerance_of(score, tolerances)
            # A class with no true pixels has an IoU only while it is wrongly predicted.
            is_absent_class = metric(score).of_class and not new and old.value == 0
            if tolerance is None or name.startswith("input:") or is_absent_class:
                continue
            if (key := (score, old.value, new.get("value"))) not in seen:
                seen.add(key)
                differences = _differences(old.replicates, new.get("replicates")) if is_paired else None
                row = {"score": score, "group": name, "old": old.value, "new": new.get("value"), "tolerance": tolerance}
                yield row | _judged(score, old.value, new.get("value"), tolerance, differences)


def _counterpart(score: str, baseline: Baseline, summary: Mapping[str, Any]) -> str:
    """Name the score that counts the same thing, where the baseline's alarm heard one flag and this run's both."""
    then = baseline.settings.get("alarm_on", "novelty")
    if (
        score in ("alarm.in.flagged", "alarm.out.flagged")
        and then != "either"
        and summary["settings"]["alarm_on"] == "either"
    ):
        return score.replace(".flagged", f".by_{then}")
    return score


def _differences(old: bytes | None, new: str | None) -> NDArray[np.float32] | None:
    if not old or not new or len(old) != 4 * REPLICATES:
        return None
    differences = np.frombuffer(base64.b64decode(new), "<f4") - np.frombuffer(old, "<f4")
    differences = differences[np.isfinite(differences)]
    return differences if len(differences) >= _LEAST_PAIRS else None


def _judged(
    score: str, old: float, new: float | None, tolerance: float, differences: NDArray[np.float32] | None
) -> dict[str, Any]:
    if new is None:
        return {"low": None, "high": None, "outcome": "missing"}
    low, high, may_be_noise = None, None, False
    if differences is not None:
        low, high = np.quantile(differences, [_BY_CHANCE, 1 - _BY_CHANCE]).tolist()
        may_be_noise = bool(np.mean(differences * (new - old) < 0) >= _BY_CHANCE)
    worse_by = metric(score).worsening(new - old)
    if worse_by > tolerance:
        outcome = "unclear" if may_be_noise else "worse"
    else:
        outcome = "better" if -worse_by > tolerance and not may_be_noise else "same"
    return {"low": low, "high": high, "outcome": outcome}


class Check(NamedTuple):
    passed: bool
    text: str
    name: str = ""
    """It stays the same from run to run, so that a CI system can follow it."""


def gate_checks(
    summary: Mapping[str, Any], suite: Suite, least_shares: Mapping[str, float], baseline: Baseline | None
) -> list[Check]:
    """It is empty if there is no gate. `least_shares` gives each input's `min_usable`."""
    if not suite.limits and not baseline:
        return []
    checks = [
        Check(False, f"{n} was not evaluated. {cause}", f"input {n}") for n, cause in summary["unreadable"].items()
    ]
    for name, facts in summary["inputs"].items():
        checks += _usable(name, facts, least_shares[name], listens=bool(summary["bundle"]["answer_topic"]))
    checks += [_limit(limit, summary["groups"]) for limit in suite.limits]
    return checks + (list(_regressions(summary, baseline)) if baseline else [])


def _usable(name: str, facts: Mapping[str, Any], least: float, *, listens: bool) -> Iterator[Check]:
    total = facts["frames"] + facts["frames_rejected"]
    counts = {"could be decoded and have an answer" if listens else "could be decoded": facts["frames"]}
    counts |= {f"have {kind}": facts["frames"] - missing for kind, missing in facts["frames_without_truth"].items()}
    what, count = min(counts.items(), key=lambda pair: pair[1])
    if count < least * total - 1e-9:
        text = f"Only {count} of the {total} frames of {name} ({count / total:.1%}) {what}, and {least:.1%} must."
        yield Check(False, f"{text} Mend the input, or lower `min_usable`.", f"input {name}")


def _limit(limit: Limit, groups: Mapping[str, Any]) -> Check:
    bounds, score, shown = {"at least": limit.min, "at most": limit.max}, limit.score, metric(limit.score).shown
    wanted = " and ".join(f"{words} {shown(bound)}" for words, bound in bounds.items() if bound is not None)
    subject, name = score_words(score, limit.group), f"limit {score} of {limit.group}"
    if (value := value_of(groups.get(limit.group), score)) is None:
        cause = "it lacks the frames or the truth for it" if limit.group in groups else "it has no frames"
        return Check(False, f"{subject} must be {wanted}, but cannot be computed: {cause}.", name)
    passed = (limit.min is None or value >= limit.min) and (limit.max is None or value <= limit.max)
    note = note_on(groups[limit.group], score)
    side = "just outside its limit at " if not passed and shown(value) in wanted else ""
    return Check(passed, f"{subject} is {side}{shown(value)}{note}, and must be {wanted}.", name)


def _regressions(summary: Mapping[str, Any], baseline: Baseline) -> Iterator[Check]:
    if obstacle := baseline.obstacle(summary["suite"]["sha256"]):
        yield Check(False, obstacle, "baseline")
        return
    rows = summary["comparison"]["scores"]
    failed = [row for row in rows if row["outcome"] in ("worse", "missing")]
    for row in failed:
        score, group, shown = row["score"], row["group"], metric(row["score"]).shown
        now = "now cannot be computed" if row["new"] is None else f"is now {shown(row['new'])}"
        text = f"{score_words(score, group)} was {shown(row['old'])} with {baseline.name}, and {now}."
        yield Check(False, text, f"change {score} of {group}")
    if not rows:
        yield Check(False, f"No score can be compared with those of {baseline.name}.", "baseline")
    elif not failed:
        text = f"None of {len(rows)} scores is clearly worse than with {baseline.name}, beyond its tolerance."
        yield Check(True, text, "baseline")
