"""The parameters of the fusion and planner nodes."""

from typing import Annotated, Literal

import pydantic
from pydantic import BeforeValidator, Field

from bnn_perception.decision.fusion import FusionSettings
from bnn_perception.decision.planner import PlannerSettings
from bnn_perception.decision.poses import Mounting
from bnn_perception.errors import ConfigError

FUSION_NODE, PLANNER_NODE = "bnn_fusion", "bnn_planner"
TF = "tf"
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


class PlannerParameters(PlannerSettings):
    path_from: Literal["steering", "command", "odometry"] = Field(
        "steering", description="Whose path is checked: the network's, that of command_in, or the present arc."
    )
    command_type: Literal["twist", "twist_stamped", "ackermann"] = Field("twist", description="The type of command_in.")
    perception: str = Field("bnn_perception", min_length=1, description="The name of the front camera's node.")
    fusion: str = Field("bnn_fusion", min_length=1, description="The name of the node that makes the grid.")
    base_frame: str = Field("base_link", min_length=1, description="On the ground, under the rear axle.")
    odom_frame: str = Field("odom", min_length=1, description="The odometry's frame, and the grid's.")
    rate: float = Field(20.0, ge=1, le=100, description="Commands a second.")
    input_timeout: float = Field(0.5, gt=0, le=60, description="Seconds after which an input is stale.")
    nav2: bool = Field(False, description="Also publish a plain Twist on ~/cmd_vel.")
    ackermann: bool = Field(False, description="Also publish AckermannDriveStamped on ~/ackermann.")
    autoware: bool = Field(False, description="Also publish Autoware's Control on ~/control_cmd.")
    nav2_speed_limit: bool = Field(False, description="Also publish Nav2's SpeedLimit on ~/speed_limit.")
    autoware_velocity_limit: bool = Field(False, description="Also publish Autoware's limit on ~/velocity_limit.")


def parse_mounting(text: str) -> Mounting:
    try:
        values = [float(word) for word in text.replace(", ", " ").split()]
    except ValueError:
        values = []
    try:
        return Mounting.of_angles(values)
    except ConfigError as error:
        raise ConfigError(f'Parameter mountings: {text!r}. {error} Or give "{TF}".') from error
