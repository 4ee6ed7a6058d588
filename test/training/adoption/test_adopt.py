"""An adopted bundle, in each command that takes one."""

import cv2
import numpy as np
import onnxruntime
import pytest

from bnn_perception import Perception
from bnn_perception.errors import BnnError
from support.bags import drive, write_bag
from support.commands import here, read_rows
from support.foreign import ByColour, adopted, save_onnx
from support.scenes import road, scene, strange
from support.suites import evaluated, values, write_drive, write_suite

LABELS = {"images": "val", "labels": "val_labels"}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, tiny_data):
    folder = tmp_path_factory.mktemp("theirs")
    return adopted(folder, tiny_data, save_onnx(folder / "net.onnx", ByColour()), frames=80)


def test_the_mask_is_exactly_the_networks_own_and_the_doubt_rises_on_what_is_strange(theirs):
    perception, session = Perception.load(theirs), onnxruntime.InferenceSession(theirs.parent / "net.onnx")
    for rgb in (road(), strange()):
        pixels = (rgb.transpose(2, 0, 1)[None] / 255).astype(np.float32)
        own = session.run(None, {session.get_inputs()[0].name: pixels})[0][0].argmax(axis=0)
        np.testing.assert_array_equal(perception(rgb).segmentation.labels, own)
    familiar, unknown = perception(road()), perception(strange())
    assert (familiar.ood.flagged, unknown.ood.flagged) == (False, True)
    assert unknown.means.mutual_information > 10 * familiar.means.mutual_information


def test_the_bundle_is_data_and_shows_its_overlays(theirs):
    assert {path.suffix for path in theirs.iterdir()} == {".json", ".safetensors", ".onnx", ".jpg"}
    assert cv2.imread(str(theirs / "overlays.jpg")).std() > 20


def test_it_is_packed_calibrated_evaluated_and_timed(theirs, tmp_path):
    assert here("pack", theirs, "--out", tmp_path / "packed") == 0
    ordinary = write_drive(tmp_path / "ordinary", 40)
    (tmp_path / "labels.yaml").write_text("topic: /cam/labels")
    flags = "--model", tmp_path / "packed", "--labels", tmp_path / "labels.yaml", "--out", tmp_path / "mine"
    assert here("calibrate", ordinary, *flags) == 0
    assert Perception.load(theirs, calibration=tmp_path / "mine").manifest.risk.calibrated_on
    entry = {"path": "ordinary", "distribution": "in", "limit": 5, "labels": {"topic": "/cam/labels"}}
    assert values(evaluated(write_suite(tmp_path, entry), tmp_path / "mine"))["segmentation.miou"] > 0.9
    assert here("bench", "--model", theirs, "--frames", 2, "--width", 320, "--height", 200) == 0


def test_the_node_publishes_what_the_replay_does(theirs, tmp_path):
    bag, tables = write_bag(tmp_path / "bag", drive(3)), []
    for out, flags in ((tmp_path / "offline", []), (tmp_path / "live", ["--live"])):
        assert here("replay", bag, "--model", theirs, "--out", out, *flags) == 0
        tables.append([row | {"inference_time": ""} for row in read_rows(out)])
    assert tables[0] == tables[1]


def test_a_changed_network_is_refused(theirs, tmp_path):
    assert here("pack", theirs, "--out", tmp_path / "copy") == 0
    save_onnx(tmp_path / "copy/network.onnx", ByColour(sharpness=1))
    with pytest.raises(BnnError, match=r"network\.onnx is cut short or changed"):
        Perception.load(tmp_path / "copy")


def test_labels_cool_a_network_that_is_too_timid_and_leave_its_mask(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", ByColour(sharpness=10))
    plain, fitted = (Perception.load(adopted(tmp_path, tiny_data, network, labels=labels)) for labels in (None, LABELS))
    assert fitted.manifest.risk.temperature < 0.5
    before, after = plain(road()), fitted(road())
    np.testing.assert_array_equal(before.segmentation.labels, after.segmentation.labels)
    assert after.risk.expected_error < before.risk.expected_error / 2
    assert before.risk.error_bound == 1
    like_the_labelled = [scene(0.1 * np.sin(0.9 * seed), 500 + seed)[0] for seed in range(80, 100)]
    assert np.mean([fitted(rgb).risk.error_bound < 1 for rgb in like_the_labelled]) >= 0.75


def test_labels_teach_the_head_what_the_network_always_has_wrong(tmp_path, tiny_data, capsys):
    network = save_onnx(tmp_path / "net.onnx", ByColour(after=lambda x: x[:, [0, 2, 1]], sharpness=10))
    rgb, truth = scene(0.03, 999)
    told = Perception.load(adopted(tmp_path, tiny_data, network, labels=LABELS))(rgb)
    assert "The mask's accuracy on the labelled pixels is 33.3%." in capsys.readouterr().out
    assert (told.segmentation.labels == truth).mean() < 0.4
    assert told.risk.expected_error == pytest.approx(2 / 3, abs=0.05)
    assert told.risk.flagged
    assert told.risk.limit == 0.15

    corrected = Perception.load(adopted(tmp_path, tiny_data, network, labels=LABELS, correct={"width": 16}))(rgb)
    assert "The network's own accuracy on the labelled pixels is 33.3%." in capsys.readouterr().out
    assert (corrected.segmentation.labels == truth).mean() > 0.9


def test_labels_on_which_the_network_is_nearly_all_wrong_fail_the_adoption(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", ByColour(after=lambda x: x[:, [1, 2, 0]]))
    with pytest.raises(BnnError, match=r"accuracy of only \d% on the labelled pixels"):
        adopted(tmp_path, tiny_data, network, labels=LABELS)
    assert not list(tmp_path.glob("bundle*"))


def test_another_bundles_backbone_can_watch(tmp_path, tiny_data, tiny):
    assert here("pack", tiny, "--out", tmp_path / "donor") == 0
    bundle = adopted(tmp_path, tiny_data, save_onnx(tmp_path / "net.onnx", ByColour()), trunk=str(tmp_path / "donor"))
    assert (bundle / "trunk").is_dir()
    assert Perception.load(bundle)(strange()).ood.flagged
