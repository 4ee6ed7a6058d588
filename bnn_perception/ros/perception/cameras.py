"""`cameras_node`: a perception node for each of several cameras, in one process and on one model."""

import itertools
from collections.abc import Iterator
from typing import Any

from pydantic import Field, model_validator
from rclpy.node import Node

from bnn_perception.errors import RosError, one_line
from bnn_perception.inference.parameters import NODE_NAME, Parameters
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.perception.node import PerceptionNode
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.schema import Schema


class CamerasParameters(Schema):
    cameras: list[str] = Field(["front"], min_length=1, max_length=16, description="Each camera's namespace.")
    images: list[str] = Field([""], description="Each camera's image topic. Empty takes `image` in its namespace.")

    @model_validator(mode="after")
    def _one_for_each(self) -> "CamerasParameters":
        if len({name.strip("/") for name in self.cameras}) < len(self.cameras):
            raise ValueError("cameras: each needs a namespace of its own")
        if self.images != [""] and len(self.images) != len(self.cameras):
            raise ValueError("images: give one topic for each of the cameras")
        return self


def camera_nodes(context: Any) -> Iterator[PerceptionNode]:
    """Yield the nodes one at a time, so that the caller can destroy those made before one fails."""
    reader = Node("bnn_cameras", context=context)
    try:
        settings = declare_parameters(reader, CamerasParameters, of_others=Parameters.model_fields)
        root = reader.get_namespace().rstrip("/")
    finally:
        reader.destroy_node()
    shared = SharedBackbones(len(settings.cameras))
    for camera, image in itertools.zip_longest(settings.cameras, settings.images):
        # A node's own rules come before those of the process, which may rename every node in it.
        rules = [f"__ns:={root}/{camera.strip('/')}", f"__node:={NODE_NAME}", *([f"image:={image}"] if image else [])]
        arguments = ["--ros-args", *(part for rule in rules for part in ("-r", rule))]
        try:
            yield PerceptionNode(shared, of_others=CamerasParameters.model_fields, context=context, cli_args=arguments)
        except RuntimeError as error:
            raise RosError(f"ROS refuses the namespace {camera!r} or its image topic: {one_line(error)}.") from error
