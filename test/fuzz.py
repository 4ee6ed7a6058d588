"""Feed damaged files to our parsers under a cap on memory. Any outcome but a result or our own error is a fault.

python test/fuzz.py mcap --seconds 600
"""

import argparse
import collections
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

from bnn_perception.datasets.steering import read_driving_log, read_signal, read_steering_log
from bnn_perception.errors import BnnError
from bnn_perception.sources import open_source
from bnn_perception.sources.images import decode_message
from bnn_perception.sources.serialization import deserialize
from bnn_perception.sources.storage import Channel, Record
from support.bags import ROS1, ROS2, camera_info, header, png, raw, write_bag
from support.scenes import road

MOST_BYTES, MOST_SECONDS = 2 << 30, 10
SPECIAL = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 4, b"\0\0\0\x40", b"\1", b'"', b",", b";", b"\n", b"\r", b"1e999"]
SMALL = road()[:6, :8].copy()


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        piece = chance.choice([chance.choice(SPECIAL), chance.randbytes(1), data[other : other + 20], b""])
        data[at : at + chance.choices([len(piece), 0, 4, len(data)], [12, 1, 1, 1])[0]] = piece
    return bytes(data)


def messages(store):
    image = raw(SMALL, 1, store)
    point = store.types["geometry_msgs/msg/PointStamped"](
        header(1, store), store.types["geometry_msgs/msg/Point"](0, 0, 0)
    )
    return [
        ("/cam/image", image),
        ("/png", png(SMALL, 1, store)),
        ("/cam/camera_info", camera_info(1, store)),
        ("/angle", point),
    ]


def read_bag(path):
    with open_source(path) as bag:
        with suppress(BnnError):
            read_signal(bag, "/angle", "point.x")
        for topic in ("/cam/image", "/png"):
            for frame in bag.frames(bag.camera(topic)):
                with suppress(BnnError):
                    frame.decode()


def bags(folder, storage):
    store, kinds = (ROS1, [None, "LZ4", "BZ2"]) if storage == "ros1" else (ROS2, [None, "STORAGE", "MESSAGE"])
    for number, compression in enumerate([None, *kinds]):
        path = write_bag(folder / f"{number}.bag", 3 * messages(store), storage, compression)
        file = next(path.glob("*.mcap")) if path.is_dir() else path
        yield file.read_bytes(), on_file(folder / f"damaged{file.suffix}", read_bag)


def on_file(path, read):
    return lambda data: (path.write_bytes(data), read(path))


def cdr(folder):
    def reader(kind):
        def read(data):
            message = deserialize(Record(Channel("/topic", kind, "cdr"), 0, data))
            return decode_message(message) if "Image" in kind else message

        return read

    others = [raw(SMALL, 1, encoding=name) for name in ("mono16", "nv12", "nv24", "bayer_rggb8", "yuyv")]
    for message in [message for _, message in messages(ROS2)] + others:
        yield bytes(ROS2.serialize_cdr(message, message.__msgtype__)), reader(message.__msgtype__)


def logs(folder):
    (folder / "IMG").mkdir()
    (folder / "IMG" / (name := "center_2016_12_01_13_30_48_287.jpg")).touch()
    read = on_file(folder / "log.csv", lambda path: read_steering_log(path, frame_column="frame", angle_column="angle"))
    yield b"frame,angle\n1.png,0.5\n2.png,-7.9E-05\n", read
    yield b'sep=;\r\n"Frame";"Angle";note\r\n"C:\\a\\1.png";0,5;"a ""b"""\r\n', read
    for numbers in ("-0.125, 0.5, 0, 12.25", "-0,125, 0,5, 0, 12,25"):
        yield (
            f"C:\\IMG\\{name}, left.jpg, right.jpg, {numbers}\n".encode() * 2,
            on_file(folder / "log.csv", read_driving_log),
        )


SEEDS = {
    "cdr": cdr,
    "mcap": lambda folder: bags(folder, "mcap"),
    "ros1": lambda folder: bags(folder, "ros1"),
    "logs": logs,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", choices=SEEDS)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    arguments, outcomes, chance = parser.parse_args(), collections.Counter(), random.Random(0)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGVTALRM, lambda *_: sys.exit("An input takes too long."))
    with tempfile.TemporaryDirectory() as scratch:
        seeds, end = list(SEEDS[arguments.parser](Path(scratch))), time.process_time() + arguments.seconds
        while time.process_time() < end:
            clean, read = chance.choice(seeds)
            signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
            try:
                read(damaged(clean, chance))
                outcomes["read"] += 1
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = (
                    "refused"
                    if isinstance(error, BnnError)
                    else f"{type(error).__name__} at {place.filename}:{place.lineno}"
                )
                if outcome not in outcomes and outcome != "refused":
                    traceback.print_exc()
                outcomes[outcome] += 1
    print(dict(outcomes))
    return bool(outcomes.keys() - {"read", "refused"})


if __name__ == "__main__":
    sys.exit(main())
