"""Progress bars, on standard error."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int | None = None, *, unit: str = "frame") -> Iterator[T]:
    """Show a bar from two seconds after the first item, so that an early error stays a single line."""
    label = "".join(character if character.isprintable() else "?" for character in label)
    total = len(items) if isinstance(items, Sized) else total
    rest = iter(items)
    for first in rest:
        everything = itertools.chain([first], rest)
        yield from tqdm(everything, desc=label, total=total, unit=unit, delay=2, mininterval=1, dynamic_ncols=True)
