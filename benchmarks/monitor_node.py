"""The node as a monitor, over DDS, with a bundle that `monitor.py` made.

`beside` runs their network in a small node of its own, and plays CamVid test frames to both. `pace` sends 1080p frames
at 10 Hz with answers that were worked out before, and then stops each of the two topics in turn.
"""

import argparse
import collections
import copy
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from bnn_perception.evaluation.bench import peak_resident_mb
from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.ros.common.context import ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.runtime.topics import detections_message
from bnn_perception.sources.folder import read_image
from bnn_perception.sources.images import decode_message
from bnn_perception.sources.source import DETECTIONS, IMAGE
from rig import STATUS, Rig, image
from theirs import NETWORKS, TOPIC

STAND_INS = str(Path(__file__).parents[1] / "test/stand_ins/python")
"""The ROS wheels lack vision_msgs."""


def answer_type(arguments):
    return IMAGE if arguments.network == "espnet" else DETECTIONS


def as_message(answer, arguments):
    fields = standard.image if isinstance(answer, np.ndarray) else detections_message
    return to_message(answer_type(arguments), fields(standard.header(0, "camera"), answer))


def theirs(arguments):
    network = NETWORKS[arguments.network](arguments.data)
    with ros_context() as context:
        node, executor = Node("theirs", context=context), SingleThreadedExecutor(context=context)
        publisher = node.create_publisher(message_class(answer_type(arguments)), TOPIC, 1)

        def answer(frame):
            (message := as_message(network(decode_message(frame)), arguments)).header = frame.header
            publisher.publish(message)

        node.create_subscription(message_class(IMAGE), "image", answer, 1)
        executor.add_node(node)
        executor.spin()


def beside(arguments):
    statuses, kinds = [], collections.Counter()
    with Rig(model=arguments.bundle) as rig:
        process = subprocess.Popen([sys.executable, __file__, "theirs", *sys.argv[2:]], env=rig.environment)
        rig.callback(process.kill)
        rig.subscribe("status", STATUS, statuses.append)
        rig.subscribe("objects", DETECTIONS, lambda found: kinds.update(box.id for box in found.detections))
        rig.connect()
        rig.spin(300, lambda: rig.node.count_publishers(TOPIC))
        rig.spin(2)
        for file in sorted((arguments.data / "camvid/test").iterdir())[: int(arguments.rate * arguments.seconds)]:
            rig.publish(image(read_image(file)))
            rig.spin(1 / arguments.rate)
        rig.spin(1)
    print(dict(collections.Counter(State(each.state).name for each in statuses)), dict(kinds))


def pace(arguments):
    network, statuses = NETWORKS[arguments.network](arguments.data), []
    files = sorted((arguments.data / "camvid/test").iterdir())[:70]  # Fewer, in turn, would be a frozen camera.
    frames = [cv2.resize(read_image(file), (1920, 1080)) for file in files]
    pairs = [(image(rgb), as_message(network(rgb), arguments)) for rgb in frames]
    with Rig(model=arguments.bundle, warm_up_width=1920, warm_up_height=1080) as rig:
        answers = rig.node.create_publisher(message_class(answer_type(arguments)), TOPIC, 1)
        rig.subscribe("status", STATUS, statuses.append)
        rig.subscribe("objects", DETECTIONS, lambda _: None)
        rig.connect()
        (node,) = (child for child in psutil.Process().children() if "--ros-args" in child.cmdline())
        for phase in ("both topics", "no answers", "no images", "both again"):
            statuses.clear()
            start, memory = time.monotonic(), []
            for index in range(count := 10 * arguments.seconds):
                frame, answer = pairs[index % len(pairs)]
                if phase != "no images":
                    rig.publish(frame)
                rig.spin(0.03)
                answer.header.stamp.sec, answer.header.stamp.nanosec = divmod(time.monotonic_ns(), 10**9)
                if phase != "no answers":
                    answer.header.stamp = answer.header.stamp if phase == "no images" else copy.copy(frame.header.stamp)
                    answers.publish(answer)
                rig.spin(start + (index + 1) / 10 - time.monotonic())
                memory.append(node.memory_info().rss / 1e6)
            rig.spin(0.3)
            done = [each.inference_time for each in statuses if each.state == State.OK]
            print(
                f"{phase}: {len(done)} of {count} frames, {1000 * np.median(done or [0]):.0f} ms each; "
                f"{memory[count // 4]:.0f} MB after a quarter of the time, and {memory[-1]:.0f} MB at the end"
            )
        print(f"Peak: {peak_resident_mb(node.pid):.0f} MB")


def main():
    sys.path.append(STAND_INS)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STAND_INS]))
    parser, runs = argparse.ArgumentParser(description=__doc__), {"beside": beside, "pace": pace, "theirs": theirs}
    parser.add_argument("run", choices=runs)
    parser.add_argument("data", type=Path)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("bundle")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--rate", type=float, default=2, help="frames a second, for `beside`")
    arguments = parser.parse_args()
    runs[arguments.run](arguments)


if __name__ == "__main__":
    main()
