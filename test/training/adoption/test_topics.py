"""Adopting a node from bags alone, and what the bundle then makes of its answers."""

import dataclasses

import cv2
import numpy as np
import onnxruntime
import pytest

from bnn_perception import Detection, Perception
from bnn_perception.errors import BnnError, FrameError
from bnn_perception.inference.prediction import State
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.training.adoption.config import AdoptionConfig
from support import bags
from support.commands import here
from support.monitors import answered, monitor, write_answered_drive
from support.scenes import CLASSES, frame_of, strange

COLOURS = np.array([entry["colour"] for entry in CLASSES], np.uint8)


def test_their_mask_is_published_and_its_wrong_pixels_are_found(monitors):
    perception, (rgb, mask, labels) = Perception.load(monitors("mask")), answered("mask", 500)
    sound = perception(rgb, mask)
    np.testing.assert_array_equal(sound.segmentation.labels, mask.repeat(2, 0).repeat(2, 1))
    assert not sound.risk.flagged
    labels[60:, 40:90] = 1
    wrong = perception(rgb, labels)
    chance = cv2.resize(wrong.segmentation.error_probability, labels.shape[::-1])
    assert chance[66:, 46:84].mean() > 0.8
    assert chance[:24].mean() < 0.1
    assert wrong.risk.flagged
    assert wrong.means.mutual_information > 3 * sound.means.mutual_information


@pytest.mark.parametrize(
    ("change", "make", "keys"),
    [
        (lambda mask: COLOURS[mask], bags.png, {}),
        (lambda mask: mask[:, :, None].repeat(3, 2), bags.raw, {}),
        (lambda mask: 7 * mask, bags.mask, {"network": {"values": {"grass": 7, "road": [14, 21]}}}),
        (lambda mask: np.pad(mask, ((8, 8), (0, 0))), bags.mask, {"input": {"letterbox": True}}),
    ],
    ids=["colours", "indices as RGB", "other values", "letterbox"],
)
def test_a_mask_in_another_form_gives_the_same_labels(tmp_path, tiny_backbone, change, make, keys):
    bag = write_answered_drive(tmp_path / "bag", "mask", 21, change=lambda _, mask: change(mask), make=make)
    perception, (rgb, mask, _) = (
        Perception.load(monitor(tmp_path, tiny_backbone, "mask", bag=bag, **keys)),
        answered("mask", 9),
    )
    np.testing.assert_array_equal(perception(rgb, change(mask)).segmentation.labels[::2, ::2], mask)


@pytest.mark.parametrize(
    ("kind", "change", "make", "message"),
    [
        ("mask", lambda mask: 255 - COLOURS[mask], bags.raw, r"colours of no class, such as \["),
        ("mask", lambda mask: mask + 1, None, "the value 3"),
        ("mask", lambda mask: 0 * mask, None, "all sky"),
        ("mask", lambda mask: mask, lambda mask, stamp: bags.mask(mask, stamp + 3_000_000), "do not match"),
        ("detections", lambda boxes: [Detection("dog", 1, 0, 0, 9, 9)], None, "'dog' \\(21\\)"),
        ("detections", lambda boxes: [Detection("car", 1, 300, 0, 90, 90)], None, "not in the pixels of a 128x96"),
        ("detections", lambda boxes: [Detection("car", 1, 0.1, 0.1, 0.2, 0.2)], None, "not in the pixels"),
        (
            "detections",
            lambda boxes: [Detection("car", 1, 97 * boxes[0].x % 110, 31 * boxes[0].y % 80, 9, 9)],
            None,
            "cannot learn",
        ),
        ("steering", lambda angle: 100 * angle, None, "steering.unit"),
    ],
)
def test_answers_that_cannot_be_right_are_refused_with_the_cause(tmp_path, tiny_backbone, kind, change, make, message):
    bag = write_answered_drive(tmp_path / "bag", kind, 21, change=lambda _, answer: change(answer), make=make)
    with pytest.raises(BnnError, match=message):
        monitor(tmp_path, tiny_backbone, kind, bag=bag)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"network": {"mask_topic": "/m"}}, "needs the `classes`"),
        ({"network": {"steering_topic": "/s"}}, "goes with `field`"),
        ({"network": {"mask_topic": "/m", "detections_topic": "/d"}}, "give one of"),
        ({"network": {"detections_topic": "/d"}, "input": {"scale": 1}}, "only `size`"),
        ({"network": {"detections_topic": "/d", "values": {"bus": 5}}, "classes": ["car"]}, "'bus'"),
    ],
)
def test_a_config_that_does_not_suit_a_topic_is_refused(tmp_path, keys, message):
    with pytest.raises(ValueError, match=message):
        AdoptionConfig.model_validate({"name": "ours", "familiar": [str(tmp_path)]} | keys)


