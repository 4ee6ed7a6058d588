"""Captions, keys and gauges, drawn over the edges of an RGB picture so that its geometry stays the camera's."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.model.manifest import Colour, SemanticClass

Picture = NDArray[np.uint8]

WHITE = (255, 255, 255)
RED = (230, 50, 40)
_BLUE = (70, 160, 255)
_ORANGE = (255, 150, 20)
_LINE = 15
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.38)
_GAUGE_RANGE = np.radians(10)


def caption(picture: Picture, text: str, *, alarm: bool) -> None:
    picture[: _LINE + 2] //= 3
    _write(picture, text, 4, 12)
    if alarm:
        width = picture.shape[1]
        cv2.rectangle(picture, (width - _width("ALARM") - 10, 0), (width, _LINE + 1), RED, cv2.FILLED)
        cv2.rectangle(picture, (0, 0), (width - 1, picture.shape[0] - 1), RED, 3)
        _write(picture, "ALARM", width - _width("ALARM") - 5, 12)


def class_key(picture: Picture, classes: Sequence[SemanticClass]) -> int:
    """Draw a swatch for each class, on at most three lines along the bottom. Returns the key's top row."""
    places, x, line = [], 4, 0
    for entry in classes:
        needed = 20 + _width(entry.name)
        if x > 4 and x + needed > picture.shape[1]:
            x, line = 4, line + 1
        if line == 3:
            break
        places.append((entry, x, line))
        x += needed
    top = max(0, len(picture) - _LINE * (places[-1][2] + 1) - 3)
    picture[top:] //= 3
    for entry, x, line in places:
        y = top + _LINE * line + 4
        cv2.rectangle(picture, (x, y), (x + 9, y + 9), entry.colour, cv2.FILLED)
        _write(picture, entry.name, x + 13, y + 9)
    return top


def colour_bar(picture: Picture, colours: Picture, low: str, high: str) -> None:
    """Draw a scale along the bottom, from `256 x 3` colours."""
    picture[-_LINE - 3 :] //= 3
    left, right = 8 + _width(low), picture.shape[1] - 8 - _width(high)
    if right > left:
        picture[-13:-4, left:right] = colours[np.linspace(0, 255, right - left).astype(int)]
    _write(picture, low, 4, len(picture) - 5)
    _write(picture, high, right + 4, len(picture) - 5)


def steering_gauge(
    picture: Picture, bottom: int, *, mean: float, low: float, high: float, truth: float | None = None
) -> None:
    """Draw the angle and its interval, in radians, on a fixed scale with left to the left. It ends at row `bottom`."""
    top, width = max(0, bottom - _LINE - 1), picture.shape[1]
    picture[top:bottom] //= 3
    ends = f"L {np.degrees(_GAUGE_RANGE):.0f} deg", f"R {np.degrees(_GAUGE_RANGE):.0f} deg"
    reach = max(1, width // 2 - _width(ends[1]) - 8)

    def column(angle: float) -> int:
        return round(width / 2 - reach * float(np.clip(angle / _GAUGE_RANGE, -1, 1)))

    cv2.line(picture, (column(1), top + 8), (column(-1), top + 8), (150, 150, 150))
    cv2.rectangle(picture, (column(high), top + 4), (column(low), top + 12), _BLUE, cv2.FILLED)
    cv2.line(picture, (column(0), top + 1), (column(0), top + 15), (150, 150, 150))
    cv2.line(picture, (column(mean), top + 2), (column(mean), top + 14), WHITE, 2)
    if truth is not None:
        cv2.line(picture, (column(truth), top), (column(truth), top + 15), _ORANGE, 2)
    _write(picture, ends[0], 4, top + 12)
    _write(picture, ends[1], width - _width(ends[1]) - 4, top + 12)


def _write(picture: Picture, text: str, x: int, baseline: int, colour: Colour = WHITE) -> None:
    cv2.putText(picture, text, (x, baseline), *_FONT, colour, 1, cv2.LINE_AA)


def _width(text: str) -> int:
    return int(cv2.getTextSize(text, *_FONT, 1)[0][0])
