"""The start-up check, the fall-backs and all else of the CUDA path that can be tried without a GPU."""

import functools
import gc
import importlib.util
import re
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from bnn_perception import Perception
from bnn_perception.errors import DeviceError, RestartError
from bnn_perception.heads.reduction import reduce_with_torch
from bnn_perception.model.bundle import load_bundle
from bnn_perception.runtime import cuda, runtimes
from bnn_perception.runtime.checked import Candidate, CheckedRuntime, Runtime
from support.networks import random_adoption
from support.scenes import road, strange

PLAIN = "CPU, float32, backbone on ONNX Runtime"
KINDS = {
    "trained": lambda bundle: bundle,
    "segmentation": lambda bundle: random_adoption(bundle, "segmentation"),
    "steering": lambda bundle: random_adoption(bundle, "steering"),
    "format 2": lambda bundle: random_adoption(bundle, "segmentation", second_opinion=None, correction={}),
    "their mask": lambda bundle: random_adoption(bundle, "segmentation", **listening("mask")),
    "their boxes": lambda bundle: random_adoption(bundle, "detection", **listening("detections")),
}


def listening(kind):
    return {"answers": {"kind": kind, "topic": "/theirs"}, "listening": {"values": {"1": 1}}}


def trying(perception, name, *, encode=None, reduce=reduce_with_torch):
    plain = perception.runtime.plain
    fast = Runtime(name, encode or plain.encode, functools.partial(perception.predictor.predict, reduce=reduce))
    perception.runtime = CheckedRuntime(plain, [Candidate(name, lambda: fast)])


def test_half_precision_passes_the_check_and_the_results_stay_float32(tiny, perception):
    expected = perception(road())
    trying(perception, "half", encode=load_bundle(tiny).load_backbone().half())
    actual = perception(road())
    assert (perception.backend, perception.fallbacks) == ("half", ())
    assert actual.steering.samples.dtype == actual.segmentation.probabilities.dtype == "float32"
    assert actual.means != expected.means


@pytest.mark.parametrize(
    ("reduce", "reason"),
    [
        (lambda logits, detail: reduce_with_torch(logits * torch.nan, detail), "probabilities differs"),
        (lambda logits, detail: reduce_with_torch(logits.flip(2), detail), "probabilities differs"),
        (lambda logits, detail: reduce_with_torch(logits.mean(1, keepdim=True), detail), "differs from the plain"),
        (lambda logits, detail: 1 / 0, "division by zero"),
    ],
    ids=["not finite", "wrong", "collapsed samples", "raises"],
)
def test_a_faulty_fast_path_gives_way_and_says_why(perception, reduce, reason):
    expected = perception(road())
    trying(perception, "fast", reduce=reduce)
    assert perception(road()).means == expected.means
    assert perception.backend == PLAIN
    assert reason in perception.fallbacks[0]


def test_a_new_sample_count_is_checked_again(perception):
    trying(
        perception,
        "fast",
        reduce=lambda logits, detail: reduce_with_torch(logits.view(1, 32, *logits.shape[2:]), detail),
    )
    perception(road())
    assert perception.backend == "fast"
    perception.samples = 8
    assert perception(road()).steering.samples.shape == (8,)
    assert perception.backend == PLAIN


@pytest.fixture
def on_cuda(monkeypatch):
    """Choose the runtimes as on a GPU, although the tensors stay on the CPU."""
    monkeypatch.setattr(
        runtimes._Ways, "on_cpu", lambda ways, precision, **_: ways.on_cuda(precision, is_automatic=True)
    )


def test_the_real_candidates_give_way_because_they_cannot_capture(tiny, on_cuda):
    (perception := Perception.load(tiny, device="cpu"))(road())
    assert perception.backend == "plain CUDA, float32"
    assert [bool(re.search("failed: .*(CUDA|cuda|Stream)", text)) for text in perception.fallbacks] == [True, True]


def test_it_is_no_fault_that_triton_is_not_installed(tiny, on_cuda, monkeypatch):
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, find=importlib.util.find_spec: name != "triton" and find(name)
    )
    perception = Perception.load(tiny, device="cpu")
    assert (perception.backend, perception.fallbacks) == ("CUDA graph, float16, no Triton", ())


def test_their_network_stays_on_the_cpu_only_if_no_device_was_asked_for(tiny, on_cuda):
    perception = Perception(KINDS["segmentation"](load_bundle(tiny)), device="cpu")
    assert "runs on the CPU" in perception.fallbacks[0]
    with pytest.raises(DeviceError, match="onnxruntime-gpu"):
        runtimes._Ways(perception.predictor, perception.model, perception.device, None).on_cuda(
            "auto", is_automatic=False
        )


