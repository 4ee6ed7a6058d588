"""The start-up check and the fall-backs, on the CPU."""

import re
from contextlib import contextmanager, nullcontext

import pytest
import torch

from bnn_perception.backends.checked import Candidate, CheckedBackend
from bnn_perception.backends.cuda import captured, cuda_candidates
from bnn_perception.backends.plain import TorchBackend
from bnn_perception.errors import RestartError
from bnn_perception.model.bundle import load_bundle
from bnn_perception.model.trained import TrainedModel
from bnn_perception.tasks.reduction import reduce_with_torch
from support.scenes import road

PLAIN = "CPU, float32"


@pytest.fixture
def model(tiny):
    return TrainedModel(load_bundle(tiny))


def checked(model, candidates):
    backend = CheckedBackend(TorchBackend(model), candidates)
    backend.resample(0, 16)
    return backend, backend(torch.from_numpy(road())[None])


def test_half_precision_passes_the_check_and_steering_stays_float32(model):
    backend, outputs = checked(model, [Candidate("half", lambda: TorchBackend(model.to(model.device, "float16")))])
    assert (backend.name, backend.fallbacks) == ("half", [])
    assert outputs.steering.dtype == outputs.maps.dtype == torch.float32
    assert not torch.equal(outputs.maps, checked(model, [])[1].maps)


@pytest.mark.parametrize(
    ("reduce", "reason"),
    [
        (lambda logits, detail: reduce_with_torch(logits, detail) * torch.nan, "probability differs"),
        (lambda logits, detail: reduce_with_torch(logits.flip(2), detail), "probability differs"),
        (lambda logits, detail: reduce_with_torch(logits.mean(1, keepdim=True), detail), "differs from the plain"),
        (lambda logits, detail: 1 / 0, "division by zero"),
    ],
    ids=["not finite", "wrong", "collapsed samples", "raises"],
)
def test_a_faulty_fast_path_gives_way_and_says_why(model, reduce, reason):
    backend, outputs = checked(model, [Candidate("fast", lambda: TorchBackend(model, reduce=reduce))])
    assert backend.name == PLAIN
    assert reason in backend.fallbacks[0]
    assert torch.equal(outputs.maps, checked(model, [])[1].maps)


def test_a_new_sample_count_is_checked_again(model):
    def only_sixteen(logits, detail):
        return reduce_with_torch(logits.view(1, 16, *logits.shape[2:]), detail)

    backend, _ = checked(model, [Candidate("fast", lambda: TorchBackend(model, reduce=only_sixteen))])
    assert backend.name == "fast"
    backend.resample(0, 8)
    assert backend(torch.from_numpy(road())[None]).steering.shape == (1, 2, 8)
    assert backend.name == PLAIN


def test_the_real_candidates_give_way_where_they_cannot_capture(model):
    backend, _ = checked(model, cuda_candidates(model))
    assert (backend.name, len(backend.fallbacks)) == (PLAIN, 2)


def test_float32_convolutions_do_not_use_tf32(model):
    allowed = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda *_: allowed.append(torch.backends.cudnn.allow_tf32)
    )
    with hook:
        checked(model, [])
    assert (set(allowed), torch.backends.cudnn.allow_tf32) == ({False}, True)


def test_no_operator_is_one_that_cuda_compiles_at_run_time(model):
    with torch.profiler.profile() as profile:
        checked(model, [])
    used = {event.name for event in profile.events()}
    assert "aten::conv2d" in used
    assert not {name for name in used if re.match(r"aten::(special_|lgamma|digamma|polygamma|erfinv|sinc|i0)", name)}


@pytest.mark.parametrize("ends_cleanly", [True, False])
def test_nothing_runs_after_a_capture_that_could_not_end(model, ends_cleanly):
    @contextmanager
    def recording():
        try:
            yield
        finally:
            if not ends_cleanly:
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def reduce(logits, detail):
        return captured(recording(), lambda: 1 / 0)

    backend = CheckedBackend(TorchBackend(model), [Candidate("graph", lambda: TorchBackend(model, reduce=reduce))])
    backend.resample(0, 4)
    for _ in range(2):
        with nullcontext() if ends_cleanly else pytest.raises(RestartError, match="float32"):
            backend(torch.from_numpy(road())[None])
    assert backend.fallbacks == (["graph failed: division by zero"] if ends_cleanly else [])
