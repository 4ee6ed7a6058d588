"""An evaluation from start to finish. Finished jobs stay in `shards/`, so a second run does only the rest."""

import functools
import json
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from bnn_perception import __version__
from bnn_perception.cache import checksum, digest, is_intact, remove_other_entries
from bnn_perception.errors import InputError
from bnn_perception.evaluation.evaluator import Evaluator, Scoring
from bnn_perception.evaluation.findings import findings
from bnn_perception.evaluation.fleet import Cluster, Workers, file_states
from bnn_perception.evaluation.gate import Baseline, changes, gate_checks, tolerance_of
from bnn_perception.evaluation.scores import Scorer, blocks_of, groups_of, pooled_scores, shift_scores
from bnn_perception.evaluation.shard import ROWS, SHARD_FORMAT, Shard
from bnn_perception.evaluation.suite import NO_SHIFTS, Job, Settings, Suite
from bnn_perception.model.interface import Model
from bnn_perception.model.manifest import Description
from bnn_perception.progress import track
from bnn_perception.runtime.loop import load_model
from bnn_perception.staging import Outputs, new_files

_FILES = ("frames.csv", "report.html", "junit.xml", "summary.md", "summary.json")
FORMAT_VERSION = 1
_NOT_MEASURED: Any = {
    "labels": {"folder", "file"},
    "anomalies": {"folder", "file"},
    "steering": {"log"},
    "min_usable": True,
}


def evaluate(
    suite: Suite,
    jobs: Sequence[Job],
    settings: Settings,
    out: Path,
    *,
    render: Callable[[Mapping[str, Any], Mapping[str, Shard], Description], Mapping[str, str]],
    baseline: Baseline | None = None,
    cluster: Cluster | None = None,
    overwrite: bool = False,
) -> tuple[dict[str, Any], int]:
    """Write the results into `out`. Returns the summary, and how many jobs an earlier run had finished."""
    model = load_model(settings)
    suite.check_model(model.description)
    inputs = [path for job in jobs for path in (job.path, *job.truth_paths())]
    if baseline and baseline.path:
        inputs.append(baseline.path)
    with new_files(out, Outputs("evaluate", _FILES, _unrecorded), inputs=inputs, overwrite=overwrite) as folder:
        (out / "shards").mkdir(exist_ok=True)
        paths = [out / "shards" / f"{key}.zip" for key in _keys(jobs, settings, model.fingerprint)]
        resumed, unreadable = sum(map(is_intact, paths)), dict[str, str]()
        workers = Workers(Evaluator, settings, model.fingerprint, cluster)
        for index, problem in workers.finish(jobs, paths, folder / "shard.zip").items():
            unreadable.setdefault(jobs[index].name, problem)
        whole = [(job, Shard.open(path)) for job, path in zip(jobs, paths, strict=True) if job.name not in unreadable]
        if not whole:
            raise InputError(f"No input could be evaluated. {next(iter(unreadable.values()))}")
        summary = summarise(whole, unreadable, suite=suite, settings=settings, model=model, baseline=baseline)
        plain = {job.name: shard for job, shard in whole if job.severity is None}
        _join_rows(list(plain.values()), folder / "frames.csv")
        for name, text in render(summary, plain, model.description).items():
            (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        (folder / "summary.json").write_text(json.dumps(summary, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        remove_other_entries(out / "shards", ".zip", keep=paths)
    return summary, resumed


def _keys(jobs: Sequence[Job], settings: Settings, bundle: str) -> Iterator[str]:
    """Return each job's key, which changes with anything that could change its shard."""
    states = functools.cache(lambda *paths: file_states(paths))
    shared = [settings.model_dump(exclude={"model"}), bundle, versions(), SHARD_FORMAT]
    shared.append(states(*settings.msg_path, *map(Path, filter(None, [settings.ignore_mask]))))
    for job in jobs:
        yield digest(
            shared, job.label, job.contents.model_dump(exclude={"min_usable"}), states(job.path, *job.truth_paths())
        )


def _unrecorded(out: Path) -> Sequence[str]:
    summary = json.loads((out / "summary.json").read_bytes())
    return _FILES if {"format_version", "suite", "verdict"} <= set(summary) else ()


def _join_rows(shards: Sequence[Shard], target: Path) -> None:
    with target.open("wb") as file:
        for number, shard in enumerate(shards):
            with ZipFile(shard.path) as archive, archive.open(ROWS) as rows:
                if number:
                    rows.readline()
                shutil.copyfileobj(rows, file)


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
    groups = groups_of(blocks_of(plain))
    scoring = Scoring(manifest, settings)
    scorer = Scorer(scoring.families, groups.get("in", []))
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
            "answer_topic": manifest.answers.topic if manifest.answers else None,
            "false_alarm_rate": manifest.novelty.false_alarm_rate if manifest.novelty else None,
            "bound_confidence": manifest.valid_risk.confidence if manifest.valid_risk.frame.bound else None,
        },
        "versions": versions(),
        "settings": settings.model_dump(mode="json") | {"ignore_mask": settings.ignore_mask or None},
        "alarm_sources": list(scoring.alarm_sources),
        "backends": sorted({shard.index.backend for _, shard in shards}),
        **{
            n: sum(facts[n] for facts in inputs.values())
            for n in ("frames", "frames_rejected", "frames_outside_ranges")
        },
        "unreadable": dict(unreadable),
        "inputs": inputs,
        "groups": {n: scored(n) for n in track(groups, "scores", unit="group")},
        "shifts": shift_scores(shards, scoring.families),
        "notes": [NO_SHIFTS] if manifest.answers else [],
    }
    summary["groups"]["all"]["scores"] |= pooled_scores(shards, summary["shifts"], scoring.families)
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
    summary["findings"] = [finding._asdict() for finding in findings(summary)]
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
