"""fusion_node and planner_node, each in a process of its own. The test plays the perception nodes."""

import importlib.util
import itertools
import math
import re
import signal
import sys

import numpy as np
import pytest
import yaml
from std_srvs.srv import Trigger

from bnn_perception.decision.grid import NOVEL, UNKNOWN, Grid, occupancy_grid
from bnn_perception.decision.parameters import FusionParameters, PlannerParameters
from bnn_perception.decision.poses import Pose
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.common.publishers import LATCHED
from support.commands import BIN, ROOT
from support.ground import HEIGHT, MOUNTING, WIDTH, ground_of_pixels, info_fields
from support.probe import STAND_INS, stamp_of

FRONT, REAR = (" ".join(map(str, [*MOUNTING[:5], yaw])) for yaw in (0, math.pi))
KINDS = {
    "command_in": "stand_in_msgs/AckermannDriveStamped",
    "odom": "nav_msgs/Odometry",
    "grid": "nav_msgs/OccupancyGrid",
    "status": "bnn_msgs/Status",
    "steering": "bnn_msgs/Steering",
    "distribution": "bnn_msgs/Segmentation",
    "camera_info": "sensor_msgs/CameraInfo",
}


class Sender:
    def __init__(self, probe, *topics):
        kinds = {topic: KINDS[topic.split("/")[-1]] for topic in topics}
        self.outputs = {t: (k, probe.node.create_publisher(message_class(k), t, 5)) for t, k in kinds.items()}
        probe.until(lambda: all(publisher.get_subscription_count() for _, publisher in self.outputs.values()))
        probe.wait(0.5)

    def __call__(self, topic, seconds, fields, frame="odom"):
        kind, publisher = self.outputs[topic]
        publisher.publish(to_message(kind, {"header": header(round(seconds * 1e9), frame)} | fields))


def start(probe, node, environment=(), **parameters):
    (probe.folder / "parameters.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return probe.spawn(
        [BIN / node, "--ros-args", "--params-file", probe.folder / "parameters.yaml"], **dict(environment)
    )


def at(x):
    return {"pose": {"pose": {"position": {"x": float(x)}}}}


def road(novelty=0.0):
    size = {"height": HEIGHT, "width": WIDTH, "drivable": [True], "novelty_limit": 0.5}
    maps = {"probabilities": 1, "mutual_information": 0, "novelty": novelty}
    return size | {name: np.broadcast_to(value, (HEIGHT, WIDTH)).ravel() for name, value in maps.items()}


def test_fusion_places_two_cameras_by_interpolated_odometry_and_names_what_it_lacks(probe):
    start(probe, "fusion_node", cameras=["front", "rear"], mountings=[FRONT, REAR], nav2=True, input_timeout=0.1)
    for topic, kind in (("grid", KINDS["grid"]), ("obstacles", "sensor_msgs/PointCloud2")):
        probe.listen(f"/bnn_fusion/{topic}", kind)
    names = "status", "segmentation/distribution", "segmentation/camera_info"
    send = Sender(probe, "odom", *(f"{camera}/{name}" for camera in ("front", "rear") for name in names))
    grids = probe.heard["/bnn_fusion/grid"]

    def frame(camera, seconds, segmentation, state=0):
        send(f"{camera}/status", seconds, {"state": state, "detail": "Frozen."})
        send(f"{camera}/segmentation/distribution", seconds, segmentation)

    x, y = ground_of_pixels((102, 0, 0))
    frame("front", 1.1, road(np.hypot(x - 110, y - 1) < 1))
    probe.diagnosed("No CameraInfo on front", "/bnn_fusion")
    for camera in ("front", "rear"):
        send(f"{camera}/segmentation/camera_info", 1, info_fields())
    send("odom", 1.0, at(100))
    probe.diagnosed("No odometry round the stamps of front", "/bnn_fusion")
    send("odom", 1.4, at(108))
    frame("rear", 1.2, road())
    probe.until(lambda: grids and stamp_of(grids[-1]) == 12 * 10**8)
    grid = Grid.of(grids[-1])
    assert (grids[-1].header.frame_id, *grid.centres(grid.cells == NOVEL).mean(axis=0)) == (
        "odom",
        pytest.approx(110, abs=0.2),
        pytest.approx(1, abs=0.2),
    )
    ahead, behind, beside = grid.at(np.array([[115, -2], [95, 0], [104, 15.0]]), Pose(0, 0, 0))
    assert (0 < ahead < 25, 0 < behind < 25, beside) == (True, True, UNKNOWN)
    assert probe.until(lambda: probe.heard["/bnn_fusion/obstacles"])[0].width == (grid.cells == NOVEL).sum()

    fused = len(grids)
    frame("rear", 1.25, road(), state=2)
    probe.diagnosed("rear: Frozen.", "/bnn_fusion")
    frame("front", 1.3, road(np.nan))
    probe.diagnosed("not finite", "/bnn_fusion")
    frame("front", 1.32, road() | {"width": 3})
    probe.diagnosed("do not match", "/bnn_fusion")
    send("front/segmentation/camera_info", 1, info_fields(k=np.zeros(9), p=np.zeros(12)))
    probe.wait(0.3)
    frame("front", 1.35, road())
    probe.diagnosed("not calibrated", "/bnn_fusion")
    assert len(grids) == fused


