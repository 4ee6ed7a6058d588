"""What the fusion node does, without ROS: segmentations and odometry in, grids out."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import OUT_OF_ORDER_NS, Fusion
from bnn_perception.decision.grid import Grid, mover_cloud, obstacle_cloud, occupancy_grid
from bnn_perception.decision.lens import Lens, stereo_offset
from bnn_perception.decision.parameters import TF, FusionParameters, parse_mounting
from bnn_perception.decision.poses import Mounting, Pose, Track, Transforms, read_odometry
from bnn_perception.errors import BnnError, FrameError, InputError
from bnn_perception.messages.standard import Message, header
from bnn_perception.sources.source import CAMERA_INFO, IMAGE, stamp_ns

_HELD = 10
GRID, CLOUD = "nav_msgs/msg/OccupancyGrid", "sensor_msgs/msg/PointCloud2"
CAMERA_TOPICS = {
    "segmentation/camera_info": CAMERA_INFO,
    "status": "bnn_msgs/msg/Status",
    "segmentation/picture": IMAGE,
    "segmentation/distribution": "bnn_msgs/msg/Segmentation",
}
"""What it takes from each perception node."""
LATCHED_TOPICS = {"view": GRID, "range_error": GRID, "alarm": "std_msgs/msg/Bool", "fault": "std_msgs/msg/String"}
"""These are published only when they change."""


class CameraInputs:
    """This holds one perception node's messages, until all that fusion needs of a frame has come."""

    def __init__(self, name: str, mounting: Mounting | None, *, rectified: bool) -> None:
        """`name` is the perception node's. Without a `mounting`, it is looked up in TF."""
        self.name, self.mounting, self.rectified = name, mounting, rectified
        self._is_stated, self._known_frames = mounting is not None, set[str]()
        self.camera_info: Any = None
        self.problem = f"Nothing on {name}/segmentation/distribution."
        """Why the last frame was not fused, or nothing."""
        self.fused_at = -math.inf
        self._frames: deque[Any] = deque(maxlen=_HELD)
        self._statuses: deque[Any] = deque(maxlen=2 * _HELD)
        self._pictures: deque[Any] = deque(maxlen=2 * _HELD)

    @property
    def alarm(self) -> bool:
        return bool(self._statuses and self._statuses[-1].alarm)

    def locate(self, transforms: Transforms, frame: str, base_frame: str) -> Mounting:
        """Give the mounting. One from TF is looked up again as the tree grows, since that comes in pieces."""
        if self.mounting is None or not (self._is_stated or transforms.linked(base_frame) == self._known_frames):
            found, old = transforms.mounting(frame, base_frame, stereo_offset(self.camera_info)), self.mounting
            if old is None or not np.allclose(found.position, old.position):
                self.mounting = found
            self._known_frames = transforms.linked(base_frame)
        assert self.mounting
        return self.mounting

    def receive(self, topic: str, message: Any) -> None:
        """`topic` is below the perception node's name."""
        if topic == "segmentation/camera_info":
            self.camera_info = message
        else:
            {"status": self._statuses, "segmentation/picture": self._pictures}.get(topic, self._frames).append(message)

    def picture(self, frame: Any) -> NDArray[np.uint8] | None:
        """Give the small grey picture that came with a frame. A recording of an older release has none."""
        message = self._picture_of(frame)
        if message is None:
            return None
        if message.encoding != "mono8" or not 0 < len(message.data) == message.height * message.width:
            raise FrameError("The picture is not mono8, or its data do not match its size.")
        return np.frombuffer(bytes(message.data), np.uint8).reshape(message.height, message.width)

    def _picture_of(self, frame: Any) -> Any:
        return next((each for each in self._pictures if stamp_ns(each.header) == stamp_ns(frame.header)), None)

    def take(self, track: Track) -> tuple[Any, Pose] | None:
        """Return the newest frame that is ready, and the vehicle's pose at its stamp. Older ones are dropped."""
        statuses = {stamp_ns(status.header): status for status in self._statuses}
        if self._statuses and (latest := self._statuses[-1]).state != latest.OK:
            self.problem = f"{self.name}: {latest.detail}"
        for age, frame in enumerate(reversed(self._frames)):
            status, pose = statuses.get(stamp_ns(frame.header)), track.at(stamp_ns(frame.header))
            if self.camera_info is None:
                self.problem = f"No CameraInfo on {self.name}/segmentation/camera_info: the camera must publish one."
            elif status is None:
                self.problem = f"No status on {self.name}/status for the frame."
            elif status.state != status.OK:
                self.problem = f"{self.name}: {status.detail}"
            elif self._pictures and self._picture_of(frame) is None:
                self.problem = f"No picture on {self.name}/segmentation/picture for the frame."
            elif pose is None:
                self.problem = f"No odometry round the stamps of {self.name}. Do they share a clock?"
            else:
                for _ in range(len(self._frames) - age):
                    self._frames.popleft()
                return frame, pose
        return None


