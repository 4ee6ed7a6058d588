"""What a release promised. Releases wrote the files in the folders beside this: never change or remake them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from rclpy.serialization import deserialize_message
from rosbags.highlevel import AnyReader

from bnn_perception import Perception
from bnn_perception.decision.parameters import FusionParameters, PlannerParameters
from bnn_perception.errors import BundleError
from bnn_perception.evaluation.suite import Suite
from bnn_perception.inference.parameters import Parameters
from bnn_perception.ood.risk import NOT_FAMILIAR
from bnn_perception.ros.common.convert import message_class
from bnn_perception.schema import read_yaml
from bnn_perception.sources import open_source
from bnn_perception.sources.source import DETECTIONS
from bnn_perception.tasks.segmentation import RISK_FIELDS
from bnn_perception.training.adoption.config import read_adoption
from bnn_perception.training.config import TrainingConfig
from support.commands import here, read_rows
from support.scenes import road, strange
from support.suites import evaluated, write_drive
from support.surface import surface

V1 = Path(__file__).parent / "v1"
V020 = V1.parent / "0.2.0"
RUN = ["--model", V1 / "bundle", "--samples", 8, "--device", "cpu"]


def test_no_public_name_flag_topic_or_field_is_lost_and_new_ones_are_pinned():
    pinned, now = set((V1.parent / "public.txt").read_text().splitlines()), surface()
    assert not pinned - now, "Programs depend on these."
    assert not now - pinned, "Add these lines to public.txt."


def published(recording):
    """Read by today's message classes, as a subscriber to `ros2 bag play` would, with no optional package."""
    with AnyReader([recording]) as reader:
        messages = list(reader.messages([each for each in reader.connections if each.msgtype != DETECTIONS]))
    found = {}
    for connection, _, data in messages:
        found.setdefault(connection.topic, []).append(deserialize_message(data, message_class(connection.msgtype)))
    return found


def test_the_bundle_gives_what_it_gave_and_the_recording_still_opens(tmp_path):
    assert here("replay", V1 / "drive", *RUN, "--out", tmp_path, "--record") == 0
    for then, now in zip(read_rows(V1 / "replay"), read_rows(tmp_path), strict=True):
        for column in then.keys() - {"inference_time", "input", "state", "file"}:
            assert float(now[column]) == pytest.approx(float(then[column]), rel=2e-3), column
    then, now = (json.loads((folder / "summary.json").read_text()) for folder in (V1 / "replay", tmp_path))
    assert (then.keys() <= now.keys(), then["inputs"][0].keys() <= now["inputs"][0].keys()) == (True, True)

    then, now = published(V1 / "replay/recording"), published(tmp_path / "recording")
    with open_source(V1 / "replay/recording") as source:
        assert {topic.name: topic.count for topic in source.topics} == {topic: len(now[topic]) for topic in then}
    for topic, field in (("steering", "samples"), ("segmentation/distribution", "probabilities")):
        before, after = ([getattr(m, field) for m in each[f"/bnn_perception/{topic}"]] for each in (then, now))
        np.testing.assert_allclose(after, before, atol=1e-3)


def test_an_evaluation_still_serves_as_a_baseline(tmp_path, monkeypatch):
    shutil.copytree(V1 / "drive", tmp_path / "drive")
    monkeypatch.chdir(tmp_path)
    assert here("evaluate", "--in", "drive", *RUN, "--out", "out", "--baseline", V1 / "evaluation.json") == 0


def test_the_parameter_files_are_still_taken():
    files = [yaml.safe_load((V1 / f"config/{name}.yaml").read_text()) for name in ("perception", "stack")]
    schemas = {"/**": Parameters, "/**/bnn_fusion": FusionParameters, "/**/bnn_planner": PlannerParameters}
    for node, schema in schemas.items():
        values = (files[0] | files[1])[node]["ros__parameters"]
        assert schema(**values).model_dump(include=set(values)) == values


def test_the_suite_and_the_training_config_are_still_taken(data):
    assert len(read_yaml(V1 / "config/suite.yaml", Suite, {"data": data}).limits) == 6
    assert read_yaml(V1 / "config/training.yaml", TrainingConfig, {"data": data}).steering.wheelbase == 2.85


