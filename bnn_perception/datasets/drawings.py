"""What people drew in a labelling tool: which frame each drawing belongs to, and what its bare pixels are."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import InputError
from bnn_perception.sources import Source
from bnn_perception.sources.video import Video

UNREAD_FORMATS = (
    "COCO JSON, LabelMe, CVAT's XML and YOLO's text files are not read. "
    "Export Segmentation mask 1.1 from CVAT, JSON from Label Studio, or PNG masks."
)
DISPUTED = 254
"""A pixel has two labels, and nothing tells which is the person's."""
_VIDEO_FRAME = re.compile(r"frame_([0-9]{6,})")
"""CVAT names a video's frames so, from 0."""
_INSPECTED = 8
_MOST_GAPS = 0.15
"""The share of a picture that can be left bare by someone who means to label all of it."""


@dataclass(frozen=True)
class Drawing:
    picture: PurePosixPath
    """The picture's folders in the tool, and its name without a suffix."""
    read: Callable[[], NDArray[np.uint8]]
    """It gives class indices or `DISPUTED`, and `VOID` where nothing was drawn."""
    detail: int
    """It grows with how much was drawn."""


@dataclass(frozen=True)
class Export:
    path: Path
    drawings: Sequence[Drawing]
    offered: Collection[int]
    """The classes that people could choose from."""

    def of_drive(self, source: Source) -> dict[str, Drawing]:
        """Give the drawings of one drive, by their frames' keys.

        If some of the export's folders are named in the drive's path, only those that fit it best count.
        """
        path = source.path.absolute()
        parts = (*path.parent.parts, path.name if path.is_dir() else path.stem)
        fits = {folder: _fit(folder.parts, parts) for folder in {each.picture.parent for each in self.drawings}}
        best, is_video = max(fits.values()), isinstance(source, Video)
        own = [each for each in self.drawings if fits[each.picture.parent] == best]
        keys, pictures, found = (
            {file.stem for file in source.files},
            {each.picture for each in own},
            dict[str, Drawing](),
        )
        for drawing in own:
            name = drawing.picture.name
            key = str(int(match[1])) if is_video and (match := _VIDEO_FRAME.fullmatch(name)) else name
            rival = found[key].picture if key in found else None
            # In the export of a project, CVAT adds _1 to a name that an earlier task has.
            if (twin := drawing.picture.parent / f"{name}_1") in pictures and twin.name not in keys:
                rival = twin
            if rival and (key in keys or key.isdigit()):
                raise InputError(
                    f"{self.path} has labels for both {rival} and {drawing.picture}, and either could be the frame "
                    f"{key} of {source.path}. Export each drive by itself, or name its folder as in the export."
                )
            found[key] = drawing
        return found

    def bare_classes(self, count: int) -> list[int]:
        """Give the classes, of `count`, that a bare pixel may be. There are none if such pixels are only gaps.

        Someone who draws only the road says that the rest is not road. Someone who draws every class leaves gaps.
        """
        areas = Counter[int]()
        for drawing in sorted(self.drawings, key=lambda each: -each.detail)[:_INSPECTED]:
            with suppress(InputError):  # A bad drawing is reported at its own frame.
                if ((labels := drawing.read()) != VOID).any():
                    areas.update(dict(enumerate(np.bincount(labels.ravel()).tolist())))
        drawn, everything = set(+areas) - {VOID, DISPUTED}, set(range(count))
        if not areas[VOID] or (len(drawn) > 1 and areas[VOID] < _MOST_GAPS * areas.total()):
            return []
        return sorted(everything - set(self.offered) or (everything - drawn if len(drawn) == 1 else ()))


def filled(drawing: Drawing, bare: Sequence[int]) -> NDArray[np.uint8]:
    """Give bare pixels, and those of the classes in `bare`, the first of these. A frame with no shape is unlabelled."""
    labels, table = drawing.read(), np.arange(256, dtype=np.uint8)
    table[DISPUTED] = VOID
    if bare and (labels != VOID).any():
        table[[*bare, VOID]] = bare[0]
    return table[labels]


def _fit(folders: Sequence[str], drive: Sequence[str]) -> tuple[int, int]:
    """Count the folders at the end that are the drive's, and then those that its path has anywhere."""
    pairs = zip(reversed(folders), reversed(drive), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))), len(set(folders) & set(drive))
