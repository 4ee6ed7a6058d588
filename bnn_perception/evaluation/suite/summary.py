"""`summary.json` of an evaluation."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from bnn_perception import __version__
from bnn_perception.checksum import checksum
from bnn_perception.evaluation.suite.baseline import Baseline, changes, tolerance_of
from bnn_perception.evaluation.suite.config import Settings, Suite
from bnn_perception.evaluation.suite.findings import findings
from bnn_perception.evaluation.suite.gate import gate_checks
from bnn_perception.evaluation.suite.groups import Scorer, groups_of, pieces_of
from bnn_perception.evaluation.suite.jobs import Job, digest
from bnn_perception.evaluation.suite.severity import pooled_scores, shift_scores, unnoticed
from bnn_perception.evaluation.suite.shard import Shard
from bnn_perception.inference.loop import alarm_sources
from bnn_perception.model.interface import Model
from bnn_perception.progress import track

FORMAT_VERSION = 1
_NOT_MEASURED: Any = {
    "labels": {"folder", "file"},
    "anomalies": {"folder", "file"},
    "steering": {"log"},
    "min_usable": True,
}


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "transformers", "numpy")}
    return {"bnn_perception": __version__, "python": platform.python_version(), **libraries}


def summarise(
    shards: Sequence[tuple[Job, Shard]],
    unreadable: Mapping[str, str],
    *,
    suite: Suite,
    settings: Settings,
    model: Model,
    baseline: Baseline | None,
) -> dict[str, Any]:
    manifest = model.description
    plain = [(job, shard) for job, shard in shards if job.severity is None]
    groups = groups_of(pieces_of(plain))
    scorer = Scorer(manifest, groups.get("in", []))
    inputs = {job.name: shard.index.facts for job, shard in plain}

    def scored(name: str) -> dict[str, Any]:
        def compared(score: str) -> bool:
            return not name.startswith("input:") and tolerance_of(score, suite.tolerances) is not None

        return scorer.group(groups[name], curves=name == "all", compared=compared)

    identity = None if unreadable else suite_identity([(job, inputs[job.name]) for job, _ in plain], settings)
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "verdict": None,
        "checks": [],
        "findings": [],
        "suite": {"name": suite.name, "sha256": identity},
        "comparison": None,
        "bundle": {
            "name": manifest.name,
            "sha256": model.fingerprint,
            "trunk": manifest.trunk.name if manifest.trunk else None,
            "false_alarm_rate": manifest.novelty.false_alarm_rate if manifest.novelty else None,
            "bound_confidence": manifest.valid_risk.confidence if manifest.valid_risk.frame.bound else None,
        },
        "versions": versions(),
        "settings": settings.model_dump(mode="json") | {"ignore_mask": settings.ignore_mask or None},
        "alarm_sources": list(alarm_sources(settings, manifest)),
        "backends": sorted({shard.index.backend for _, shard in shards}),
        **{
            n: sum(facts[n] for facts in inputs.values())
            for n in ("frames", "frames_rejected", "frames_outside_ranges")
        },
        "unreadable": dict(unreadable),
        "inputs": inputs,
        "groups": {n: scored(n) for n in track(groups, "scores", unit="group")},
        "shifts": shift_scores(shards, manifest),
    }
    of_shifts = {f"shifts.unnoticed.{name}": len(missed) for name, (missed, _) in unnoticed(summary["shifts"]).items()}
    for name, value in (of_shifts | pooled_scores(shards)).items():
        summary["groups"]["all"]["scores"][name] = {"value": value, "low": None, "high": None}
    if baseline and not baseline.obstacle(identity):
        summary["comparison"] = {
            "baseline": baseline.name,
            "scores": list(changes(baseline, summary, suite.tolerances)),
        }
    least = {
        job.name: suite.min_usable if job.contents.min_usable is None else job.contents.min_usable for job, _ in plain
    }
    checks = gate_checks(summary, suite, least, baseline)
    ungated = "incomplete" if unreadable else "measured"
    summary["verdict"] = ("passed" if all(check.passed for check in checks) else "failed") if checks else ungated
    summary["checks"] = [check._asdict() for check in checks]
    summary["findings"] = [{"good": finding.passed, "text": finding.text} for finding in findings(summary)]
    return summary


def suite_identity(plain: Sequence[tuple[Job, Mapping[str, Any]]], settings: Settings) -> str:
    """Return what was measured: the contents of the inputs and how they are read, but no path, limit or model."""
    inputs = []
    for job, facts in plain:
        # Defaults are left out, so that a key added in a later release does not make it another suite.
        contents = job.contents.model_dump(exclude=_NOT_MEASURED, exclude_defaults=True)
        inputs.append(digest(facts["sha256"], facts["truth_sha256"], contents))
    return digest(
        sorted(inputs), settings.large_error, checksum([Path(settings.ignore_mask)] if settings.ignore_mask else [])
    )