@pytest.fixture
def recorded(monkeypatch):
    """Graphs that, like real ones, read and write only the tensors that they were captured with."""
    captures = []

    def record(run, examples):
        inputs = [tensor.clone() for tensor in examples]
        outputs = pytree.tree_map(torch.clone, run(inputs))
        captures.append(
            cuda.Capture(inputs, lambda: pytree.tree_map(torch.Tensor.copy_, outputs, run(inputs)), outputs)
        )
        return captures[-1]

    gc.collect()
    monkeypatch.setattr(cuda, "record", record)
    monkeypatch.setattr(cuda, "_GRAPHS", cuda._Graphs())
    return captures


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_follows_new_frames_and_seeds_and_its_results_survive(tiny, on_cuda, recorded, monkeypatch, kind):
    monkeypatch.setattr("bnn_perception.runtime.kernel.reduce_with_triton", reduce_with_torch)
    graphed, plain = (
        Perception(KINDS[kind](load_bundle(tiny)), device="cpu", precision=p) for p in ("auto", "float32")
    )
    first = graphed(road(), graphed.model.any_answer())
    kept = first.novelty.copy()
    for perception in (graphed, plain):
        perception.reseed(3)
    graphed.check_against(plain, strange())
    assert (graphed.backend, len(recorded)) == ("CUDA graph, float16, Triton", 2)
    assert (first.novelty == kept).all()


def test_no_graph_outlives_another(recorded, monkeypatch):
    monkeypatch.setattr(cuda, "GRAPHS_KEPT", 3)
    one, other = cuda.Graphed(torch.neg), cuda.Graphed(torch.exp)
    for graphed, size in ((one, 1), (other, 1), (other, 2), (one, 1)):
        graphed(torch.ones(size))
    assert len(recorded) == 3
    other(torch.ones(3))
    assert (one(torch.ones(1)), len(recorded)) == (-1, 5)
    del other, graphed
    assert (one(torch.ones(1)), len(recorded)) == (-1, 6)


class NoHost(TorchFunctionMode):
    """On the meta device, reading a value back raises. This also refuses a tensor that comes from the host."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor), "a copy from the host"
        result = func(*args, **kwargs or {})
        assert all(each.is_meta for each in pytree.tree_leaves((args, result)) if torch.is_tensor(each)), func
        return result


def run_on_meta(bundle, change=lambda model: None):
    perception, meta = Perception(bundle, device="cpu", backend="torch", deterministic=True), torch.device("meta")
    inputs, networks = perception.sample(road(), perception.model.any_answer())[0], perception.draw.networks
    inputs, networks = pytree.tree_map(lambda tensor: tensor.to(meta), (inputs, networks))
    perception.model.to(meta)
    change(perception.model)
    backbone = bundle.load_backbone().to(meta).half()
    for mode in (nullcontext(), NoHost()):  # A capture follows a warm-up.
        with torch.no_grad(), mode:
            outputs = perception.predictor.predict(inputs | {"features": backbone(inputs["images"])}, networks)
    return outputs


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_bundle_runs_without_the_host(tiny, kind):
    assert run_on_meta(KINDS[kind](load_bundle(tiny)))["novelty"].is_meta


@pytest.mark.parametrize("slip", [lambda x: x.new_tensor([1.0]), lambda x: torch.ones(3), lambda x: x.sum().item()])
def test_a_model_that_needs_the_host_is_caught(tiny, slip):
    def change(model):
        model.bundle.segmentation.project.register_forward_pre_hook(lambda _, given: slip(given[0]) is None or None)

    with pytest.raises((AssertionError, RuntimeError), match=r"host|ones|[Mm]eta"):
        run_on_meta(load_bundle(tiny), change)


def test_tf32_is_off_during_a_turn_whichever_flag_the_caller_has_set(request):
    newer = getattr(torch.backends.cudnn, "conv", None)
    owner, name, on = (newer, "fp32_precision", "tf32") if newer else (torch.backends.cudnn, "allow_tf32", True)
    request.addfinalizer(functools.partial(setattr, owner, name, getattr(owner, name)))
    setattr(owner, name, on)
    seen = runtimes._in_turn(lambda: getattr(owner, name), torch.device("cuda"))()
    assert seen in ("ieee", False)
    assert getattr(owner, name) == on


def test_no_operator_is_one_that_cuda_compiles_at_run_time(perception):
    with torch.profiler.profile() as profile:
        perception(road())
    used = {event.name for event in profile.events()}
    assert "aten::conv2d" in used
    assert not {name for name in used if re.match(r"aten::(special_|lgamma|digamma|polygamma|erfinv|sinc|i0)", name)}


@pytest.mark.parametrize("ends_cleanly", [True, False])
def test_nothing_runs_after_a_capture_that_could_not_end(perception, ends_cleanly):
    @contextmanager
    def recording():
        try:
            yield
        finally:
            if not ends_cleanly:
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    trying(perception, "graph", reduce=lambda logits, detail: cuda.captured(recording(), lambda: 1 / 0))
    for _ in range(2):
        with nullcontext() if ends_cleanly else pytest.raises(RestartError, match="float32"):
            perception(road())
    assert perception.fallbacks == (("graph failed: division by zero",) if ends_cleanly else ())
