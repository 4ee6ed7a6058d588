"""A drawn street with the detail and the noise of a photograph, for the checks of a camera's pictures."""

import functools

import cv2
import numpy as np

HEIGHT, WIDTH = 240, 320
DOWN, ACROSS = np.mgrid[:HEIGHT, :WIDTH] / np.array([HEIGHT, WIDTH])[:, None, None]
"""Each pixel's place, from 0 to 1."""


@functools.cache
def _panorama():
    chance = np.random.default_rng(0)
    layers = [chance.normal(0, 22, (HEIGHT // size, 4 * WIDTH // size, 3)) for size in (45, 15, 4)]
    return 110 + sum(cv2.resize(layer, (4 * WIDTH, HEIGHT)) for layer in layers)


def street(position=0, *, seed=None, light=1.0, noise=2.0):
    """The view from a position. The sensor's noise is drawn from `seed`, which is the position unless given."""
    grain = np.random.default_rng(position if seed is None else seed).standard_normal((HEIGHT, WIDTH, 1), np.float32)
    view = _panorama()[:, 5 * position : 5 * position + WIDTH]
    return np.clip(light * view + noise * grain, 0, 255).astype(np.uint8)


def painted(rgb, where, paint):
    return np.where(where[:, :, None], paint, rgb).astype(np.uint8)


def as_jpeg(rgb):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_COLOR)
