"""One real node in another process, fed and heard over DDS."""

import math
import signal
import sys

import cv2
import numpy as np
import pytest
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import qos_profile_sensor_data

from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.model.bundle import load_bundle
from bnn_perception.ros.common.convert import to_message
from bnn_perception.runtime.topics import Topics
from bnn_perception.tasks.segmentation import RISK_FIELDS
from support.bags import camera_info
from support.probe import NODE, Probe, image, stamp_of
from support.scenes import road, strange

SECOND = 10**9


@pytest.fixture(scope="module")
def started(tmp_path_factory, tiny):
    with Probe(tmp_path_factory.mktemp("node")) as probe:
        probe.start("-r", "image:=/cam/image_raw", model=tiny, device="cpu", overlay_width=64, overlay_rate=1000)
        probe.connect(Topics(load_bundle(tiny).manifest).types())
        yield probe, probe.camera("/cam/image_raw")


@pytest.fixture
def running(started):
    """The same node, with what earlier tests made it publish forgotten."""
    started[0].wait(0.3)
    for topic, messages in started[0].heard.items():
        if topic != "/diagnostics":
            messages.clear()
    return started


def test_every_topic_carries_the_librarys_result(running, perception):
    probe, camera = running
    info = probe.camera("/cam/camera_info", "sensor_msgs/msg/CameraInfo")
    info.publish(to_message("sensor_msgs/msg/CameraInfo", standard.camera_info({}, camera_info(0))))
    probe.wait(0.5)
    stamp, expected = 7 * SECOND + 5, perception(road())
    status = probe.ask(camera, image(road(), stamp))
    heard = {topic: probe.output(topic, stamp) for topic in Topics(perception.manifest).types()}

    def pixels(topic, encoding):
        assert (heard[topic].encoding, heard[topic].header.frame_id) == (encoding, "lens")
        return CvBridge().imgmsg_to_cv2(heard[topic])

    np.testing.assert_array_equal(pixels("segmentation/mask", "mono8"), expected.segmentation.labels)
    confidence = pixels("segmentation/confidence", "mono8")
    assert confidence.shape == (96, heard["segmentation/confidence"].step) == (96, 128)
    assert confidence.mean() / 255 == pytest.approx(expected.segmentation.probabilities.max(axis=0).mean(), abs=0.005)
    for name in ("entropy", "mutual_information", "variation_ratio", "error_probability"):
        np.testing.assert_array_equal(pixels(f"uncertainty/{name}", "32FC1"), getattr(expected.segmentation, name))
    np.testing.assert_array_equal(pixels("uncertainty/novelty", "32FC1"), expected.novelty)
    for name in ("segmentation", "error_probability", "uncertainty", "novelty"):
        twin = cv2.imdecode(np.array(heard[f"overlay/{name}/compressed"].data), cv2.IMREAD_COLOR)[:, :, ::-1]
        assert np.abs(pixels(f"overlay/{name}", "rgb8").astype(int) - twin).mean() < 15
        assert twin.shape == (heard["overlay/camera_info"].height, 64, 3)
    distribution, steering = heard["segmentation/distribution"], heard["steering"]
    assert (distribution.class_names, list(distribution.drivable)) == (["sky", "grass", "road"], [False, False, True])
    np.testing.assert_array_equal(distribution.probabilities, expected.segmentation.probabilities.ravel())
    np.testing.assert_array_equal(steering.samples, expected.steering.samples)
    assert (steering.header.frame_id, steering.mean) == ("base_link", expected.steering.mean)
    assert (status.state, status.alarm, status.ood_score) == (State.OK, False, pytest.approx(expected.ood.score))
    probe.until(lambda: "why_no_bound" in probe.values())
    risk = {name: getattr(heard["risk"], name) for name in RISK_FIELDS}
    assert risk | {"why_no_bound": probe.values()["why_no_bound"]} == pytest.approx(vars(expected.risk))
    assert status.latency >= status.inference_time > 0
    groups = [heard[f"{group}/camera_info"] for group in ("segmentation", "uncertainty", "overlay")]
    assert [(info.width, info.k[0]) for info in groups] == [(128, 100), (64, 50), (64, 50)]


