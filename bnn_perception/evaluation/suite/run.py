"""An evaluation from start to finish. Finished jobs stay in `shards/`, so a second run does only the rest."""

import functools
import json
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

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
from bnn_perception.staging import new_files

_FILES = ("frames.csv", "report.html", "junit.xml", "summary.md", "summary.json")
_SHARD = re.compile(r"[0-9a-f]{64}\.zip")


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
    with new_files(out, _FILES, overwrite=overwrite) as folder:
        paths = [out / "shards" / f"{key}.zip" for key in _keys(jobs, settings, model.fingerprint)]
        shards = {index: shard for index, path in enumerate(paths) if (shard := _finished(path))}
        resumed, problems = len(shards), {}
        pending = [index for index in range(len(jobs)) if index not in shards]
        scratch, todo = folder / "shard.zip", [jobs[index] for index in pending]
        with closing(Workers(Evaluator, settings, model.fingerprint, cluster).run(todo, scratch)) as outcomes:
            for done, problem in outcomes:
                if problem:
                    problems[pending[done]] = problem
                else:
                    (out / "shards").mkdir(exist_ok=True)
                    shards[pending[done]] = Shard.open(scratch.replace(paths[pending[done]]))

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
        for path in set((out / "shards").iterdir()) - set(paths):
            if _SHARD.fullmatch(path.name):
                path.unlink()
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


def _finished(path: Path) -> Shard | None:
    with suppress(OSError, ValueError, KeyError, BadZipFile, zlib.error):
        return Shard.open(path)
    return None


def _join_rows(shards: Sequence[Shard], target: Path) -> None:
    with target.open("wb") as file:
        for number, shard in enumerate(shards):
            with ZipFile(shard.path) as archive, archive.open(ROWS) as rows:
                if number:
                    rows.readline()
                shutil.copyfileobj(rows, file)
