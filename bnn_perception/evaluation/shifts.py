"""Corruptions of a frame at five severities. They leave its geometry, and so its ground truth, as it was.

Lengths are shares of the frame's width, so a severity means much the same for any camera.
"""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.messages.legend import to_jpeg
from bnn_perception.sources.images import Rgb, decode_file

Kind = Literal["fog", "darkness", "glare", "blur", "noise", "dirty_lens", "compression"]
SEVERITIES = (1, 2, 3, 4, 5)
_Light = NDArray[np.float32]
"""`height x width x 3`, from 0 to 1."""
_GAMMA = 2.2
_HORIZON = 0.45


def shifted(rgb: Rgb, kind: Kind, severity: int, *, frame: int) -> Rgb:
    """Noise is drawn from the frame's number. Dirt and the sun stay where they are throughout a drive."""
    change, strengths = _SHIFTS[kind]
    light = change(_light(rgb), strengths[severity - 1], np.random.default_rng(frame))
    return _bytes(light)


def _fog(light: _Light, density: float, _: np.random.Generator) -> _Light:
    """Koschmieder's law over flat ground, in which distance is inverse to a row's drop below the horizon."""
    drop = np.linspace(0, 1, len(light), dtype=np.float32)[:, None, None] - _HORIZON
    clear = np.exp(-density * 0.2 / np.maximum(drop, 0.2))
    return clear * light + (1 - clear) * np.float32(0.8)


def _darkness(light: _Light, exposure: float, generator: np.random.Generator) -> _Light:
    """Less light on the sensor, under the same read noise."""
    noise = 2e-4 * generator.standard_normal(light.shape, np.float32)
    return np.maximum(exposure * light**_GAMMA + noise, 0) ** (1 / _GAMMA)


def _glare(light: _Light, strength: float, _: np.random.Generator) -> _Light:
    """Add a low sun's halo to the light."""
    height, width, _channels = light.shape
    down, across = np.ogrid[:height, :width]
    distance = np.hypot(down - 0.35 * height, across - 0.58 * width)[:, :, None] / width
    halo = (strength / (1 + (distance / 0.12) ** 2) * [1, 0.93, 0.8]).astype(np.float32)
    return (light**_GAMMA + halo) ** (1 / _GAMMA)


def _blur(light: _Light, spread: float, _: np.random.Generator) -> _Light:
    return np.asarray(cv2.GaussianBlur(light, (0, 0), spread * light.shape[1]), np.float32)


def _noise(light: _Light, deviation: float, generator: np.random.Generator) -> _Light:
    return light + deviation * generator.standard_normal(light.shape, np.float32)


def _dirty_lens(light: _Light, covered: float, generator: np.random.Generator) -> _Light:
    """Out-of-focus mud over a share of the frame. Each severity keeps the blotches of the one before."""
    field = np.random.default_rng(0).standard_normal((9, 12), np.float32)
    smooth = cv2.resize(field, light.shape[1::-1], interpolation=cv2.INTER_CUBIC).astype(np.float32)
    opacity = 0.92 * np.clip(0.5 + 2 * (smooth - np.quantile(smooth, 1 - covered)), 0, 1)[:, :, None]
    mud = 0.25 * _blur(light, 0.02, generator) + np.array([0.22, 0.16, 0.1])
    return ((1 - opacity) * light + opacity * mud).astype(np.float32)


def _compression(light: _Light, quality: float, _: np.random.Generator) -> _Light:
    return _light(decode_file(to_jpeg(_bytes(light), quality=int(quality))))


def _light(rgb: Rgb) -> _Light:
    return np.divide(rgb, 255, dtype=np.float32)


def _bytes(light: _Light) -> Rgb:
    return np.rint(255 * light.clip(0, 1)).astype(np.uint8)


_SHIFTS: dict[Kind, tuple[Callable[[_Light, float, np.random.Generator], _Light], tuple[float, ...]]] = {
    "fog": (_fog, (0.7, 1.4, 2.1, 2.8, 3.5)),
    "darkness": (_darkness, (1 / 8, 1 / 24, 1 / 64, 1 / 160, 1 / 400)),
    "glare": (_glare, (0.5, 1, 2, 4, 8)),
    "blur": (_blur, (0.002, 0.004, 0.006, 0.009, 0.013)),
    "noise": (_noise, (0.03, 0.06, 0.1, 0.16, 0.25)),
    "dirty_lens": (_dirty_lens, (0.06, 0.14, 0.25, 0.38, 0.52)),
    "compression": (_compression, (30, 18, 11, 7, 4)),
}
KINDS = tuple(_SHIFTS)
