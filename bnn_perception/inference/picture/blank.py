"""Pictures of which all, or a large part, shows nothing.

Darkness alone is no sign of that: on a real drive through deep shade, half of a picture can be nearly black.
"""

import numpy as np
from numpy.typing import NDArray

from bnn_perception.inference.picture.cells import Cells, Mask, area, grown, means, reduced

FLAT_COLOUR = "The picture is one flat colour."
_FLAT_RANGE = 4
_BLACK = 32
"""The brightest level of a covered sensor, with its noise."""
_LIT = 40
_SAME_LEVEL = 1.5
_LARGE = 0.3
_LARGE_BAND = 0.4
_AHEAD = area(range(7, 10), range(4, 12))
"""Where the ground ahead is. The sky, a bonnet and black borders all leave most of it clear."""
_SKY = area(range(5))
_EDGE_WIDTH = 8
"""Samples over which JPEG smears a sharp edge."""


def is_flat(rgb: NDArray[np.uint8]) -> bool:
    rows = rgb[:: max(1, len(rgb) // 64)]
    # One column settles nearly every frame, in a hundredth of the time.
    return all(np.ptp(part[..., channel]) <= _FLAT_RANGE for part in (rows[:, 0], rows) for channel in range(3))


def blank_part(cells: Cells) -> str:
    """Say how much of the picture is covered or missing, if a large part is."""
    highest, lowest = (reduced(bound, cells.samples).astype(np.uint8) for bound in (np.maximum, np.minimum))
    black = highest.max(axis=2) <= _BLACK
    flat = ((highest - lowest).max(axis=2) <= _FLAT_RANGE) & ~black
    if share := _blank_share(cells, black, is_black=True):
        found = f"{share:.0%} of the picture is black."
    elif share := _blank_share(cells, flat, is_black=False):
        found = f"{share:.0%} of the picture is one flat colour."
    else:
        return ""
    return f"{found} Check the lens and the driver, or set ignore_mask if it is always so."


def _blank_share(cells: Cells, plain: Mask, *, is_black: bool) -> float:
    """Return the size of a region of one colour among the `plain` cells, or 0 if a scene could look like that."""
    if cells.share(plain) < _LARGE:
        return 0.0
    colours = means(cells.samples)
    colour = _commonest(colours[plain & cells.counted])
    region = plain & (np.abs(colours - colour).max(axis=2) <= _SAME_LEVEL)
    if (share := cells.share(region)) < _LARGE:
        return 0.0
    hides_the_ground = cells.share(region, of=_AHEAD) >= 1 / 3
    if not is_black:  # A sky can be white or grey down to a straight horizon.
        is_blank = hides_the_ground and cells.is_photographic(~plain) and _is_cut_off(cells, region, colour)
    elif hides_the_ground:  # A cover has any shape, but unlike the night it leaves the rest well lit.
        is_lit = cells.share(colours.max(axis=2) >= _LIT, of=~grown(region)) >= 0.65
        is_blank = is_lit or _is_cut_off(cells, region, colour)
    else:
        is_blank = cells.share(region, of=_SKY) > 0.9 and _is_cut_off(cells, region, colour)
    return share if is_blank else 0.0


def _commonest(colours: NDArray[np.float32]) -> NDArray[np.float32]:
    alike = np.all([np.abs(each[:, None] - each) <= _SAME_LEVEL for each in colours.T], axis=0)
    return np.asarray(np.median(colours[alike[alike.sum(axis=1).argmax()]], axis=0), np.float32)


def _is_cut_off(cells: Cells, region: Mask, colour: NDArray[np.floating]) -> bool:
    """Tell whether the region ends along a row or a column, as when a transfer breaks off."""
    # Compression smears colour further than brightness, but that leaves one channel nearly as it was.
    distance = np.minimum.reduce([np.abs(cells.samples[:, :, channel] - colour[channel]) for channel in range(3)])
    noise = float(np.median(reduced(np.maximum, distance).astype(np.float32)[region])) + _SAME_LEVEL
    return _has_sharp_band(distance / noise) or _has_sharp_band(distance.T / noise)


def _has_sharp_band(distance: NDArray[np.floating]) -> bool:
    """Tell whether many neighbouring rows are within 1 of the colour, and the row beyond them is clearly not."""
    is_empty, is_clear = (distance <= 1).mean(axis=1) >= 0.9, (distance > 2).mean(axis=1) >= 0.3
    for start, stop in np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2):
        beyond = is_clear[max(0, start - _EDGE_WIDTH) : stop + _EDGE_WIDTH]
        if stop - start >= _LARGE_BAND * len(distance) and beyond.any():
            return True
    return False
