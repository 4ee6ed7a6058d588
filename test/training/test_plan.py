"""Data sets as they are laid out, and how they are split."""

import numpy as np
import pytest
import transformers

from bnn_perception import Perception
from bnn_perception.errors import InputError
from bnn_perception.training.config import TrainingConfig
from bnn_perception.training.plan import make_plan
from support.scenes import save, scene


def plan(folder, segmentation, **keys):
    fields = {"name": "x", "segmentation": segmentation, "novelty": {"false_alarm_rate": 0.5}} | keys
    config = TrainingConfig.model_validate(fields, context={"data": folder})
    return [entry.name for entry in config.segmentation.classes], make_plan(config)


def write_cityscapes(root):
    for subset, city in (("train", "aachen"), ("train", "ulm"), ("val", "lindau")):
        for number in range(2):
            name = f"{subset}/{city}/{city}_{number:06}_000019"
            save(root / f"leftImg8bit/{name}_leftImg8bit.png", scene(0)[0])
            save(root / f"gtFine/{name}_gtFine_labelIds.png", np.array([[0, 7, 9, 26, 33]], np.uint8))
            save(root / f"gtFine/{name}_gtFine_color.png", scene(0)[0])


def test_cityscapes_has_its_nineteen_classes_or_those_named(tmp_path):
    write_cityscapes(tmp_path)
    task = {"train": [{"cityscapes": "."}], "val": [{"cityscapes": ".", "subset": "val"}]}
    names, made = plan(tmp_path, task)
    assert (len(names), names[13]) == (19, "car")
    assert [clip.path.name for clip in made.train + made.val] == ["aachen", "ulm", "lindau"]
    assert made.train[0].truths[0]().tolist() == [[255, 0, 255, 13, 18]]

    classes = [{"name": name, "colour": [9, 9, len(name)]} for name in ("car", "road")]
    assert plan(tmp_path, task | {"classes": classes})[1].val[0].truths[0]().tolist() == [[255, 1, 255, 0, 255]]
    with pytest.raises(ValueError, match="no class 'pavement'"):
        plan(tmp_path, task | {"classes": [*classes, {"name": "pavement", "colour": [0, 0, 0]}]})
    next(tmp_path.rglob("ulm*labelIds.png")).unlink()
    with pytest.raises(InputError, match=r"ulm.*labelIds\.png is missing"):
        plan(tmp_path, task)


def test_comma10k_is_split_by_route(tmp_path):
    colours = np.array([[(64, 32, 32), (255, 0, 0), (128, 128, 96), (0, 255, 102), (204, 0, 255)]], np.uint8)
    for number in range(9):
        name = f"{number:04}_0085e9e41513078a_2018-08-1{number % 3}--13-26-08_{number}_864.png"
        save(tmp_path / "imgs" / name, scene(0)[0])
        save(tmp_path / "masks" / name, colours)
    names, made = plan(tmp_path, {"train": [{"comma10k": "."}]}, split="drive")
    assert names == ["road", "lane marking", "undrivable", "movable", "my car"]
    assert made.val[0].truths[0]().tolist() == [[0, 1, 2, 3, 4]]
    assert [[frame.name[:4] for frame in clip.frames()] for clip in made.val] == [["0002", "0005", "0008"]]
    assert sum(len(clip.truths) for clip in made.train) == 6


def test_without_val_the_last_stretch_of_time_is_held_out(tiny_data):
    folder, config = tiny_data
    task = config["segmentation"] | {"val": []}
    _, made = plan(folder, task, folds=4, block_seconds=1)
    assert [frame.name for frame in made.val[0].frames()] == [f"{n}.png" for n in range(60, 80)]
    assert len(list(made.train[0].frames())) == len(made.train[0].truths) == 60
    np.testing.assert_array_equal(made.val[0].truths[0](), scene(0.1 * np.sin(0.9 * 60))[1])
    with pytest.raises(InputError, match="only one"):
        plan(folder, task, split="drive")
    with pytest.raises(InputError, match="both trained on and under `val`"):
        plan(folder, task | {"val": task["train"]}, block_seconds=1)


def test_a_convolutional_backbone_trains_too(train, tmp_path):
    transformers.set_seed(0)
    shape = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 32], depths=[1, 1, 1])
    transformers.ResNetModel(shape).save_pretrained(tmp_path / "resnet")

    def change(config):
        config["trunk"] |= {"name": str(tmp_path / "resnet"), "layers": [1, 2, 3]}
        del config["steering"]

    rgb, labels = scene(0.05, 500)
    assert (Perception.load(train(change), device="cpu")(rgb).segmentation.labels == labels).mean() > 0.9
