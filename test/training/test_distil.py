"""A fast copy of the tiny bundle. It downloads the pretrained MobileNetV3."""

import json

import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import BnnError
from bnn_perception.model.backbone import locate_backbone
from bnn_perception.model.mobile import PRETRAINED, read_pretrained
from support.scenes import HEIGHT, WIDTH, scene, strange


def as_student(config, teacher, **keys):
    config.clear()
    config |= {"name": "copy", "block_seconds": 2, "folds": 2, "trunk": {"pixels": HEIGHT * WIDTH}} | keys
    config["distil"] = {"teacher": str(teacher), "frames": ["train"], "views": 60, "steps": 40, "batch": 4}


def test_a_copy_needs_no_labels_and_learns_both_tasks(train, tiny, monkeypatch, empty_cache):
    monkeypatch.setattr("bnn_perception.training.distil._HEAD", {"width": 32, "steps": 60, "batch": 4})
    monkeypatch.setattr("bnn_perception.training.distil._STEERING", {"layers": 2, "steps": 100, "width": 32})
    bundle = train(lambda config: as_student(config, tiny))
    perception, (rgb, labels) = Perception.load(bundle, device="cpu"), scene(0.06, 500)
    p = perception(rgb)
    assert (p.segmentation.labels == labels).mean() > 0.93
    assert p.steering.mean == pytest.approx(0.06, abs=0.03)
    assert (perception(strange()).ood.flagged, perception.backend) == (True, "ONNX Runtime, CPU, float32")
    assert json.loads((bundle / "bundle.json").read_text())["risk"] is None  # A teacher's labels cannot set a bound.
    assert (bundle / "trunk/model.safetensors").is_file()


def test_folding_the_normalisation_changes_no_feature():
    backbone, pixels = read_pretrained(locate_backbone(PRETRAINED)).eval(), torch.randn(1, 3, 80, 112)
    expected = backbone(pixels).feature_maps
    torch.testing.assert_close(backbone.folded()(pixels).feature_maps, expected, atol=1e-3, rtol=1e-3)


def test_another_architecture_is_refused(train, tiny, tiny_backbone):
    with pytest.raises(BnnError, match="holds no MobileNetV3-Large"):
        train(
            lambda config: as_student(
                config,
                tiny,
                trunk={"name": str(tiny_backbone)},
                steering=config["steering"],
                segmentation=config["segmentation"],
            )
        )
