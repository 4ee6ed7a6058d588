"""A damaged cache changes no result."""

import numpy as np
import torch

from bnn_perception.datasets.clips import unlabelled_clips
from bnn_perception.datasets.entries import Described
from bnn_perception.model.bundle import load_bundle
from bnn_perception.training import distil
from bnn_perception.training.distil import Teacher
from bnn_perception.training.features import FeatureCache, load_features, measured_backbone
from bnn_perception.training.optimise import Stage
from support.damage import damage
from support.scenes import HEIGHT, WIDTH, road, save


def test_damaged_features_are_computed_again(tiny, tmp_path):
    cache = FeatureCache(*measured_backbone(load_bundle(tiny)), tmp_path)
    paths = [cache.add(road(index)) for index in range(4)]
    expected = [load_features(path) for path in paths]
    damage(paths)
    for index, features in enumerate(expected):
        np.testing.assert_array_equal(load_features(cache.add(road(index))), features)


def test_a_damaged_checkpoint_is_computed_again(tmp_path):
    stages = [Stage(tmp_path).within(label) for label in "abcd"]
    for stage in stages:
        stage.save({"weights": torch.zeros(4000)})
    assert all(stage.once(dict)["weights"].sum() == 0 for stage in stages)
    damage(tmp_path.iterdir())
    assert [stage.once(lambda: {"again": True}) for stage in stages] == [{"again": True}] * 4


def test_damaged_views_of_a_teacher_are_computed_again(tiny, tmp_path):
    save(tmp_path / "frames/0.png", road())
    clips = unlabelled_clips(Described.model_validate({"path": "frames"}, context={"data": tmp_path}).inputs())
    arguments = Teacher(load_bundle(tiny), "cpu"), [clips], 4, HEIGHT * WIDTH, Stage(tmp_path / "cache")
    held = damage(distil._write_views(*arguments))
    assert {path: path.read_bytes() for path in distil._write_views(*arguments)} == held
