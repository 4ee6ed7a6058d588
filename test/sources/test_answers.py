import io
import math
import sqlite3
import weakref
from contextlib import closing
from types import SimpleNamespace as Message

import cv2
import numpy as np
import PIL.Image
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bnn_perception.answers import AnswerTopic, Detection
from bnn_perception.datasets.clips import unlabelled_clips
from bnn_perception.datasets.entries import Described
from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources import open_source
from bnn_perception.sources.answers import CAPACITY, Matcher, decode_answer
from support.bags import PERIOD, ROS2, START, detections, header, mask, png, raw, steering, write_answered_bag

MASK = AnswerTopic(kind="mask", topic="/their/answer")
BOXES = AnswerTopic(kind="detections", topic="/their/answer")
ANGLE = AnswerTopic(kind="steering", topic="/their/answer", field="vector.z")
INDICES = np.array([[0, 0, 1, 1, 2], [2, 2, 2, 7, 7]], np.uint8)
CAR = Detection("car", 0.75, 10, 20, 30, 40)


def typed(values, encoding, dtype, padding=0):
    rows = np.pad(values.astype(dtype).view(np.uint8), [(0, 0), (0, padding)])
    return raw(values, 1, encoding=encoding, step=rows.shape[1], data=rows.ravel(), is_bigendian=int(dtype[0] == ">"))


def compressed(image, kind, text):
    image.save(file := io.BytesIO(), kind)
    return Message(format=text, data=file.getvalue())


def with_palette():
    image = PIL.Image.fromarray(INDICES)
    image.putpalette([200, 10, 30, 5, 99, 0] * 128)
    return image


def runs(*pairs):
    data = b"".join(bytes([index]) + length.to_bytes(4, "little", signed=True) for index, length in pairs)
    return raw(INDICES, 1, encoding="mono8", step=5, data=np.frombuffer(data, np.uint8))


@pytest.mark.parametrize(
    "message",
    [
        typed(INDICES, "mono8", "u1"),
        typed(INDICES, "8UC1", "u1", padding=5),
        typed(INDICES, "mono16", ">u2"),
        typed(INDICES, "32SC1", "<i4"),
        typed(INDICES, "32FC1", "<f4", padding=1),
        compressed(PIL.Image.fromarray(INDICES), "PNG", "mono8; png compressed "),
        compressed(PIL.Image.fromarray(INDICES).convert("RGB"), "PNG", "mono8; png compressed bgr8"),
        compressed(PIL.Image.fromarray(INDICES.astype(np.uint16)), "PNG", "png"),
        compressed(with_palette(), "PNG", "png"),
        runs((0, 2), (1, 2), (2, 4), (7, 2)),
    ],
)
def test_indices_are_read_exactly(message):
    found = decode_answer(message, MASK)
    assert found.tolist() == INDICES.tolist()
    assert found.dtype.kind in "iu"


def test_colours_are_given_as_rgb():
    rgb = np.full((8, 8, 3), (200, 30, 60), np.uint8)
    assert np.array_equal(decode_answer(png(rgb, 1), MASK), rgb)
    assert np.array_equal(decode_answer(raw(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), 1, encoding="bgr8"), MASK), rgb)
    assert np.allclose(decode_answer(compressed(PIL.Image.fromarray(rgb), "JPEG", "jpeg"), MASK), rgb, atol=3)


@pytest.mark.parametrize(
    ("message", "topic", "cause"),
    [
        (compressed(PIL.Image.fromarray(INDICES), "JPEG", "jpeg"), MASK, "indices as JPEG"),
        (compressed(PIL.Image.fromarray(INDICES).convert("RGB"), "JPEG", "jpeg"), MASK, "indices as JPEG"),
        (typed(INDICES / 8, "32FC1", "<f4"), MASK, "not whole numbers"),
        (typed(INDICES + np.inf, "32FC1", "<f4"), MASK, "not whole numbers"),
        (runs((0, 2**31 - 1)), MASK, "5 bytes of data"),
        (steering(0, 1), MASK, "no mask message"),
        (mask(INDICES, 1), BOXES, "no detections message"),
        (detections([Detection("car", 1, math.nan, 0, 1, 1)], 1), BOXES, "not a number"),
        (mask(INDICES, 1), ANGLE, "no number at 'vector.z'.*encoding"),
        (steering(math.inf, 1), ANGLE, "angle is inf"),
    ],
)
def test_an_unusable_answer_is_refused_with_its_cause(message, topic, cause):
    with pytest.raises(FrameError, match=cause):
        decode_answer(message, topic)


def test_the_best_hypothesis_names_a_box_and_a_turned_one_is_made_upright():
    box = Message(center=Message(x=50, y=50, theta=math.pi / 2), size_x=40, size_y=10)
    noetic = Message(bbox=box, results=[Message(id=3, score=0.25), Message(id=5, score=0.5)])
    (found,) = decode_answer(Message(detections=[noetic]), BOXES)
    assert (found.name, found.probability) == ("5", 0.5)
    assert [found.x, found.y, found.width, found.height] == pytest.approx([45, 30, 10, 40])


