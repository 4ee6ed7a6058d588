"""Progress bars, on standard error."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(
    items: Iterable[T], label: str, total: int | None = None, *, unit: str = "frame", note: Callable[[], str] = str
) -> Iterator[T]:
    """Show a bar from two seconds after the first item, so that an early error stays a single line."""
    label = "".join(character if character.isprintable() else "?" for character in label)
    total = len(items) if isinstance(items, Sized) else total
    rest = iter(items)
    for first in rest:
        everything = itertools.chain([first], rest)
        bar = tqdm(everything, desc=label, total=total, unit=unit, delay=2, mininterval=1, dynamic_ncols=True)
        for item in bar:
            yield item
            bar.set_postfix_str(note(), refresh=False)
