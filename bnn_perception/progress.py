"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: float | None = None, *, unit: str = "frame") -> Iterable[T]:
    """Show a bar while `items` are used. A short job shows none, so an early error stays a single line."""
    label = "".join(character if character.isprintable() else "?" for character in label)
    return tqdm(items, desc=label, total=total, unit=unit, delay=2, mininterval=1, dynamic_ncols=True)
