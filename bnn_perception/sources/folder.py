"""Folders of images as a camera: plain ones, and DonkeyCar tubs, which have a JSON record of each picture."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from natsort import natsorted, ns
from numpy.typing import NDArray

from bnn_perception.answers import AnswerTopic
from bnn_perception.errors import ConfigError, FrameError, InputError, one_line
from bnn_perception.sources.answers import compressed_mask
from bnn_perception.sources.images import PixelRange, Rgb, decode_file
from bnn_perception.sources.source import IMAGE, Frame, Source, Topic

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
DEFAULT_RATE = 10.0
ANSWERS = "answers"
"""A folder of this name, beside one of images, holds their node's mask of each."""
_STAMP = re.compile(r"1[0-9]{18}")
_FRACTION = re.compile(r"(?<![0-9])(1[0-9]{9}\.)([0-9]+)")
_MASK = re.compile(r"(.+)[-_.](?:masks?|labels?|labelids|gt|seg)", re.IGNORECASE)
_MAX_FILE_BYTES = 1 << 30
_PICTURE, _ANGLE = "cam/image_array", "user/angle"
_PERIOD_MS = 50


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Visible files that end in one of `suffixes`, in any letter case, in natural order."""
    found = (path for path in folder.iterdir() if path.name.lower().endswith(suffixes))
    visible = (path for path in found if not path.name.startswith(".") and not path.is_dir())
    return natsorted(visible, key=lambda path: (_padded(path.stem), path.name), alg=ns.IGNORECASE)


def _padded(name: str) -> str:
    """What follows the point of a Unix time in seconds is a fraction: .25 comes before .5."""
    return _FRACTION.sub(lambda time: time[1] + time[2].ljust(9, "0"), name)


def masked_name(path: Path) -> str | None:
    """Give the name of the frame that a file such as NAME_mask.png labels."""
    return match[1] if (match := _MASK.fullmatch(path.stem)) else None


def without_masks(files: list[Path]) -> list[Path]:
    """A file that is named as the mask of another is never a frame."""
    names = {path.stem for path in files}
    return [path for path in files if masked_name(path) not in names]


def has_stamps(files: list[Path]) -> bool:
    """Say whether every file is named by a Unix time in nanoseconds."""
    return all(_STAMP.fullmatch(path.stem) for path in files)


def read_image(path: Path, pixel_range: PixelRange = None) -> Rgb:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise FrameError(f"The file is over the limit of {_MAX_FILE_BYTES >> 30} GiB.")
        return decode_file(path.read_bytes(), pixel_range)
    except (OSError, FrameError) as error:
        raise FrameError(f"{path.name}: {one_line(error)}.") from error


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Return the white pixels of an ignore mask."""
    try:
        grey = read_image(path.expanduser(), (0, 1)).max(axis=2)
    except FrameError as error:
        raise ConfigError(f"The ignore_mask cannot be used. {error}") from error
    # Half the brightest value, so that masks of 0 and 1, and masks saved as JPEG, both work.
    return np.asarray(grey > grey.max() // 2)


def save_answer(image: Path, mask: NDArray[Any]) -> None:
    """Keep their node's mask of an image file, so that the image can be used without its bag."""
    (path := _answer_path(image)).parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(mask if mask.dtype == np.uint8 else mask.astype(np.uint16)).save(path)


def _answer_path(image: Path) -> Path:
    return image.absolute().parent.parent / ANSWERS / f"{image.stem}.png"


def _read_answer(path: Path) -> NDArray[Any]:
    try:
        return compressed_mask(SimpleNamespace(format="png", data=path.read_bytes()))
    except (OSError, FrameError) as error:
        raise FrameError(f"The answer {path} cannot be used: {one_line(error)}.") from error


class ImageFiles(Source):
    """Files all named by a Unix time in nanoseconds keep it as their stamp; others are spaced evenly from zero."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        self.files = files
        self.topics = [Topic("image", IMAGE, len(files))]

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        is_stamped = has_stamps(self.files)
        for index, path in enumerate(self.files):
            stamp = int(path.stem) if is_stamped else round(index * 1e9 / (rate or DEFAULT_RATE))
            yield Frame(stamp, stamp, partial(read_image, path, self.pixel_range), name=path.name, key=path.stem)

    def _answered_frames(self, topic: Topic, rate: float | None, answers: AnswerTopic) -> Iterator[Frame]:
        if answers.kind != "mask" or not _answer_path(self.files[0]).parent.is_dir():
            return super()._answered_frames(topic, rate, answers)
        frames = zip(self._frames(topic, rate), self.files, strict=True)
        return (replace(frame, answer=partial(_read_answer, _answer_path(path))) for frame, path in frames)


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
