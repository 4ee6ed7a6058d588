"""A simulated drive as an ordinary ROS 2 bag."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.messages import standard
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.messages.standard import Fields
from bnn_perception.replay.recording import Serialized, open_recording, serialize
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE
from bnn_perception.staging import new_folder
from sim import protocol
from sim.protocol import Observation

THEIR_MASK = "/segmentation/mask/compressed"
_START_NS = 1_700_000_000 * 10**9
_CAMERA_FRAME = "camera_optical"
_JPEG_QUALITY = 70


def write_drive(
    folder: Path,
    observations: Iterable[Observation],
    network: Callable[[NDArray[np.uint8]], NDArray[np.uint8]] | None = None,
) -> None:
    """A `network`'s mask of each frame goes on `THEIR_MASK`."""
    with new_folder(folder) as scratch:
        with open_recording(scratch / "drive") as recording:
            for observation in observations:
                stamp = _START_NS + round(observation.time * 1000) * 10**6
                messages = list(drive_messages(observation, stamp))
                if network:
                    mask = _png(standard.header(stamp, _CAMERA_FRAME), network(observation.rgb))
                    messages.append((THEIR_MASK, COMPRESSED_IMAGE, mask))
                recording.write(stamp, (Serialized(topic, kind, serialize(kind, m)) for topic, kind, m in messages))
        for file in list((scratch / "drive").iterdir()):
            file.rename(scratch / file.name)
        (scratch / "drive").rmdir()


def drive_messages(observation: Observation, stamp: int) -> Iterator[tuple[str, str, Fields]]:
    """The image comes last, so that a player has sent what goes with it first."""
    camera, car, odom = (standard.header(stamp, frame) for frame in (_CAMERA_FRAME, "base_link", "odom"))
    x, y, yaw = observation.pose
    position, orientation = {"x": x, "y": y}, {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}
    odometry = {
        "header": odom,
        "child_frame_id": "base_link",
        "pose": {"pose": {"position": position, "orientation": orientation}},
        "twist": {"twist": {"linear": {"x": observation.speed}, "angular": {"z": observation.yaw_rate}}},
    }
    transforms = [
        {
            "header": odom,
            "child_frame_id": "base_link",
            "transform": {"translation": position, "rotation": orientation},
        },
        {"header": car, "child_frame_id": _CAMERA_FRAME, "transform": _mounting()},
    ]
    steering = {"header": car, "name": ["front_wheels"], "position": [observation.steering_label]}
    yield "/tf", "tf2_msgs/msg/TFMessage", {"transforms": transforms}
    yield "/odom", "nav_msgs/msg/Odometry", odometry
    yield "/condition", "std_msgs/msg/String", {"data": observation.condition}
    yield "/steering_label", "sensor_msgs/msg/JointState", steering
    yield "/camera/labels/compressed", COMPRESSED_IMAGE, _png(camera, observation.labels)
    yield "/camera/camera_info", CAMERA_INFO, _camera_info(camera)
    yield (
        "/camera/image/compressed",
        COMPRESSED_IMAGE,
        standard.jpeg(camera, to_jpeg(observation.rgb, quality=_JPEG_QUALITY)),
    )


def _png(header: Fields, labels: NDArray[np.uint8]) -> Fields:
    data = cv2.imencode(".png", labels, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1].ravel()
    return {"header": header, "format": "mono8; png compressed ", "data": data}


def _mounting() -> Fields:
    """The optical frame (x right, y down, z ahead): a roll of -90 degrees less the pitch, then a yaw of -90."""
    half_roll = -(math.pi / 2 + protocol.CAMERA_PITCH) / 2
    sin, cos = math.sin(half_roll) / math.sqrt(2), math.cos(half_roll) / math.sqrt(2)
    return {
        "translation": {"x": protocol.CAMERA_AHEAD, "z": protocol.CAMERA_HEIGHT},
        "rotation": {"x": sin, "y": -sin, "z": -cos, "w": cos},
    }


def _camera_info(header: Fields) -> Fields:
    k = protocol.INTRINSICS
    return {
        "header": header,
        "height": protocol.HEIGHT,
        "width": protocol.WIDTH,
        "distortion_model": "plumb_bob",
        "d": np.zeros(5),
        "k": k.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.pad(k, ((0, 0), (0, 1))).ravel(),
    }