@pytest.mark.parametrize("fault", [{"step": 8}, {"height": 0}, {"encoding": "16UC1"}, {"height": 2**32 - 1}])
def test_a_bad_frame_is_reported_and_the_next_is_processed(running, fault):
    probe, camera = running
    before = probe.ask(camera, image(road(1), SECOND))
    bad = probe.ask(camera, image(road(2), 2 * SECOND, **fault))
    assert (bad.state, bad.alarm, stamp_of(bad), math.isnan(bad.ood_score)) == (State.REJECTED, True, 2 * SECOND, True)
    probe.diagnosed(bad.detail)
    after = probe.ask(camera, image(road(3), 3 * SECOND))
    assert (after.state, after.frames_rejected) == (State.OK, before.frames_rejected + 1)


def test_stamps_may_loop_repeat_or_be_zero(running):
    probe, camera = running
    frames = [(10, strange(0)), (11, strange(1)), (10, road(0)), (0, strange(2)), (0, road(1))]
    statuses = [probe.ask(camera, image(rgb, second * SECOND)) for second, rgb in frames]
    assert [stamp_of(status) // SECOND for status in statuses] == [10, 11, 10, 0, 0]
    assert [status.alarm for status in statuses[1:]] == [True, False, True, False]


def test_outputs_follow_the_resolution(running):
    probe, camera = running
    probe.ask(camera, image(road(height=1080, width=1920), 21))
    mask = probe.output("segmentation/mask", 21)
    assert (mask.height, mask.width) == (1080, 1920)


def test_a_black_frame_is_processed_and_diagnosed(running):
    probe, camera = running
    status = probe.ask(camera, image(np.zeros((96, 128, 3), np.uint8), 22))
    assert (status.state, math.isfinite(status.entropy)) == (State.BLANK, True)
    probe.diagnosed("/cam/image_raw is blank")


def test_a_silent_camera_is_named_and_recovers_even_as_best_effort(running):
    probe, _ = running
    assert probe.diagnosed("No image on /cam/image_raw").level == DiagnosticStatus.ERROR
    camera = probe.camera("/cam/image_raw", qos=qos_profile_sensor_data)
    frames = (image(road(100 + index), index) for index in range(10**6))
    probe.until(lambda: camera.publish(next(frames)) or probe.diagnostic().level == DiagnosticStatus.OK)
    probe.wait(1)


def test_a_flood_ends_on_the_newest_frame_and_is_accounted_for(running):
    probe, camera = running
    before = probe.ask(camera, image(road(), 0))
    assert probe.set_parameter("samples", 256).successful
    for message in [image(road(index), 100 + index) for index in range(60)]:
        camera.publish(message)
        probe.wait(0.002)
    last = probe.output("status", 159)
    assert last.frames_dropped > before.frames_dropped
    assert last.frames_received == last.frames_processed + last.frames_dropped + last.frames_rejected
    assert probe.set_parameter("samples", 32).successful


def test_the_sample_count_changes_while_it_runs(running):
    probe, camera = running
    for stamp, samples in ((31, 4), (32, 32)):
        assert probe.set_parameter("samples", samples).successful
        assert probe.ask(camera, image(road(stamp), stamp)).samples == samples
        assert len(probe.output("steering", stamp).samples) == samples


@pytest.mark.parametrize(("name", "value"), [("samples", 0), ("samples", 257), ("samples", "8"), ("model", "other")])
def test_a_bad_change_is_refused_by_name(running, name, value):
    result = running[0].set_parameter(name, value)
    assert (result.successful, name in result.reason) == (False, True)


def test_every_parameter_is_described(running):
    names = list(Parameters.model_fields)
    descriptors = running[0].call(DescribeParameters, "describe_parameters", names=names).descriptors
    assert [descriptor.name for descriptor in descriptors if descriptor.description] == names


def test_a_stalled_subscriber_holds_up_no_one(running):
    probe, camera = running
    script = (
        "import rclpy; from sensor_msgs.msg import Image; rclpy.init(); node = rclpy.create_node('viewer');"
        f"node.create_subscription(Image, '{NODE}/segmentation/mask', lambda _: print('seen', flush=True), 1);"
        "node.create_timer(0.1, lambda: None); rclpy.spin(node)"  # Without a timer, rclpy can sleep on after SIGTERM.
    )
    viewer = probe.spawn([sys.executable, "-c", script])
    probe.until(lambda: probe.ask(camera, image(road(), 40)) and "seen" in viewer.log.read_text())
    viewer.send_signal(signal.SIGSTOP)
    for stamp in range(41, 71):
        probe.ask(camera, image(road(stamp, height=480, width=640), stamp))
        assert probe.output("segmentation/mask", stamp).width == 640