def test_a_missed_car_is_reported_where_it_is_and_a_box_on_nothing_is_doubted(monitors):
    perception, (rgb, (car,), _) = Perception.load(monitors("detections")), answered("detections", 500)
    assert (perception(rgb, [car]).objects, perception(rgb, [car]).detections.flagged) == ((), False)
    p = perception(rgb, [Detection("car", 0.7, 40, 0, 30, 14), dataclasses.replace(car, name="kite")])
    missed, doubted = p.objects
    assert (missed.kind, missed.name, doubted.kind, doubted.x) == ("missed", "car", "doubted", 40)
    assert (missed.x, missed.y, missed.width, missed.height) == pytest.approx((car.x, car.y, 32, 24), abs=8)
    assert min(missed.probability, doubted.probability) > 0.9
    assert FrameLoop(perception).process(dataclasses.replace(frame_of(rgb), answer=list)).flagged_by == (
        "missed_objects",
    )


def test_numbered_boxes_in_the_networks_own_pixels_are_put_on_the_camera(tmp_path, tiny_backbone):
    def theirs(boxes):
        return [Detection("1", 0.9, 2 * b.x, 32 + 2 * b.y, 2 * b.width, 2 * b.height) for b in boxes]

    bag = write_answered_drive(tmp_path / "bag", "detections", 21, change=lambda _, boxes: theirs(boxes))
    keys = {"classes": ["person", "car"], "input": {"size": [256, 256], "letterbox": True}}
    rgb, boxes, _ = answered("detections", 9)
    perception = Perception.load(monitor(tmp_path, tiny_backbone, "detections", bag=bag, **keys))
    assert perception(rgb, theirs(boxes)).detections.boxes == tuple(boxes)


def test_a_novel_thing_is_an_unknown_object_and_a_novel_scene_is_none(monitors):
    perception, (rgb, mask, _) = Perception.load(monitors("mask")), answered("mask", 500)
    assert perception(rgb, mask).objects == ()
    rgb[56:80, 48:80] = (250, 0, 250)
    (thing,) = perception(rgb, mask).objects
    assert (thing.kind, thing.probability >= 0.5) == ("unknown", True)
    assert (thing.x, thing.y, thing.width, thing.height) == pytest.approx((48, 56, 32, 24), abs=8)
    assert perception(strange(), mask).objects == ()


def test_their_angle_is_published_and_its_interval_widens_where_it_is_wrong(monitors):
    perception, (rgb, angle, _) = Perception.load(monitors("steering")), answered("steering", 502)
    sound, wrong = (perception(rgb, given).steering for given in (angle, angle + 0.3))
    assert (sound.mean, wrong.mean) == pytest.approx((angle, angle + 0.3), abs=1e-6)
    assert wrong.epistemic_variance > 10 * sound.epistemic_variance


@pytest.mark.parametrize("kind", ["mask", "detections", "steering"])
def test_an_answer_that_is_missing_or_of_another_kind_is_refused(monitors, kind):
    perception, rgb = Perception.load(monitors(kind)), strange()
    for answer in (None, "road", np.zeros((4, 4)), np.nan, [Detection("car", 1, np.nan, 0, 1, 1)]):
        with pytest.raises(FrameError, match=r"answer|box"):
            perception(rgb, answer)


