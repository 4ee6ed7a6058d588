"""What adoption reads from a network's answers, and what it refuses, before any backbone runs."""

import math

import cv2
import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from bnn_perception.errors import ConfigError
from bnn_perception.model.adopted_manifest import NetworkSpec
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.training.adoption import imported as importing
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.imported import from_onnx, network_input
from bnn_perception.training.adoption.probing import probe
from support.foreign import ByColour, Lambda, driver, save_onnx
from support.scenes import HEIGHT, WIDTH, road, scene, strange

FRAMES = [road(seed) for seed in range(4)]
RGB, TRUTH = scene(0.05, 999, height=150, width=260)
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@pytest.fixture
def read(tmp_path):
    """Give a function from a module and the config's keys to its `NetworkSpec`, and a function that runs it."""

    def read(module, edit=None, example=None, **keys):
        network = save_onnx(path := tmp_path / "net.onnx", module, example)
        if edit:
            edit(model := onnx.load(path))
            onnx.save(model, path)
        config = AdoptionConfig.model_validate({"name": "a", "network": network, "familiar": str(tmp_path)} | keys)
        imported = from_onnx(path, config, FRAMES[0])
        spec = NetworkSpec.model_validate_json(probe(imported, config, FRAMES).network.model_dump_json())
        return spec, lambda rgb: next(OnnxNetwork(imported.graphs, [])(network_input(spec.input, rgb)))

    return read


def mask(spec, run, rgb=RGB):
    return spec.mask(spec.seen_logits(run(rgb), rgb.shape[:2]), rgb.shape[:2])[0].numpy()


def steering(spec, run, rgb=RGB):
    return spec.angles.in_radians(run(rgb).reshape(1, 1, -1)).flatten().tolist()


def head(channels, stride, after=lambda x: x):
    torch.manual_seed(0)
    return nn.Sequential(nn.AvgPool2d(stride), nn.Conv2d(3, channels, 1), Lambda(after))


DETECTORS = {
    "a row for each number": (head(84, 4, lambda x: x.flatten(2)), {}),
    "a row for each box": (head(6, 8, lambda x: x.flatten(2).transpose(1, 2)), {}),
    "a table of nearly the picture's shape": (head(70, 16, lambda x: x.flatten(2).transpose(1, 2)), {}),
    "a table with four axes": (head(7, 8, lambda x: x.flatten(2).transpose(1, 2)[None]), {}),
    "a coarse grid": (head(18, 16), {}),
    "a grid with class probabilities": (head(9, 8, lambda x: torch.cat([x[:, :5], x[:, 5:].softmax(1)], 1)), {}),
    "a grid with three anchors": (head(21, 8), {"classes": ["car", "person"]}),
    "anchors on an axis": (head(21, 8, lambda x: x.reshape(1, 3, 7, 12, 16)), {}),
}


@pytest.mark.parametrize(("module", "keys"), DETECTORS.values(), ids=DETECTORS)
def test_a_detector_is_refused_with_the_way_to_monitor_it(read, module, keys):
    with pytest.raises(ConfigError, match=r"A detector is monitored.*detections_topic"):
        read(module, **keys)


def test_a_coarse_segmentation_is_taken_once_its_classes_are_listed(read):
    module = ByColour(after=lambda x: functional.avg_pool2d(torch.cat([x, x - 9], 1), 16))
    assert (mask(*read(module, classes=list("abcdef"))) == TRUTH).mean() > 0.85


