import dataclasses
import re

import numpy as np
import pytest
from bnn_msgs.msg import Status
from rclpy.serialization import deserialize_message, serialize_message

from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.replay.recording import serialize
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.runtime.topics import Counts, Topics, result_status
from support.bags import ROS1, camera_info
from support.commands import ROOT
from support.scenes import frame_of, scene


def test_rclpy_reads_what_is_serialized_without_it(perception):
    topics = Topics(perception.manifest)
    result = FrameLoop(perception).process(frame_of(scene(0.05)[0], 12_345_678_901, "lens"))
    status = result_status(result, Counts(4, 3, 1, 0), latency=0.5)
    messages = dict([*topics.results(result, status.copy, camera_info(0)), *topics.overlays(result, camera_info(0))])
    assert messages.keys() == topics.types().keys()
    for topic, kind in topics.types().items():
        fields = messages[topic]()
        through_rclpy = serialize_message(to_message(kind, fields))
        read = [deserialize_message(data, message_class(kind)) for data in (serialize(kind, fields), through_rclpy)]
        assert read[0] == read[1], topic


def test_the_arc_bends_the_way_that_it_steers(perception):
    result = FrameLoop(perception).process(frame_of(scene(0.08)[0], 0, "lens"))
    line, band = dict(Topics(perception.manifest).results(result, dict, None))["markers"]()["markers"]
    assert line["points"][-1]["y"] > 1
    assert line["header"]["frame_id"] == "base_link"
    assert band["points"][-1]["y"] > line["points"][-1]["y"] > band["points"][-2]["y"]


def test_states_are_the_constants_of_the_message():
    assert {state.name: getattr(Status, state.name) for state in State} == {state.name: state for state in State}


@pytest.mark.parametrize("path", sorted(ROOT.glob("interfaces/bnn_msgs/msg/*.msg")), ids=lambda path: path.name)
def test_every_field_states_its_unit(path):
    fields = [line for line in path.read_text().splitlines() if re.match(r"\w+(\[\])? [a-z]", line)]
    assert fields
    assert [line for line in fields if "# [" not in line] == []


@pytest.mark.parametrize("info", [camera_info(0), camera_info(0, ROS1)], ids=["ROS 2", "ROS 1"])
def test_a_scaled_calibration_keeps_the_centre(info):
    scaled = standard.scaled_camera_info({}, info, 24, 64)
    assert scaled["k"].tolist() == [50, 0, 31.5, 0, 25, 11.5, 0, 0, 1]
    assert scaled["p"].tolist() == [50, 0, 31.5, 0, 0, 25, 11.5, 0, 0, 0, 1, 0]


def test_binning_and_a_region_of_interest_are_folded_in():
    info = camera_info(0)
    info = dataclasses.replace(info, binning_x=2, binning_y=2, roi=type(info.roi)(64, 48, 48, 64, False))
    scaled = standard.scaled_camera_info({}, info, 24, 32)
    assert scaled["k"].tolist() == [50, 0, -0.5, 0, 50, -0.5, 0, 0, 1], "the centre is the region's corner"
    assert (scaled["binning_x"], "roi" in scaled) == (0, False)


def test_an_uncalibrated_camera_stays_uncalibrated():
    assert not standard.scaled_camera_info({}, dataclasses.replace(camera_info(0), k=np.zeros(9)), 24, 32)["k"].any()
