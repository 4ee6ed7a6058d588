"""One perception node's messages, held until all that fusion needs of a frame has come."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.lens import stereo_offset
from bnn_perception.decision.poses import Mounting, Pose, Track, Transforms
from bnn_perception.errors import FrameError
from bnn_perception.sources.source import stamp_ns

_HELD = 10


class CameraInputs:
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
