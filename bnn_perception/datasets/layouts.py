"""Cityscapes and comma10k, as their makers lay them out."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bnn_perception.classes import Colour, SemanticClass
from bnn_perception.datasets.labels import VOID, Legend
from bnn_perception.errors import InputError
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files


class Still(NamedTuple):
    seconds: float
    """Its place in its drive."""
    image: Path
    labels: Path


Drives = dict[str, list[Still]]


@dataclass(frozen=True)
class Layout:
    classes: Mapping[int | Colour, SemanticClass]
    """By the value or colour that stands for each in a label image."""
    void: tuple[int | Colour, ...]

    def legend(self, names: list[str]) -> Legend:
        """Return the legend for a bundle with these classes. The set's other classes are void."""
        wanted = {key: names.index(entry.name) for key, entry in self.classes.items() if entry.name in names}
        return Legend(dict.fromkeys([*self.void, *self.classes], VOID) | wanted)


def _named(name: str, *colour: int) -> SemanticClass:
    return SemanticClass.model_validate({"name": name, "colour": colour, "drivable": name in ("road", "lane marking")})


_CITYSCAPES: dict[int | Colour, SemanticClass] = {
    7: _named("road", 128, 64, 128),
    8: _named("sidewalk", 244, 35, 232),
    11: _named("building", 70, 70, 70),
    12: _named("wall", 102, 102, 156),
    13: _named("fence", 190, 153, 153),
    17: _named("pole", 153, 153, 153),
    19: _named("traffic light", 250, 170, 30),
    20: _named("traffic sign", 220, 220, 0),
    21: _named("vegetation", 107, 142, 35),
    22: _named("terrain", 152, 251, 152),
    23: _named("sky", 70, 130, 180),
    24: _named("person", 220, 20, 60),
    25: _named("rider", 255, 0, 0),
    26: _named("car", 0, 0, 142),
    27: _named("truck", 0, 0, 70),
    28: _named("bus", 0, 60, 100),
    31: _named("train", 0, 80, 100),
    32: _named("motorcycle", 0, 0, 230),
    33: _named("bicycle", 119, 11, 32),
}
CITYSCAPES = Layout(_CITYSCAPES, tuple(value for value in (*range(34), 255) if value not in _CITYSCAPES))

_COMMA10K = [
    _named("road", 64, 32, 32),
    _named("lane marking", 255, 0, 0),
    _named("undrivable", 128, 128, 96),
    _named("movable", 0, 255, 102),
    _named("my car", 204, 0, 255),
]
COMMA10K = Layout({entry.colour: entry for entry in _COMMA10K}, ((0, 0, 0),))

_CITYSCAPES_NAME = re.compile(r".+_([0-9]{6})_([0-9]{6})_leftImg8bit")
_COMMA10K_NAME = re.compile(r"[^_]+_([0-9a-f]{16}_[0-9]{4}-[0-9-]+)_([0-9]{1,4})_([0-9]{1,5})")


def cityscapes_drives(root: Path, split: str) -> Drives:
    """A drive is a city. Its sequences, of 17 frames a second, are taken to be far apart."""
    drives: Drives = defaultdict(list)
    for city in sorted(folder for folder in (root / "leftImg8bit" / split).glob("[!.]*") if folder.is_dir()):
        for image in list_files(city, IMAGE_SUFFIXES):
            if not (name := _CITYSCAPES_NAME.fullmatch(image.stem)):
                raise InputError(f"{image} is not named as Cityscapes names them: CITY_000000_000019_leftImg8bit.")
            labels = root / "gtFine" / split / city.name / image.stem.replace("leftImg8bit", "gtFine_labelIds.png")
            drives[f"{split}/{city.name}"].append(Still(3600 * int(name[1]) + int(name[2]) / 17, image, labels))
    return _checked(drives, root, f"leftImg8bit/{split}/CITY")


def comma10k_drives(root: Path) -> Drives:
    """A drive is a route, in segments of a minute at 20 frames a second. A file that names none is its own drive."""
    drives: Drives = defaultdict(list)
    for image in list_files(root / "imgs", IMAGE_SUFFIXES) if (root / "imgs").is_dir() else []:
        name = _COMMA10K_NAME.fullmatch(image.stem)
        route, seconds = (name[1], 60 * int(name[2]) + int(name[3]) / 20) if name else (image.stem, 0)
        drives[route].append(Still(seconds, image, root / "masks" / f"{image.stem}.png"))
    return _checked(drives, root, "imgs")


def _checked(drives: Drives, root: Path, place: str) -> Drives:
    if not drives:
        raise InputError(f"{root} has no images in {place}. Name the folder that holds {place.split('/')[0]}.")
    if missing := [still for stills in drives.values() for still in stills if not still.labels.is_file()]:
        raise InputError(f"{missing[0].labels} is missing ({len(missing)} images lack their labels).")
    return {name: sorted(stills) for name, stills in drives.items()}
