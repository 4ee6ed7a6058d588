"""Fine-tuning on another world, with an orange sky and sand for grass, without the old footage."""

import numpy as np
import pytest
import yaml

from bnn_perception import Perception
from support.commands import here
from support.scenes import road, save, scene


def desert(seed):
    rgb, labels = scene(0.08 * np.sin(seed), seed)
    paint = np.array([[250, 150, 40], [200, 190, 120], [40, 20, 10]])[labels]
    return np.clip(paint + rgb % 8, 0, 255).astype(np.uint8), labels


@pytest.fixture
def tuned(tmp_path, tiny, tiny_data):
    for index in range(30):
        for folder, pixels in zip(("frames", "labels"), desert(index), strict=True):
            save(tmp_path / folder / f"{index}.png", pixels)

    def tuned(name, **keys):
        old = {"images": str(tiny_data[0] / "val"), "labels": str(tiny_data[0] / "val_labels")}
        task = {"train": [{"images": "frames", "labels": "labels", "rate": 0.1}], "old_val": [old], "batch": 4}
        task |= {"steps": 150, "learning_rate": 0.01} | keys.pop("segmentation", {})
        (tmp_path / "config.yaml").write_text(
            yaml.safe_dump({"name": name, "start_from": str(tiny), "segmentation": task} | keys)
        )
        assert here("train", tmp_path / "config.yaml", "--out", tmp_path / name, "--cache", tiny_data[0] / "cache") == 0
        return Perception.load(tmp_path / name, device="cpu")

    return tuned


def test_it_learns_the_new_world_and_keeps_the_old_one_familiar(tuned, capsys):
    kept, plain = tuned("kept"), tuned("plain", keep=0)
    figures, forgotten = kept.manifest.training, plain.manifest.training
    assert figures["new_footage_miou"] > figures["before_new_footage_miou"] + 0.1
    assert figures["old_footage_miou"] > forgotten["old_footage_miou"] + 0.1
    assert (figures["old_footage_flagged"] < 0.1, forgotten["old_footage_flagged"]) == (True, 1)
    assert (kept(road()).ood.flagged, kept(desert(99)[0]).ood.flagged) == (False, False)
    before, after = (figures[f"{prefix}old_footage_miou"] for prefix in ("before_", ""))
    assert ["old_footage_miou", f"{before:.4g}", f"{after:.4g}"] in map(str.split, capsys.readouterr().out.splitlines())


def test_a_class_is_inherited_by_its_name_and_a_new_one_needs_no_colour(tuned, perception):
    classes = tuned(
        "more", segmentation={"classes": ["sky", "grass", "road", "cone"], "steps": 10}
    ).manifest.segmentation.classes
    assert classes[:3] == perception.manifest.segmentation.classes
    assert (classes[3].name, classes[3].drivable) == ("cone", False)
