"""Drives with their ground truth, and suites that evaluate them."""

import json

import numpy as np
import yaml

from support.bags import PERIOD, ROS2, START, header, raw, write_bag
from support.commands import here
from support.scenes import scene, strange

TRUTH = {"labels": {"topic": "/cam/labels"}, "steering": {"topic": "/steer", "field": "position.0"}}


def angle_of(index):
    return 0.08 * np.sin(index)


def write_drive(path, familiar, then_strange=0, seed=0):
    """A bag of drawn roads with labels and steering, then of blotches. Frames are a tenth of a second apart."""
    messages, empty = [], np.zeros(0)
    for index in range(familiar + then_strange):
        stamp, (rgb, labels) = START + index * PERIOD, scene(angle_of(index), 2000 + 100 * seed + index)
        joints = ROS2.types["sensor_msgs/msg/JointState"](header(stamp), [], np.array([angle_of(index)]), empty, empty)
        messages += [
            ("/cam/image", raw(rgb if index < familiar else strange(100 * seed + index), stamp)),
            ("/cam/labels", raw(labels, stamp, encoding="mono8", step=labels.shape[1])),
            ("/steer", joints),
        ]
    return write_bag(path, messages, together=3)


def write_suite(folder, *inputs, **keys):
    (folder / "suite.yaml").write_text(yaml.safe_dump({"inputs": list(inputs), "block_seconds": 0.5} | keys))
    return folder / "suite.yaml"


def read_summary(out):
    return json.loads((out / "summary.json").read_text())


def evaluated(suite, model, *flags, out="out", status=0):
    out = suite.parent / out
    assert here("evaluate", suite, "--model", model, "--device", "cpu", "--out", out, "--overwrite", *flags) == status
    return read_summary(out)


def values(summary, group="all"):
    return {name: score["value"] for name, score in summary["groups"][group]["scores"].items()}
