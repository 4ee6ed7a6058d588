"""Faults injected into perception, fusion and planning while they drive, each node in a process of its own."""

import itertools
import math

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from bnn_perception.inference.prediction import State
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.convert import to_message
from support.commands import BIN
from support.ground import info_fields
from support.probe import NODE, Probe, image, stamp_of
from support.scenes import scene

SECOND, PERIOD = 10**9, 10**8
INFO, ODOMETRY = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry"
RESULTS = {"steering": "bnn_msgs/msg/Steering", "segmentation/distribution": "bnn_msgs/msg/Segmentation"}


class Vehicle:
    """A camera and odometry at 10 Hz, on a straight road."""

    def __init__(self, probe, model):
        self.probe, self.model = probe, model
        self.stamp, self.seeds = 1000 * SECOND, itertools.count(2000)
        probe.spawn([BIN / "fusion_node", "--ros-args", "-p", "mountings:=1.8 0 2 0 0.158 0"])
        probe.spawn([BIN / "planner_node", "--ros-args", "-p", "on_alarm:=slow", "-p", "input_timeout:=1.0"])
        self.start_perception()
        probe.listen("/bnn_planner/decision", "bnn_msgs/Decision")
        probe.listen("/bnn_planner/command", "geometry_msgs/TwistStamped")
        probe.connect({"status": "bnn_msgs/msg/Status", **RESULTS})
        self.camera, self.info = probe.camera(), probe.camera("/camera_info", INFO)
        self.odometry = probe.camera("/odom", ODOMETRY)
        self.statuses = probe.heard[f"{NODE}/status"]

    def start_perception(self):
        self.process = self.probe.start_faulty(model=self.model, device="cpu", input_timeout=1.0)

    def tick(self, *, camera=True, odometry=True, step=PERIOD, seed=None, scale=1, **changes):
        self.stamp += step
        if odometry:
            self.odometry.publish(to_message(ODOMETRY, {"header": header(self.stamp, "odom")}))
        if camera:
            width, height = 128 * scale, 96 * scale
            k = np.array([100 * scale, 0, (width - 1) / 2, 0, 100 * scale, (height - 1) / 2, 0, 0, 1])
            self.info.publish(to_message(INFO, info_fields(width=width, height=height, k=k)))
            self.camera.publish(image(scene(0, seed or next(self.seeds), height, width)[0], self.stamp, **changes))
        self.probe.wait(0.1)

    def until(self, condition, **how):
        return self.probe.until(lambda: self.tick(**how) or condition(), timeout=120)

    def speed(self):
        commands = self.probe.heard["/bnn_planner/command"]
        return commands[-1].twist.linear.x if commands else 0

    def drive(self, **how):
        """Until it moves, on a frame that was sent after this call."""
        start, decisions = self.stamp, self.probe.heard["/bnn_planner/decision"]
        self.until(lambda: decisions and start < stamp_of(decisions[-1]) <= self.stamp and self.speed() > 0, **how)

    def stops(self, reason, **how):
        decisions = self.probe.heard["/bnn_planner/decision"]
        self.until(lambda: reason in decisions[-1].reason and self.speed() == 0, **how)

    def reports(self, state, text, level, **how):
        """The first status to come with this state and text, once the diagnostics have the text too."""
        before = len(self.statuses)

        def reported():
            diagnostic = self.probe.diagnostic()
            found = [status for status in self.statuses[before:] if status.state == state and text in status.detail]
            return text in diagnostic.message and diagnostic.level >= level and found

        return self.until(reported, **how)[0]


@pytest.fixture(scope="module")
def started(tmp_path_factory, tiny):
    with Probe(tmp_path_factory.mktemp("faults")) as probe:
        yield Vehicle(probe, tiny)


