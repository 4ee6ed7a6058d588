"""Stopping a run, carrying on, and starting from a bundle."""

import subprocess
import time

import numpy as np
import pytest
import yaml

from bnn_perception import Perception
from bnn_perception.cache import checksum
from bnn_perception.errors import ConfigError
from bnn_perception.model.bundle import load_bundle
from bnn_perception.training import crops as cropping
from bnn_perception.training import optimise
from support.commands import BIN, here
from support.scenes import CLASSES, scene


def test_an_interrupted_run_carries_on_to_the_same_bundle(train, tmp_path, monkeypatch):
    def change(config):
        del config["steering"]
        config["segmentation"]["steps"] = 20

    straight = train(change, "straight", cache=tmp_path / "one")
    crops, crop = [], cropping._crop

    def counted(*arguments):
        crops.append(None)
        if len(crops) == 50:
            raise KeyboardInterrupt
        return crop(*arguments)

    monkeypatch.setattr(cropping, "_crop", counted)
    monkeypatch.setattr(optimise, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(change, "resumed", cache=tmp_path / "other")
    resumed = train(change, "resumed", cache=tmp_path / "other")
    assert len(crops) == 50 + 4 * (20 - 12)
    assert load_bundle(resumed).manifest == load_bundle(straight).manifest
    assert (resumed / "curves.png").read_bytes() == (straight / "curves.png").read_bytes()


def test_a_killed_run_leaves_the_previous_bundle_whole_and_no_new_one(tiny, tiny_data, tmp_path):
    (folder, config), before = tiny_data, checksum(sorted(tiny.iterdir()))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"start_from": str(tiny)}))
    out, checkpoints = tmp_path / "bundles/new", tmp_path / "cache/checkpoints"
    arguments = ["train", tmp_path / "config.yaml", "--data", folder, "--cache", checkpoints.parent, "--out", out]
    with subprocess.Popen([BIN / "bnn", *arguments]) as process:
        while process.poll() is None and len(list(checkpoints.glob("*.pt"))) < 2:
            time.sleep(0.01)
        process.kill()
    assert (process.returncode, out.exists(), checksum(sorted(tiny.iterdir()))) == (-9, False, before)
    next(checkpoints.glob("*.pt")).write_bytes(b"PK cut short")
    assert here(*arguments) == 0
    assert list(out.parent.iterdir()) == [out]
    assert Perception.load(out, device="cpu")(scene(0.05)[0]).steering.mean == pytest.approx(0.05, abs=0.02)


def test_it_starts_from_a_bundle_with_other_classes_and_keeps_the_other_task(train, tiny):
    def change(config):
        del config["trunk"], config["steering"], config["segmentation"]["width"]
        config["start_from"] = str(tiny)
        classes = [*CLASSES, {"name": "cone", "colour": [255, 128, 0]}]
        config["segmentation"] |= {"classes": classes, "steps": 10, "learning_rate": 1e-5}

    rgb, labels = scene(0.05, 500)
    new, old = (Perception.load(model, device="cpu") for model in (train(change), tiny))
    assert (new(rgb).segmentation.labels == labels).mean() > 0.95
    np.testing.assert_array_equal(new(rgb).steering.samples, old(rgb).steering.samples)
    assert "started from tiny" in new.manifest.licence


def test_with_no_steps_only_the_sampled_layers_change(train, tiny):
    def change(config):
        del config["segmentation"]
        config["start_from"] = str(tiny)
        config["steering"] |= {"steps": 0, "method": "variational", "posterior": {"steps": 50}}

    new, old = (load_bundle(model).steering for model in (train(change), tiny))
    assert new.encode[4].weight.equal(old.encode[4].weight)
    assert new.regressor.deviation.min() > 0


def test_a_shape_that_the_start_lacks_is_refused(train, tiny):
    with pytest.raises(ConfigError, match=r"steering\.width is 32"):
        train(lambda config: config.update(start_from=str(tiny), steering=config["steering"] | {"width": 64}))
