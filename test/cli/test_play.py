import numpy as np

from bnn_perception.sources.images import decode_message
from support.bags import PERIOD, ROS1, START, camera_info, drive, png, write_bag
from support.commands import BIN
from support.probe import IMAGE, stamp_of
from support.scenes import road


def test_a_ros1_bag_plays_as_a_ros2_camera(probe, tmp_path):
    messages = [("/cam/camera_info", camera_info(START, ROS1)), *drive(5, png, ROS1, "/cam/image/compressed")]
    bag = write_bag(tmp_path / "drive.bag", messages, "ros1")
    probe.listen("/front/image", IMAGE)
    probe.listen("/front/image/compressed", "sensor_msgs/msg/CompressedImage")
    probe.listen("/front/camera_info", "sensor_msgs/msg/CameraInfo")
    probe.listen("/clock", "rosgraph_msgs/msg/Clock")
    player = probe.spawn([BIN / "bnn", "play", bag, "--to", "/front/image", "--clock"])
    probe.until(lambda: player.poll() == 0)
    probe.wait(0.3)
    for topic in ("/front/image", "/front/image/compressed"):
        assert [stamp_of(message) for message in probe.heard[topic]] == [START + n * PERIOD for n in range(5)]
        np.testing.assert_array_equal(decode_message(probe.heard[topic][3]), road(3))
    assert probe.heard["/front/camera_info"][0].k[2] == 63.5
    assert probe.heard["/clock"][0].clock.sec == START // 10**9