@pytest.mark.parametrize("after", [lambda x: x, lambda x: x.permute(0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_a_thousand_classes_are_refused_before_the_network_runs(read, monkeypatch, after):
    def enlarge(model):
        for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            side.dim_value *= 10

    monkeypatch.delattr(importing, "with_mask_inputs")  # The first step that would run it.
    with pytest.raises(ConfigError, match="over 128 classes"):
        read(head(1000, 1, after), enlarge)


@pytest.mark.parametrize("stride", [4, 32])
def test_a_thousand_classes_on_a_small_map_are_named_too(read, stride):
    with pytest.raises(ConfigError, match="has 1000 classes"):
        read(head(1000, stride))


def quantising(zero, *after):
    def edit(model):
        constants = {"step": np.float32(0.7), "zero": zero}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), k) for k, v in constants.items())
        model.graph.node.append(onnx.helper.make_node("QuantizeLinear", ["logits", *constants], ["bytes"]))
        model.graph.node.extend(after)
        model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(model.graph.node[-1].output[0]))

    return edit


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(128)], ids=["int8", "uint8"])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_quantised_logits_are_read_at_their_own_scale(read, zero, axes):
    expected = read(module := ByColour(sharpness=40))[1](RGB)
    spec, run = read(module, quantising(zero, onnx.helper.make_node("Transpose", ["bytes"], ["out"], perm=axes)))
    torch.testing.assert_close(spec.output.class_logits(run(RGB)), expected, atol=0.351, rtol=0)


def test_quantised_logits_with_no_step_are_refused_as_such(read):
    with pytest.raises(ConfigError, match="is quantised"):
        read(ByColour(after=lambda x: x.to(torch.int8)))


def normalised():
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    return ByColour(before=lambda x: (x * std + mean) / 255)


def test_a_mean_and_deviation_in_bytes_need_no_scale(read):
    assert (mask(*read(normalised(), input={"mean": MEAN, "std": STD})) == TRUTH).mean() > 0.97
    with pytest.raises(ConfigError, match=r"set input\.scale to 1"):
        read(normalised(), input={"mean": MEAN, "std": STD, "scale": 1 / 255})


WRONG_INPUTS = {
    "too small": (lambda: ByColour(before=lambda x: x / 255), {}, r"same mask.*too small.*\{scale: 1,"),
    "too large": (ByColour, {"scale": 1}, r"one class.*\{scale: 0.00392157,"),
    "no mean": (lambda: ByColour(before=lambda x: (x + 115) / 255), {"scale": 1}, r"one class.*\{.*mean: \[1"),
    "divided twice": (ByColour, {"scale": 1 / 255, "std": 255}, "same mask"),
}


@pytest.mark.parametrize(("module", "given", "message"), WRONG_INPUTS.values(), ids=WRONG_INPUTS)
def test_an_absurd_mask_is_refused_with_its_likely_cause(read, module, given, message):
    with pytest.raises(ConfigError, match=message):
        read(module(), input=given)
    assert len(np.unique(mask(*read(module(), input=given, check_mask=False)))) == 1


def test_a_class_that_is_rare_is_no_fault(read):
    def kerb(logits):
        """The few pixels that have road to one side and none to the other."""
        is_road = logits.softmax(1)[:, 2:]
        return 20 * (functional.pad((is_road[..., 2:] - is_road[..., :-2]).abs(), (1, 1)) - 0.5)

    assert 0 < mask(*read(ByColour(after=kerb), classes=["other", "kerb"]), road()).mean() < 0.03


ENLARGING = {
    "linear": {"mode": "bilinear"},
    "align_corners": {"mode": "bilinear", "align_corners": True},
    "nearest": {"mode": "nearest"},
}


@pytest.mark.parametrize("way", ENLARGING)
@pytest.mark.parametrize("finish", [lambda x: x, lambda x: x.softmax(1)], ids=["logits", "probabilities"])
def test_a_coarse_output_is_enlarged_as_the_config_states(read, way, finish):
    module, rgb = ByColour(after=lambda x: finish(functional.avg_pool2d(x, 8)), sharpness=9), strange()[:91, :125]
    spec, run = read(module, output={"enlarge": way})
    expected = functional.interpolate(run(rgb), rgb.shape[:2], **ENLARGING[way])[0].argmax(0)
    np.testing.assert_array_equal(mask(spec, run, rgb), expected)

    spec, run = read(module, output={"enlarge": way, "argmax_at": "input"})
    labels = functional.interpolate(run(RGB), (HEIGHT, WIDTH), **ENLARGING[way])[0].argmax(0).byte().numpy()
    np.testing.assert_array_equal(mask(spec, run), cv2.resize(labels, (260, 150), interpolation=cv2.INTER_NEAREST))


