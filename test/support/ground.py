"""A camera over flat ground, drawn by rays, for fusion to undo."""

from types import SimpleNamespace

import numpy as np

from bnn_perception.decision.evidence import Evidence

WIDTH, HEIGHT, FOCAL = 160, 120, 110.0
MOUNTING = (1.8, 0.0, 1.5, 0.0, 0.1, 0.0)


def info_fields(**changes):
    k = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
    roi = {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0, "do_rectify": False} | changes.pop("roi", {})
    matrices = {"d": np.zeros(5), "k": k.ravel(), "r": np.eye(3).ravel(), "p": np.pad(k, ((0, 0), (0, 1))).ravel()}
    size = {"width": WIDTH, "height": HEIGHT, "binning_x": 0, "binning_y": 0}
    return {**size, "distortion_model": "plumb_bob", **matrices, "roi": roi, **changes}


def as_info(fields):
    return SimpleNamespace(**fields | {"roi": SimpleNamespace(**fields.get("roi", info_fields()["roi"]))})


def info(**changes):
    return as_info(info_fields(**changes))


def ground_of_pixels(pose=(0, 0, 0), yaw=0.0):
    """The odometry's x and y under each pixel, or NaN above the horizon, for `MOUNTING` turned by `yaw`."""
    right, down = np.meshgrid(np.arange(WIDTH) - (WIDTH - 1) / 2, np.arange(HEIGHT) - (HEIGHT - 1) / 2)
    cos, sin = np.cos(MOUNTING[4]), np.sin(MOUNTING[4])
    falls = FOCAL * sin + down * cos
    ray = (FOCAL * cos - down * sin - 1j * right) * (MOUNTING[2] / np.where(falls > 0, falls, np.nan))
    place = pose[0] + 1j * pose[1] + np.exp(1j * pose[2]) * (MOUNTING[0] + np.exp(1j * yaw) * ray)
    return place.real, place.imag


def evidence(drivable=1.0, *, information=0.0, novelty=0.0):
    def whole(value):
        return np.broadcast_to(value, (HEIGHT, WIDTH)).astype(np.float32)

    probabilities = np.stack([whole(drivable), 1 - whole(drivable)])
    return Evidence.of(
        probabilities, [True, False], mutual_information=whole(information), novelty=whole(novelty), novelty_limit=0.5
    )
