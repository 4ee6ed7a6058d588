"""Networks as they really come."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

from bnn_perception import MonteCarlo, Perception
from bnn_perception.errors import BnnError
from support import foreign
from support.foreign import ByColour, adopted, save_onnx
from support.scenes import HEIGHT, WIDTH, road, scene, strange

RGB, TRUTH = scene(0.05, 999, height=150, width=260)
SQUARE = torch.zeros(1, 3, 96, 96)
FORMS = {
    "probabilities": ({"after": lambda x: x.softmax(1)}, None, {}),
    "channels last": (
        {"before": lambda x: x.permute(0, 3, 1, 2) / 255, "after": lambda x: x.permute(0, 2, 3, 1)},
        torch.zeros(1, HEIGHT, WIDTH, 3, dtype=torch.uint8),
        {},
    ),
    "bgr, normalised": ({"before": lambda x: (x.flip(1) + 1) / 2}, None, {"order": "BGR", "mean": 0.5, "std": 0.5}),
    "letterbox": ({}, SQUARE, {"letterbox": True}),
    "letterbox, coarse": (
        {"after": lambda x: functional.avg_pool2d(x, 4)},
        SQUARE,
        {"letterbox": {"place": "top_left"}},
    ),
}


def agreement(bundle, truth=TRUTH, where=...):
    segmentation = Perception.load(bundle)(RGB).segmentation
    on_map = functional.interpolate(torch.from_numpy(segmentation.probabilities)[None], truth.shape, mode="bilinear")
    return min((labels == truth)[where].mean() for labels in (segmentation.labels, on_map[0].argmax(0).numpy()))


@pytest.mark.parametrize(("module", "example", "given"), FORMS.values(), ids=FORMS)
def test_maps_lie_on_the_cameras_pixels(tmp_path, tiny_data, module, example, given):
    network = save_onnx(tmp_path / "net.onnx", ByColour(**module), example)
    assert agreement(adopted(tmp_path, tiny_data, network, input=given)) > 0.95


@pytest.mark.parametrize("finish", [torch.sigmoid, lambda x: x, lambda x: x[:, 0]], ids=["sigmoid", "logit", "flat"])
def test_one_channel_is_two_classes(tmp_path, tiny_data, finish):
    module = ByColour(after=lambda x: finish(x[:, 2:] - x[:, :2].amax(1, keepdim=True)))
    bundle = adopted(tmp_path, tiny_data, save_onnx(tmp_path / "net.onnx", module), classes=["other", "road"])
    assert agreement(bundle, TRUTH == 2) > 0.97


def test_what_a_crop_cuts_away_is_unknown_and_not_drivable(tmp_path, tiny_data):
    classes = [{"name": "sky", "drivable": True}, "grass", "road"]
    given = {"crop": {"top": 0.2, "right": 60}, "letterbox": True}
    bundle = adopted(tmp_path, tiny_data, save_onnx(tmp_path / "net.onnx", ByColour()), input=given, classes=classes)
    assert agreement(bundle, where=np.s_[32:, :196]) > 0.96
    segmentation = Perception.load(bundle)(RGB).segmentation
    assert (segmentation.labels[:30] == 1).all()
    assert (segmentation.labels[:, 200:] == 1).all()
    assert segmentation.entropy[:5].mean() > 0.9 * math.log(3)


def test_dropout_nodes_are_sampled_and_the_mask_stays(tmp_path, tiny_data):
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    network = save_onnx(tmp_path / "net.onnx", ByColour(rate=0.1), **options)
    on, off = (Perception.load(adopted(tmp_path, tiny_data, network, sample_dropout=s)) for s in (True, False))
    np.testing.assert_array_equal(on(road()).segmentation.labels, off(road()).segmentation.labels)
    spreads = []
    for perception in (on, off):
        logits = perception.sample(road())[1]["segmentation"].learned
        spreads.append(float(logits[:, 1::2].std(dim=1).mean()))  # The odd samples are the network's.
    assert spreads[0] > 0.1
    assert spreads[1] == 0
    assert on(road()).means == on(road()).means


def test_a_factorys_preprocessing_and_dropout_go_into_the_bundle(tmp_path, tiny_data):
    bundle = adopted(tmp_path, tiny_data, {"factory": "support.foreign:with_dropout"}, classes=None)
    assert "support" not in (bundle / "bundle.json").read_text()
    assert agreement(bundle) > 0.95
    perception, network = Perception.load(bundle, samples=128, deterministic=True), foreign.with_dropout()
    assert (perception.manifest.licence, perception.manifest.drivable) == ("Ours.", [False, False, True])
    pixels, onnx_network = network.preprocess(road()), perception.model.network
    own, *sampled = onnx_network(pixels, onnx_network.draw(0, 128))
    torch.testing.assert_close(own, network.module.eval()(pixels), atol=1e-3, rtol=1e-4)
    expected = MonteCarlo(network.module, samples=128)(pixels).var(dim=0).mean()
    assert torch.stack(sampled).var(dim=0).mean().item() == pytest.approx(expected.item(), rel=0.05)
    assert perception(road()).deterministic.probabilities.shape == perception(road()).segmentation.probabilities.shape


def test_dropout_that_reaches_only_another_output_is_named(tmp_path, tiny_data, capsys):
    bundle = adopted(tmp_path, tiny_data, {"factory": "support.foreign:bare"}, input={"size": [64, 48]})
    assert "dropout does not reach" in capsys.readouterr().err
    assert Perception.load(bundle)(strange()).means.mutual_information > 0.01


def test_segformer_needs_nothing_typed(tmp_path, tiny_data, capsys):
    torch.manual_seed(0)
    shape = {
        "hidden_sizes": [8, 8, 16, 16],
        "depths": [1] * 4,
        "num_attention_heads": [1] * 4,
        "decoder_hidden_size": 16,
    }
    labels = {0: "sky", 1: "tree", 2: "road"}
    config = transformers.SegformerConfig(
        **shape, id2label=labels, attention_probs_dropout_prob=0.1, initializer_range=0.3
    )
    (module := transformers.SegformerForSemanticSegmentation(config).eval()).save_pretrained(tmp_path / "model")
    settings = {"size": {"height": HEIGHT, "width": WIDTH}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2] * 3}
    (tmp_path / "model/preprocessor_config.json").write_text(json.dumps(settings))
    perception = Perception.load(adopted(tmp_path, tiny_data, {"transformers": "model"}, classes=None), samples=4)
    assert "not sampled: segformer" in capsys.readouterr().err
    assert perception.manifest.drivable == [False, False, True]
    assert {math.prod(site.shape) > 1 for site in perception.manifest.network.dropout} == {True, False}
    pixels = (torch.from_numpy(strange() / 255).float() - torch.tensor(settings["image_mean"])) / 0.2
    own = functional.interpolate(module(pixels.permute(2, 0, 1)[None]).logits, (HEIGHT, WIDTH), mode="bilinear")
    assert len(own.argmax(1).unique()) > 1
    assert (perception(strange()).segmentation.labels == own[0].argmax(0).numpy()).mean() > 0.999


def test_a_steering_network_keeps_its_angle_and_doubts_what_is_strange(tmp_path, tiny_data):
    torch.manual_seed(0)
    module = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 1))
    angles = {"unit": "degrees", "ratio": -2, "noise_variance": 4}
    bundle = adopted(tmp_path, tiny_data, save_onnx(tmp_path / "net.onnx", module), classes=None, steering=angles)
    familiar, unknown = (Perception.load(bundle, deterministic=True)(rgb).steering for rgb in (road(), strange()))
    own = module(torch.from_numpy(strange()).permute(2, 0, 1)[None] / 255).item()
    assert (unknown.mean, unknown.aleatoric_variance) == pytest.approx(
        (-math.radians(own) / 2, math.radians(1) ** 2), 1e-4
    )
    assert unknown.epistemic_variance > 100 * familiar.epistemic_variance


MISTAKES = {
    "Set `output` to one of: a, b": ({"after": lambda x: (x, -x)}, {}),
    "gives 3 classes, but `classes` lists 2": ({}, {"classes": ["a", "b"]}),
    "width and then height": ({}, {"input": {"size": [HEIGHT, WIDTH]}}),
    "before the argmax": ({"after": lambda x: x.argmax(1)}, {}),
    "under `steering`": ({"after": lambda x: x.mean((2, 3))}, {}),
    "output.holds is probabilities": ({}, {"output": {"holds": "probabilities"}}),
    "draws random numbers": ({"after": lambda x: x + torch.rand_like(x)}, {}),
    "needs `labels`": ({}, {"correct": True}),
    "leaves nothing": ({}, {"input": {"crop": {"top": 0.6, "bottom": 0.5}}}),
    "cannot be read as ONNX": ({}, {"network": {"onnx": "adopt.yaml"}}),
    "cannot be exported.*still runs": ({}, {"network": {"factory": "bnn_perception.examples.segnet:network"}}),
    "gives other answers": ({}, {"network": {"factory": "support.foreign:branching"}}),
    "Give its crop": ({}, {"network": {"factory": "support.foreign:cropping"}}),
    "as input.size": ({}, {"network": {"factory": "support.foreign:bare"}}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, tiny_data, message):
    module, keys = MISTAKES[message]
    outputs = ["a", "b"] if "a, b" in message else ["a"]
    keys = {"network": save_onnx(tmp_path / "net.onnx", ByColour(**module), outputs=outputs)} | keys
    with pytest.raises(BnnError, match=message):
        adopted(tmp_path, tiny_data, **keys)
    assert not list(tmp_path.glob("bundle*"))