def test_autowares_regions_are_boxes():
    found = Message(
        object=Message(existence_probability=0.75, classification=[Message(label=1, probability=1)]),
        feature=Message(roi=Message(x_offset=10, y_offset=20, width=30, height=40)),
    )
    assert decode_answer(Message(feature_objects=[found]), BOXES) == [CAR]


def angles_bag(folder, angles, **options):
    images = [np.zeros((4, 4, 3), np.uint8)] * len(angles)
    return write_answered_bag(folder / "bag", images, angles, **({"make": steering} | options))


def heard(bag, topic=ANGLE, **options):
    """Give each frame's answer, or the reason why it has none, by the frame's number."""
    found = {}
    with open_source(bag) as source:
        for frame in source.frames(source.camera("/cam/image"), answers=topic, **options):
            try:
                found[(frame.stamp_ns - START) // PERIOD] = frame.answer()
            except FrameError as error:
                found[(frame.stamp_ns - START) // PERIOD] = str(error)
    return found


def test_answers_that_come_early_late_or_never_keep_the_frames_in_order(tmp_path):
    bag = angles_bag(tmp_path, [0, 1, None, 3, 4], delay=[0.9, 0.01, 0, -0.05, 0.3])
    assert list(heard(bag).items()) == [(0, 0), (1, 1), (3, 3), (4, 4)]


def test_frames_are_thinned_after_the_skipped_ones_are_left_out(tmp_path):
    assert heard(angles_bag(tmp_path, [None, 1, None, 3, None, 5]), rate=5, limit=2) == {1: 1, 3: 3}


def test_a_silence_gives_frames_that_say_so_and_clips_leave_them_out(tmp_path):
    found = heard(bag := angles_bag(tmp_path, [0, *[None] * 19, 20]))
    assert found.pop(0) == 0
    assert found.pop(20) == 20
    assert set(found) - {16} == {17, 18, 19}
    assert all("No answer has come on /their/answer" in text for text in found.values())
    (clip,) = unlabelled_clips(Described(path=str(bag)).inputs(), ANGLE)
    assert [frame.answer() for frame in clip.frames()] == [0, 20]
    assert clip.times_ns == [START, START + 20 * PERIOD]


def test_a_clip_with_no_usable_answer_gives_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"has a usable answer.*angle is nan"):
        unlabelled_clips(Described(path=str(angles_bag(tmp_path, [math.nan] * 2))).inputs(), ANGLE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"make": lambda angle, stamp: steering(angle, stamp + 3 * 10**7)}, r"do not match.*\+0.030 s"),
        ({"make": lambda angle, stamp: steering(angle, 0)}, "stamp of zero"),
        ({"make": lambda angle, stamp: ROS2.types["std_msgs/msg/Float32"](angle)}, "no header"),
        ({"make": lambda angle, stamp: steering(angle, 5)}, "stuck"),
        ({"delay": 2.0}, "late: they come 2.0 s"),
        ({"topic": "/other"}, "no answers on /their/answer.*/other"),
    ],
)
def test_a_bag_whose_answers_cannot_be_matched_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        heard(angles_bag(tmp_path, [1] * 4, **options))


def test_only_a_bag_has_answers(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), INDICES)
    with pytest.raises(InputError, match="not a bag"):
        heard(tmp_path)


def test_a_mask_is_found_under_its_compressed_twin(tmp_path):
    rgb = np.full((2, 2, 3), (1, 2, 3), np.uint8)
    assert np.array_equal(heard(angles_bag(tmp_path, [rgb], make=png, topic="/their/answer/compressed"), MASK)[0], rgb)


FOXY = {
    "Detection2DArray": "std_msgs/Header header; Detection2D[] detections",
    "Detection2D": "std_msgs/Header header; ObjectHypothesisWithPose[] results; BoundingBox2D bbox; "
    "sensor_msgs/Image source_img; bool is_tracking; string tracking_id",
    "ObjectHypothesisWithPose": "string id; float64 score; geometry_msgs/PoseWithCovariance pose",
    "BoundingBox2D": "geometry_msgs/Pose2D center; float64 size_x; float64 size_y",
}
YOLO = {
    "DetectionArray": "std_msgs/Header header; Detection[] detections",
    "Detection": "int32 class_id; string class_name; float64 score; string id; BoundingBox2D bbox; "
    "BoundingBox3D bbox3d; Mask mask; KeyPoint2DArray keypoints; KeyPoint3DArray keypoints3d",
    "BoundingBox2D": "Pose2D center; Point2D size",
    "Pose2D": "Point2D position; float64 theta",
    "Point2D": "float64 x; float64 y",
    "BoundingBox3D": "geometry_msgs/Pose center; geometry_msgs/Vector3 size; string frame_id",
    "Mask": "int32 height; int32 width; Point2D[] data",
    "KeyPoint2D": "int32 id; Point2D point; float64 score",
    "KeyPoint2DArray": "KeyPoint2D[] data",
    "KeyPoint3D": "int32 id; geometry_msgs/Point point; float64 score",
    "KeyPoint3DArray": "KeyPoint3D[] data; string frame_id",
}