@pytest.fixture
def vehicle(started):
    """It is driving before each fault and again after it, and no result that was heard is unsound."""
    started.drive()
    yield started
    started.probe.inject("")
    started.drive()
    steering, maps = (started.probe.heard[f"{NODE}/{topic}"] for topic in RESULTS)
    assert all(np.isfinite([message.mean, *message.samples]).all() for message in steering)
    assert all(np.isfinite(message.probabilities).all() for message in maps)
    for messages in (steering, maps, started.statuses):
        messages.clear()


def test_a_camera_that_stalls_and_restarts(vehicle):
    status = vehicle.reports(State.NO_INPUT, "No image on /image", DiagnosticStatus.ERROR, camera=False)
    assert (status.alarm, math.isnan(status.ood_score), status.header.frame_id) == (True, True, "")
    vehicle.stops("No image on /image", camera=False)
    vehicle.probe.node.destroy_publisher(vehicle.camera)
    vehicle.reports(State.NO_INPUT, "Nothing publishes it", DiagnosticStatus.ERROR, camera=False)
    vehicle.camera = vehicle.probe.camera()


def test_a_camera_that_changes_mode(vehicle):
    vehicle.reports(State.OK, "from 128x96 to 256x192", DiagnosticStatus.WARN, scale=2)
    vehicle.drive(scale=2)
    vehicle.reports(State.REJECTED, "16UC1", DiagnosticStatus.ERROR, encoding="16UC1")
    vehicle.stops("16UC1", encoding="16UC1")


def test_time_that_jumps_back(vehicle):
    vehicle.stamp -= 500 * SECOND
    vehicle.reports(State.OK, "went back by 500 s", DiagnosticStatus.WARN)


def test_time_that_pauses(vehicle):
    vehicle.reports(State.OK, "has not advanced", DiagnosticStatus.WARN, step=0)
    vehicle.stops("is stale", step=0)


def test_pixels_that_freeze_under_fresh_stamps(vehicle):
    vehicle.reports(State.FROZEN, "stopped changing", DiagnosticStatus.WARN, seed=1)
    vehicle.stops("stopped changing", seed=1)


def test_odometry_that_goes_stale(vehicle):
    vehicle.stops("/odom is stale", odometry=False)
    for node, text in (("/bnn_planner", "/odom is stale"), ("/bnn_fusion", "No odometry")):
        vehicle.until(lambda node=node, text=text: text in vehicle.probe.diagnostic(node).message, odometry=False)


@pytest.mark.parametrize(("fault", "text"), [("throw", "a layer broke"), ("memory", "allocate"), ("nan", "not finite")])
def test_inference_that_fails(vehicle, fault, text):
    vehicle.probe.inject(fault)
    status = vehicle.reports(State.FAILED, text, DiagnosticStatus.ERROR)
    vehicle.stops(text)
    assert status.alarm
    assert stamp_of(status) not in [stamp_of(m) for topic in RESULTS for m in vehicle.probe.heard[f"{NODE}/{topic}"]]


def test_inference_that_hangs_and_returns_too_late(vehicle):
    vehicle.probe.inject("hang")
    vehicle.reports(State.STALLED, "Inference hangs", DiagnosticStatus.ERROR)
    vehicle.stops("Inference hangs")
    vehicle.probe.inject("")
    late = vehicle.reports(State.FAILED, "The result is stale", DiagnosticStatus.WARN)
    assert stamp_of(late) not in map(stamp_of, vehicle.probe.heard[f"{NODE}/steering"])


def test_a_lost_gpu_ends_the_node_and_a_new_one_takes_over(vehicle):
    vehicle.probe.processes.remove(vehicle.process)
    vehicle.probe.inject("cuda")
    vehicle.reports(State.FAILED, "illegal memory access", DiagnosticStatus.ERROR)
    vehicle.stops("illegal memory access")
    assert vehicle.process.wait(30) == 3
    assert "respawn:=true" in vehicle.process.log.read_text().splitlines()[-1]
    vehicle.probe.inject("")
    vehicle.start_perception()


def test_sigkill(vehicle):
    vehicle.probe.processes.remove(vehicle.process)
    vehicle.process.kill()
    vehicle.stops(f"{NODE}/status is")
    vehicle.start_perception()
