import csv
import json
import re

import pytest
import yaml
from playwright.sync_api import expect

from bnn_perception.cli.demo import DEMO_DRIVE
from bnn_perception.errors import BnnError
from bnn_perception.messages import standard
from bnn_perception.replay.recording import serialize
from support.bags import PERIOD, ROS2, START, camera_info, drive, read_recording, write_bag
from support.browser import opened
from support.commands import ROOT, here


def decisions(out):
    with (out / "decisions.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_real_road_is_driven_from_its_first_frame_and_scored_against_its_lidar(data, tmp_path):
    settings = {"/**/bnn_planner": {"ros__parameters": {"path_from": "odometry", "on_alarm": "ignore"}}}
    (tmp_path / "stack.yaml").write_text(yaml.safe_dump(settings))
    flags = ["--params-file", ROOT / "config/perception.yaml", "--params-file", tmp_path / "stack.yaml", "--record"]
    flags += ["--lidar", "/velodyne/points", "--limit", 4, "--out", tmp_path]
    assert here("replay", data / "drives/kitti_0001", "--stack", *flags) == 0
    assert [(row["action"], row["speed"]) for row in decisions(tmp_path)] == [("DRIVE", "8.0")] * 4
    lidar = json.loads((tmp_path / "summary.json").read_text())["inputs"][0]["stack"]["lidar"]
    assert (lidar["scans"], lidar["within_20_m"]["obstacle_cells"] > 100) == (2, True)
    assert lidar["within_20_m"]["obstacle_cells_called_free"] < 0.02
    with opened(tmp_path / "report.html") as page:
        assert "DRIVE on 4" in page.inner_text("[data-stack]")
        assert "DRIVE at 8.0 m/s" in page.inner_text("figure:visible")
        camera, grid = (page.locator(f"img[alt={name}]").bounding_box() for name in ("camera", "grid"))
        assert grid["x"] >= camera["x"] + camera["width"]
        assert "steering" not in page.inner_text("figure:visible")
        assert "10 to 20 m" in page.inner_text("#lidar")

    # The shipped layout for Foxglove and Lichtblick shows only what such a recording holds.
    recorded, layout = read_recording(tmp_path / "recording"), (ROOT / "config/foxglove_layout.json").read_text()
    assert set(re.findall(r'"(/bnn_[\w/]+)', layout)) <= recorded.keys()
    assert [len(recorded[topic]) for topic in ("/bnn_fusion/grid", "/bnn_planner/decision", "/tf_static")] == [4, 4, 1]


def test_the_simulated_drive_stops_on_dirt(tmp_path):
    flags = ["--model", "sim", "--mounting", "1.8 0 1.5 0 0.105 0", "--rate", 1, "--out", tmp_path]
    assert here("replay", DEMO_DRIVE, "--stack", *flags) == 0
    actions = [row["action"] for row in decisions(tmp_path)]
    assert (actions[0], actions[-1]) == ("DRIVE", "STOP")


@pytest.fixture
def bag(tmp_path):
    """Eight frames of a standing car, whose other planner commands 2 m/s at first and then falls silent."""

    def message(kind, fields):
        return ROS2.deserialize_cdr(serialize(kind, fields), kind)

    messages = []
    for number, frame in enumerate(drive(8)):
        odometry = {
            "header": standard.header(START + number * PERIOD, "odom"),
            "pose": {"pose": {"orientation": {"w": 1}}},
        }
        other = ("/idle" if number else "/cmd_vel", message("geometry_msgs/msg/Twist", {"linear": {"x": 2.0}}))
        messages += [
            ("/cam/camera_info", camera_info(START)),
            ("/odom", message("nav_msgs/msg/Odometry", odometry)),
            other,
            frame,
        ]
    return write_bag(tmp_path / "bag", messages, together=4)


def test_a_recorded_command_is_guarded_until_it_is_stale(bag, tiny, tmp_path):
    flags = [
        "--mounting",
        "1.8 0 1.5 0 0.1 0",
        "--path-from",
        "command",
        "--command",
        "/cmd_vel",
        "--on-alarm",
        "ignore",
    ]
    (tmp_path / "node.yaml").write_text("/**: {ros__parameters: {steering: false}}")
    assert (
        here(
            "replay",
            bag,
            "--stack",
            "--model",
            tiny,
            *flags,
            "--params-file",
            tmp_path / "node.yaml",
            "--out",
            tmp_path / "out",
        )
        == 0
    )
    rows = decisions(tmp_path / "out")
    assert (rows[0]["speed"], rows[-1]["action"], rows[-1]["reason"]) == ("2.0", "STOP", "command_in is stale.")
    first_stop = next(row for row in rows if row["reason"] == "command_in is stale.")
    with opened(tmp_path / "out/report.html") as page:
        page.locator(".events tr", has_text="command_in is stale.").locator("a").click()
        expect(page.locator("figure:visible")).to_contain_text(
            re.compile(f"{first_stop['seconds']} s.*STOP", re.DOTALL)
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "could be fused.*TF has no transform"),
        (["--mounting", "1.8 0 1.5 0 -0.7 0"], "sees no ground"),
        (["--path-from", "command"], "Pass --command with one of: /cmd_vel, /idle"),
        (["--path-from", "sideways"], "Parameter path_from"),
        (["--lidar", "/points"], "no sensor_msgs/msg/PointCloud2 on /points"),
    ],
)
def test_what_the_stack_lacks_is_named(bag, tiny, tmp_path, flags, message):
    with pytest.raises(BnnError, match=message):
        here("replay", bag, "--stack", "--model", tiny, *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out/decisions.csv").exists()