def layout(name):
    """Give a store of types, the name of the array's, and an array that holds `CAR`."""
    humble = detections([CAR], START)
    if name == "humble":
        return ROS2, humble.__msgtype__, humble
    package, texts = ("vision_msgs", FOXY) if name == "foxy" else ("yolo_msgs", YOLO)
    store, types = get_typestore(Stores.ROS2_HUMBLE), {}
    for short, text in texts.items():
        types |= get_types_from_msg(text.replace("; ", "\n"), f"{package}/msg/{short}")
    store.register(types)
    pose, point = humble.detections[0].results[0].pose, Message(x=25, y=40, z=0, theta=0)
    box = Message(
        header=header(START),
        results=[Message(id="car", score=0.75, pose=pose)],
        bbox=Message(center=Message(**vars(point), position=point), size_x=30, size_y=40, size=Message(x=30, y=40)),
        source_img=mask(INDICES[:0], 0),
        is_tracking=False,
        tracking_id="",
        class_id=2,
        class_name="car",
        score=0.75,
        id="7",
        bbox3d=Message(center=pose.pose, size=point, frame_id="base"),
        mask=Message(height=1, width=1, data=[point]),
        keypoints=Message(data=[Message(id=1, point=point, score=1)]),
        keypoints3d=Message(data=[Message(id=1, point=point, score=1)], frame_id="base"),
    )
    return store, f"{package}/msg/{next(iter(texts))}", Message(header=header(START), detections=[box, box])


@pytest.mark.parametrize("name", ["humble", "foxy", "yolo_ros"])
def test_boxes_are_read_whether_or_not_the_bag_defines_them(tmp_path, name):
    store, kind, message = layout(name)
    image = mask(INDICES, START)
    with rosbag2.Writer(tmp_path / "bag", version=8) as writer:
        for topic, type_name, each in (("/cam/image", image.__msgtype__, image), ("/their/answer", kind, message)):
            connection = writer.add_connection(topic, type_name, typestore=store)
            writer.write(connection, START, store.serialize_cdr(each, type_name))
    expected = {0: [CAR] * len(message.detections)}
    assert heard(tmp_path / "bag", BOXES) == expected
    with closing(sqlite3.connect(tmp_path / "bag/bag.db3")) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    assert heard(tmp_path / "bag", BOXES) == expected


def test_a_stamp_that_two_images_share_is_never_paired():
    matcher = Matcher("/t")
    for tenth in range(17):
        assert matcher.add_image(5, "image", tenth / 10) is None
    assert matcher.add_answer(5, "answer", 1.7) is None
    assert "camera's stamps" in matcher.fault.text


def test_a_fault_is_named_and_ends_with_the_next_pair():
    matcher, kinds = Matcher("/t"), []
    matcher.add_answer(999, "for an image before the first", 0.0)
    for tenth in range(1, 30):
        matcher.add_image(tenth, "image", tenth / 10)
        kinds.append(matcher.fault and matcher.fault.kind)
    assert kinds[:14] == [None] * 14
    assert kinds[-1] == "silent"
    for stamp, kind in ((1, "late"), (1, "stuck"), (1000, "unmatched")):
        assert matcher.add_answer(stamp, "answer", 3.0) is None
        assert matcher.fault.kind == kind
    assert matcher.add_answer(29, "answer", 3.0).stamp_ns == 29
    assert matcher.fault is None


def test_pairs_go_on_after_the_stamps_jump_back_and_only_the_newest_may_be_asked_for():
    matcher = Matcher("/t", newest_only=True)
    for lap in range(2):
        for stamp in (1, 2, 3):
            matcher.add_image(stamp, (lap, stamp), 2 * lap)
        assert matcher.add_answer(2, "answer", 2 * lap).image == (lap, 2)
        assert matcher.add_answer(1, "answer", 2 * lap) is None


@pytest.mark.parametrize("add", [Matcher.add_image, Matcher.add_answer])
@pytest.mark.parametrize(("period", "most"), [(0.1, 16), (0, CAPACITY), (-0.1, 16)])
def test_memory_is_bounded_when_one_topic_stops(add, period, most):
    matcher, held = Matcher("/t"), weakref.WeakValueDictionary()
    for number in range(1, 300):
        held[number] = message = np.zeros(1)
        add(matcher, number, message, number * period)
    assert most - 1 <= len(held) <= most


@pytest.mark.parametrize(("lag", "most"), [(0, 5), (3, 8), (14, 16)])
def test_large_images_wait_only_as_long_as_their_node_needs(lag, most):
    """Their node answers `lag` images late, and falls silent after the fiftieth."""
    matcher, held, paired = Matcher("/t", newest_only=True), weakref.WeakValueDictionary(), []
    for number in range(1, 100):
        held[number] = image = np.zeros(1)
        matcher.add_image(number, image, number / 30, size=1920 * 1080 * 3)
        if lag < number <= 50 and matcher.add_answer(number - lag, "answer", number / 30):
            paired.append(number - lag)
    assert paired == list(range(max(1, lag - 3), 51 - lag))
    assert len(held) == most
