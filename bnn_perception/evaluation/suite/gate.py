"""The CI gate: enough usable frames, a suite's limits, and the comparison with an earlier summary."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bnn_perception.evaluation.suite.baseline import Baseline
from bnn_perception.evaluation.suite.config import Limit, Suite
from bnn_perception.evaluation.suite.groups import value_of
from bnn_perception.evaluation.suite.wording import score_words, shown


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
    checks += [check for name, facts in summary["inputs"].items() for check in _usable(name, facts, least_shares[name])]
    checks += [_limit(limit, summary["groups"]) for limit in suite.limits]
    return checks + (list(_regressions(summary, baseline)) if baseline else [])


def _usable(name: str, facts: Mapping[str, Any], least: float) -> Iterator[Check]:
    total = facts["frames"] + facts["frames_rejected"]
    counts = {"could be decoded": facts["frames"]}
    counts |= {f"have {kind}": facts["frames"] - missing for kind, missing in facts["frames_without_truth"].items()}
    what, count = min(counts.items(), key=lambda pair: pair[1])
    if count < least * total - 1e-9:
        text = f"Only {count} of the {total} frames of {name} ({count / total:.1%}) {what}, and {least:.1%} must."
        yield Check(False, f"{text} Mend the input, or lower `min_usable`.", f"input {name}")


def _limit(limit: Limit, groups: Mapping[str, Any]) -> Check:
    bounds, score = {"at least": limit.min, "at most": limit.max}, limit.score
    wanted = " and ".join(f"{words} {shown(score, bound)}" for words, bound in bounds.items() if bound is not None)
    subject, name = score_words(score, limit.group), f"limit {score} of {limit.group}"
    if (value := value_of(groups.get(limit.group), score)) is None:
        cause = "it lacks the frames or the truth for it" if limit.group in groups else "it has no frames"
        return Check(False, f"{subject} must be {wanted}, but cannot be computed: {cause}.", name)
    passed = (limit.min is None or value >= limit.min) and (limit.max is None or value <= limit.max)
    side = "just outside its limit at " if not passed and shown(score, value) in wanted else ""
    return Check(passed, f"{subject} is {side}{shown(score, value)}, and must be {wanted}.", name)


def _regressions(summary: Mapping[str, Any], baseline: Baseline) -> Iterator[Check]:
    if obstacle := baseline.obstacle(summary["suite"]["sha256"]):
        yield Check(False, obstacle, "baseline")
        return
    rows = summary["comparison"]["scores"]
    failed = [row for row in rows if row["outcome"] in ("worse", "missing")]
    for row in failed:
        score, start = row["score"], f"{score_words(row['score'], row['group'])} was {shown(row['score'], row['old'])}"
        now = "now cannot be computed" if row["new"] is None else f"is now {shown(score, row['new'])}"
        yield Check(False, f"{start} with {baseline.name}, and {now}.", f"change {score} of {row['group']}")
    if not rows:
        yield Check(False, f"No score can be compared with those of {baseline.name}.", "baseline")
    elif not failed:
        yield Check(True, f"None of {len(rows)} scores is clearly worse than with {baseline.name}.", "baseline")
