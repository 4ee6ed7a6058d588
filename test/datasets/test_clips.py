import numpy as np
import pytest

from bnn_perception.datasets.clips import labelled_clips, steered_clips
from bnn_perception.datasets.entries import SteeredBags, UdacityLog
from bnn_perception.errors import InputError
from bnn_perception.evaluation.suite import Suite, plan
from bnn_perception.sources import open_source
from bnn_perception.training.config import SegmentationConfig, TrainingConfig
from support.bags import PERIOD, ROS2, START, drive, header, raw, write_bag
from support.scenes import CLASSES, road, save, scene
from support.suites import TRUTH, angle_of, write_drive


def angle(value, stamp):
    empty = np.zeros(0)
    return "/steer", ROS2.types["sensor_msgs/msg/JointState"](header(stamp), ["wheel"], np.array([value]), empty, empty)


def steered(folder, messages, **changes):
    write_bag(folder / "drive", messages)
    fields = {"bags": "dr*", "steering_topic": "/steer", "field": "position.0", "ratio": -10} | changes
    return steered_clips([SteeredBags.model_validate(fields, context={"data": folder})])


def test_each_frame_gets_the_nearest_angle_or_is_left_out(tmp_path):
    angles = [angle(3.0, START + 2 * PERIOD - 10**7), angle(1.0, START + 10**7), angle(2.0, START - 2 * 10**7)]
    (clip,) = steered(tmp_path, drive(4) + angles)
    assert clip.truths == pytest.approx([-0.1, -0.3])
    np.testing.assert_array_equal([frame.decode() for frame in clip.frames()], [road(0), road(2)])


@pytest.mark.parametrize(
    ("stamp", "changes", "message"),
    [
        (START, {"field": "position.3"}, "no number at 'position.3'"),
        (START, {"field": "name.0"}, "no number at 'name.0'"),
        (START, {"steering_topic": "/wheel"}, "no messages on /wheel"),
        (5, {}, "within 0.05 s"),
    ],
)
def test_a_mistake_is_named(tmp_path, stamp, changes, message):
    with pytest.raises(InputError, match=message):
        steered(tmp_path, [*drive(1), angle(1.0, stamp)], **changes)


def test_labels_come_from_a_topic(tmp_path):
    rgb, labels = scene(0.05)
    label_message = raw(labels, START, encoding="mono8", step=labels.shape[1])
    write_bag(tmp_path / "drive", [("/cam/image", raw(rgb, START)), ("/cam/labels", label_message)])
    entry = {"bags": "drive", "labels_topic": "/cam/labels"}
    fields = {"classes": CLASSES, "train": [entry], "val": [entry]}
    config = SegmentationConfig.model_validate(fields, context={"data": tmp_path})
    (clip,) = labelled_clips(config.train, config.classes, config.void)
    np.testing.assert_array_equal(clip.truths[0](), labels)


def test_the_udacity_simulators_log_gives_frames_and_angles(tmp_path):
    for number in range(3):
        save(tmp_path / f"IMG/{number}.png", road(number))
    (tmp_path / "log.csv").write_text("".join(f"/old/IMG/{n}.png,,,{n / 2},0,0,9\n" for n in range(3)))
    (clip,) = steered_clips([UdacityLog(udacity_log=tmp_path / "log.csv", every=2)])
    assert clip.truths == pytest.approx([0, -np.radians(25)])
    np.testing.assert_array_equal([frame.decode() for frame in clip.frames()], [road(0), road(2)])


def test_training_takes_the_very_entry_that_a_suite_does(tmp_path):
    entry = {"path": write_drive(tmp_path / "drive", 4).name, "every": 2, **TRUTH}
    entry["labels"] = entry["labels"] | {"classes": {"sky": [0, 1], "road": [2]}}
    tasks = {"segmentation": {"classes": CLASSES, "train": [entry]}, "steering": {"drives": [entry], "wheelbase": 2.5}}
    config = TrainingConfig.model_validate({"name": "x"} | tasks, context={"data": tmp_path})
    (labelled,) = labelled_clips(config.segmentation.train, config.segmentation.classes, [255])
    (steering,) = steered_clips(config.steering.drives)
    assert steering.truths == pytest.approx([angle_of(0), angle_of(2)])
    assert np.unique(labelled.truths[1]()).tolist() == [0, 2]

    suite = Suite.model_validate({"inputs": [entry | {"distribution": "in"}]}, context={"data": tmp_path})
    (job,) = plan(suite, tmp_path)
    with open_source(job.path) as source:
        assert [frame.time_ns for frame in job.frames(source)] == labelled.times_ns
