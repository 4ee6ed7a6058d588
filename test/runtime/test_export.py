"""The exported graph, run by ONNX Runtime alone."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from torch.nn import functional

from bnn_perception import Perception
from bnn_perception.errors import ConfigError
from bnn_perception.runtime.export import unsupported_operators
from bnn_perception.uncertainty.tensors import dummy_image
from support.commands import here
from support.foreign import ByColour, adopted, driver, save_onnx
from support.scenes import road, save, strange

FRAME = np.vstack([road(height=75, width=200), np.tile(strange(), (1, 2, 1))[:75, :200]])


def exported(model, out, *flags, frame=FRAME):
    assert here("export", model, "--out", out, "--width", frame.shape[1], "--height", frame.shape[0], *flags) == 0
    session = onnxruntime.InferenceSession(out / "model.onnx")
    values = session.run(None, {"image": frame[None]})
    return {output.name: value[0] for output, value in zip(session.get_outputs(), values, strict=True)}


def assert_segments_as(found, p):
    assert (found["labels"] == p.segmentation.labels).mean() > 0.995
    for name in ("probabilities", "entropy", "mutual_information", "variation_ratio"):
        assert np.abs(found[name] - getattr(p.segmentation, name)).mean() < 0.002, name
    scalars = {f"mean_{name}": value for name, value in vars(p.means).items()} | {
        f"ood_{k}": v for k, v in vars(p.ood).items()
    }
    scalars |= {name: value for name, value in vars(p.risk).items() if "error" in name}
    assert {name: float(found[name]) for name in scalars} == pytest.approx(
        {k: float(v) for k, v in scalars.items()}, rel=0.02
    )


def test_every_measure_and_the_variance_equal_torchs(tiny, tmp_path):
    ignore = np.zeros((10, 10), np.uint8)
    ignore[8:] = 255
    save(tmp_path / "bonnet.png", ignore)
    found = exported(tiny, tmp_path / "out", "--samples", 16, "--seed", 3, "--ignore-mask", tmp_path / "bonnet.png")
    p = Perception.load(tiny, device="cpu", samples=16, seed=3, ignore=ignore)(FRAME)
    assert_segments_as(found, p)
    assert found["mutual_information"].mean() > 0.005
    assert len(set(found["steering_samples"])) == 16
    for name in ("mean", "aleatoric_variance", "epistemic_variance"):
        assert float(found[f"steering_{name}"]) == pytest.approx(getattr(p.steering, name), rel=0.02)
    assert json.loads((tmp_path / "out/model.json").read_text())["outputs"].keys() == found.keys()


def test_the_graph_rounds_a_resized_frame_as_torch_does(tmp_path):
    # Resizing a smooth frame of this size lands on many halves, and road-fast notices which way they go.
    frame = dummy_image(480, 640, seed=2)[0].permute(1, 2, 0).contiguous().numpy()
    found = exported("road-fast", tmp_path / "out", frame=frame)
    assert_segments_as(found, Perception.load("road-fast", device="cpu", precision="float32")(frame))
    assert unsupported_operators(onnx.load(tmp_path / "out/model.onnx")) == []


def test_the_graph_has_only_what_tensorrt_can_build(tiny, tmp_path):
    exported(tiny, tmp_path / "out")
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out/model.onnx"))
    onnx.checker.check_model(graph)
    assert unsupported_operators(graph) == []
    assert onnx.TensorProto.UINT8 not in {entry.type.tensor_type.elem_type for entry in graph.graph.value_info}
    assert {
        a.s for node in graph.graph.node if node.op_type == "Resize" for a in node.attribute if a.name == "mode"
    } == {b"linear"}
    graph.graph.node[0].op_type = "MaxUnpool"
    assert unsupported_operators(graph) == ["MaxUnpool"]


def test_an_adopted_network_is_inside_the_graph(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", ByColour(), opset_version=13)
    bundle = adopted(tmp_path, tiny_data, network, input={"crop": {"top": 0.1}, "letterbox": True})
    assert_segments_as(exported(bundle, tmp_path / "out"), Perception.load(bundle, device="cpu")(FRAME))


def test_the_graph_resizes_and_enlarges_as_the_adoption_stated(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", ByColour(after=lambda x: functional.avg_pool2d(x, 8).softmax(1)))
    bundle = adopted(tmp_path, tiny_data, network, output={"enlarge": "align_corners", "argmax_at": "input"})
    labels = Perception.load(bundle, device="cpu")(FRAME).segmentation.labels
    np.testing.assert_array_equal(exported(bundle, tmp_path / "out")["labels"], labels)


def test_the_graph_steers_from_yuv_and_leaves_out_the_throttle(tmp_path, tiny_data):
    angles = {"unit": "normalised", "lock": 25, "gives": ["throttle", "angle"], "noise_variance": 0.01}
    network, given = save_onnx(tmp_path / "net.onnx", driver(0.3, None)), {"scale": 1, "order": "yuv"}
    bundle = adopted(tmp_path, tiny_data, network, classes=None, input=given, steering=angles)
    found, steering = exported(bundle, tmp_path / "out"), Perception.load(bundle, device="cpu")(FRAME).steering
    assert float(found["steering_mean"]) == pytest.approx(steering.mean, rel=1e-3)
    assert float(found["steering_aleatoric_variance"]) == pytest.approx(steering.aleatoric_variance, rel=1e-3)


def test_what_cannot_be_one_graph_is_refused(tmp_path, tiny_data):
    bundle = adopted(tmp_path, tiny_data, {"factory": "support.foreign:with_dropout"})
    for model, message in ((bundle, "sample_dropout: false"), ("bnn_perception.examples.segnet:network", "bnn adopt")):
        with pytest.raises(ConfigError, match=message):
            exported(model, tmp_path / "out")
