"""The units of work: one pass over one input, plain or shifted."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from bnn_perception.datasets.description import Input
from bnn_perception.errors import ConfigError
from bnn_perception.evaluation.shifts import SEVERITIES, Kind
from bnn_perception.evaluation.suite.config import InputSettings, Suite


@dataclass(frozen=True)
class Job(Input):
    contents: InputSettings
    shift: Kind | None = None
    severity: int | None = None
    """`None` for the plain pass, and 0 for the frames that are shifted, left as they are."""

    @property
    def label(self) -> str:
        if self.severity is None:
            return self.name
        return f"{self.name}, {self.shift} {self.severity}" if self.shift else f"{self.name}, before shifts"


def plan(suite: Suite, root: Path) -> list[Job]:
    """Return the plain passes, then the shifted ones."""
    root = Path(os.path.abspath(root))
    plain: list[Job] = []
    seen, names = set(), set()
    for entry in suite.inputs:
        contents = InputSettings.model_validate(entry.model_dump(exclude={"path"}, exclude_unset=True))
        for given in entry.path:
            path = Path(os.path.abspath(given))
            name = (path.relative_to(root) if path.is_relative_to(root) and path != root else path).as_posix()
            if (camera := (path.resolve(), (entry.topic or "").lstrip("/"))) in seen:
                raise ConfigError(f"{name} is listed twice. List it once, with `ranges` if its parts differ.")
            seen.add(camera)
            names.add(name := f"{name}#{entry.topic}" if name in names else name)
            plain.append(Job(name, path, root, contents))
    shifted = []
    for job in plain:
        if shifts := job.contents.shifts:
            shifted.append(replace(job, severity=0))
            for kind in dict.fromkeys(shifts.kinds):
                shifted += [replace(job, shift=kind, severity=severity) for severity in SEVERITIES]
    return plain + shifted


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()


def file_states(paths: Iterable[Path]) -> str:
    """This changes with the name, size or time of any file that the paths stand for, without reading them."""
    states, visited = [], set()
    # A bag's metadata stands for the files beside it, and so does a sqlite file for its journal.
    waiting = [near for path in paths for near in _with_companions(path)]
    while waiting:
        if os.path.isfile(path := waiting.pop()):
            states.append((path, os.path.realpath(path), path.stat().st_size, path.stat().st_mtime_ns))
        elif os.path.isdir(path) and (real := os.path.realpath(path)) not in visited:  # Links are followed, once.
            visited.add(real)
            waiting += sorted(path.iterdir())
    return digest(states)


def _with_companions(path: Path) -> list[Path]:
    if path.suffix.lower() == ".yaml" and path.is_file():
        return [path, *sorted(file for file in path.parent.iterdir() if re.search(r"\.(mcap|db3)", file.name.lower()))]
    return [path, Path(f"{path}-wal")]
