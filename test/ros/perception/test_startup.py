"""Starting, steering through the lifecycle, and stopping."""

import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
from lifecycle_msgs.msg import Transition

from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.ros.common.convert import to_message
from bnn_perception.ros.common.publishers import LATCHED
from support.bags import camera_info
from support.commands import succeed
from support.probe import NODE, image
from support.scenes import road, save, strange

STATUS = {"status": "bnn_msgs/msg/Status"}
COMPRESSED = "sensor_msgs/msg/CompressedImage"


def test_a_lifecycle_manager_can_drive_it(probe, tiny):
    process = probe.start(model="missing", autostart=False, device="cpu")
    assert probe.state() == "unconfigured"
    # Nav2's manager asks by number. None of these is possible now, and each must be refused without ending the node.
    assert [probe.transition(number) for number in (Transition.TRANSITION_ACTIVATE, 0, 200)] == [False] * 3
    assert not probe.transition("configure")
    probe.diagnosed("missing is neither a shipped bundle")
    assert probe.set_parameter("model", str(tiny)).successful
    assert probe.transition("configure")
    assert (probe.state(), probe.node.count_subscribers("/image")) == ("inactive", 0)
    assert probe.transition("activate")
    probe.connect(STATUS)
    camera = probe.camera()
    assert probe.ask(camera, image(road(), 1)).state == State.OK

    assert probe.transition("deactivate")
    camera.publish(image(road(), 2))
    probe.wait(1)
    assert len(probe.heard[f"{NODE}/status"]) == 1
    assert probe.transition("cleanup")
    assert probe.set_parameter("steering", False).successful
    assert [probe.transition(label) for label in ("configure", "activate", "shutdown")] == [True] * 3
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0
    assert "Traceback" not in process.log.read_text()


def test_the_compressed_topic_follows_a_remapped_image(probe, tiny, perception, tmp_path):
    mask = np.zeros((96, 128), np.uint8)
    mask[48:] = 1
    save(tmp_path / "bonnet.png", mask)
    options = {"transport": "compressed", "steering": False, "ignore_mask": tmp_path / "bonnet.png"}
    process = probe.start("-r", "image:=/cam/image_color", model=tiny, device="cpu", **options)
    probe.connect(STATUS)
    camera = probe.camera("/cam/image_color/compressed", COMPRESSED)
    data = cv2.imencode(".png", road()[:, :, ::-1])[1].ravel()
    status = probe.ask(camera, to_message(COMPRESSED, {"header": standard.header(1, "lens"), "data": data}))
    assert status.ood_score == pytest.approx(perception(road()).novelty[:24].mean())
    assert probe.node.count_subscribers("/cam/camera_info") == 1
    assert probe.node.count_publishers(f"{NODE}/steering") == 0
    process.terminate()
    assert process.wait(20) == 0


def test_an_alarm_from_the_first_frames_names_the_remedy(probe, tiny):
    probe.start(model=tiny, device="cpu")
    probe.connect(STATUS)
    camera = probe.camera()
    for index in range(3):
        probe.ask(camera, image(strange(index), (1 + index) * 10**9))
    assert "Alarm" in probe.diagnosed("bnn calibrate").message
    assert "novelty" in probe.values()["alarm_cause"].split()
    for index in range(3, 25):
        status = probe.ask(camera, image(road(index) if index < 22 else strange(index), (1 + index) * 10**9))
    probe.until(lambda: probe.values()["frames_processed"] == "25")
    assert status.alarm
    assert "calibrate" not in probe.diagnostic().message


def test_a_model_that_can_raise_no_alarm_starts_only_if_told_to(probe):
    probe.start(model="bnn_perception.examples.segnet:network", autostart=False, device="cpu", samples=2)
    assert not probe.transition("configure")
    probe.diagnosed("can raise no alarm")
    assert probe.set_parameter("require_alarm", False).successful
    assert probe.transition("configure")
    probe.until(lambda: probe.values().get("alarm", "").startswith("none"))


def test_a_packed_bundle_starts_with_an_empty_cache_and_no_network(probe, tmp_path):
    succeed("pack", "road", "--out", tmp_path / "packed")
    cache = tmp_path / "cache"
    environment = {"HF_HOME": str(cache), "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    probe.start(model=tmp_path / "packed", environment=environment)
    probe.connect(STATUS)
    assert probe.ask(probe.camera(), image(road(), 1)).state == State.OK
    assert not list(cache.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"device": "cuda:63"}, "CUDA GPUs"),
        ({"samples": "many"}, "Parameter samples"),
        ({"sampels": 8}, "Did you mean samples?"),
        ({"ignore_mask": "gone.png"}, "ignore_mask cannot be used. gone.png"),
    ],
)
def test_it_does_not_start_on_a_bad_parameter(probe, tiny, parameters, cause):
    process = probe.start(model=tiny, **parameters)
    assert process.wait(120) == 2
    (line,) = process.log.read_text().splitlines()
    assert cause in line


def test_the_node_loads_nothing_that_only_training_or_reports_need():
    script = "import sys, bnn_perception.ros.perception.node; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "bnn_perception.runtime.perception" in loaded
    assert not {"matplotlib", "rosbags", "bnn_perception.training", "bnn_perception.evaluation"} & set(loaded)


def test_a_calibration_that_was_latched_before_the_node_started_is_received(probe, tiny):
    calibration = to_message("sensor_msgs/CameraInfo", standard.camera_info({}, camera_info(0)))
    probe.node.create_publisher(type(calibration), "/camera_info", LATCHED).publish(calibration)
    probe.start(model=tiny, device="cpu")
    probe.connect(STATUS | {"segmentation/camera_info": "sensor_msgs/msg/CameraInfo"})
    probe.ask(probe.camera(), image(road(), 1))
    assert probe.output("segmentation/camera_info", 1).k[0] == 100