def test_a_bundle_of_format_1_is_written_again_as_format_3_with_the_same_meaning(tmp_path):
    assert here("pack", V1 / "bundle", "--out", tmp_path / "new") == 0
    old, new = (json.loads((folder / "bundle.json").read_text()) for folder in (V1 / "bundle", tmp_path / "new"))
    assert (new["format_version"], new["trunk"]["stride"], new["novelty"]["frame_score"]) == (3, 8, "mean")
    assert (new["novelty"]["obstacle_threshold"], new["sha256"]) == (old["novelty"]["display_range"][1], old["sha256"])

    # The migration changes only bundle.json, so v2/ holds only that of this bundle.
    shutil.copy(V1.parent / "v2/bundle.json", tmp_path / "new")
    then, now = (Perception.load(folder, device="cpu")(road()) for folder in (V1 / "bundle", tmp_path / "new"))
    assert (now.ood, now.means) == (then.ood, then.means)


def numbers(perception):
    """Give those of a strange frame. Its bounds are not published, so they are worked out from what is stored."""
    p, stored = perception(strange()), perception.manifest.valid_risk
    assert (p.risk.error_bound, p.risk.why_no_bound) == (1, NOT_FAMILIAR)
    bounds = {
        "error_bound": float(stored.frame.error_bound(torch.tensor(p.risk.expected_error))),
        "drivable_error_bound": float(stored.drivable.error_bound(torch.tensor(p.risk.drivable_expected_error))),
    }
    return vars(p.means) | {name: getattr(p.risk, name) for name in RISK_FIELDS} | bounds | {"score": p.ood.score}


def test_a_bundle_of_format_2_keeps_its_distance_term_and_its_risk(tmp_path):
    stored = V1.parent / "v2/with_risk"  # Its backbone and its steering are those of v1/.
    for folder in (V1 / "bundle", stored):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    found = numbers(Perception.load(tmp_path, device="cpu", samples=8))
    del found["score"]
    assert found == pytest.approx(json.loads((stored / "expected.json").read_text()), rel=2e-3)


@pytest.fixture
def adopted(tmp_path):
    shutil.copytree(V1 / "bundle/trunk", tmp_path / "adopted/trunk")
    return shutil.copytree(V020 / "adopted", tmp_path / "adopted", dirs_exist_ok=True)


def test_an_adopted_bundle_gives_what_it_gave(adopted):
    found = numbers(Perception.load(adopted, device="cpu", samples=8))
    assert found == pytest.approx(json.loads((V020 / "expected.json").read_text()), rel=2e-3)


def test_a_calibration_of_a_shipped_bundle_that_has_since_been_replaced_gives_what_it_gave(tmp_path):
    stored = shutil.copytree(V1 / "bundle", tmp_path / "calibrated")
    with pytest.raises(BundleError, match="other features"):
        Perception.load("road-fast", calibration=stored)
    manifest = json.loads((stored / "bundle.json").read_text())
    (stored / "bundle.json").write_text(json.dumps(manifest | {"name": "road-fast"}))
    then, now = Perception.load(stored)(road()), Perception.load("road-fast", calibration=stored)(road())
    assert now.ood == then.ood
    assert now.means == then.means


def test_a_summary_with_replicates_still_gives_a_paired_comparison(adopted, tmp_path):
    write_drive(tmp_path / "ordinary", 40)
    suite = Path(shutil.copy(V020 / "config/suite.yaml", tmp_path))
    rows = evaluated(suite, adopted, "--samples", 8, "--baseline", V020 / "evaluation.json")["comparison"]["scores"]
    (row,) = (row for row in rows if row["score"] == "segmentation.miou")
    assert (row["low"], row["high"]) == pytest.approx((0, 0), abs=1e-3)


def test_the_configs_of_adoption_distillation_and_the_node_are_still_taken(tmp_path, data):
    shutil.copytree(V1 / "bundle", tmp_path / "watcher")
    shutil.copytree(V1 / "drive", tmp_path / "ordinary")
    shutil.copy(V020 / "adopted/network.onnx", tmp_path)
    assert read_adoption(V020 / "config/adopt.yaml", tmp_path).correct.width == 8
    assert read_yaml(V020 / "config/road-fast.yaml", TrainingConfig, {"data": data}).distil.views == 4200
    values = yaml.safe_load((V020 / "config/perception.yaml").read_text())["/**"]["ros__parameters"]
    assert Parameters(**values).model_dump(include=set(values)) == values


def test_the_device_cpu_int8_of_a_stored_parameter_file_is_the_cpu_with_the_precision_int8():
    assert Parameters(device="cpu-int8") == Parameters(device="cpu", precision="int8")
    with pytest.raises(ValueError, match="contradicts"):
        Parameters(device="cpu-int8", precision="float32")
