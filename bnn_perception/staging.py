"""Output folders that appear whole or not at all."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bnn_perception.errors import OutputError, one_line


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `target` in one rename. `target` must be absent or empty."""
    target = target.resolve()
    with _scratch(target.parent, target) as scratch:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise OutputError(f"{target} already exists. Choose another --out, or remove it first.")
        yield scratch
        scratch.replace(target)


@contextmanager
def new_files(target: Path, names: Collection[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose entries `names` move into `target` at the end, in that order.

    Anything else in `target` is left alone. The last name marks a complete set: its old copy goes first.
    """

    def refuse_to_replace() -> None:
        if not overwrite and (taken := [name for name in names if (target / name).exists()]):
            raise OutputError(f"{target} already holds {taken[0]}. Choose another --out, or pass --overwrite.")

    refuse_to_replace()
    with _scratch(target, target) as scratch:
        yield scratch
        flush_to_disk(scratch)
        refuse_to_replace()  # Another run may have finished meanwhile.
        for name in reversed(list(names)):
            if (target / name).exists():
                (target / name).replace(scratch.parent / name)
        for name in names:
            if (scratch / name).exists():
                (scratch / name).replace(target / name)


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
