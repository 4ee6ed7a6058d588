"""Whether uncertainty rises as the shifts make accuracy fall."""

import csv
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from zipfile import ZipFile

from bnn_perception.evaluation.metrics.histogram import Scores, merged, named
from bnn_perception.evaluation.metrics.risk import harm_scores, risk_scores
from bnn_perception.evaluation.shifts import KINDS, SEVERITIES
from bnn_perception.evaluation.suite.groups import Scorer, pieces_of, value_of
from bnn_perception.evaluation.suite.jobs import Job
from bnn_perception.evaluation.suite.names import FRAME_MEASURES
from bnn_perception.evaluation.suite.shard import ROWS, Shard
from bnn_perception.model.manifest import Description

_KEPT = (
    "mean.",
    "ood.",
    "risk.",
    *(f"segmentation.{s}" for s in ("miou", "ece")),
    "segmentation.errors.error_probability.auroc",
    "steering.rmse",
    "steering.coverage_90",
)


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


def pooled_scores(shards: Sequence[tuple[Job, Shard]]) -> Scores:
    """Score the expected error on all the shifts at once, with the frames before them."""
    pieces = pieces_of(pair for pair in shards if pair[0].severity is not None)
    scores: Scores = {}
    for family, score in (("risk", risk_scores), ("risk.drivable", risk_scores), ("harm", harm_scores)):
        tallies = (piece.shard.tally(piece.number, family) for piece in pieces if family in piece.block.families)
        scores |= named(family, score(merged(tallies)))
    return named("shifts", scores | named("doubled", _flagged_where_error_doubled(shards)))


def _flagged_where_error_doubled(shards: Sequence[tuple[Job, Shard]]) -> Scores:
    """Give the share that each flag catches of the shifted frames with at least twice their error as recorded."""
    clean = {job.name: shard for job, shard in shards if job.severity == 0}
    frames, flags = 0, dict.fromkeys(("novelty", "expected_error", "either"), 0)
    for job, shard in (pair for pair in shards if pair[0].severity):
        for before, after in zip(_rows(clean[job.name]), _rows(shard), strict=True):
            old, new = (float(row["true_error"] or 0) for row in (before, after))
            if new > 0 and new >= 2 * old:
                strange, risky = after["ood_flagged"] == "1", after["risk_flagged"] == "1"
                frames += 1
                for name, is_flagged in zip(flags, (strange, risky, strange or risky), strict=True):
                    flags[name] += is_flagged
    return {name: count / frames for name, count in flags.items() if frames}


def _rows(shard: Shard) -> Iterator[dict[str, str]]:
    with ZipFile(shard.path) as archive, archive.open(ROWS) as rows:
        yield from csv.DictReader(io.TextIOWrapper(rows, encoding="utf-8", newline=""))


def _change(before: Mapping[str, Any], after: Mapping[str, Any], score: str) -> float | None:
    old, new = value_of(before, score), value_of(after, score)
    return None if old is None or new is None else new - old


def _brief(group: Mapping[str, Any], severity: int) -> dict[str, Any]:
    scores = {name: score for name, score in group["scores"].items() if name.startswith(_KEPT)}
    return {"severity": severity, "frames": sum(group["frames"].values()), "scores": scores}
