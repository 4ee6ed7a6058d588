import itertools
import signal
import sys

import numpy as np

from bnn_perception.sources import open_source, vehicle
from bnn_perception.sources.images import decode_message
from support.bags import PERIOD, ROS1, START, camera_info, drive, png, write_bag
from support.commands import BIN, ROOT, refusal
from support.launch import launch_commands
from support.probe import IMAGE, STAND_INS, stamp_of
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


def test_a_subscriber_that_is_discovered_after_the_cameras_gets_the_first_frame(probe, tmp_path):
    probe.listen("/image", IMAGE)
    player = probe.spawn([BIN / "bnn", "play", write_bag(tmp_path / "bag", drive(3)), "--wait", "60"])
    probe.until(lambda: probe.node.count_publishers("/image"))
    probe.wait(2)
    probe.listen("/image/compressed", "sensor_msgs/msg/CompressedImage")
    probe.until(lambda: player.poll() == 0)
    probe.wait(0.3)
    assert [stamp_of(message) for message in probe.heard["/image/compressed"]] == [START + n * PERIOD for n in range(3)]


HELD_UP = """
import os, signal, rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

def hear(image, heard=[]):
    heard.append(image)
    print(image.header.stamp.sec * 10**9 + image.header.stamp.nanosec, flush=True)
    if len(heard) == 1:
        os.kill(os.getpid(), signal.SIGSTOP)

rclpy.init()
node = rclpy.create_node("held_up")
node.create_subscription(Image, "/image", hear, qos_profile_sensor_data)
node.create_timer(0.1, lambda: None)  # Without a timer, rclpy can sleep on after SIGTERM.
rclpy.spin(node)
"""


def test_a_best_effort_subscriber_that_is_held_up_gets_the_last_frame(probe, tmp_path):
    subscriber = probe.spawn([sys.executable, "-c", HELD_UP])
    player = probe.spawn([BIN / "bnn", "play", write_bag(tmp_path / "bag", drive(3)), "--wait", "60"])
    probe.until(subscriber.log.read_text, timeout=90)
    probe.wait(0.6)  # The last frame is sent 0.2 s after the first.
    subscriber.send_signal(signal.SIGCONT)
    probe.until(lambda: player.poll() == 0)
    probe.until(lambda: str(START + 2 * PERIOD) in subscriber.log.read_text(), timeout=10)


def test_a_real_drive_goes_through_the_stack_with_its_own_calibration_odometry_and_transforms(probe, data):
    arguments = {"mounting": "tf", "rectified": "true", "model": "sim", "use_sim_time": "true"}
    for command in launch_commands(ROOT / "launch/stack.launch.xml", **arguments):
        probe.spawn(command, **STAND_INS)
    kinds = {
        "/odom": "nav_msgs/Odometry",
        "/tf": "stand_in_msgs/TFMessage",
        "/bnn_fusion/grid": "nav_msgs/OccupancyGrid",
    }
    for topic, kind in (kinds | {"/bnn_planner/decision": "bnn_msgs/Decision"}).items():
        probe.listen(topic, kind)
    probe.connect({"status": "bnn_msgs/msg/Status"})
    player = probe.spawn([BIN / "bnn", "play", data / "drives/kitti_0001", "--limit", "30", "--clock"], **STAND_INS)
    probe.until(lambda: player.poll() == 0)
    assert "Published 31 odometry messages" in player.log.read_text()
    with open_source(data / "drives/kitti_0001") as source:
        recorded = source.messages(*vehicle.topics_of_type(source, vehicle.ODOMETRY, None))
        stamps = [stamp_of(message) for _, message in itertools.islice(recorded, 31)]
    probe.until(lambda: stamps[-1] in map(stamp_of, probe.heard["/odom"]))
    probe.until(lambda: stamps[-1] in [stamp_of(message.transforms[0]) for message in probe.heard["/tf"]])
    assert [stamp_of(message) for message in probe.heard["/odom"]] == stamps
    probe.wait(1)
    pose, transform = probe.heard["/odom"][-1].pose.pose, probe.heard["/tf"][-1].transforms[0]
    assert (transform.child_frame_id, transform.transform.translation.x) == ("base_link", pose.position.x)
    assert np.hypot(pose.position.x, pose.position.y) > 30
    assert max(probe.heard["/bnn_fusion/grid"][-1].data) > 0
    assert any(decision.free_distance >= 0 for decision in probe.heard["/bnn_planner/decision"])


def test_an_odometry_topic_that_is_not_there_is_refused(data):
    assert "Its topics of that type: /odom" in refusal("play", data / "drives/kitti_0001", "--odom", "/wheels")
