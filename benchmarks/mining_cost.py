"""The time of `bnn mine` against bare inference on the same JPEG frames, and its memory for ten times as many."""

import argparse
import tempfile
import time
from pathlib import Path

from bnn_perception import Perception
from bnn_perception.evaluation.bench import picture
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.sources import open_source
from memory import peak_of

COUNT = 50


def write_frames(folder, frames):
    """Every frame is a scene of its own, which is the most work for the miner."""
    folder.mkdir()
    for number in range(frames):
        (folder / f"{number}.jpg").write_bytes(to_jpeg(picture(360, 480, number)))
    return folder


def bare_seconds(perception, folder):
    """Decoding is not timed."""
    seconds = 0.0
    with open_source(folder) as source:
        for frame in source.frames(source.camera(None)):
            rgb, start = frame.decode(), time.perf_counter()
            perception(rgb)
            seconds += time.perf_counter() - start
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road-fast")
    parser.add_argument("--frames", type=int, default=10_000)
    arguments = parser.parse_args()
    model, frames = arguments.model, arguments.frames
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (write_frames(Path(scratch, str(count)), count) for count in (frames // 10, frames))
        (perception := Perception.load(model)).warm_up(360, 480)
        before = bare_seconds(perception, few)
        small = peak_of("mine", few, "--count", str(COUNT), "--model", model, "--out", Path(scratch, "few"))
        start = time.perf_counter()
        large = peak_of("mine", many, "--count", str(COUNT), "--model", model, "--out", Path(scratch, "many"))
        seconds = time.perf_counter() - start
        bare = 5 * (before + bare_seconds(perception, few))
    print(f"The command took {seconds:.0f} s for {frames} frames: {seconds / bare:.2f} times bare inference.")
    print(f"Its peak was {large:.0f} MB, and {small:.0f} MB for a tenth of them ({large / small - 1:+.1%}).")


if __name__ == "__main__":
    main()
