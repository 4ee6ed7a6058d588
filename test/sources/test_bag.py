import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources import open_source
from support.bags import PERIOD, ROS1, ROS2, START, camera_info, drive, png, raw, write_bag
from support.scenes import road

KINDS = [("mcap", None), ("mcap", "STORAGE"), ("mcap", "FILE"), ("mcap", "MESSAGE"), ("sqlite3", None)]
KINDS += [("sqlite3", "FILE"), ("sqlite3", "MESSAGE"), ("ros1", None), ("ros1", "LZ4"), ("ros1", "BZ2")]


def write(folder, storage, compression=None, count=5):
    """Returns the bag, and its storage file."""
    if storage == "ros1":
        bag = write_bag(folder / "drive.bag", drive(count, store=ROS1), storage, compression)
        return bag, bag
    bag = write_bag(folder / "drive", drive(count), storage, compression)
    return bag, next(bag.glob("drive*"))


def read(path, **options):
    """Checks that the frames are the drive's first, whole and in order. Returns their number, and the warnings."""
    with open_source(path) as source:
        frames = list(source.frames(source.camera(), **options))
        for index, frame in enumerate(frames):
            assert (frame.stamp_ns, frame.frame_id) == (START + index * PERIOD, "lens")
            np.testing.assert_array_equal(frame.decode(), road(index))
        return len(frames), source.warnings


@pytest.mark.parametrize(("storage", "compression"), KINDS)
def test_a_bag_opens_by_any_of_its_names_and_is_left_alone(tmp_path, storage, compression):
    bag, _ = write(tmp_path, storage, compression)
    bag = bag.rename(tmp_path / f"é #1? 100%{bag.suffix}")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for path in [bag, *(bag.iterdir() if bag.is_dir() else [])]:
        assert read(path) == (5, [])
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(("storage", "compression"), KINDS)
def test_a_bag_cut_short_gives_the_frames_before_the_cut(tmp_path, storage, compression):
    bag, file = write(tmp_path, storage, compression, count=80)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()
    count, (warning,) = read(bag)
    assert (25 if compression == "BZ2" else 42) <= count <= 49  # bzip2 gives up a whole block.
    assert "cut short" in warning


def test_messages_left_in_a_write_ahead_log_are_read(tmp_path):
    bag, file = write(tmp_path, "sqlite3", count=3)
    recorder = sqlite3.connect(file, isolation_level=None)
    recorder.execute("PRAGMA journal_mode = WAL")
    message = raw(road(3), START + 3 * PERIOD)
    row = (START + 3 * PERIOD, bytes(ROS2.serialize_cdr(message, message.__msgtype__)))
    recorder.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", row)
    crashed = shutil.copytree(bag, tmp_path / "crashed")
    recorder.close()
    assert read(crashed) == (4, [])


@pytest.mark.parametrize("text", ["", "{", "rosbag2_bagfile_information: 3", "day: 2024-13-45", "[" * 400], ids=len)
def test_damaged_metadata_is_passed_over(tmp_path, text):
    bag, _ = write(tmp_path, "mcap")
    (bag / "metadata.yaml").write_text(text)
    count, (warning,) = read(bag)
    assert (count, "metadata.yaml is damaged" in warning) == (5, True)


