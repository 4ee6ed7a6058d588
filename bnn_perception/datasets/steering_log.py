"""Steering logs: a CSV with one column that names an image and one that gives its angle."""

import csv
import math
from pathlib import Path, PureWindowsPath

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.folder import IMAGE_SUFFIXES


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
