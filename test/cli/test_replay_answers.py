"""Replaying and playing bags that hold their node's answers."""

import csv
import json
import os

import pytest
from playwright.sync_api import expect

from bnn_perception.errors import BnnError
from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.replay.recording import serialize
from support import bags
from support.browser import opened
from support.commands import BIN, ROOT, here, read_rows, succeed
from support.monitors import TOPIC, answered, write_answered_drive
from support.probe import NODE, STAND_INS, stamp_of
from support.scenes import scene

SEED = 500


def table(out, name="objects"):
    with (out / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def recorded_objects(out):
    messages = bags.read_recording(out / "recording")[f"{NODE}/objects"]
    boxes = (box for message in messages for box in message.detections)
    return [(stamp_of(box), box.id, box.results[0].hypothesis.class_id, box.bbox.size_x) for box in boxes]


@pytest.fixture(scope="module")
def missed(monitors, tmp_path_factory):
    """Their detector skips frame 1, and finds nothing from frame 4 on."""
    folder = tmp_path_factory.mktemp("missed")
    bag = write_answered_drive(
        folder / "bag", "detections", 9, seed=SEED, change=lambda n, boxes: None if n == 1 else boxes if n < 4 else []
    )
    flags = [bag, "--model", monitors("detections"), "--record"]
    assert here("replay", *flags, "--out", folder) == 0
    return folder, flags


def test_missed_objects_are_listed_and_shown_and_named_as_the_alarms_cause(missed):
    out, _ = missed
    assert [float(row["seconds"]) for row in read_rows(out)] == pytest.approx([0, *(n / 10 for n in range(2, 9))])
    rows = [row for row in table(out) if row["kind"] == "missed"]
    assert [int(row["stamp_ns"]) for row in rows] == [bags.START + n * bags.PERIOD for n in range(4, 9)]
    for number, row in enumerate(rows, 4):
        (car,) = answered("detections", SEED + number)[1]
        assert row["class"] == "car"
        assert 0.5 < float(row["probability"]) <= 1
        box = [float(row[name]) for name in ("x", "y", "width", "height")]
        assert box == pytest.approx([car.x, car.y, car.width, car.height], abs=10)
    (alarm,) = json.loads((out / "summary.json").read_text())["inputs"][0]["alarms"]
    assert "missed_objects" in alarm["raised_by"]
    assert len(bags.read_recording(out / "recording")[f"{NODE}/overlay/objects/compressed"]) == 8
    assert recorded_objects(out) == [
        (int(row["stamp_ns"]), row["kind"], row["class"], pytest.approx(float(row["width"]), abs=0.1))
        for row in table(out)
    ]
    with opened(out / "report.html") as page:
        assert "5 missed" in page.inner_text("[data-objects]")
        page.locator(".events tr", has_text="by missed objects").locator("a").click()
        expect(page.locator("figure:visible")).to_contain_text("the alarm rises")
        assert page.locator("img[alt=objects]").is_visible()


def test_the_live_node_reports_the_same_objects(missed, tmp_path):
    out, flags = missed
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([STAND_INS["PYTHONPATH"], str(ROOT)])}
    succeed("replay", *flags, "--live", "--out", tmp_path, env=environment)
    assert table(tmp_path) == table(out)
    assert recorded_objects(tmp_path) == recorded_objects(out)
    for column in ("stamp_ns", "alarm", "flagged_by"):
        assert [row[column] for row in read_rows(tmp_path)] == [row[column] for row in read_rows(out)]


def test_the_stack_refuses_a_detector(missed, tmp_path):
    with pytest.raises(BnnError, match="needs a mask of the drivable ground, and this bundle listens to detections"):
        here("replay", *missed[1], "--stack", "--out", tmp_path)


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    """A standing car, with its calibration, its odometry, and their masks on /other. The last two have no road."""
    messages, kind = [], "nav_msgs/msg/Odometry"
    for number in range(4):
        stamp, (rgb, mask) = bags.START + number * bags.PERIOD, scene(0.0, SEED + number)
        odometry = {"header": standard.header(stamp, "odom"), "pose": {"pose": {"orientation": {"w": 1}}}}
        messages += [
            ("/cam/camera_info", bags.camera_info(stamp)),
            ("/odom", bags.ROS2.deserialize_cdr(serialize(kind, odometry), kind)),
            ("/cam/image", bags.raw(rgb, stamp)),
            ("/other", bags.mask(mask if number < 2 else mask.clip(0, 1), stamp)),
        ]
    return bags.write_bag(tmp_path_factory.mktemp("masks") / "bag", messages, together=4)


def test_their_masks_are_fused_and_planned_on(masks, monitors, tmp_path):
    flags = [masks, "--model", monitors("mask"), "--topic", "/cam/image", "--out", tmp_path]
    with pytest.raises(BnnError, match=f"no answers on {TOPIC}"):
        here("replay", *flags)
    flags += ["--answer-topic", "/other", "--stack", "--mounting", "1.8 0 1.5 0 0.1 0", "--path-from", "odometry"]
    assert here("replay", *flags) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["inputs"][0]["stack"]["faults"] == {}
    # The second opinion still sees road, so the first mask without any is taken for a flicker.
    assert [row["action"] for row in table(tmp_path, "decisions")] == ["DRIVE"] * 3 + ["STOP"]


def test_a_bag_plays_with_its_answers_into_a_node_that_listens(probe, monitors, tmp_path):
    bag = write_answered_drive(tmp_path / "bag", "mask", 5, seed=SEED, delay=0.25)
    probe.start(model=monitors("mask"))
    probe.connect({"status": "bnn_msgs/msg/Status"})
    player = probe.spawn([BIN / "bnn", "play", bag, "--model", monitors("mask"), "--wait", "60"])
    probe.until(lambda: player.poll() == 0)
    assert f"Published 5 answers on {TOPIC}." in player.log.read_text()
    statuses = probe.heard[f"{NODE}/status"]
    probe.until(lambda: bags.START + 4 * bags.PERIOD in [stamp_of(each) for each in statuses if each.state == State.OK])
