import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import InputError
from bnn_perception.evaluation.suite import Suite, plan
from bnn_perception.model.bundle import load_bundle
from support.bags import PERIOD, START, drive, header, write_bag
from support.scenes import road, save

REPORT = "builtin_interfaces/Time stamp\nWheel front  # a nested type\n"
WHEEL = "float32 degrees\n"
STEERING = {"topic": "/report", "field": "front.degrees", "scale": 0.01}


@pytest.fixture
def truths(tmp_path, tiny):
    def read(msg_path=(), **keys):
        fields = {"inputs": [{"path": "drive", "distribution": "in", **keys}]}
        (job,) = plan(Suite.model_validate(fields, context={"data": tmp_path}), tmp_path)
        with job.open(msg_path) as source:
            reader = job.truths(source, load_bundle(tiny).manifest)
            return [reader.of(frame, (96, 128, 3)) for frame in source.frames(source.camera())]

    return read


def write_custom_bag(path, storage="MCAP", *, defined=True):
    """Four frames, and a report every tenth of a second that is stamped 20 ms late and holds its own number."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg(REPORT, "car/msg/Report") | get_types_from_msg(WHEEL, "car/msg/Wheel"))
    report, wheel = store.types["car/msg/Report"], store.types["car/msg/Wheel"]
    reports = [("/report", report(header(START + n * PERIOD + 2 * 10**7).stamp, wheel(n))) for n in range(4)]
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        for messages in (drive(4), reports):
            connection = writer.add_connection(messages[0][0], messages[0][1].__msgtype__, typestore=store)
            for index, (_, message) in enumerate(messages):
                writer.write(connection, START + index * PERIOD, store.serialize_cdr(message, message.__msgtype__))
    if not defined:
        with closing(sqlite3.connect(path / "drive.db3")) as database:
            database.execute("DROP TABLE message_definitions")


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_custom_type_is_read_from_the_bags_own_definitions(tmp_path, truths, storage):
    write_custom_bag(tmp_path / "drive", storage)
    assert [truth.steering for truth in truths(steering=STEERING)] == pytest.approx([0, 0.01, 0.02, 0.03])


def test_delay_offset_and_tolerance(tmp_path, truths):
    write_custom_bag(tmp_path / "drive")
    later = truths(steering=STEERING | {"delay": 0.1, "offset": 0.5})
    assert [truth.steering for truth in later] == pytest.approx([0.51, 0.52, 0.53, None])
    assert {truth.steering for truth in truths(steering=STEERING | {"tolerance": 0.01})} == {None}


def test_a_bag_without_definitions_needs_msg_files(tmp_path, truths):
    write_custom_bag(tmp_path / "drive", "SQLITE3", defined=False)
    with pytest.raises(InputError, match=r"does not define car/msg/Report.*--msg-path"):
        truths(steering=STEERING)
    (folder := tmp_path / "src/car/msg").mkdir(parents=True)
    (folder / "Report.msg").write_text(REPORT, encoding="utf-8-sig", newline="\r\n")
    (folder / "Wheel.msg").write_text(WHEEL)
    assert truths([tmp_path / "src"], steering=STEERING)[3].steering == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE topics SET type = 'Report' WHERE name = '/report'", "does not define Report"),
        ("UPDATE topics SET type = 'car/msg/Re**t' WHERE name = '/report'", r"does not define car/msg/Re\*\*t"),
        (
            "UPDATE message_definitions SET encoded_message_definition = "
            "replace(encoded_message_definition, 'nanosec', 'nanosek')",
            "definition of car/msg/Report .* cannot be used",
        ),
    ],
)
def test_a_damaged_type_is_named(tmp_path, truths, damage, message):
    write_custom_bag(tmp_path / "drive", "SQLITE3")
    with closing(sqlite3.connect(tmp_path / "drive/drive.db3")) as database:
        database.executescript(damage)
    with pytest.raises(InputError, match=message):
        truths([tmp_path], steering=STEERING)


@pytest.mark.parametrize(
    ("changes", "message"), [({"field": "front.deg"}, "no number at 'front.deg'"), ({"scale": 1}, "Correct `scale`")]
)
def test_a_mistake_in_steering_is_named(tmp_path, truths, changes, message):
    write_custom_bag(tmp_path / "drive")
    with pytest.raises(InputError, match=message):
        truths(steering=STEERING | changes)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (f"frame_id,steering_angle\n{START},0.5\n{START + PERIOD},-0.25", {}),
        (
            "\ufeffMy drive\r\nTime;Steering Angle\r\n1700000000,01;0,5\r\n\r\n1700000000,11;-2,5E-01",
            {"stamp_column": "time"},
        ),
        ("t,steering_angle\n1700000000100,-0.25\n1700000000000,0.5", {"stamp_column": "t", "stamp_unit": "ms"}),
    ],
)
def test_a_csv_is_matched_by_name_or_by_stamp(tmp_path, truths, text, keys):
    write_bag(tmp_path / "drive", drive(3))
    (tmp_path / "drive.csv").write_text(text, encoding="utf-8", newline="")
    assert [truth.steering for truth in truths(steering={"log": "{stem}.csv", **keys})] == [0.5, -0.25, None]


def test_labels_and_masks_come_from_folders(tmp_path, truths):
    values = np.zeros((48, 64), np.uint8)
    values[0, :3] = 7, 26, 9
    for name in ("a", "b"):
        save(tmp_path / f"drive/{name}.jpg", road())
    save(tmp_path / "drive/truth/a_ids.png", values)
    where = {"folder": "{input}/truth", "file": "{frame}_ids.png", "void": [9]}
    first, second = truths(
        labels=where | {"classes": {"sky": [0], "road": [7, 26]}}, anomalies=where | {"values": [26]}
    )
    assert first.labels[0, :4].tolist() == [2, 2, VOID, 0]
    assert first.anomalies[0, :4].tolist() == [0, 1, VOID, 0]
    assert second.labels is None
    with pytest.raises(InputError, match="holds the label 7"):
        truths(labels=where)
