"""HDR video, as phones record it, in the colours that an ordinary camera would have given. See ITU-R BT.2100."""

import functools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.sources.images import Rgb

_PQ, _HLG = 16, 18
_WHITE = 203.0
"""Candelas a square metre of a white surface (ITU-R BT.2408)."""
_KNEE = 0.8
"""Light above this share of white is compressed, so that a bright sky keeps some detail."""
_FULL_RANGE = 2
_FROM_YCBCR = np.array([[1, 0, 1.4746], [1, -0.16455, -0.57135], [1, 1.8814, 0]])
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def to_rgb(picture: Any, transfer: int) -> Rgb:
    """`transfer` is the picture's transfer function, as ITU-T H.273 numbers them. Any but PQ and HLG is left alone."""
    if transfer not in (_PQ, _HLG):
        return np.asarray(picture.to_ndarray(format="rgb24"), np.uint8)
    light: Any = _light(transfer)[_signal(picture)]
    if transfer == _HLG:  # Its values are the scene's light, which a display of 1000 cd/m² shows with a gamma of 1.2.
        light *= cv2.pow(cv2.transform(light, _LUMINANCE), 0.2)[:, :, None]
    light = np.maximum(cv2.transform(light, _TO_BT709), 0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh(np.maximum(light - _KNEE, 0) / (1 - _KNEE))
    return np.asarray(cv2.convertScaleAbs(cv2.pow(light, 1 / 2.4), alpha=255), np.uint8)  # ITU-R BT.1886


def _signal(picture: Any) -> NDArray[np.uint16]:
    """Give 16-bit R'G'B'. PyAV 16 would convert it with the matrix of BT.601."""
    black, luma, chroma = (0, 65535, 65535) if picture.color_range == _FULL_RANGE else (4096, 56064, 57344)
    matrix = _FROM_YCBCR * 65535 / [luma, chroma, chroma]
    affine = np.column_stack([matrix, -matrix @ [black, 32768, 32768]])
    return np.asarray(cv2.transform(picture.to_ndarray(format="yuv444p16le"), affine), np.uint16)


@functools.cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Give the light of each 16-bit value, with 1 for white."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.asarray(np.where(signal <= 0.5, signal**2 / 3, bright) * (1000 / _WHITE) ** (1 / 1.2), np.float32)
    return np.asarray(nits / _WHITE, np.float32)
