"""An evaluation from start to finish. Finished jobs stay in `shards/`, so a second run does only the rest."""

import functools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from bnn_perception.cache import is_intact, remove_other_entries, write_entry
from bnn_perception.errors import InputError
from bnn_perception.evaluation.fleet import Cluster, Workers
from bnn_perception.evaluation.suite.baseline import Baseline
from bnn_perception.evaluation.suite.config import Settings, Suite
from bnn_perception.evaluation.suite.evaluator import Evaluator
from bnn_perception.evaluation.suite.jobs import Job, digest, file_states
from bnn_perception.evaluation.suite.shard import ROWS, SHARD_FORMAT, Shard
from bnn_perception.evaluation.suite.summary import summarise, versions
from bnn_perception.inference.loop import load_model
from bnn_perception.model.manifest import Description
from bnn_perception.staging import Outputs, new_files

_FILES = ("frames.csv", "report.html", "junit.xml", "summary.md", "summary.json")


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
    suite.check_classes(model.description)
    inputs = [path for job in jobs for path in (job.path, *job.truth_paths())]
    if baseline and baseline.path:
        inputs.append(baseline.path)
    with new_files(out, Outputs("evaluate", _FILES, _unrecorded), inputs=inputs, overwrite=overwrite) as folder:
        (out / "shards").mkdir(exist_ok=True)
        paths = [out / "shards" / f"{key}.zip" for key in _keys(jobs, settings, model.fingerprint)]
        shards = {index: Shard.open(path) for index, path in enumerate(paths) if is_intact(path)}
        resumed, problems = len(shards), {}
        pending = [index for index in range(len(jobs)) if index not in shards]
        scratch, todo = folder / "shard.zip", [jobs[index] for index in pending]
        with closing(Workers(Evaluator, settings, model.fingerprint, cluster).run(todo, scratch)) as outcomes:
            for done, problem in outcomes:
                if problem:
                    problems[pending[done]] = problem
                else:
                    write_entry(paths[pending[done]], scratch.read_bytes())
                    shards[pending[done]] = Shard.open(paths[pending[done]])

        unreadable: dict[str, str] = {}
        for index in sorted(problems):
            unreadable.setdefault(jobs[index].name, problems[index])
        whole = [(jobs[index], shards[index]) for index in sorted(shards) if jobs[index].name not in unreadable]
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
