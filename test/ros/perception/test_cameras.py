"""Several cameras in one process, and cameras that send video."""

import numpy as np
import pytest
import yaml

from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.ros.common.convert import to_message
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE
from support.bags import camera_info
from support.commands import ROOT, here
from support.launch import launch_commands
from support.probe import NODE, STAND_INS, image
from support.scenes import road, save, strange
from support.video import PICTURES, packets

STATUS = {"status": "bnn_msgs/msg/Status"}


def test_each_camera_has_its_own_topics_and_calibration_and_a_dead_one_holds_up_none(probe, tiny, tmp_path):
    for index in range(40):
        save(tmp_path / "ordinary" / f"{index}.png", strange(index))
    assert here("calibrate", tmp_path / "ordinary", "--model", tiny, "--out", tmp_path / "rear") == 0
    rear = {"calibration": str(tmp_path / "rear"), "steering": False}
    (tmp_path / "cameras.yaml").write_text(yaml.safe_dump({"/rear/bnn_perception": {"ros__parameters": rear}}))
    arguments = {"cameras": "[dead, front, rear]", "images": "[/a/image, /b/image, /c/image]", "model": tiny}
    (command,) = launch_commands(ROOT / "launch/cameras.launch.xml", **arguments, params_file=tmp_path / "cameras.yaml")
    process = probe.spawn(command)
    for side, topic in (("front", "/b/image"), ("rear", "/c/image")):
        probe.connect(STATUS, node := f"/{side}/bnn_perception")
        status = probe.ask(probe.camera(topic), image(strange(99), 1), node)
        assert (status.state, status.alarm) == (State.OK, side == "front")
        assert probe.node.count_publishers(f"{node}/steering") == (side == "front")
        assert probe.values(node)["backend"].endswith("shared")
    probe.diagnosed("No image on /a/image", "/dead/bnn_perception")
    assert "no parameter" not in process.log.read_text()


@pytest.mark.parametrize(
    ("transport", "topic", "kind"),
    [
        ("h264", "/image", COMPRESSED_IMAGE),
        ("ffmpeg", "/image/ffmpeg", "stand_in_msgs/FFMPEGPacket"),
        ("foxglove", "/image", "stand_in_msgs/CompressedVideo"),
    ],
)
def test_every_packet_is_decoded_although_frames_are_dropped(probe, tiny, perception, transport, topic, kind):
    probe.start(model=tiny, transport=transport, reliability="reliable", samples=256, environment=STAND_INS)
    probe.connect(STATUS | {"steering": "bnn_msgs/msg/Steering"})
    camera = probe.camera(topic, kind, qos=20)
    for number, data in packets()[1:]:
        header = standard.header(number, "lens")
        fields = {"timestamp": header["stamp"], "format": "h264"} if transport == "foxglove" else {"header": header}
        fields |= {"encoding": "libx264"} if transport == "ffmpeg" else {"format": "h264"}
        camera.publish(to_message(kind, fields | {"data": data}))
    last = probe.output("status", 11)
    assert (last.state, last.frames_received, last.frames_dropped > 0) == (State.OK, 11, True)
    angles = np.array([perception(rgb).steering.mean for rgb in PICTURES])
    assert probe.output("steering", 11).mean == pytest.approx(angles[11], abs=abs(angles[11] - angles[8]) / 2)


def test_the_frames_after_a_lost_packet_are_rejected_and_counted_up_to_the_next_key_frame(probe, tiny):
    probe.start(model=tiny, transport="h264", reliability="reliable")
    probe.connect(STATUS)
    camera, sent = probe.camera("/image", COMPRESSED_IMAGE), packets()
    del sent[5]
    fields = [{"header": standard.header(number, "lens"), "format": "h264", "data": data} for number, data in sent]
    statuses = [probe.ask(camera, to_message(COMPRESSED_IMAGE, each)) for each in fields]
    assert [status.state for status in statuses] == [State.OK] * 5 + [State.REJECTED] * 2 + [State.OK] * 4
    assert statuses[-1].frames_rejected == 2


def test_a_camera_info_of_another_shape_is_diagnosed(probe, tiny):
    probe.start(model=tiny)
    probe.connect(STATUS)
    info = standard.camera_info({}, camera_info(0)) | {"width": 1280, "height": 720}
    probe.camera("/camera_info", CAMERA_INFO).publish(to_message(CAMERA_INFO, info))
    probe.wait(0.3)
    assert probe.ask(probe.camera(), image(road(), 1), NODE).state == State.OK
    probe.diagnosed("for 1280x720, but the images are 128x96")
