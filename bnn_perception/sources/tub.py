"""A DonkeyCar tub: pictures, and a JSON record of each with the driver's steering."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.folder import list_files, read_image
from bnn_perception.sources.source import IMAGE, Frame, Source, Topic

_PICTURE, _ANGLE = "cam/image_array", "user/angle"
_PERIOD_MS = 50


class TubRecord(NamedTuple):
    time_ns: int
    image: Path
    angle: float | None
    """From -1 at full left to 1 at full right."""


def is_tub(folder: Path) -> bool:
    is_current = (folder / "manifest.json").is_file() and any(folder.glob("*.catalog"))
    return is_current or ((folder / "meta.json").is_file() and any(folder.glob("record_*.json")))


class Tub(Source):
    """It is of either layout: catalogs with a manifest, or a file for each record. Deleted records are left out."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.records: list[TubRecord] = []
        for number, (images, entry) in enumerate(self._entries()):
            try:
                image = images / PureWindowsPath(entry[_PICTURE]).name
                time_ms = float(entry.get("_timestamp_ms", entry.get("milliseconds", _PERIOD_MS * number)))
                angle = None if entry.get(_ANGLE) is None else float(entry[_ANGLE])
                self.records.append(
                    TubRecord(round(time_ms) * 10**6, image, angle if math.isfinite(angle or 0) else None)
                )
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise InputError(f"Record {number} of the tub {path} is damaged, at {one_line(error)}.") from error
        if not self.records:
            raise InputError(f"The tub {path} has no records.")
        self.files += [record.image for record in self.records if record.image.is_file()]
        self.topics = [Topic("image", IMAGE, len(self.records))]

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        for time_ns, image, _ in self.records:
            yield Frame(time_ns, time_ns, partial(read_image, image, self.pixel_range), image.name, key=image.stem)

    def _entries(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield each record, with the folder of its picture."""
        if not (manifest := self.path / "manifest.json").is_file():
            self.files = [file for file in list_files(self.path, (".json",)) if file.name.startswith("record_")]
            yield from ((self.path, entry) for file in self.files for entry in self._objects([file.read_bytes()]))
            return
        self.files = [manifest, *(catalogs := list_files(self.path, (".catalog",)))]
        listed = (entry.get("deleted_indexes") for entry in self._objects(manifest.read_bytes().splitlines()))
        deleted = {_index(index) for indices in listed if isinstance(indices, list) for index in indices}
        for entry in (entry for file in catalogs for entry in self._objects(file.read_bytes().splitlines())):
            if _index(entry.get("_index")) not in deleted:
                yield self.path / "images", entry

    def _objects(self, lines: list[bytes]) -> Iterator[dict[str, Any]]:
        for line in filter(bytes.strip, lines):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):  # A car is often switched off in the middle of a record.
                self.warn(f"Some records of the tub {self.path} are cut short or damaged, and were left out.")
            else:
                yield from [entry] if isinstance(entry, dict) else []


def _index(value: object) -> str:
    """A tool that has rewritten the records may have made 7 into 7.0."""
    return str(value).removesuffix(".0")
