"""Label images: class indices, with or without a palette, or class colours."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.sources.images import check_size

VOID = 255
Colour = tuple[int, int, int]


def read_labels(path: Path, *, palette: Sequence[Colour], void: Collection[int | Colour]) -> NDArray[np.uint8]:
    """`height x width` indices into `palette`, and `VOID` wherever the file has a value or colour in `void`."""
    try:
        with PIL.Image.open(path) as image:
            check_size(image.height, image.width)
            indexed = len(image.getbands()) == 1 or image.mode == "LA"
            values = np.asarray(
                image.getchannel(0) if image.mode == "LA" else image if indexed else image.convert("RGB")
            )
    except (OSError, FrameError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a label image: {one_line(error)}.") from error
    return to_indices(values, palette=palette, void=void, origin=str(path))


def to_indices(
    values: NDArray[np.integer], *, palette: Sequence[Colour], void: Collection[int | Colour], origin: str
) -> NDArray[np.uint8]:
    """The same for pixels already read: `H x W` values or `H x W x 3` colours."""
    meaning: dict[int | Colour, int] = dict.fromkeys(void, VOID)
    for index, colour in enumerate(palette):
        meaning[index] = meaning[colour] = index
    codes = values.astype(np.int64) if values.ndim == 2 else values.astype(np.int64) @ [1 << 16, 1 << 8, 1]
    distinct, inverse = np.unique(codes, return_inverse=True)
    keys: list[int | Colour] = distinct.tolist()
    if values.ndim == 3:
        colours = [(code >> 16, code >> 8 & 255, code & 255) for code in distinct.tolist()]
        # An editor may save an image of indices as grey RGB.
        as_indices = all(len(set(colour)) == 1 for colour in colours) and not all(c in meaning for c in colours)
        keys = [colour[0] if as_indices else colour for colour in colours]
    if unknown := [key for key in keys if key not in meaning]:
        raise InputError(
            f"{origin} holds the label {unknown[0]}, which is none of the {len(palette)} classes. "
            "Add a class for it, or list it under `void`."
        )
    return np.array([meaning[key] for key in keys], np.uint8)[inverse].reshape(codes.shape)
