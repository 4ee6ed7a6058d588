import json

import pytest

from support.bags import camera_info, drive, write_bag
from support.commands import refusal, succeed


def test_it_lists_topics_as_a_table_and_as_json(tmp_path):
    bag = write_bag(tmp_path / "bag", [*drive(3), ("/cam/camera_info", camera_info(0))])
    assert succeed("info", bag).stdout.splitlines()[2].split() == ["/cam/image", "sensor_msgs/msg/Image", "3"]
    assert json.loads(succeed("info", bag, "--json").stdout) == {
        "topics": [
            {"name": "/cam/camera_info", "type": "sensor_msgs/msg/CameraInfo", "count": 1},
            {"name": "/cam/image", "type": "sensor_msgs/msg/Image", "count": 3},
        ]
    }


def test_a_topic_name_cannot_drive_the_terminal(tmp_path):
    bag = write_bag(tmp_path / "bag", drive(1, topic="/a\x1b[2J"))
    assert "/a\\x1b[2J" in succeed("info", bag).stdout


@pytest.mark.parametrize("name", ["notes.txt", "clip.mp4", "drive.mcap", "config.yaml"])
def test_a_file_that_is_no_input_gets_one_line(tmp_path, name):
    assert "does not exist" in refusal("info", tmp_path / name)
    (tmp_path / name).write_text("words")
    assert name in refusal("info", tmp_path / name)
