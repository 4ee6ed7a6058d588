"""Offline replay's rate against bare inference, on a bag of 720p JPEG. Loading the model counts for neither."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from bnn_perception import Perception
from bnn_perception.evaluation.bench import hardware, picture
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.messages import standard
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.replay.engine import OfflineEngine
from bnn_perception.replay.recording import Serialized, open_recording, serialize
from bnn_perception.replay.run import replay
from bnn_perception.reports.page import render_report
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.sources import open_source
from bnn_perception.sources.source import COMPRESSED_IMAGE


def write_drive(folder, frames):
    grain = np.random.default_rng(0).normal(0, 5, (720, 1280, 3))  # So that it decodes no faster than a photograph.
    with open_recording(folder) as recording:
        for index in range(frames):
            data = to_jpeg(np.clip(picture(720, 1280, index) + grain, 0, 255).astype(np.uint8), quality=90)
            message = serialize(COMPRESSED_IMAGE, standard.jpeg(standard.header(index * 10**8, "camera"), data))
            recording.write(index * 10**8, [Serialized("/image/compressed", COMPRESSED_IMAGE, message)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--frames", type=int, default=200)
    arguments = parser.parse_args()
    perception, rgb = Perception.load(arguments.model, device=arguments.device), picture(720, 1280)
    perception(rgb)

    def bare(frames):
        start = time.perf_counter()
        for _ in range(frames):
            perception(rgb)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch:
        write_drive(Path(scratch, "drive"), arguments.frames)
        before, start = bare(arguments.frames // 2), time.perf_counter()
        with open_source(Path(scratch, "drive")) as source:
            replay(
                [(source, source.camera())],
                lambda: OfflineEngine(FrameLoop(perception)),
                Path(scratch),
                parameters=LoopParameters(model=arguments.model),
                settings={"live": False},
                render_report=render_report,
            )
        replayed = time.perf_counter() - start
    alone = before + bare(arguments.frames - arguments.frames // 2)
    print(f"{arguments.model}, {perception.backend}, on {hardware(perception.device)}")
    print(
        f"Replay, with its table and report, {arguments.frames / replayed:.2f} frames/s; bare inference, half before "
        f"and half after, {arguments.frames / alone:.2f}; ratio {alone / replayed:.2f}"
    )


if __name__ == "__main__":
    main()
