"""The README's pictures, from what `bnn demo` recorded: `python -m sim.picture DEMO_FOLDER OUT`."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.cli.demo import DEMO_DRIVE, MONITORED_DRIVE
from bnn_perception.datasets.truth import StampMatcher
from bnn_perception.messages import legend
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.replay.recording import typestore
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.source import stamp_ns
from sim import protocol

_MOMENTS = {"highway, as in training": 4.0, "an obstacle it has never seen": 9.0, "dirt track": 13.0}
_MONITORED_MOMENTS = 1.5, 5.3, 8.0
_NEAREST = 3.0
_GAP = 4


def to_pixels(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """`N x 2` points on the ground, in `base_link`, to the simulated camera's pixels."""
    ahead, left = points[:, 0] - protocol.CAMERA_AHEAD, points[:, 1]
    sin, cos, height = np.sin(protocol.CAMERA_PITCH), np.cos(protocol.CAMERA_PITCH), protocol.CAMERA_HEIGHT
    projected = protocol.INTRINSICS @ np.stack([-left, height * cos - ahead * sin, ahead * cos + height * sin])
    return (projected[:2] / projected[2]).T


def _with_markers(camera: NDArray[np.uint8], markers: Any) -> NDArray[np.uint8]:
    line, band = (np.array([(point.x, point.y) for point in marker.points]) for marker in markers)
    colour = [255 * getattr(markers[0].color, channel) for channel in "rgb"]
    painted = camera.copy()
    for triangle in band.reshape(-1, 3, 2):
        if triangle[:, 0].min() > _NEAREST:
            cv2.fillConvexPoly(painted, np.rint(to_pixels(triangle)).astype(np.int32), colour, cv2.LINE_AA)
    picture = np.asarray(cv2.addWeighted(camera, 0.45, painted, 0.55, 0), np.uint8)
    path = np.rint(to_pixels(line[line[:, 0] > _NEAREST])).astype(np.int32)
    cv2.polylines(picture, [path], False, legend.WHITE, 1, cv2.LINE_AA)
    return picture


def draw(demo: Path) -> NDArray[np.uint8]:
    """A column for each moment: the camera with the steering band, then the node's three overlays."""
    with Bag(DEMO_DRIVE) as drive, Bag(demo / "recording") as recording:
        frames = list(drive.frames(drive.camera()))
        chosen = [frames[round(time / protocol.PERIOD)] for time in _MOMENTS.values()]
        topic = "/bnn_perception/markers"
        arrays = (typestore().deserialize_cdr(data, channel.type) for channel, _, data in recording.records({topic}))
        markers = {stamp_ns(array.markers[0].header): array.markers for array in cast(Iterable[Any], arrays)}
        rows = [[_with_markers(frame.decode(), markers[frame.stamp_ns]) for frame in chosen]]
        titles = (f"{title}, with the 90% steering band" for title in _MOMENTS)
        rows[0] = [legend.with_key(picture, title, []) for picture, title in zip(rows[0], titles, strict=True)]
        for name in ("segmentation", "uncertainty", "novelty"):
            overlays = StampMatcher(recording, f"/bnn_perception/overlay/{name}/compressed", tolerance=0)
            rows.append([overlay.decode() for frame in chosen if (overlay := overlays.at(frame))])
    return _sheet(rows)


def draw_monitor(demo: Path) -> NDArray[np.uint8]:
    """A column for each moment: the camera with any unknown object, their mask, and its chance of error."""
    with Bag(MONITORED_DRIVE) as drive, Bag(demo / "monitor/recording") as recording:
        frames = list(drive.frames(drive.camera("/camera/image")))
        chosen, rows = [frames[round(time / protocol.PERIOD)] for time in _MONITORED_MOMENTS], []
        for name in ("objects", "segmentation", "error_probability"):
            overlays = StampMatcher(recording, f"/bnn_perception/overlay/{name}/compressed", tolerance=0)
            rows.append([overlay.decode() for frame in chosen if (overlay := overlays.at(frame))])
    return _sheet(rows)


def _sheet(rows: list[list[NDArray[np.uint8]]]) -> NDArray[np.uint8]:
    margin = ((0, _GAP), (0, _GAP), (0, 0))
    sheet = np.vstack([np.hstack([np.pad(picture, margin, constant_values=255) for picture in row]) for row in rows])
    return sheet[:-_GAP, :-_GAP]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for name, drawn in (("demo", draw), ("monitor", draw_monitor)):
        (arguments.out / f"{name}.jpg").write_bytes(to_jpeg(drawn(arguments.demo), quality=88))