@pytest.mark.parametrize("name", ["x.mcap", "x.db3", "x.bag", "x.db3.zstd"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>" * 20])
def test_a_file_that_is_no_bag_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="not a bag"):
        open_source(tmp_path / name)


@pytest.mark.parametrize("data", ["substr(data, 1, 30)", "'text'", "7"])
def test_a_broken_message_costs_only_its_own_frame(tmp_path, data):
    bag, file = write(tmp_path, "sqlite3", count=3)
    with sqlite3.connect(file) as database:
        database.execute(f"UPDATE messages SET data = {data} WHERE id = 2")
    with open_source(bag) as source:
        _, broken, last = source.frames(source.camera())
    with pytest.raises(FrameError, match="not a valid sensor_msgs/msg/Image"):
        broken.decode()
    np.testing.assert_array_equal(last.decode(), road(2))


def test_a_table_whose_rows_lead_back_is_not_read_for_ever(tmp_path):
    bag, file = write(tmp_path, "sqlite3", count=5)
    with closing(sqlite3.connect(file)) as database:  # So that the rows share a page, and the file has more to lose.
        database.executescript("UPDATE messages SET data = substr(data, 1, 20) WHERE id < 5; VACUUM")
    data = bytearray(file.read_bytes())
    row_id = data.index((START + PERIOD).to_bytes(8, "big") + b"\0\1\0\0") - 6  # Just before the row's header.
    assert data[row_id] == 2
    data[row_id] = 0
    file.write_bytes(data[:-4096])
    with open_source(bag) as source:
        assert source.camera().count == 1
        assert "damaged" in source.warnings[0]


def test_a_database_with_values_of_the_wrong_type_gives_what_is_sound(tmp_path):
    bag, file = write(tmp_path, "sqlite3", count=3)
    with sqlite3.connect(file) as database:
        database.execute("UPDATE messages SET timestamp = 'x' WHERE id = 3")
        database.execute("INSERT INTO topics SELECT 2, x'ff', 'a/msg/B', 'cdr', '', ''")
    count, (warning,) = read(bag)
    assert (count, "damaged" in warning) == (2, True)


@pytest.mark.parametrize("compression", CompressionType)
@pytest.mark.parametrize("index", [IndexType.ALL, IndexType.CHUNK])
def test_chunks_that_overlap_in_time_are_merged_as_the_mcap_package_does(tmp_path, compression, index):
    draw = random.Random(0)
    with (tmp_path / "x.mcap").open("w+b") as file:
        writer = Writer(file, chunk_size=200, compression=compression, index_types=index)
        writer.start()
        channels = [writer.register_channel(topic, "cdr", 0) for topic in "abc"]
        for number in range(300):
            writer.add_message(draw.choice(channels), number // 4 + draw.randrange(9), draw.randbytes(9), 0)
        writer.finish()
        file.seek(0)
        expected = [(c.topic, m.log_time, m.data) for _, c, m in make_reader(file).iter_messages(["a", "c"])]
    with open_source(tmp_path / "x.mcap") as source:
        assert [(channel.topic, time, data) for channel, time, data in source.records({"a", "c"})] == expected
        assert not source.warnings


def test_a_chunk_that_fails_its_checksum_is_not_used(tmp_path):
    with (path := tmp_path / "x.mcap").open("wb") as file:
        writer = Writer(file, chunk_size=1, compression=CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("a", "cdr", 0)
        for time, data in enumerate([b"first", b"second"]):
            writer.add_message(channel, time, data, 0)
        writer.finish()
    path.write_bytes(path.read_bytes().replace(b"second", b"sec0nd"))
    with open_source(path) as source:
        assert [record.data for record in source.records({"a"})] == [b"first"]
        assert "damaged" in source.warnings[0]


@pytest.mark.parametrize("index", [IndexType.ALL, IndexType.NONE])
def test_an_impossible_time_counts_as_damage(tmp_path, index):
    with (tmp_path / "x.mcap").open("wb") as file:
        writer = Writer(file, index_types=index)
        writer.start()
        channel = writer.register_channel("a", "cdr", 0)
        for time in (START, 2**64 - 1):
            writer.add_message(channel, time, b"", 0)
        writer.finish()
    with open_source(tmp_path / "x.mcap") as source:
        assert [record.time_ns for record in source.records({"a"})] == [START]
        assert "damaged" in source.warnings[0]


def test_several_cameras_are_listed_and_chosen_by_name(tmp_path):
    messages = drive(2, topic="/front/image") + drive(3, png, topic="/rear/image/compressed")
    with open_source(write_bag(tmp_path / "bag", messages)) as source:
        for name in (None, "/side"):
            with pytest.raises(InputError, match=r"--topic.*/front/image.*/rear/image/compressed"):
                source.camera(name)
        assert (source.camera("front/image").count, source.camera("/rear/image").count) == (2, 3)


def test_a_camera_and_its_compressed_twin_are_one(tmp_path):
    with open_source(write_bag(tmp_path / "bag", drive(2) + drive(2, png, topic="/cam/image/compressed"))) as source:
        assert source.camera().name == "/cam/image"


def test_frames_carry_their_own_camera_info(tmp_path):
    messages = [("/other/camera_info", camera_info(0)), *drive(1), ("/cam/camera_info", camera_info(0)), *drive(1)]
    with open_source(write_bag(tmp_path / "bag", messages)) as source:
        assert [frame.camera_info is not None for frame in source.frames(source.camera())] == [False, True]


def test_rate_thins_and_limit_stops(tmp_path):
    with open_source(write(tmp_path, "mcap", count=20)[0]) as source:
        frames = source.frames(source.camera(), rate=2, limit=3)
        assert [(frame.stamp_ns - START) // PERIOD for frame in frames] == [0, 5, 10]


REAL = {
    "ros2/rosbag2/*_talker": 20,
    "ros2/rosbag2/sqlite3_convert_a": 150,
    "ros2/rosbag2/*_cdr_test": 7,
    "ros2/rosbag2/mcap_v6": 7,
    "ros2/rosbag2/sqlite3_v1": 7,
    "ros2/rosbag2/*_seek": 5,
    "ros2/rosbag2/*_services": 10,
    "ros2/rosbag2/*_wbag": 6074,
    "ros2/rosbag2/*_split_no_metadata": 3177,
    "ros2/rosbag2/sqlite3_zstd_file_split": 775,
    "ros2/rosbag2/sqlite3_empty": 0,
    "ros2/bagel/db3_zstd": 6,
    "ros2/bagel/mcap": 15,
    "ros1/rosbag_js/example-[bl]z?.bag": 8647,
    "ros1/rosbag_js/no-messages.bag": 0,
}


@pytest.mark.parametrize(("pattern", "count"), REAL.items())
def test_bags_from_real_tools_are_counted_and_read_whole(data, pattern, count):
    paths = list((data / "bags").glob(pattern))
    assert paths
    for path in paths:
        with open_source(path) as source:
            assert sum(topic.count for topic in source.topics) == count
            assert sum(1 for _ in source.records([topic.name for topic in source.topics])) == count
            assert not source.warnings
            with pytest.raises(InputError, match="no image topic"):
                source.camera()


def test_a_real_camera_decodes_alike_raw_and_compressed(data):
    pictures = []
    for name in ("raw.bag", "compressed.bag"):
        with open_source(data / "bags/ros1/ctu_vras" / name) as source:
            pictures.append(next(source.frames(source.camera("/spot/camera/hand_color/image"))).decode().astype(int))
    raw_picture, compressed = (picture.reshape(30, 16, 40, 16, 3).mean(axis=(1, 3)) for picture in pictures)
    assert np.abs(raw_picture - compressed).mean() < 0.5 < np.abs(raw_picture - compressed[:, :, ::-1]).mean()


@pytest.mark.parametrize(
    ("kind", "encoding"), [("foxglove.CompressedImage", "protobuf"), ("sensor_msgs/msg/CompressedImage", "json")]
)
def test_a_camera_that_is_not_of_ros_is_refused_by_its_format(tmp_path, kind, encoding):
    with (tmp_path / "a.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        writer.add_message(
            writer.register_channel("/cam", encoding, writer.register_schema(kind, encoding, b"")), 1, b"{}", 1
        )
        writer.finish()
    for name in (None, "cam"):
        with (
            open_source(tmp_path / "a.mcap") as bag,
            pytest.raises(InputError, match=f"/cam in .* {kind} as {encoding}"),
        ):
            bag.camera(name)