def test_the_command_is_zero_unless_every_input_is_fresh_and_sound(probe):
    planner = start(probe, "planner_node", nav2=True, use_sim_time=True, wheelbase=2.5)  # No clock ever ticks.
    kinds = {"command": "geometry_msgs/TwistStamped", "cmd_vel": "geometry_msgs/Twist", "decision": "bnn_msgs/Decision"}
    for topic, kind in kinds.items():
        probe.listen(f"/bnn_planner/{topic}", kind)
    commands, twists, decisions = (probe.heard[f"/bnn_planner/{topic}"] for topic in kinds)
    good = {
        "odom": at(0),
        "bnn_perception/status": {},
        "bnn_perception/steering": {"samples": [0.05] * 8, "sample_variances": [1e-5] * 8},
        "bnn_fusion/grid": occupancy_grid({"stamp": {}}, Grid(np.zeros((60, 60), np.int8), Pose(-30.0, -30.0, 0), 1.0)),
    }
    del good["bnn_fusion/grid"]["header"]
    send, clock = Sender(probe, *good), itertools.count(100, 0.05)

    def expect(reason, speed, changes=()):
        def reached():
            now = next(clock)
            for topic, fields in good.items():
                if (change := dict(changes).get(topic, {})) is not None:
                    send(topic, now, fields | change)
            probe.wait(0.05)
            return decisions and reason in decisions[-1].reason and commands[-1].twist.linear.x == speed

        probe.until(reached)
        assert commands[-1].twist.angular.z == pytest.approx(speed * math.tan(0.05) / 2.5)

    expect("Nothing has come", 0, dict.fromkeys(good))
    faults = [(f"{topic} is stale", {topic: None}) for topic in good]
    faults += [
        ("steering is", {"bnn_perception/steering": {"header": header(5, "base_link")}}),
        ("not finite", {"bnn_perception/steering": {"samples": [math.nan] * 8}}),
        ("not finite", {"odom": at(math.nan)}),
        ("Set base_frame", {"odom": {"child_frame_id": "imu"}}),
        ("cannot be trusted", {"bnn_perception/status": {"state": 2}}),
        ("do not match", {"bnn_fusion/grid": {"data": np.zeros(7)}}),
    ]
    for reason, changes in faults:
        expect("free", 8)
        expect(reason.removesuffix(" stale"), 0, changes)
        assert decisions[-1].angle == pytest.approx(0.05), "a stop for a fault holds the steering"
    expect("unlike", 3, {"bnn_perception/status": {"alarm": True}})
    probe.until(lambda: 3 in [twist.linear.x for twist in twists])
    planner.send_signal(signal.SIGINT)
    probe.until(lambda: "ended" in decisions[-1].reason and commands[-1].twist.linear.x == 0)
    assert planner.wait(20) == 0


