"""The one place that decides what a command may replace. Its output appears whole or not at all.

A command replaces only files that an earlier run of it wrote, that are still as it wrote them, and that this run does
not read. A hidden record beside them holds their checksums.
"""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bnn_perception.cache import checksum
from bnn_perception.errors import OutputError, one_line

_SAME_MOMENT = 0.1
"""Seconds within which a run writes its last few files."""


@dataclass(frozen=True)
class Outputs:
    """The files and folders that one run of a command puts into `--out`."""

    command: str
    names: Sequence[str]
    """The last one marks a complete set."""
    unrecorded: Callable[[Path], Collection[str]]
    """Lists the files that a release which kept no record wrote into a folder, from what those files say."""

    @property
    def record(self) -> str:
        return f".bnn-{self.command}.json"


@contextmanager
def new_folder(target: Path, *, cache: Path | None = None) -> Iterator[Path]:
    """Yield a scratch folder that becomes `target` in one rename. `target` must be absent or empty, and stay so."""
    target = Path(os.path.realpath(target))
    if cache and Path(os.path.realpath(cache)).is_relative_to(target):
        raise OutputError(f"The cache {cache} lies in {target}, which is only for the result. Choose another --cache.")
    with _scratch(target.parent, target) as scratch:
        if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
            raise OutputError(f"{target} already exists. Choose another --out, or remove it first.")
        yield scratch
        scratch.replace(target)


@contextmanager
def new_files(target: Path, outputs: Outputs, *, inputs: Iterable[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose `outputs` move into `target` at the end, in place of an earlier run's.

    Anything else in `target` is left alone. If something is in the way, that is refused before anything is yielded.
    """
    read = {Path(os.path.realpath(path)): path for path in inputs}
    with _scratch(target, target) as scratch:
        _replaceable(target, outputs, read, overwrite=overwrite)
        yield scratch
        names = [name for name in outputs.names if (scratch / name).exists()]
        files = (file for name in names for file in _files(scratch / name))
        record = {file.relative_to(scratch).as_posix(): checksum([file]) for file in files}
        (scratch / outputs.record).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        flush_to_disk(scratch)
        # The user or another run may have written meanwhile. In this order, a kill leaves no file unrecorded.
        for entry in _replaceable(target, outputs, read, overwrite=overwrite):
            entry.replace(scratch.parent / entry.name)
        for name in (outputs.record, *names):
            (scratch / name).replace(target / name)


def _replaceable(target: Path, outputs: Outputs, inputs: dict[Path, Path], *, overwrite: bool) -> list[Path]:
    """Return what must leave `target`, the mark of a complete set first. `inputs` has each by its real path."""
    written, command = _written(target, outputs), f"`bnn {outputs.command}`"
    names = {*outputs.names, *(name.partition("/")[0] for name in written)}
    entries = sorted(entry for entry in target.iterdir() if entry.name in names)
    entries.sort(key=lambda entry: entry.name != outputs.names[-1])
    for entry in entries:
        place = target.resolve() / entry.name
        if given := next((given for real, given in inputs.items() if real.is_relative_to(place)), None):
            raise OutputError(f"{given} is an input, and this run would replace {entry}. Choose another --out.")
    files = [file for entry in entries for file in _files(entry)]
    for file in files:
        expected = written.get(file.relative_to(target).as_posix())
        if expected is None or file.is_symlink() or not file.is_file():
            cause = f"is not known to be from {command}"
        elif checksum([file]) != expected:
            cause = f"has changed since {command} wrote it"
        else:
            continue
        raise OutputError(f"{file} {cause}, so not even --overwrite replaces it. Choose another --out, or move it.")
    if files and not overwrite:
        taken = files[0].relative_to(target).parts[0]
        raise OutputError(f"{target} already holds {taken}. Choose another --out, or pass --overwrite.")
    return entries


def _written(target: Path, outputs: Outputs) -> dict[str, str]:
    """Return the checksum of each file that the last run wrote, by its path within `target`."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Then nothing is known to be ours.
        if (target / outputs.record).exists():
            return dict(json.loads((target / outputs.record).read_bytes()).items())
        # With no record, a file counts as changed if it is newer than the one that the run ended with.
        end = (target / outputs.names[-1]).stat().st_mtime + _SAME_MOMENT
        files = {name: target / name for name in outputs.unrecorded(target) if (target / name).is_file()}
        return {name: checksum([file]) if file.stat().st_mtime <= end else "" for name, file in files.items()}
    return {}


def _files(path: Path) -> Iterator[Path]:
    """Give all that is not a folder, at or below `path`. Links are given, and not followed."""
    if path.is_dir() and not path.is_symlink():
        for inner in sorted(path.iterdir()):
            yield from _files(inner)
    else:
        yield path


@contextmanager
def _scratch(parent: Path, target: Path) -> Iterator[Path]:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _sweep(parent)
        holder = Path(tempfile.mkdtemp(prefix=".partial-", dir=parent))
        try:
            with (holder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                (holder / "new").mkdir()
                yield holder / "new"
        finally:
            shutil.rmtree(holder, ignore_errors=True)
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {one_line(error)}.") from error


def _sweep(parent: Path) -> None:
    """Remove the scratch folders of killed runs. A living run holds its lock."""
    for new in list(parent.glob(".partial-*/new")):
        with suppress(OSError), (new.parent / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(new.parent)


def flush_to_disk(folder: Path) -> None:
    """Make the files survive a power loss before the rename that publishes them."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