def test_a_bundle_that_does_not_listen_refuses_an_answer(perception):
    with pytest.raises(FrameError, match="listens to no topic"):
        perception(strange(), 0.1)


@pytest.mark.parametrize("kind", ["mask", "detections", "steering"])
def test_an_answer_that_stays_while_the_picture_changes_is_stuck(monitors, kind):
    def states(pictures, answers):
        loop = FrameLoop(Perception.load(monitors(kind), samples=2))
        frames = [frame_of(rgb, number * 10**8) for number, rgb in enumerate(pictures)]
        pairs = zip(frames, answers, strict=True)
        return [loop.process(dataclasses.replace(frame, answer=lambda a=answer: a)).state for frame, answer in pairs]

    pictures, answers, _ = zip(*(answered(kind, seed) for seed in range(2, 8)), strict=True)
    assert states(pictures, answers) == 6 * [State.OK]
    assert states(pictures, 6 * answers[:1]) == [*5 * [State.OK], State.FROZEN]
    noise = np.random.default_rng(0).integers(-4, 5, (6, *pictures[0].shape))
    assert states((pictures[0] + noise).clip(0, 255).astype(np.uint8), 6 * answers[:1]) == 6 * [State.OK]


@pytest.mark.parametrize("kind", ["mask", "detections"])
def test_it_is_calibrated_on_bags_with_answers(monitors, tmp_path, kind):
    bag = write_answered_drive(tmp_path / "bag", kind, 50, seed=100, change=lambda n, answer: answer if n % 2 else None)
    assert here("calibrate", bag, "--model", monitors(kind), "--out", tmp_path / "mine") == 0
    perception = Perception.load(tmp_path / "mine")
    assert perception.manifest.novelty.calibration_frames == 25
    assert perception.manifest.answers.topic == "/their/answer"


def test_calibrating_refits_a_detectors_limit_to_what_it_usually_misses_there(monitors, tmp_path, capsys):
    def without_some(index, boxes):
        return boxes if index % 5 else []

    bag = write_answered_drive(tmp_path / "bag", "detections", 30, seed=100, change=without_some)
    assert here("calibrate", bag, "--model", monitors("detections"), "--out", tmp_path / "mine") == 0
    assert Perception.load(monitors("detections")).manifest.detection.limit < 0.01
    assert "On 20% of the familiar frames, objects that the detector missed" in capsys.readouterr().err
    # The car covers 6% of the frame, which is past the highest limit that may be fitted.
    for calibrated in (
        Perception.load(tmp_path / "mine"),
        Perception.load(monitors("detections"), calibration=tmp_path / "mine"),
    ):
        assert calibrated.manifest.detection.limit == 0.05
        assert calibrated(answered("detections", 500)[0], []).detections.flagged


def test_adoption_tells_of_damage_to_the_familiar_footage(tiny_backbone, tmp_path, capsys):
    (file,) = write_answered_drive(tmp_path / "bag", "mask", 60).glob("*.mcap")
    file.write_bytes(file.read_bytes()[: int(0.9 * file.stat().st_size)])
    monitor(tmp_path, tiny_backbone, "mask", bag=file.parent)
    assert "cut short" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "output"), [("mask", "error_probability"), ("detections", "object_probabilities")])
def test_it_runs_on_onnx_runtime_and_is_exported_with_their_answer_as_an_input(monitors, tmp_path, kind, output):
    def found(p):
        return p.segmentation.error_probability if kind == "mask" else p.detections.probabilities

    rgb, answer, labels = answered(kind, 500)
    answer = labels[::-1].copy() if kind == "mask" else answer
    expected = found(Perception.load(monitors(kind), backend="torch")(rgb, answer))
    np.testing.assert_allclose(found(Perception.load(monitors(kind), backend="onnx")(rgb, answer)), expected, atol=1e-3)
    assert here("export", monitors(kind), "--out", tmp_path / "out", "--width", 128, "--height", 96) == 0
    feeds = {"image": rgb[None]} | ({"answer": answer[None]} if kind == "mask" else {})
    (exported,) = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run([output], feeds)
    np.testing.assert_allclose(exported[0], expected, atol=1e-3)