def output_types(settings: FusionParameters) -> dict[str, str]:
    cloud = {"obstacles": CLOUD} if settings.nav2 else {}
    return {"grid": GRID, "uncertainty": GRID, "movers": CLOUD} | LATCHED_TOPICS | cloud


class FusionStage:
    def __init__(self, settings: FusionParameters, publish: Callable[[Iterable[Message]], None]) -> None:
        self._settings, self._publish = settings, publish
        self.fusion, self.transforms, self.track = Fusion(settings), Transforms(), Track()
        rectified = settings.rectified * len(settings.cameras) if len(settings.rectified) == 1 else settings.rectified
        self.cameras = [
            CameraInputs(name, None if text == TF else parse_mounting(text), rectified=is_rectified)
            for name, text, is_rectified in zip(settings.cameras, settings.mountings, rectified, strict=True)
        ]
        self._odometry_problem = ""
        self._alarm: bool | None = None
        self._view: Grid | None = None
        self._fault = ""

    def receive_odometry(self, message: Any) -> None:
        frames = {"odom_frame": self._settings.odom_frame, "base_frame": self._settings.base_frame}
        try:
            reading = read_odometry(message, self.transforms, **frames)
        except InputError as error:
            self._odometry_problem = str(error)
            return
        self._odometry_problem = ""
        # One stray stamp must not wipe the grid. That starts afresh only when the frames' stamps have gone back too.
        self.track.add(reading.stamp_ns, reading.pose, reading.pitch)
        self._fuse()

    def receive(self, camera: CameraInputs, topic: str, message: Any) -> None:
        camera.receive(topic, message)
        if topic == "status" and message.state != message.OK:
            self._drop(camera, f"{camera.name}: {message.detail}")
        if (alarm := any(each.alarm for each in self.cameras)) != self._alarm:
            self._alarm = alarm
            self._publish([("alarm", lambda: {"data": alarm})])
        self._fuse()

    def problems(self, *, patience: float) -> str:
        """Say what is wrong with each camera that has had no frame fused for `patience` seconds."""
        late = [camera for camera in self.cameras if time.monotonic() - camera.fused_at > patience]
        problems = [self._odometry_problem, *(camera.problem or f"{camera.name} has gone silent." for camera in late)]
        problems += [each for each in (*self.fusion.faults, *self.fusion.warnings) if each not in problems]
        return " ".join(filter(None, problems))

    def _fuse(self) -> None:
        for camera in self.cameras:
            if ready := camera.take(self.track):
                try:
                    self._add(camera, *ready)
                except BnnError as error:
                    self._drop(camera, f"{camera.name}: {error}")
                    self._publish_fault(camera.problem)
                else:
                    camera.fused_at, camera.problem = time.monotonic(), ""
                    self._publish_grids(*ready)

    def _drop(self, camera: CameraInputs, reason: str) -> None:
        camera.problem = reason
        if camera.mounting:
            self.fusion.drop(camera.mounting, reason)

    def _publish_fault(self, fault: str) -> None:
        if fault != self._fault:
            self._fault = fault
            self._publish([("fault", lambda: {"data": fault})])

    def _add(self, camera: CameraInputs, frame: Any, pose: Pose) -> None:
        stamp, newest = stamp_ns(frame.header), self.fusion.stamp_ns
        if newest is not None and stamp < newest - OUT_OF_ORDER_NS and (self.track.newest_ns or 0) >= newest:
            raise InputError(f"A frame came {(newest - stamp) / 1e9:.1f} s after a newer one, and was left out.")
        lens = Lens.of(camera.camera_info, rectified=camera.rectified)
        mounting = camera.locate(self.transforms, frame.header.frame_id, self._settings.base_frame)
        evidence = Evidence.of_message(frame, novelty_limit=self._settings.novelty_limit, picture=camera.picture(frame))
        self.fusion.add(evidence, lens, mounting, pose=pose, stamp_ns=stamp, pitch=self.track.pitch_at(stamp))

    def _publish_grids(self, frame: Any, pose: Pose) -> None:
        settings, grid = self._settings, self.fusion.occupancy()
        on_ground = header(self.fusion.stamp_ns or 0, settings.odom_frame)
        on_vehicle = header(stamp_ns(frame.header), settings.base_frame)
        self._publish_fault(grid.fault)
        if grid.view and grid.range_error and grid.view is not self._view:
            self._view = grid.view
            self._publish([("view", functools.partial(occupancy_grid, on_vehicle, grid.view))])
            self._publish([("range_error", functools.partial(occupancy_grid, on_vehicle, grid.range_error))])
        self._publish([("movers", lambda: mover_cloud(on_ground, grid))])
        self._publish([("grid", lambda: occupancy_grid(on_ground, grid))])
        self._publish([("uncertainty", lambda: occupancy_grid(on_ground, self.fusion.uncertainty()))])
        if settings.nav2:
            self._publish([("obstacles", lambda: obstacle_cloud(on_vehicle, grid, pose))])
