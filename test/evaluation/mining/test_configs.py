"""The config that mining writes for a network of the user's own."""

import csv
import json
import shutil

import numpy as np
import PIL.Image
import pytest

from bnn_perception import Perception
from bnn_perception.errors import ConfigError
from bnn_perception.evaluation.mining.configs import NextConfig
from bnn_perception.model.bundle import load_bundle
from bnn_perception.training.adoption.config import read_adoption
from support.bags import PERIOD, START
from support.commands import here
from support.foreign import ByColour, adopted, save_onnx
from support.monitors import TOPIC, answered, write_answered_drive
from support.scenes import road, save, strange


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, tiny_data):
    folder = tmp_path_factory.mktemp("adopted")
    network = save_onnx(folder / "theirs.onnx", ByColour(before=lambda x: x.flip(1)))
    bundle = adopted(folder, tiny_data, network, name="mined", input={"order": "bgr"})
    (folder / "theirs.onnx").unlink()  # The bundle has its own copy.
    return bundle


def test_the_config_for_an_adopted_bundle_runs_with_the_tools_export(bundle, tiny_data, tmp_path):
    for index in range(6):
        save(tmp_path / "drive" / f"{index}.png", strange(index))
    out = tmp_path / "out"
    assert here("mine", tmp_path / "drive", "--model", bundle, "--count", 6, "--out", out) == 0
    shutil.copy(out / "cvat/model_labelled.zip", out / "export.zip")
    assert here("adopt", out / "adopt.yaml", "--out", tmp_path / "new", "--cache", tiny_data[0] / "cache") == 0
    old, new = Perception.load(bundle), Perception.load(tmp_path / "new")
    np.testing.assert_array_equal(new(road()).segmentation.labels, old(road()).segmentation.labels)
    assert "6 labelled" in new.manifest.risk.calibrated_on
    assert NextConfig.of(new.manifest, "new").text.count("export.zip") == 2  # The next round keeps these labels.


def test_a_bundle_from_another_machine_needs_only_its_familiar_footage(bundle, tiny_data, tmp_path, empty_cache):
    manifest = Perception.load(bundle).manifest
    assert str(tiny_data[0]) not in (bundle / "bundle.json").read_text()
    config = NextConfig.of(manifest, str(bundle))
    assert config.missing.startswith("Add `familiar`")
    (tmp_path / "images").mkdir()
    (tmp_path / "export.zip").touch()
    (path := tmp_path / config.name).write_text(config.text)
    with pytest.raises(ConfigError, match="familiar"):
        read_adoption(path)
    path.write_text(f"{config.text}familiar: {json.dumps(str(tmp_path))}\n")
    read = read_adoption(path)
    assert read.network.onnx == str(bundle / "network.onnx")
    assert (read.input.order, read.classes, read.trunk) == ("bgr", manifest.segmentation.classes, str(bundle))


def test_a_monitors_picks_keep_their_answers_so_that_its_config_runs(monitors, tmp_path):
    bag = write_answered_drive(
        tmp_path / "bag", "mask", 30, seed=100, change=lambda index, mask: None if index % 2 else mask
    )
    out, bundle = tmp_path / "out", monitors("mask")
    assert here("mine", bag, "--model", bundle, "--count", 4, "--out", out) == 0
    for row in csv.DictReader((out / "picked.csv").read_text().splitlines()):
        index = (int(row["stamp_ns"]) - START) // PERIOD
        assert index % 2 == 0
        saved = PIL.Image.open(out / row["image"].replace("images", "answers"))
        np.testing.assert_array_equal(saved, answered("mask", 100 + index)[1])
    shutil.copy(out / "cvat/model_labelled.zip", out / "export.zip")
    (out / "adopt.yaml").write_text((out / "adopt.yaml").read_text() + "frames: 20\n")
    assert here("adopt", out / "adopt.yaml", "--out", tmp_path / "new", "--cache", bundle.parent / "cache") == 0
    manifest = load_bundle(tmp_path / "new").manifest
    assert manifest.answers.topic == TOPIC
    assert "4 labelled" in manifest.risk.calibrated_on


def test_a_monitor_from_another_machine_is_read_as_before(monitors, tmp_path, request):
    manifest = load_bundle(bundle := monitors("mask")).manifest
    request.getfixturevalue("empty_cache")
    config = NextConfig.of(manifest, str(bundle))
    assert config.missing.startswith("Add `familiar`")
    (tmp_path / "images").mkdir()
    (tmp_path / "export.zip").touch()
    (path := tmp_path / config.name).write_text(f"{config.text}familiar: {json.dumps(str(tmp_path))}\n")
    read = read_adoption(path)
    assert read.network.answers == manifest.answers
    assert read.network.values == {each.name: [str(n)] for n, each in enumerate(manifest.segmentation.classes)}


def test_a_detectors_missed_object_is_picked_first(monitors, tmp_path):
    bag = write_answered_drive(
        tmp_path / "bag", "detections", 8, seed=500, change=lambda n, cars: [] if n == 5 else cars
    )
    out = tmp_path / "out"
    assert here("mine", bag, "--model", monitors("detections"), "--count", 2, "--out", out) == 0
    first, second = csv.DictReader((out / "picked.csv").read_text().splitlines())
    assert int(first["stamp_ns"]) == START + 5 * PERIOD
    assert first["reason"].startswith("The detector probably missed: car")
    assert second["reason"].startswith("No missed object")
    assert 'alt="objects"' in (out / "contact_sheet.html").read_text()
    assert not list(out.glob("*.yaml"))