@pytest.mark.parametrize(
    ("name", "flag"),
    [(None, cv2.INTER_LINEAR), ("opencv_area", cv2.INTER_AREA), ("opencv_cubic", cv2.INTER_CUBIC)],
)
def test_the_network_gets_the_very_bytes_of_cv2_resize(read, name, flag):
    spec, _ = read(ByColour(before=lambda x: x / 255), input={"scale": 1, "interpolation": name})
    expected = cv2.resize(RGB, (WIDTH, HEIGHT), interpolation=flag)
    np.testing.assert_array_equal(network_input(spec.input, RGB)[0].permute(1, 2, 0), expected)


BYTES = {"scale": 1}


@pytest.mark.parametrize(
    ("numbers", "stated", "variance"),
    [
        ((None, 0.3), {"noise_variance": 1e-4}, 1e-4),
        ((0.3, 0.0, None), {"gives": ["throttle", "brake", "angle"], "noise_variance": 1e-4}, 1e-4),
        ((None, -6.0), {}, math.exp(-6)),
        ((None, -0.9), {"gives": ["angle", "log_variance"]}, math.exp(-0.9)),
    ],
)
def test_only_a_log_variance_is_read_as_one(read, numbers, stated, variance):
    spec, run = read(driver(*numbers), input=BYTES, steering={"unit": "radians"} | stated)
    assert steering(spec, run) == pytest.approx([run(RGB)[0, numbers.index(None)].item(), variance], rel=1e-5)


@pytest.mark.parametrize("numbers", [(None, 0.3), (None, 12.0), (None, 0.3, 0.0)], ids=str)
def test_numbers_that_could_be_a_throttle_or_a_speed_must_be_named(read, numbers):
    with pytest.raises(ConfigError, match="gives"):
        read(driver(*numbers), input=BYTES, steering={"unit": "radians"})


def test_a_stored_bundle_still_reads_its_second_number_as_a_log_variance():
    angles = {"unit": "radians", "noise_variance": 1e-4}
    spec = NetworkSpec.model_validate({"input": {"size": [8, 8]}, "output": {"name": "a"}, "angles": angles})
    assert steering(spec, lambda rgb: torch.tensor([0.1, -2])) == pytest.approx([0.1, math.exp(-2)])


def test_a_network_takes_yuv_and_steers_from_minus_one_to_one(read):
    given, angles = BYTES | {"order": "YUV", "crop": {"top": 50}}, {"unit": "normalised", "lock": 25, "ratio": -1}
    spec, run = read(driver(None), example=torch.zeros(1, 3, 66, 200), input=given, steering=angles)
    yuv = cv2.cvtColor(cv2.resize(RGB[50:], (200, 66)), cv2.COLOR_RGB2YUV)
    own = driver(None)(torch.from_numpy(yuv).permute(2, 0, 1)[None].float()).item()
    assert steering(spec, run)[0] == pytest.approx(-math.radians(25) * own, rel=1e-3)


@pytest.mark.parametrize("scale", [1 / 255, 255])
def test_one_angle_for_every_picture_is_refused_with_the_scale_that_mends_it(read, scale):
    with pytest.raises(ConfigError, match=r"same angle.*\{scale: "):
        read(driver(None), input={"scale": scale}, steering={"unit": "radians"})


def test_an_angle_that_no_car_can_steer_is_refused(read):
    with pytest.raises(ConfigError, match=r"steering\.unit"):
        read(driver(None), input=BYTES, steering={"unit": "radians", "ratio": 0.001})
