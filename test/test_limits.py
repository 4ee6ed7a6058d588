"""The limits of docs/replay.md. Each input would need more memory than its process is allowed, if it were believed."""

import os
import resource
import struct
import subprocess
import sys
import zlib

import cv2
import lz4.frame
import numpy as np
import zstandard
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1

from support.bags import ROS1, drive, raw, write_bag
from support.commands import refusal
from support.scenes import road, save

MIB = 1 << 20
READ_FRAMES = """
from bnn_perception.sources import open_source
with open_source(path) as source:
    for frame in source.frames(source.camera()):
        with reported():
            print(frame.decode().shape)
"""
PRELUDE = """
import contextlib, pathlib, sys
from bnn_perception.errors import BnnError
@contextlib.contextmanager
def reported():
    try:
        yield
    except BnnError as error:
        print(error)
for path in map(pathlib.Path, sys.argv[2:]):
    with reported():
        exec(sys.argv[1])
"""


def capped(mebibytes):
    """Options for a child process. Each thread's stack counts against the cap, so it gets no pools of them."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
    limit = (mebibytes * MIB,) * 2
    return {"env": os.environ | threads, "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, limit)}


def printed(code, *paths, mebibytes=400):
    """The lines that `code` prints for each `path`, refusals included."""
    command = [sys.executable, "-c", PRELUDE, code, *paths]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **capped(mebibytes))
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.splitlines()


def black_png(width, height):
    """A real one, of a bit for each pixel."""
    parts = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)]
    parts += [b"IDAT" + zlib.compress(bytes(height * (1 + (width + 7) // 8)), 1), b"IEND"]
    chunks = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_an_image_over_64_megapixels_is_refused_and_the_next_is_read(tmp_path):
    for index, size in enumerate([(8001, 8000), (12000, 12000), (20000, 20000)]):
        (tmp_path / f"{index}.png").write_bytes(black_png(*size))
    jpeg, bmp = (cv2.imencode(suffix, road())[1].tobytes() for suffix in (".jpg", ".bmp"))
    (tmp_path / "3.jpg").write_bytes(
        jpeg.replace(struct.pack(">BHH", 8, 96, 128), struct.pack(">BHH", 8, 30000, 30000))
    )
    (tmp_path / "4.bmp").write_bytes(bmp[:18] + struct.pack("<ii", 30000, -30000) + bmp[26:])
    sparse(tmp_path / "5.png", 1024 * MIB + 1)
    save(tmp_path / "6.png", road())
    huge = raw(road(), 0, height=2**32 - 1, width=2**30, step=3 * 2**30)
    *files, long, good, message = printed(READ_FRAMES, tmp_path, write_bag(tmp_path / "bag", [("/image", huge)]))
    assert ["64 megapixels" in line for line in [*files, message]] == [True] * 6
    assert (long, good) == ("5.png: The file is over the limit of 1 GiB.", "(96, 128, 3)")

    code = "from bnn_perception.datasets.labels import Legend; Legend({0: 0}).read(path)"
    assert ["64 megapixels" in line for line in printed(code, *tmp_path.glob("[0-4].*"))] == [True] * 5


def test_a_png_chunk_that_claims_a_gigabyte_is_not_given_one(tmp_path):
    png = black_png(8, 8)
    (tmp_path / "1.png").write_bytes(png[:33] + struct.pack(">I", 1024 * MIB) + png[37:])
    # With room to spare: under a cap, the allocation would fail and give the same refusal.
    code = READ_FRAMES + "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    line, peak_kib = printed(code, tmp_path, mebibytes=3000)
    assert "broken or cut short" in line
    assert int(peak_kib) < 400 * 1024


def test_an_image_of_64_megapixels_is_read(tmp_path):
    save(tmp_path / "deep.png", np.zeros((8000, 8000), np.uint16))
    assert printed(READ_FRAMES, tmp_path, mebibytes=600) == ["(8000, 8000, 3)"]


def test_more_than_256_samples_are_refused(tmp_path):
    save(tmp_path / "1.png", road())
    line = refusal("replay", tmp_path, "--out", tmp_path / "out", "--samples", 10**9, **capped(1500))
    assert "samples must be from 1 to 256" in line


def test_a_configuration_over_256_kib_is_refused(tmp_path):
    levels = list(enumerate(range(1, 12)))
    texts = {
        "full": "a: 1 #".ljust(256 * 1024),
        "over": "a: 1 #".ljust(256 * 1024 + 1),
        "lists": "k0: &k0 [x]\n" + "".join(f"k{n}: &k{n} [{f'*k{last},' * 9}]\n" for last, n in levels),
        "merges": "k0: &k0 {x: 1}\n" + "".join(f"k{n}: &k{n} {{<<: [{f'*k{last},' * 9}]}}\n" for last, n in levels),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    paths = [*(tmp_path / name for name in texts), sparse(tmp_path / "huge", 4096 * MIB), "/dev/zero"]
    code = "from bnn_perception.schema import Schema, read_yaml; read_yaml(path, Schema)"
    full, *others = printed(code, *paths)
    assert full.endswith("a: unknown key.")
    assert ["limit of 256 KiB" in line for line in others] == [True] * 5


def mcap_of(path, data, compression):
    with path.open("wb") as file:
        writer = Writer(file, compression=compression)
        writer.start()
        schema = writer.register_schema("sensor_msgs/msg/Image", "ros2msg", b"")
        writer.add_message(writer.register_channel("/image", "cdr", schema), 0, data, 0)
        writer.finish()
    return path


def test_a_chunk_or_message_that_unpacks_to_over_1_gib_is_refused(tmp_path, monkeypatch):
    packer, zeros = zstandard.ZstdCompressor(level=1).compressobj(), bytes(8 * MIB)
    zstd = b"".join(packer.compress(zeros) for _ in range(129)) + packer.flush()
    lz4_data = lz4.frame.compress(zeros) * 129
    # The writers are handed these in place of what they pack, so every header claims a small chunk.
    monkeypatch.setattr(zstandard, "compress", lambda *_, **__: zstd)
    monkeypatch.setattr(lz4.frame, "compress", lambda *_, **__: lz4_data)
    bags = [mcap_of(tmp_path / f"{kind}.mcap", b"", CompressionType[kind]) for kind in ("ZSTD", "LZ4")]
    writer = rosbag1.Writer(tmp_path / "x.bag")
    writer.set_compression(rosbag1.Writer.CompressionFormat.LZ4)
    writer.compressor = lambda _: lz4_data
    with writer:
        writer.write(writer.add_connection("/image", "sensor_msgs/msg/Image", typestore=ROS1), 0, b"")
    message = mcap_of(tmp_path / "message.mcap", zstd, CompressionType.NONE)
    lines = printed(READ_FRAMES, *bags, writer.path, message)
    assert ["more than 1 GiB" in line for line in lines] == [True] * 4

    bags[0].write_bytes(bags[0].read_bytes()[:-20])  # Without its index, a bag is unpacked to count its messages.
    assert f"{bags[0]} has too large a chunk" in refusal("info", bags[0], **capped(400))


def test_a_large_chunk_within_the_limit_is_read(tmp_path):
    bag = write_bag(tmp_path / "bag", [("/image", raw(np.zeros((5000, 5000, 3), np.uint8), 0))], "mcap", "STORAGE")
    assert printed(READ_FRAMES, bag, mebibytes=800) == ["(5000, 5000, 3)"]


def test_a_length_that_no_message_could_hold_costs_only_its_frame(tmp_path):
    bags = [write_bag(tmp_path / "x.bag", drive(3, store=ROS1), "ros1"), write_bag(tmp_path / "x", drive(3)) / "x.mcap"]
    pixels = road(2).tobytes()
    for bag in bags:
        data = bag.read_bytes()
        at = data.index(pixels)
        bag.write_bytes(data[: at - 4] + b"\xff" * 4 + data[at:])
    first, second, third, *others = printed(READ_FRAMES, *bags)
    assert [first, second] == others[:2] == ["(96, 128, 3)"] * 2
    assert ["not a valid sensor_msgs/msg/Image" in line for line in (third, *others[2:])] == [True] * 2


def test_a_bag_that_does_not_fit_the_temporary_folder_names_the_remedy(tmp_path):
    (tmp_path / "x.db3.zstd").write_bytes(zstandard.compress(bytes(4 * MIB)))
    line = refusal("info", tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))
    assert "x.db3.zstd cannot be unpacked" in line
    assert "TMPDIR" in line
