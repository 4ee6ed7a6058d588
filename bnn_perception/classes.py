"""A model's classes, as bundles store them and as people type them."""

import colorsys
import itertools
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt

from bnn_perception.schema import Schema

MAX_CLASSES = 128

Byte = Annotated[StrictInt, Field(ge=0, le=255)]

Colour = tuple[Byte, Byte, Byte]


class SemanticClass(Schema):
    name: Annotated[str, Field(min_length=1, max_length=64)]
    colour: Colour
    drivable: bool = False


Classes = Annotated[list[SemanticClass], Field(min_length=2, max_length=MAX_CLASSES)]


def coloured(entries: Any) -> Any:
    """Complete a list of classes as people type it: a bare name stands for a class, and a colour may be left out."""
    if not isinstance(entries, list):
        return entries
    entries = [{"name": entry} if isinstance(entry, str) else entry for entry in entries]
    # Golden steps of hue keep neighbours apart.
    colours = (
        [round(255 * part) for part in colorsys.hsv_to_rgb(0.618 * n % 1, 0.75, 0.95)] for n in itertools.count()
    )
    return [
        {"colour": rgb} | entry if isinstance(entry, dict) else entry
        for entry, rgb in zip(entries, colours, strict=False)
    ]


def _distinct(classes: list[SemanticClass]) -> list[SemanticClass]:
    ((name, count),) = Counter(entry.name for entry in classes).most_common(1)
    if count > 1:
        raise ValueError(f"two classes are called {name!r}")
    return classes


TypedClasses = Annotated[Classes, BeforeValidator(coloured), AfterValidator(_distinct)]
