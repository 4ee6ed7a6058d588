"""`driving_log.csv` of Udacity's simulator: three image paths, then steering, throttle, brake and speed."""

import csv
import math
import os
import re
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from bnn_perception.datasets.steering_log import read_lines, to_number
from bnn_perception.errors import InputError

_FULL_LOCK = math.radians(25)
# The folders are another computer's, and may hold any character, so only the files' names are looked for.
_IMAGE = re.compile(r"""(?:^|(?<=[\\/,;|"'\s]))[^\\/,;|"'\s]+\.(?:jpe?g|png)(?=["']?\s*[,;|\t])""", re.IGNORECASE)
_MOMENT = re.compile(r"[0-9]{4}(?:_[0-9]{2}){5}_[0-9]{3}")
_PERIOD = 0.1


class Logged(NamedTuple):
    seconds: float
    image: Path
    """From the centre camera."""
    angle: float
    """Front-wheel radians, left positive."""


def read_driving_log(path: Path) -> list[Logged]:
    """`path` is the log or its folder. The images are in `IMG` beside it."""
    path = path / "driving_log.csv" if path.is_dir() else path
    rows: dict[str, Logged] = {}
    for number, line in enumerate(read_lines(path), 1):
        where, images = f"{path}, line {number}", list(_IMAGE.finditer(line))
        if not images:
            _check_other_line(line, where, after_rows=bool(rows))
            continue
        name, steering = images[0][0], _steering(line[images[-1].end() :].lstrip("\"' "), where)
        if name.lower().startswith(("left", "right")):
            raise InputError(f"{where} starts with {name}, but the centre camera's image must come first.")
        if not os.path.isfile(image := path.parent / "IMG" / name):  # Unlike pathlib, it takes any name.
            raise InputError(f"{where} names {name}, which is not in {image.parent}.")
        row = Logged(_seconds(name, default=_PERIOD * len(rows)), image, -_FULL_LOCK * steering)
        if rows.setdefault(name, row).angle != row.angle:
            raise InputError(f"{where} gives {name} a second, different angle.")
    if not rows:
        raise InputError(f"{path} has no row that names an image.")
    return sorted(rows.values())


def _check_other_line(line: str, where: str, *, after_rows: bool) -> None:
    """Titles, headers and empty rows are passed over."""
    cells = [cell.strip("\"' ").casefold() for cell in re.split(r"[,;|\t]", line)]
    if len(cells) >= 7 and any(cell.startswith("steering") for cell in cells[:3] + cells[4:]):
        raise InputError(f"{where} is a header in which steering is not the fourth column, as the simulator has it.")
    if after_rows and re.search("[0-9]", line) and not line.lstrip().startswith("#"):
        raise InputError(f"{where} is cut short, or names no image.")


def _steering(numbers: str, where: str) -> float:
    """`numbers` is what follows the paths, from the separator on."""
    if numbers.startswith(", ") and '"' not in numbers:
        cells = numbers.split(", ")  # Decimal commas have no space after them.
    else:
        try:
            cells = next(csv.reader([numbers], delimiter=numbers[0], skipinitialspace=True))
        except csv.Error:
            cells = []
    values = [to_number(cell) for cell in "\n".join(cells).strip().split("\n")]
    if len(values) != 4 or not all(map(math.isfinite, values)):
        cause = f"{where} must end in four numbers, from steering to speed, but has {numbers[1:80].strip()!r}."
        doubt = " Decimal commas cannot be told from those between columns: record it again with a decimal point."
        raise InputError(cause + doubt if len(values) > 4 and all(map(math.isfinite, values)) else cause)
    if abs(values[0]) > 1:
        raise InputError(f"{where} steers by {values[0]:g}, but the simulator's steering is from -1 to 1.")
    return values[0]


def _seconds(name: str, *, default: float) -> float:
    try:
        (moment,) = _MOMENT.findall(name)
        return datetime.strptime(moment, "%Y_%m_%d_%H_%M_%S_%f").replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return default