def test_the_two_nodes_guard_another_planners_command(probe):
    parameters = {
        "cameras": ["front", "rear"],
        "mountings": [FRONT, REAR],
        "perception": "front",
        "path_from": "command",
    }
    parameters |= {"command_type": "ackermann", "nav2_speed_limit": True, "autoware_velocity_limit": True}
    start(probe, "fusion_node", STAND_INS, input_timeout=10.0, **parameters)
    probe.spawn([BIN / "planner_node", "--ros-args", "--params-file", probe.folder / "parameters.yaml"], **STAND_INS)
    outputs = {"ackermann": "AckermannDriveStamped", "speed_limit": "SpeedLimit", "velocity_limit": "VelocityLimit"}
    for topic, kind in outputs.items():
        probe.listen(f"/bnn_planner/{topic}", f"stand_in_msgs/{kind}", LATCHED if topic == "velocity_limit" else 5)
    passed, nav2, autoware = (probe.heard[f"/bnn_planner/{topic}"] for topic in outputs)
    names = "status", "segmentation/distribution", "segmentation/camera_info"
    send, clock = (
        Sender(probe, "odom", "command_in", "rear/status", *(f"front/{n}" for n in names)),
        itertools.count(10, 0.05),
    )

    def expect(speed, limit, *, x=0, novelty=0.0, rear_alarm=False, late=0.0, percent=None):
        def reached():
            now = next(clock)
            for stamp in (now - 0.05, now - 0.05 - late, now):
                send("odom", stamp, at(x))
            send("command_in", 0, {"drive": {"speed": 5.0, "steering_angle": 0.0}})
            send("rear/status", now, {"alarm": rear_alarm})
            for name, fields in zip(names, ({}, road(novelty), info_fields()), strict=True):
                send(f"front/{name}", now, fields)
            probe.wait(0.05)
            latest = (
                passed
                and nav2
                and autoware
                and (passed[-1].drive.speed, nav2[-1].speed_limit, autoware[-1].max_velocity)
            )
            return latest == (
                speed,
                percent or max(100 * limit / 8, 0.001),
                limit,
            )  # To Nav2, a limit of 0 would mean none.

        probe.until(reached)

    expect(5, 8)
    expect(3, 3, rear_alarm=True)
    expect(5, 8)
    zone = probe.node.create_publisher(message_class("stand_in_msgs/SpeedLimit"), "/bnn_planner/speed_limit", 1)
    probe.until(lambda: zone.get_subscription_count() == 2)
    zone.publish(to_message("stand_in_msgs/SpeedLimit", {"percentage": True, "speed_limit": 25.0}))
    expect(5, 8, percent=25)
    zone.publish(to_message("stand_in_msgs/SpeedLimit", {}))
    expect(0, 0, novelty=np.abs(ground_of_pixels()[0] - 5.2) < 0.2)
    # The vehicle has rolled on, so the object is out of sight. Odometry that is out of order must not wipe it out.
    passed.clear()
    for late in (0.001, 5) * 10:
        expect(0, 0, x=1.3, late=late)
    assert {message.drive.speed for message in passed} == {0}
    client = probe.node.create_client(Trigger, "/bnn_fusion/clear")
    probe.until(client.service_is_ready)
    probe.until(client.call_async(Trigger.Request()).done)
    expect(5, 8, x=1.3)


@pytest.mark.parametrize(
    ("node", "parameters", "cause", "unless"),
    [
        ("fusion_node", {"nav2": True}, "six numbers", None),
        ("fusion_node", {"mountings": "1,8 0 1,5 0 0 0"}, "six numbers", None),
        ("fusion_node", {"mountings": FRONT, "cameras": ["a", "b"]}, "each of the 2 cameras", None),
        ("fusion_node", {"mountings": FRONT, "cameras": "a b"}, "name that ROS refuses", None),
        ("fusion_node", {"mountings": "tf"}, "tf2_msgs is not installed", "tf2_msgs"),
        ("fusion_node", {"mountings": "1.8 0 1.5 0 6 0"}, "If that is degrees", None),
        ("planner_node", {"cruise_sped": 3}, "Did you mean cruise_speed", None),
        ("planner_node", {"ackermann": True}, "ackermann_msgs is not installed", "ackermann_msgs"),
        ("planner_node", {"autoware": True}, "autoware_control_msgs is not installed", "autoware_control_msgs"),
        ("perception_node", {"label_info": True}, "vision_msgs is not installed", "vision_msgs"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(probe, node, parameters, cause, unless):
    if unless and importlib.util.find_spec(unless):
        pytest.skip(f"{unless} is installed")
    process = start(probe, node, **parameters)
    assert process.wait(60) == 2
    assert cause in process.log.read_text()
    assert "Traceback" not in process.log.read_text()


def test_the_parameter_file_shows_every_default():
    sections = yaml.safe_load(re.sub(r"(?m)^    # (\w+: )", r"    \1", (ROOT / "config/stack.yaml").read_text()))
    for name, schema in (("bnn_fusion", FusionParameters), ("bnn_planner", PlannerParameters)):
        assert sections[f"/**/{name}"]["ros__parameters"] == schema().model_dump()


def test_the_consumer_in_the_docs_runs(probe):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/decision.md").read_text(), re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 20
    probe.spawn([sys.executable, "-c", code])
    probe.listen("/speed_limit", "std_msgs/Float32")
    send, limits = Sender(probe, "bnn_perception/status", "bnn_perception/steering"), probe.heard["/speed_limit"]

    def reaches(limit, status, variance):
        def reached():
            send("bnn_perception/status", 0, status)
            send("bnn_perception/steering", 0, {"epistemic_variance": variance})
            probe.wait(0.05)
            return limits and limits[-1].data == limit

        return probe.until(reached)

    assert reaches(8, {}, 1e-5)
    assert reaches(3, {}, 1e-2)
    assert reaches(0, {"alarm": True}, 1e-5)
    assert reaches(8, {}, 1e-5)
    probe.until(lambda: limits[-1].data == 0)
