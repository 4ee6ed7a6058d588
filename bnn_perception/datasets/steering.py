"""True steering angles: from a bag's topic, from a CSV log, or from the driving log of Udacity's simulator."""

import csv
import math
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.sources.answers import answer_stamp, field_value
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.folder import IMAGE_SUFFIXES
from bnn_perception.sources.source import Frame

_TENTH = 10**8
_HARMLESS_REPEATS = 2
_FULL_LOCK = math.radians(25)
# The folders are another computer's, and may hold any character, so only the files' names are looked for.
_IMAGE = re.compile(r"""(?:^|(?<=[\\/,;|"'\s]))[^\\/,;|"'\s]+\.(?:jpe?g|png)(?=["']?\s*[,;|\t])""", re.IGNORECASE)
_MOMENT = re.compile(r"[0-9]{4}(?:_[0-9]{2}){5}_[0-9]{3}")
_PERIOD = 0.1


class Signal:
    """This is a number over time, on the clock of the stamps, on that of the recorder, or on both."""

    def __init__(self, values: Sequence[float], stamps_ns: Sequence[int] | None, times_ns: Sequence[int]) -> None:
        self._by_stamp = None if stamps_ns is None else _in_order(stamps_ns, values)
        self._by_time = _in_order(times_ns, values)

    def at(self, frame: Frame, *, tolerance: float, delay: float = 0.0, is_stamp_sound: bool = True) -> float | None:
        """Return the value nearest to `delay` seconds after the frame, if it is finite and within `tolerance`."""
        by_stamp = self._by_stamp if is_stamp_sound else None
        times, values = by_stamp or self._by_time
        wanted = (frame.stamp_ns if by_stamp else frame.time_ns) + round(delay * 1e9)
        if abs(wanted) >= 2**62:
            return None
        first = max(0, int(np.searchsorted(times, wanted)) - 1)
        gaps = np.abs(times[first : first + 2] - wanted)
        value = float(values[first + gaps.argmin()])
        return value if gaps.min() <= round(tolerance * 1e9) and math.isfinite(value) else None


def _in_order(times_ns: Sequence[int], values: Sequence[float]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    order = np.argsort(times_ns, kind="stable")
    return np.asarray(times_ns, np.int64)[order], np.asarray(values, float)[order]


def unsound_stamps(stamped: Iterable[tuple[int, int]]) -> Counter[int]:
    """Count the stamps that cannot tell when a message was made: zero, repeated, or cut to whole seconds.

    Each pair is a stamp and the time of its recording.
    """
    counts, lags = Counter[int](), set()
    for stamp, time in stamped:
        counts[stamp] += 1
        lags.add((time - stamp) // _TENTH)
    if len(lags) > 2 and all(stamp % 10**9 == 0 for stamp in counts):
        return counts
    return Counter({stamp: count for stamp, count in counts.items() if count > 1 or not stamp})


def read_signal(bag: Bag, topic: str, field: str) -> Signal:
    """`field` is a dotted path, such as `twist.angular.z` or `position.0`.

    Messages are timed by `header.stamp` or `stamp`. If they have neither, or their stamps are stuck or coarse, they are
    timed by when they were recorded.
    """
    stamps, times, values = array("q"), array("q"), array("d")
    for record in bag.records({topic.lstrip("/"), "/" + topic.lstrip("/")}):
        try:
            message = bag.message(record)
        except FrameError as error:
            raise InputError(f"{topic} in {bag.path} is damaged, or does not fit its definition. {error}") from error
        stamps.append(answer_stamp(message))
        times.append(record.time_ns)
        values.append(field_value(message, field))
    if not values:
        raise InputError(f"{bag.path} has no messages on {topic}. `bnn info` lists its topics.")
    unsound = unsound_stamps(zip(stamps, times, strict=True))
    if 2 * unsound.total() < len(stamps) and max(unsound.values(), default=0) <= _HARMLESS_REPEATS:
        return Signal(values, stamps, times)
    if any(stamps):
        bag.warn(
            f"The stamps of {topic} in {bag.path} repeat or are coarse, so it is matched by the time of recording."
        )
    return Signal(values, None, times)


def front_wheels(angle: float, origin: object, remedy: str) -> float:
    """Refuses what can only be another unit."""
    if not abs(angle) < math.pi / 2:
        raise InputError(f"The log of {origin} turns the front wheels by {angle:.3g} rad. {remedy}")
    return angle


def read_steering_log(path: Path, *, frame_column: str, angle_column: str) -> dict[str, float]:
    """Angles, in the file's own unit, by image name without its folder or suffix."""
    lines = read_lines(path)
    try:
        start, delimiter, header = _find_header(path, lines, frame_column, angle_column)
        reader = csv.reader([*lines[start:], ""], delimiter=delimiter, skipinitialspace=True)
        rows = [(start + reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {one_line(error)}. Is a quote left open?") from error
    if rows[-1][1]:  # The empty line that was added has become part of a cell, as have all the rows before it.
        number = (rows[-2][0] if len(rows) > 1 else start) + 1
        raise InputError(f"{path}, line {number} opens a quote that is never closed. Close or remove it.")

    angles: dict[str, float] = {}
    for number, row in rows:
        if not any(cell.strip() for cell in row) or [_key(cell) for cell in row] == header:
            continue
        where = f"{path}, line {number}"
        if any(cell.strip() for cell in row[max(i for i, name in enumerate(header) if name) + 1 :]):
            raise InputError(f"{where} has more fields than the header. With decimal commas, separate by semicolons.")
        cells = dict(zip(header, row, strict=False))
        name, text = _stem(cells.get(_key(frame_column), "")), cells.get(_key(angle_column), "").strip()
        angle = to_number(text)
        if not name or not math.isfinite(angle):
            raise InputError(f"{where} needs an image's name and a number, but has {name!r} and {text!r}.")
        if angles.setdefault(name, angle) != angle:
            raise InputError(f"{where} gives {name} a second, different angle. Did a spreadsheet round the names?")
    if not angles:
        raise InputError(f"{path} has a header but no rows.")
    return angles


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {one_line(error)}.") from error


def to_number(cell: str) -> float:
    """NaN if it is none. It may have a decimal comma."""
    if "_" in cell:  # Python would read 0_5 as 5.
        return math.nan
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _find_header(path: Path, lines: list[str], *columns: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            header = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if all(_key(column) in header for column in columns):
                if repeated := [column for column in columns if header.count(_key(column)) > 1]:
                    raise InputError(f"{path}, line {number} has two columns called {repeated[0]}. Rename one.")
                return number, delimiter, header
    raise InputError(f"{path} has no header with {' and '.join(columns)}. Set `frame_column` and `angle_column`.")


def _key(name: str) -> str:
    return "".join(character for character in name.casefold() if character.isalnum())


def _stem(cell: str) -> str:
    path = PureWindowsPath(cell.strip().lstrip("'"))
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


class Logged(NamedTuple):
    seconds: float
    image: Path
    """From the centre camera."""
    angle: float
    """Front-wheel radians, left positive."""


def read_driving_log(path: Path) -> list[Logged]:
    """`path` is the log or its folder, beside `IMG`. A row has three images, then steering, throttle, brake, speed."""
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
