"""A long run of the real node on a tiny backbone, with bad frames mixed in and subscribers coming and going."""

import argparse
import array
import random
import sys
import time

import numpy as np
import psutil

from bnn_perception.evaluation.bench import picture
from bnn_perception.inference.prediction import State
from bnn_perception.model.bundle import load_bundle
from bnn_perception.progress import track
from bnn_perception.runtime.topics import Topics
from bnn_perception.sources.source import stamp_ns
from rig import STATUS, TINY, Rig, image

PARTS = 10
"""The first is the warm-up."""
MOST_GROWTH, MOST_DRIFT = 0.05, 0.25
BAD = [{"step": 8}, {"height": 0}, {"encoding": "16UC1"}, {"height": 2**32 - 1}, {"data": np.zeros(7, np.uint8)}]


class Soak:
    def __init__(self, rig):
        self.rig, self.chance = rig, random.Random(0)
        self.good = [
            image(picture(*size, seed)) for seed, size in enumerate([(96, 128)] * 18 + [(120, 213), (240, 320)])
        ]
        self.bad = [image(picture(96, 128), **fault) for fault in BAD]
        self.types, self.subscriptions = Topics(load_bundle(TINY).manifest).types(), {}
        self.last, self.latencies = None, array.array("f")
        self.sent = self.unbalanced = self.failed = self.unanswered = 0
        rig.subscribe("status", STATUS, self.hear)
        rig.connect()

    def hear(self, status):
        if State(status.state).answers_a_frame:
            self.last = status
            self.unbalanced += waiting(status) not in (0, 1)
            self.failed += status.state == State.FAILED
        if status.state in (State.OK, State.FROZEN):  # The camera here repeats a few pictures.
            self.latencies.append(status.latency)

    def step(self):
        """One frame, or now and then a burst that the node must thin, and the answer to the last."""
        for _ in range(4 if self.chance.random() < 0.02 else 1):
            self.rig.publish(frame := self.chance.choice(self.bad if self.chance.random() < 0.03 else self.good))
            self.sent += 1
            time.sleep(0.0005)

        def answered():
            return self.last and stamp_ns(self.last.header) == stamp_ns(frame.header)

        self.rig.spin(2, answered)
        self.unanswered += not answered()
        if self.chance.random() < 0.02:
            topic = self.chance.choice(list(self.types))
            if subscription := self.subscriptions.pop(topic, None):
                self.rig.node.destroy_subscription(subscription)
            elif len(self.subscriptions) < 4:
                self.subscriptions[topic] = self.rig.subscribe(topic, self.types[topic], lambda message: None)


def waiting(status):
    return status.frames_received - status.frames_processed - status.frames_dropped - status.frames_rejected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000, help="that the node must receive")
    frames = parser.parse_args().frames
    memory, latency = [], []
    with Rig(model=TINY, device="cpu", cpu_threads=1, samples=8, reliability="reliable") as rig:
        soak, (node,) = Soak(rig), psutil.Process().children()
        for part in track(range(1, PARTS + 1), "soak", unit="tenth"):
            while not soak.last or soak.last.frames_received < frames * part / PARTS:
                soak.step()
            memory.append(node.memory_info().rss / 1e6)
            latency.append(1000 * np.median(soak.latencies))
            del soak.latencies[:]
    last = soak.last
    growth, drift = max(memory[1:]) / memory[0] - 1, np.median(latency[-3:]) / np.median(latency[1:4]) - 1
    print("MB resident after each tenth:", *(f"{value:.1f}" for value in memory))
    print("Median latency in each, in ms:", *(f"{value:.2f}" for value in latency))
    print(
        f"Sent {soak.sent}; received {last.frames_received}, processed {last.frames_processed}, "
        f"dropped {last.frames_dropped}, rejected {last.frames_rejected}"
    )
    checks = {
        f"memory grew {growth:.1%} after the warm-up": growth < MOST_GROWTH,
        f"latency moved {drift:+.1%} from the first third to the last": drift < MOST_DRIFT,
        f"the counts failed to add up in {soak.unbalanced} statuses": not soak.unbalanced and not waiting(last),
        f"{soak.failed} frames failed, and {soak.unanswered} got no answer": not soak.failed + soak.unanswered,
    }
    for text, passed in checks.items():
        print("ok  " if passed else "FAIL", text)
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main())
