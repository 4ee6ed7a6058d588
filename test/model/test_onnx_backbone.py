import os
import shutil

import numpy as np
import pytest
import yaml

from bnn_perception import Perception
from bnn_perception.errors import ConfigError, DeviceError
from bnn_perception.model import onnx_backbone
from bnn_perception.sources.folder import read_image
from support.commands import here
from support.scenes import road, strange


@pytest.fixture(scope="module")
def quantised(tiny):
    return Perception.load(tiny, precision="int8")


@pytest.mark.parametrize("rgb", [road(), strange(), road(height=270, width=480), road(height=300, width=40)])
def test_it_gives_nearly_the_plain_results_at_any_size_and_the_samples_still_differ(quantised, perception, rgb):
    actual, expected = quantised(rgb), perception(rgb)
    assert quantised.backend == "CPU, 8-bit backbone"
    assert (actual.segmentation.labels == expected.segmentation.labels).mean() > 0.99
    assert 1e-6 < np.abs(actual.novelty - expected.novelty).max() < 0.02
    assert actual.means.mutual_information == pytest.approx(expected.means.mutual_information, rel=0.1)
    assert actual.means.mutual_information > 0
    assert len(set(actual.steering.samples)) == 32
    assert actual.steering.mean == pytest.approx(expected.steering.mean, abs=0.002)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_the_default_on_a_cpu_gives_the_numbers_of_torch(tiny, perception):
    in_torch = Perception.load(tiny, device="cpu", backend="torch")
    assert (perception.backend, in_torch.backend) == ("CPU, float32, backbone on ONNX Runtime", "CPU, float32")
    actual, expected = perception(road()), in_torch(road())
    np.testing.assert_allclose(actual.segmentation.probabilities, expected.segmentation.probabilities, atol=1e-4)
    np.testing.assert_allclose(actual.novelty, expected.novelty, atol=1e-5)


def test_a_bundle_that_was_fitted_in_8_bits_runs_in_them_unless_told_otherwise(tiny_data, tiny, tmp_path):
    folder, config = tiny_data
    config = config | {"trunk": config["trunk"] | {"precision": "int8"}, "steering": None}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.copytree(folder / "cache", cache := tmp_path / "cache")
    out = tmp_path / "out"
    assert here("train", tmp_path / "config.yaml", "--data", folder, "--out", out, "--cache", cache) == 0
    assert len(list(cache.glob("*/*.npy"))) > len(list(folder.glob("cache/*/*.npy")))  # It took no float32 features.

    ways = [Perception.load(out, device="cpu", **way) for way in ({}, {"precision": "float32"}, {"backend": "torch"})]
    assert [way.backend for way in ways] == [
        "ONNX Runtime, CPU, 8-bit backbone",
        "ONNX Runtime, CPU, float32",
        "CPU, float32",
    ]
    small, plain, _ = (way(road()) for way in ways)
    assert 1e-6 < np.abs(small.novelty - plain.novelty).max() < 0.02
    assert (small.segmentation.labels == plain.segmentation.labels).mean() > 0.99


def test_the_real_backbone_keeps_its_labels_and_its_score(data):
    rgb = read_image(sorted(data.glob("camvid/val/*"))[0])
    actual, expected = (Perception.load("road-small", device="cpu", precision=way)(rgb) for way in ("int8", "auto"))
    assert (actual.segmentation.labels == expected.segmentation.labels).mean() > 0.98
    assert actual.ood.score == pytest.approx(expected.ood.score, abs=0.015)


def test_a_backbone_that_it_would_spoil_is_refused(tiny, empty_cache, monkeypatch):
    monkeypatch.setattr(onnx_backbone, "_MOST_ERROR", 1e-5)
    with pytest.raises(DeviceError, match="change this backbone's features"):
        Perception.load(tiny, precision="int8")


def test_it_needs_a_bundle():
    with pytest.raises(ConfigError, match="runs a bundle's backbone"):
        Perception.load("bnn_perception.examples.segnet:network", precision="int8")


def test_the_conversion_is_not_made_again(tiny, quantised, monkeypatch):
    monkeypatch.delattr(onnx_backbone, "_export")
    assert Perception.load(tiny, precision="int8")(road()).ood == quantised(road()).ood
