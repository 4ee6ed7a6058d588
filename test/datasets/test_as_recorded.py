"""Labels and logs as people really have them."""

import json
import math

import numpy as np
import pytest

from bnn_perception.datasets.clips import labelled_clips, steered_clips
from bnn_perception.datasets.labels import bands
from bnn_perception.errors import InputError
from bnn_perception.metrics.segmentation import ScoredFrame, ScoredPixels, accumulate_pixels, pixel_scores
from bnn_perception.training.config import SegmentationConfig, SteeringConfig
from support.bags import PERIOD, ROS2, START, header, raw, write_bag
from support.scenes import CLASSES, road, save, scene
from support.suites import TRUTH, evaluated, values, write_suite

RGB, LABELS = scene(0.0)


def labelled(folder, entry, classes=CLASSES, **keys):
    config = SegmentationConfig.model_validate({"train": [entry], "classes": classes} | keys, context={"data": folder})
    return labelled_clips(config.train, config.classes, config.void)[0]


def steered(folder, entry):
    return steered_clips(
        SteeringConfig.model_validate({"drives": [entry], "wheelbase": 1.0}, context={"data": folder}).drives
    )[0]


def test_255_in_a_binary_mask_is_never_silently_void(tmp_path, tiny):
    save(tmp_path / "frames/1.png", RGB)
    save(tmp_path / "masks/1.png", 255 * (LABELS == 2).astype(np.uint8))
    entry, two = {"images": "frames", "labels": "masks"}, ["other", "road"]
    with pytest.raises(InputError, match="list 255 under `classes`"):
        labelled(tmp_path, entry, two)
    with pytest.raises(InputError, match="list 255 under `classes`"):
        evaluated(write_suite(tmp_path, {"path": "frames", "distribution": "in", "labels": {"folder": "masks"}}), tiny)
    np.testing.assert_array_equal(
        labelled(tmp_path, entry | {"classes": {"road": [255], "other": [0]}}, two).truths[0](), LABELS == 2
    )
    assert 255 in labelled(tmp_path, entry, two, void=[255]).truths[0]()


def test_sparse_ids_are_mapped_and_masks_beside_their_frames_are_no_frames(tmp_path):
    for name in ("1", "2"):
        save(tmp_path / f"all/{name}.png", RGB)
        save(tmp_path / f"all/{name}_mask.png", np.array([3, 17, 34], np.uint8)[LABELS])
    clip = labelled(
        tmp_path, {"images": "all", "labels": "all", "classes": {"sky": [3], "road": [34]}, "otherwise": "grass"}
    )
    assert [frame.name for frame in clip.frames()] == ["1.png", "2.png"]
    np.testing.assert_array_equal(clip.truths[1](), LABELS)


def test_a_class_that_is_void_is_left_out(tmp_path):
    save(tmp_path / "frames/1.png", RGB)
    save(tmp_path / "indices/1.png", LABELS)
    save(tmp_path / "colours/1.png", np.array([entry["colour"] for entry in CLASSES], np.uint8)[LABELS])
    for folder in ("indices", "colours"):
        found = labelled(tmp_path, {"images": "frames", "labels": folder}, void=[0]).truths[0]()
        np.testing.assert_array_equal(found, np.where(LABELS == 0, 255, LABELS))


@pytest.mark.parametrize("layout", ["catalogs", "records"])
def test_a_donkeycar_tub_gives_frames_and_steering(tmp_path, layout):
    records = [
        {"_index": n, "_timestamp_ms": 1000 + 50 * n, "cam/image_array": f"{n}_cam.png", "user/angle": n / 10}
        for n in range(11)
    ]
    for number, record in enumerate(records):
        save(tmp_path / ("images" if layout == "catalogs" else "") / f"{number}_cam.png", road(number))
        if layout == "records" and number != 1:
            (tmp_path / f"record_{number}.json").write_text(json.dumps(record))
    if layout == "catalogs":
        (tmp_path / "manifest.json").write_text(
            '["cam/image_array"]\n["image_array"]\n{}\n{}\n{"deleted_indexes": [1.0]}\n'
        )
        (tmp_path / "catalog_0.catalog").write_text("\n".join(map(json.dumps, records)) + '\n{"_index": 11, "_ti')
    else:
        (tmp_path / "meta.json").write_text("{}")
    clip = steered(tmp_path, {"tub": ".", "full_lock": 20.0})
    assert clip.truths == pytest.approx([-math.radians(2 * n) for n in range(11) if n != 1])
    np.testing.assert_array_equal(list(clip.frames())[-1].decode(), road(10))


def write_stamped(path, camera, steering):
    """`camera` and `steering` take a frame's number to its stamp."""
    messages = []
    for n in range(25):
        joints = ROS2.types["sensor_msgs/msg/JointState"](
            header(steering(n)), [], np.array([n / 100]), *np.zeros((2, 0))
        )
        rgb, labels = scene(0.1 * (-1) ** n, n)
        mask = raw(labels, camera(n), encoding="mono8", step=128)
        messages += [("/cam/image", raw(rgb, camera(n))), ("/cam/labels", mask), ("/steer", joints)]
    return write_bag(path, messages, together=3)


CLOCKS = {
    "zero": lambda n: 0,
    "stuck": lambda n: START,
    "stuck midway": lambda n: START + min(n, 15) * PERIOD,
    "whole seconds": lambda n: START + n // 10 * 10**9,
}


def sound(n):
    return START + n * PERIOD


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
@pytest.mark.parametrize("broken", ["camera", "steering", "both"])
def test_steering_is_never_mismatched_by_a_bad_clock(tmp_path, clock, broken):
    write_stamped(tmp_path / "bag", sound if broken == "steering" else clock, sound if broken == "camera" else clock)
    assert steered(tmp_path, {"path": "bag", "steering": TRUTH["steering"]}).truths == [n / 100 for n in range(25)]


def test_a_bag_with_one_repeated_stamp_is_evaluated_with_a_note(tmp_path, tiny):
    write_stamped(tmp_path / "bag", lambda n: sound(n - (n == 7)), sound)
    summary = evaluated(write_suite(tmp_path, {"path": "bag", "distribution": "in", **TRUTH}), tiny)
    assert summary["inputs"]["bag"]["frames_without_truth"] == {"labels": 0, "steering": 0}
    assert "matched by the time of recording" in summary["inputs"]["bag"]["warnings"][0]
    assert values(summary)["segmentation.accuracy"] > 0.97


def test_large_labels_are_judged_in_bands_with_the_same_scores(monkeypatch):
    random, labels = np.random.default_rng(0), scene(0.05, height=150, width=201)[1]
    probabilities = random.dirichlet([1, 1, 1], (12, 16)).astype(np.float32).transpose(2, 0, 1).copy()
    measures = {"entropy": random.random((12, 16), np.float32)}
    whole = pixel_scores(accumulate_pixels(ScoredPixels.of(probabilities, labels), measures), "abc")
    monkeypatch.setattr("bnn_perception.datasets.labels._BAND_PIXELS", 7000)
    assert len(bands(labels.shape)) == 5
    assert pixel_scores(ScoredFrame.of(probabilities, labels, measures).accumulator, "abc") == pytest.approx(
        whole, abs=1e-3
    )
