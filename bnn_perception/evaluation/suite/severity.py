"""Whether uncertainty rises as the shifts make accuracy fall."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from bnn_perception.evaluation.shifts import KINDS, SEVERITIES
from bnn_perception.evaluation.suite.groups import Scorer, pieces_of, value_of
from bnn_perception.evaluation.suite.jobs import Job
from bnn_perception.evaluation.suite.names import FRAME_MEASURES
from bnn_perception.evaluation.suite.shard import Shard
from bnn_perception.model.manifest import Description

_KEPT = ("mean.", "ood.", *(f"segmentation.{s}" for s in ("miou", "ece")), "steering.rmse", "steering.coverage_90")


def shift_scores(shards: Sequence[tuple[Job, Shard]], manifest: Description) -> dict[str, list[dict[str, Any]]]:
    """Score each kind of shift at each severity from 0, all on the same frames. `shards` are of whole inputs."""
    found: dict[str, list[dict[str, Any]]] = {}
    for kind in KINDS:
        if inputs := {job.name for job, _ in shards if job.shift == kind}:
            clean = pieces_of(pair for pair in shards if pair[0].severity == 0 and pair[0].name in inputs)
            steps = [pieces_of(p for p in shards if (p[0].shift, p[0].severity) == (kind, s)) for s in SEVERITIES]
            scorer = Scorer(manifest, clean)
            found[kind] = [_brief(scorer.group(pieces), severity) for severity, pieces in enumerate([clean, *steps])]
    return found


def unnoticed(shifts: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, tuple[list[str], int]]:
    """Count, for each measure, the steps of severity at which accuracy fell but its mean did not rise, and all falls.

    Accuracy is mIoU. For steering's own measure, and for all where there are no labels, it is the RMSE.
    """
    found = {}
    for measure in FRAME_MEASURES:
        missed, falls, judged = [], 0, False
        for kind, steps in shifts.items():
            by_labels = measure != "steering_epistemic" and value_of(steps[0], "segmentation.miou") is not None
            score, sign = ("segmentation.miou", 1) if by_labels else ("steering.rmse", -1)
            for before, after in itertools.pairwise(steps):
                accuracy, mean = (_change(before, after, name) for name in (score, f"mean.{measure}"))
                if accuracy is not None and mean is not None:
                    judged = True
                    if sign * accuracy < 0:
                        falls += 1
                        if mean <= 0:
                            missed.append(f"{kind} {after['severity']}")
        if judged:
            found[measure] = missed, falls
    return found


def _change(before: Mapping[str, Any], after: Mapping[str, Any], score: str) -> float | None:
    old, new = value_of(before, score), value_of(after, score)
    return None if old is None or new is None else new - old


def _brief(group: Mapping[str, Any], severity: int) -> dict[str, Any]:
    scores = {name: score for name, score in group["scores"].items() if name.startswith(_KEPT)}
    return {"severity": severity, "frames": sum(group["frames"].values()), "scores": scores}
