"""Label images: class indices, with or without a palette, or class colours."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from bnn_perception.classes import Colour
from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.sources.images import is_compressed, opened
from bnn_perception.sources.source import Frame

VOID = 255
_BAND_PIXELS = 2_200_000
_JPEG = b"\xff\xd8"
_LOSSY = "which changes the values along every edge. Export the labels again as PNG; converting them does not undo that"


@dataclass(frozen=True)
class Legend:
    """This says what the values and colours of label images mean.

    Its methods give `height x width` indices, or `VOID`.
    """

    meaning: Mapping[int | Colour, int]
    otherwise: int | None = None
    """The meaning of all that is not listed. Without one, that is refused."""

    @classmethod
    def of(cls, palette: Sequence[Colour], void: Collection[int | Colour]) -> "Legend":
        """Each class is its index or its colour, and is left out if either is void."""
        meaning: dict[int | Colour, int] = {}
        for index, colour in enumerate(palette):
            meaning[index] = meaning[colour] = VOID if index in void or colour in void else index
        meaning |= dict.fromkeys(void, VOID)
        return cls(meaning)

    def read(self, path: Path) -> NDArray[np.uint8]:
        return self.read_file(path, str(path))

    def read_file(self, file: Path | BinaryIO, origin: str) -> NDArray[np.uint8]:
        try:
            with opened(file) as image:
                if lossy := _lossy_format(image, file):
                    raise FrameError(f"It is saved as {lossy}, {_LOSSY}")
                values = self._values(PIL.ImageOps.exif_transpose(image))  # Upright, as its frame is.
        except Exception as error:  # Pillow reports damaged pixels in many ways.
            raise InputError(f"{origin} cannot be read as a label image: {one_line(error)}.") from error
        return self._indices(values, origin)

    def decode(self, frame: Frame, origin: str) -> NDArray[np.uint8]:
        """Read the labels from an image message."""
        message = frame.message
        if message and "16" in (message.format if is_compressed(message) else message.encoding):
            raise InputError(f"{origin} holds 16-bit labels. Publish them as mono8.")
        if message and is_compressed(message) and bytes(message.data[:2]) == _JPEG:
            raise InputError(f"{origin} holds labels as JPEG, {_LOSSY}.")
        try:
            return self._indices(frame.decode(), origin)
        except FrameError as error:
            raise InputError(f"A label image on {origin} cannot be read. {error}") from error

    def _values(self, image: PIL.Image.Image) -> NDArray[np.integer]:
        if image.mode == "LA":
            return np.asarray(image.getchannel(0))
        if len(image.getbands()) > 1 or (image.mode == "P" and self._palette_names_classes(image)):
            return np.asarray(image.convert("RGB"))
        values = np.asarray(image)
        if image.mode == "F" and not (np.isfinite(values).all() and np.array_equal(values, values.round())):
            raise FrameError("Its values are not whole numbers.")
        return values

    def _palette_names_classes(self, image: PIL.Image.Image) -> bool:
        """Editors and PNG optimisers number a palette as they please, so colours that we know outrank the indices."""
        classes = [key for key, index in self.meaning.items() if index != VOID]
        if all(isinstance(key, tuple) for key in classes):
            return True
        colours = cast(list[Colour], [colour for _, colour in image.convert("RGB").getcolors() or []])
        if all(colour in self.meaning for colour in colours) and any(colour in classes for colour in colours):
            return True
        # Indices that were saved as greys. Black and white alone are more likely a mask's colours.
        greys = [red for red, green, blue in colours if red == green == blue and red in self.meaning]
        return len(greys) == len(colours) and any(0 < grey < 255 for grey in greys)

    def _indices(self, values: NDArray[np.integer], origin: str) -> NDArray[np.uint8]:
        """`values` is `H x W` numbers or `H x W x 3` colours."""
        parts = [values[rows] for rows in bands(values.shape)]
        distinct = np.unique(np.concatenate([np.unique(_codes(part)) for part in parts]))
        keys: list[int | Colour] = distinct.tolist()
        if values.ndim == 3:
            colours = [(code >> 16, code >> 8 & 255, code & 255) for code in distinct.tolist()]
            # An editor may save an image of indices as grey RGB.
            as_indices = all(len(set(colour)) == 1 for colour in colours) and not all(
                c in self.meaning for c in colours
            )
            by_colour = self.otherwise is not None and any(colour in self.meaning for colour in colours)
            keys = [colour[0] if as_indices and not by_colour else colour for colour in colours]
        if self.otherwise is None and (unknown := [key for key in keys if key not in self.meaning]):
            raise InputError(
                f"{origin} holds the label {unknown[0]}, which is none of the classes. "
                "Give it a class, or list it under `void`."
            )
        table = np.array([self.meaning.get(key, self.otherwise) for key in keys], np.uint8)
        return np.concatenate([table[np.searchsorted(distinct, _codes(part))] for part in parts])


def _lossy_format(image: PIL.Image.Image, file: Path | BinaryIO) -> str:
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
        return "JPEG"
    is_webp = image.format == "WEBP" and isinstance(file, Path)
    return "lossy WebP" if is_webp and b"VP8L" not in cast(Path, file).read_bytes() else ""


def _codes(values: NDArray[np.integer]) -> NDArray[np.int64]:
    wide = values.astype(np.int64)
    return wide if values.ndim == 2 else wide[:, :, 0] << 16 | wide[:, :, 1] << 8 | wide[:, :, 2]


def bands(shape: tuple[int, ...]) -> list[slice]:
    """Cut an image's rows into runs that are small enough to hold as floats. Each starts at a multiple of 16."""
    height = 16 * max(1, _BAND_PIXELS // (16 * shape[1]))
    return [slice(top, min(top + height, shape[0])) for top in range(0, shape[0], height)]


def check_cover(labels: tuple[int, ...], frame: tuple[int, ...]) -> None:
    """Both are shapes. Labels may have another size than their frame, but not other proportions."""
    if abs(labels[0] * frame[1] / (labels[1] * frame[0]) - 1) > 0.02:
        raise InputError(
            f"A label image of {labels[1]}x{labels[0]} cannot cover its frame of {frame[1]}x{frame[0]}. "
            "They must have the same proportions."
        )


def resized(mask: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(mask, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


Pixels = NDArray[np.uint8]

PixelReader = Callable[[], Pixels]
"""Label images are large, so each is read only when it is needed."""


@dataclass(frozen=True)
class Truth:
    labels: Pixels | None
    anomalies: Pixels | None
    """1 on an anomaly."""
    steering: float | None
    merged: Sequence[int] = ()
    """The label of each of the model's classes. Several share one if the labels are coarser than the model."""
