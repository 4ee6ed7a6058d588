import numpy as np
import onnxruntime
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import DeviceError
from bnn_perception.heads.reduction import reduce_in_bands, reduce_whole
from bnn_perception.model.sessions import CUDA, new_session
from bnn_perception.runtime import onnx
from support.bags import drive, write_bag
from support.commands import here, read_rows
from support.foreign import adopted
from support.networks import reduction_cases
from support.scenes import road, strange

pytestmark = pytest.mark.usefixtures("empty_cache")


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.segmentation.probabilities, expected.segmentation.probabilities, atol=0.02)
    assert (actual.segmentation.labels == expected.segmentation.labels).mean() > 0.998
    assert vars(actual.means) == pytest.approx(vars(expected.means), rel=0.01, abs=1e-5)
    assert actual.ood.score == pytest.approx(expected.ood.score, abs=1e-5)
    if expected.steering:
        np.testing.assert_allclose(actual.steering.samples, expected.steering.samples, atol=1e-4)


def test_the_banded_reduction_equals_the_plain_one():
    for logits, detail in reduction_cases():
        torch.testing.assert_close(reduce_in_bands(logits, detail), reduce_whole(logits, detail), atol=1e-4, rtol=0)


def test_it_follows_torch_through_new_seeds_counts_and_sizes(tiny):
    pair = [Perception.load(tiny, device="cpu", backend=kind, deterministic=True) for kind in ("onnx", "torch")]
    for seed, samples, rgb in [(0, 32, strange()), (5, 32, strange()), (5, 7, road(height=270, width=480))]:
        for perception in pair:
            perception.reseed(seed)
            perception.samples = samples
        actual, expected = (perception(rgb) for perception in pair)
        assert_same(actual, expected)
        assert actual.deterministic.doubt == pytest.approx(expected.deterministic.doubt, rel=0.01)
    assert pair[0].backend == "ONNX Runtime, CPU, float32"


def test_it_runs_an_adopted_network_with_its_dropout(tmp_path, tiny_data):
    bundle = adopted(tmp_path, tiny_data, {"factory": "support.foreign:with_dropout"})
    assert_same(*(Perception.load(bundle, device="cpu", backend=kind)(strange()) for kind in ("onnx", "torch")))


def test_a_conversion_is_made_once_and_again_only_if_it_is_damaged(tiny, empty_cache, monkeypatch):
    traces, trace = [], onnx.trace
    monkeypatch.setattr(onnx, "trace", lambda *arguments: traces.append(None) or trace(*arguments))
    results = [Perception.load(tiny, device="cpu", backend="onnx", seed=seed)(road()) for seed in (0, 1)]
    assert len(traces) == 1
    for stored in empty_cache.glob("bnn_perception/conversions/*"):
        stored.write_bytes(stored.read_bytes()[:-1] + b"?")
    assert Perception.load(tiny, device="cpu", backend="onnx")(road()).means == results[0].means
    assert len(traces) == 2


def test_a_conversion_that_gives_other_results_is_refused_and_not_kept(tiny, empty_cache, monkeypatch):
    perception = Perception.load(tiny, device="cpu", backend="onnx")
    (backbone,) = empty_cache.glob("bnn_perception/conversions/*")
    monkeypatch.setattr(onnx, "_weights", lambda resize, length, wanted, device: torch.ones(length, wanted))
    with pytest.raises(DeviceError, match="Choose the backend torch"):
        perception(strange())
    assert list(empty_cache.glob("bnn_perception/conversions/*")) == [backbone]


def test_a_provider_that_is_missing_or_fails_to_start_is_an_error(tiny, empty_cache, monkeypatch):
    Perception.load(tiny, device="cpu", backend="onnx")(road())
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="cannot use its TensorrtExecutionProvider"):
        Perception.load(tiny, backend="tensorrt")
    # ONNX Runtime lists a provider whose libraries are missing, and then runs on the CPU in its place.
    session, graph = onnxruntime.InferenceSession, next(empty_cache.glob("*/conversions/*")).read_bytes()[:-64]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda graph, *_, **__: session(graph, providers=["CPUExecutionProvider"])
    )
    with pytest.raises(DeviceError, match="cannot use its CUDAExecutionProvider"):
        new_session(graph, [(CUDA, {})])


def test_the_node_publishes_what_the_replay_does(tiny, tmp_path):
    bag, tables = write_bag(tmp_path / "bag", drive(3)), []
    for out, flags in ((tmp_path / "offline", []), (tmp_path / "live", ["--live"])):
        assert here("replay", bag, "--model", tiny, "--backend", "onnx", "--device", "cpu", "--out", out, *flags) == 0
        assert "ONNX Runtime" in (out / "report.html").read_text()
        tables.append([row | {"inference_time": ""} for row in read_rows(out)])
    assert tables[0] == tables[1]
