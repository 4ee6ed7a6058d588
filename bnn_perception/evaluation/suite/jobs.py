"""The units of work: one pass over one input, plain or shifted."""

import hashlib
import json
import os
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
        contents = InputSettings.model_validate(entry.model_dump(exclude={"path"}))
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
    """Changes with any file's name, size or time, without contents it."""
    states = []
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if os.path.isfile(file):
                states.append((file, file.stat().st_size, file.stat().st_mtime_ns))
    return digest(states)
