"""The user's own network, in the library, the replay and the node."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from transformers.modeling_outputs import SemanticSegmenterOutput

from bnn_perception import Network, Perception
from bnn_perception.errors import BnnError
from support.bags import drive, read_recording, write_bag
from support.commands import here, read_rows
from support.foreign import ByColour
from support.scenes import CLASSES, road, scene, strange
from support.suites import TRUTH, evaluated, values, write_drive, write_suite

EXAMPLES = "bnn_perception.examples"


def steering(outputs, **keys):
    """A network that gives `outputs`, give or take a millionth."""
    module = nn.Sequential(nn.Dropout(), nn.Linear(8, len(outputs)))
    module[1].weight.data.fill_(1e-6)
    module[1].bias.data = torch.tensor(outputs)
    network = Network(module=module, task="steering", preprocess=lambda _: torch.ones(1, 8), **keys)
    return Perception(network, device="cpu")(road())


def test_angles_become_front_wheel_radians_to_the_left():
    learned = steering([30.0, math.log(9)], unit="degrees", ratio=-15).steering
    assert (learned.mean, learned.aleatoric_variance) == pytest.approx((-math.radians(2), math.radians(0.2) ** 2), 1e-4)
    assert steering([0.1], unit="radians", noise_variance=0.01).steering.aleatoric_variance == pytest.approx(0.01)


def test_binned_angles_have_the_classification_measures():
    p = steering([-30.0, math.log(0.25), math.log(0.75)], unit="radians", bins=[-0.2, 0, 0.2])
    assert (p.steering.mean, p.steering.aleatoric_variance) == pytest.approx((0.15, 0.0075 + 0.04 / 12), 1e-4)
    assert list(vars(p.means).values()) == pytest.approx([0.5623, 0, 0], abs=1e-4)
    assert (p.novelty, p.ood.flagged, math.isnan(p.ood.score)) == (None, False, True)


def test_a_feature_layer_gives_novelty_and_the_alarm():
    perception = Perception.load("support.factories:with_novelty", device="cpu", samples=4)
    familiar, unknown = perception(road(7)), perception(strange())
    assert (familiar.ood.flagged, unknown.ood.flagged, perception.fallbacks) == (False, True, ())
    assert unknown.novelty.shape == unknown.segmentation.entropy.shape
    np.testing.assert_array_equal(perception(strange()).segmentation.entropy, unknown.segmentation.entropy)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("no_such.module:build", "PYTHONPATH"),
        ("support.factories:absent", "no attribute 'absent'"),
        ("support.factories:bare", "must return a bnn_perception.Network"),
        ("support.factories:miscounted", "1 x 2 classes"),
        ("support.factories:unitless", "needs a `unit`"),
        ("support.factories:after_dropout", "before any dropout"),
    ],
)
def test_a_mistake_is_named(factory, message):
    with pytest.raises(BnnError, match=message):
        Perception.load(factory, device="cpu")(road())


@pytest.mark.parametrize(
    ("model", "topics", "filled"),
    [
        ("pilotnet:binned", {"status", "steering", "markers"}, {"steering_mean", "mutual_information"}),
        ("segnet:network", {"segmentation/distribution", "uncertainty/entropy"}, {"mutual_information"}),
    ],
)
def test_the_node_publishes_what_the_replay_does(tmp_path, model, topics, filled):
    bag, tables = write_bag(tmp_path / "bag", drive(3)), []
    for out, flags in ((tmp_path / "offline", []), (tmp_path / "live", ["--live"])):
        assert (
            here("replay", bag, "--model", f"{EXAMPLES}.{model}", "--samples", 4, "--out", out, "--record", *flags) == 0
        )
        recorded = {topic.removeprefix("/bnn_perception/") for topic in read_recording(out / "recording")}
        assert topics <= recorded
        assert not any("novelty" in topic for topic in recorded)
        assert "There is no alarm" in (out / "report.html").read_text()
        tables.append([row | {"inference_time": ""} for row in read_rows(out)])
    assert tables[0] == tables[1]
    assert {column for column in ("steering_mean", "mutual_information", "ood_score") if tables[0][0][column]} == filled


@pytest.mark.parametrize("model", ["pilotnet:regression", "segnet:network"])
def test_a_network_with_no_novelty_is_evaluated_and_a_limit_on_its_alarm_fails(tmp_path, model):
    entry = {"path": write_drive(tmp_path / "drive", 3).name, "distribution": "in", **TRUTH}
    suite = write_suite(tmp_path, entry, limits=[{"score": "alarm.in.flagged", "max": 0.1}])
    summary = evaluated(suite, f"{EXAMPLES}.{model}", "--samples", 4, status=1)
    task = "steering.%srmse" if "pilotnet" in model else "segmentation.%smiou"
    assert {task % "", task % "deterministic."} <= values(summary).keys()
    assert "cannot be computed" in summary["checks"][0]["text"]
    assert "no novelty and no alarm" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("model", ["support.factories:with_novelty", f"{EXAMPLES}.segnet:network"])
def test_a_network_is_calibrated_into_a_folder_that_names_no_code(tmp_path, model):
    assert here("calibrate", write_drive(tmp_path / "ordinary", 50), "--model", model, "--out", tmp_path / "mine") == 0
    assert model.partition(":")[0] not in (tmp_path / "mine/calibration.json").read_text()
    ranges = [{"start": 0.6, "distribution": "out"}]
    entry = {"path": write_drive(tmp_path / "drive", 6, 6, seed=1).name, "distribution": "in", "ranges": ranges}
    # The weights are random, so its expected error is rightly flagged on every frame.
    flags = "--samples", 2, "--calibration", tmp_path / "mine", "--alarm-on", "novelty"
    scores = values(evaluated(write_suite(tmp_path, entry), model, *flags))
    assert (scores["alarm.in.flagged"] < 0.4, scores["alarm.out.flagged"]) == (True, 1)
    with pytest.raises(BnnError, match="other weights"):
        Perception.load(f"{EXAMPLES}.pilotnet:binned", calibration=tmp_path / "mine")
    with pytest.raises(BnnError, match="Give its factory as the model"):
        Perception.load(tmp_path / "mine")


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda x: {"aux": -x, "out": x}, None),
        (lambda x: (x, -x), None),
        (lambda x: [-x, x], 1),
        (lambda x: {"lanes": -x, "road": x}, "road"),
        (lambda x: SemanticSegmenterOutput(logits=x, hidden_states=(-x,)), None),
    ],
)
def test_the_chosen_one_of_several_outputs_is_used(wrap, output):
    def preprocess(rgb):
        return torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255

    def load(output):
        module = ByColour(after=wrap, rate=0.01)
        network = Network(module=module, task="segmentation", preprocess=preprocess, classes=CLASSES, output=output)
        return Perception(network, device="cpu", samples=2, deterministic=True)

    assert (load(output)(road()).segmentation.labels == scene(0)[1]).mean() > 0.97
    with pytest.raises(BnnError, match="Set `output` to one of"):
        load("absent")(road())
