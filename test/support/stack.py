"""The two stages, joined as their nodes are, on a clock of the test's own."""

import numpy as np
from scipy.spatial.transform import Rotation

from bnn_perception.decision import fusion_stage
from bnn_perception.decision.parameters import FusionParameters, PlannerParameters
from bnn_perception.decision.planner_stage import PlannerStage
from bnn_perception.messages.standard import header, image
from bnn_perception.replay.recording import build_message
from support.ground import HEIGHT, WIDTH, info_fields

OPTICAL = (-np.pi / 2, 0, -np.pi / 2)


def named(values):
    return dict(zip("xyzw", map(float, values), strict=False))


def quaternion(angles):
    return named(Rotation.from_euler("xyz", angles).as_quat())


def link(parent, child, shift=(0, 0, 0), angles=(0, 0, 0)):
    transform = {"translation": named(shift), "rotation": quaternion(angles)}
    fields = {"header": header(0, parent), "child_frame_id": child, "transform": transform}
    return build_message("geometry_msgs/msg/TransformStamped", fields)


class Stack:
    def __init__(self, links=(), fusion_settings=(), **planner_settings):
        self.seconds = 0.0
        self._settings = FusionParameters(**{"mountings": ["tf"], **dict(fusion_settings)})
        self.fusion = fusion_stage.FusionStage(self._settings, self._pass_on)
        self.planner = PlannerStage(PlannerParameters(**planner_settings), lambda: self.seconds)
        for stage in (self.fusion, self.planner):
            stage.transforms.add(links)

    def _pass_on(self, messages):
        for topic, build in messages:
            if topic in self.planner.inputs:
                self.planner.inputs[topic].receive(
                    build_message(fusion_stage.output_types(self._settings)[topic], build())
                )

    def _stamped(self, kind, frame, fields):
        return build_message(kind, fields | {"header": header(round((100 + self.seconds) * 1e9), frame)})

    def odometry(self, seconds, pose, linear=(0, 0, 0), yaw_rate=0.0, child="base_link"):
        self.seconds = seconds
        place = {"position": named(pose[:2]), "orientation": quaternion([0, 0, pose[2]])}
        twist = {"linear": named(linear), "angular": {"z": yaw_rate}}
        fields = {"child_frame_id": child, "pose": {"pose": place}, "twist": {"twist": twist}}
        message = self._stamped("nav_msgs/msg/Odometry", "odom", fields)
        self.planner.inputs["odom"].receive(message)
        self.fusion.receive_odometry(message)

    def frame(self, drivable, camera=0, *, status=(), info=(), lost=(), picture=None):
        """The first camera's status goes to the planner too."""
        maps = {"probabilities": np.ravel(drivable), "mutual_information": np.zeros(HEIGHT * WIDTH)}
        distribution = {"height": HEIGHT, "width": WIDTH, "drivable": [True], **maps}
        contents = {"segmentation/camera_info": info_fields(**dict(info)), "status": dict(status)}
        contents |= {} if picture is None else {"segmentation/picture": image({}, picture)}
        contents |= {"segmentation/distribution": distribution}
        for topic, fields in contents.items():
            if topic not in lost:
                message = self._stamped(fusion_stage.CAMERA_TOPICS[topic], "optical", fields)
                self.fusion.receive(self.fusion.cameras[camera], topic, message)
                if topic == "status" and not camera:
                    self.planner.inputs["status"].receive(message)

    def decide(self, command=None):
        if command is not None:
            self.planner.inputs["command"].receive(build_message("geometry_msgs/msg/Twist", {"linear": {"x": command}}))
        return self.planner.decide().decision
