"""Titles, keys and gauges, and JPEG. They go below a picture, so that they hide nothing of the camera's."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
Colour = tuple[int, int, int]

WHITE = (255, 255, 255)
RED = (230, 50, 40)
LINE = 17
"""The rows of one line of a key."""
_DARK, _GREY, _BLUE, _ORANGE = 28, (150, 150, 150), (70, 160, 255), (255, 150, 20)
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.38)
_MOST_KEY_LINES = 4
_GAUGE_RANGE = np.radians(10)


def with_key(picture: Picture, title: str, key: Sequence[Picture], *, alarm: bool = False, height: int = 0) -> Picture:
    """Put the title and the lines of the key below the picture. Together they take at least `height` rows."""
    width = picture.shape[1]
    caption(heading := _blank(width), title, alarm=alarm)
    whole = np.vstack([picture, heading, *key, _blank(width, max(0, height - LINE * (1 + len(key))))])
    if alarm:
        cv2.rectangle(whole, (0, 0), (width - 1, len(picture) - 1), RED, 3)
    return whole


def caption(picture: Picture, text: str, *, alarm: bool) -> None:
    """Write over the top line of a picture."""
    picture[:LINE] //= 3
    write(picture, text, 4, 12)
    if alarm:
        tag(picture, "ALARM", picture.shape[1], 0, RED)


def tag(picture: Picture, text: str, left: int, top: int, colour: Colour) -> None:
    """Write on a patch of colour, which is moved into the picture if need be."""
    width = _width(text) + 6
    left, top = max(0, min(left, picture.shape[1] - width)), max(0, top)
    cv2.rectangle(picture, (left, top), (left + width, top + LINE - 3), colour, cv2.FILLED)
    write(picture, text, left + 3, top + 11, (0, 0, 0) if colour[1] > 150 else WHITE)


def swatches(width: int, colours: Mapping[str, Colour]) -> list[Picture]:
    """Give a swatch for each name, on as many lines as they need, up to four."""
    lines, x = [_blank(width)], 4
    for name, colour in colours.items():
        needed = 20 + _width(name)
        if x > 4 and x + needed > width:
            lines, x = [*lines, _blank(width)], 4
        cv2.rectangle(lines[-1], (x, 3), (x + 9, 12), colour, cv2.FILLED)
        write(lines[-1], name, x + 13, 12)
        x += needed
    return lines[:_MOST_KEY_LINES]


def colour_bar(width: int, colours: Picture, low: str, high: str) -> Picture:
    """Give a scale of `256 x 3` colours, with words at its ends."""
    line, left, right = _blank(width), 8 + _width(low), width - 8 - _width(high)
    if right > left:
        line[4:13, left:right] = colours[np.linspace(0, 255, right - left).astype(int)]
    write(line, low, 4, 12)
    write(line, high, right + 4, 12)
    return line


def steering_gauge(width: int, *, mean: float, low: float, high: float, truth: float | None = None) -> Picture:
    """Give the angle and its interval, in radians, on a fixed scale with left to the left."""
    line, ends = _blank(width), [f"{side} {np.degrees(_GAUGE_RANGE):.0f} deg" for side in ("left", "right")]
    reach = max(1, width // 2 - _width(ends[1]) - 8)

    def column(angle: float) -> int:
        return round(width / 2 - reach * float(np.clip(angle / _GAUGE_RANGE, -1, 1)))

    cv2.line(line, (column(1), 8), (column(-1), 8), _GREY)
    cv2.rectangle(line, (column(high), 4), (column(low), 12), _BLUE, cv2.FILLED)
    cv2.line(line, (column(0), 1), (column(0), 15), _GREY)
    cv2.line(line, (column(mean), 2), (column(mean), 14), WHITE, 2)
    if truth is not None:
        cv2.line(line, (column(truth), 0), (column(truth), 15), _ORANGE, 2)
    write(line, ends[0], 4, 12)
    write(line, ends[1], width - _width(ends[1]) - 4, 12)
    return line


def write(picture: Picture, text: str, x: int, baseline: int, colour: Colour = WHITE) -> None:
    cv2.putText(picture, text, (x, baseline), *_FONT, colour, 1, cv2.LINE_AA)


def _blank(width: int, height: int = LINE) -> Picture:
    return np.full((height, width, 3), _DARK, np.uint8)


def _width(text: str) -> int:
    return int(cv2.getTextSize(text, *_FONT, 1)[0][0])


def to_jpeg(picture: NDArray[np.uint8], *, quality: int = 80) -> bytes:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
