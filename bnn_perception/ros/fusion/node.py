"""`fusion_node`: segmentations and odometry in, grids out."""

import functools
import time
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion, FusionSettings
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.odometry import odometry_pose
from bnn_perception.decision.poses import Pose, Track
from bnn_perception.errors import BnnError, InputError
from bnn_perception.messages.ground import obstacle_cloud, occupancy_grid
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.diagnostics import Diagnostics
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import Publishers
from bnn_perception.ros.fusion.camera import CameraInputs
from bnn_perception.ros.fusion.mountings import TF, listen_to_tf, parse_mounting
from bnn_perception.sources.source import stamp_ns

_GRID = "nav_msgs/msg/OccupancyGrid"
_OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class FusionParameters(FusionSettings):
    cameras: Annotated[list[str], _OneOrMore] = Field(
        ["bnn_perception"], min_length=1, max_length=16, description="The names of the perception nodes."
    )
    mountings: Annotated[list[str], _OneOrMore] = Field(
        [""], description='For each camera, "x y z roll pitch yaw" in base_frame, or "tf".'
    )
    rectified: Annotated[list[bool], _OneOrMore] = Field(
        [False], description="Whether the images are rectified: one flag, or one for each camera."
    )
    base_frame: str = Field("base_link", min_length=1, description="On the ground, under the rear axle.")
    odom_frame: str = Field("odom", min_length=1, description="The odometry's frame, and the grids'.")
    novelty_limit: float = Field(0.0, ge=0, le=2, description="From this novelty, never free. 0 takes the bundle's.")
    input_timeout: float = Field(1.5, gt=0, le=3600, description="Seconds with no frame before a diagnostic error.")
    nav2: bool = Field(False, description="Publish blocked and novel cells on ~/obstacles.")

    @pydantic.model_validator(mode="after")
    def _one_each(self) -> "FusionParameters":
        if len(self.mountings) != len(self.cameras) or len(self.rectified) not in (1, len(self.cameras)):
            raise ValueError(f"mountings and rectified need an entry for each of the {len(self.cameras)} cameras")
        return self


class FusionNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__("bnn_fusion", **options)
        self._settings = settings = declare_parameters(self, FusionParameters)
        self._fusion, self._track = Fusion(settings), Track()
        self._odometry_problem = ""
        self._transforms = listen_to_tf(self) if TF in settings.mountings else None
        self._cameras = [
            CameraInputs(self, name, None if text == TF else parse_mounting(text), rectified=rectified, wake=self._fuse)
            for name, text, rectified in zip(
                settings.cameras, settings.mountings, settings.rectified * len(settings.cameras), strict=False
            )
        ]
        cloud = {"obstacles": "sensor_msgs/msg/PointCloud2"} if settings.nav2 else {}
        self._outputs = Publishers(self, {"grid": _GRID, "uncertainty": _GRID} | cloud)
        self.create_subscription(message_class("nav_msgs/Odometry"), "odom", self._move, qos_profile_sensor_data)
        Diagnostics(self).watch(self._problems)

    def _move(self, message: Any) -> None:
        try:
            pose = odometry_pose(message, odom_frame=self._settings.odom_frame, base_frame=self._settings.base_frame)
        except InputError as error:
            self._odometry_problem = str(error)
            return
        self._odometry_problem = ""
        if self._track.add(stamp_ns(message.header), pose):
            self._fusion.reset()
        self._fuse()

    def _fuse(self) -> None:
        for camera in self._cameras:
            if ready := camera.take(self._track):
                try:
                    self._add(camera, *ready)
                except BnnError as error:
                    camera.problem = f"{camera.name}: {error}"
                else:
                    camera.note_fused()
                    self._publish(*ready)

    def _add(self, camera: CameraInputs, frame: Any, pose: Pose) -> None:
        if camera.mounting is None:
            assert self._transforms
            camera.mounting = self._transforms.mounting(frame.header.frame_id, self._settings.base_frame)
        lens = Lens.of(camera.camera_info, rectified=camera.rectified)
        evidence = Evidence.of_message(frame, novelty_limit=self._settings.novelty_limit)
        self._fusion.add(evidence, lens, camera.mounting, pose=pose, stamp_ns=stamp_ns(frame.header))

    def _publish(self, frame: Any, pose: Pose) -> None:
        settings, grid = self._settings, functools.cache(self._fusion.occupancy)
        on_ground = header(self._fusion.stamp_ns or 0, settings.odom_frame)
        self._outputs.publish([("grid", lambda: occupancy_grid(on_ground, grid()))])
        self._outputs.publish([("uncertainty", lambda: occupancy_grid(on_ground, self._fusion.uncertainty()))])
        if settings.nav2:
            on_vehicle = header(stamp_ns(frame.header), settings.base_frame)
            self._outputs.publish([("obstacles", lambda: obstacle_cloud(on_vehicle, grid(), pose))])

    def _problems(self) -> str:
        late = [camera for camera in self._cameras if time.monotonic() - camera.fused_at > self._settings.input_timeout]
        problems = [self._odometry_problem, *(camera.problem or f"{camera.name} has gone silent." for camera in late)]
        return " ".join(filter(None, problems))
