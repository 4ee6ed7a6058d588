"""The start-up check and the fall-backs, on the CPU."""

import re
from contextlib import contextmanager, nullcontext

import pytest
import torch

from bnn_perception.errors import RestartError
from bnn_perception.inference.cuda import captured, cuda_candidates
from bnn_perception.inference.pipeline import Pipeline, reduce_with_torch
from bnn_perception.inference.runner import Candidate, CheckedRunner, Runner
from bnn_perception.network.bundle import load_bundle
from support.scenes import road


@pytest.fixture
def pipeline(tiny):
    bundle = load_bundle(tiny)
    return Pipeline(bundle.load_trunk(), bundle, torch.device("cpu"))


def checked(pipeline, candidates):
    runner = CheckedRunner(Runner(pipeline), "plain", candidates)
    runner.resample(0, 16)
    return runner, runner(torch.from_numpy(road()))


def test_half_precision_passes_the_check_and_steering_stays_float32(pipeline):
    runner, outputs = checked(pipeline, [Candidate("half", lambda: Runner(pipeline.in_half_precision()))])
    assert (runner.name, runner.fallbacks) == ("half", [])
    assert outputs.steering.dtype == outputs.maps.dtype == torch.float32
    assert not torch.equal(outputs.maps, checked(pipeline, [])[1].maps)


@pytest.mark.parametrize(
    ("reduce", "reason"),
    [
        (lambda logits, detail: reduce_with_torch(logits, detail) * torch.nan, "probability differs"),
        (lambda logits, detail: reduce_with_torch(logits.flip(1), detail), "probability differs"),
        (lambda logits, detail: reduce_with_torch(logits.mean(0, keepdim=True), detail), "differs from the plain"),
        (lambda logits, detail: 1 / 0, "division by zero"),
    ],
    ids=["not finite", "wrong", "collapsed samples", "raises"],
)
def test_a_faulty_fast_path_gives_way_and_says_why(pipeline, reduce, reason):
    runner, outputs = checked(pipeline, [Candidate("fast", lambda: Runner(pipeline, reduce))])
    assert runner.name == "plain"
    assert reason in runner.fallbacks[0]
    assert torch.equal(outputs.maps, checked(pipeline, [])[1].maps)


def test_a_new_sample_count_is_checked_again(pipeline):
    def only_sixteen(logits, detail):
        return reduce_with_torch(logits.view(16, *logits.shape[1:]), detail)

    runner, _ = checked(pipeline, [Candidate("fast", lambda: Runner(pipeline, only_sixteen))])
    assert runner.name == "fast"
    runner.resample(0, 8)
    assert runner(torch.from_numpy(road())).steering.shape == (2, 8)
    assert runner.name == "plain"


def test_the_real_candidates_give_way_where_they_cannot_capture(pipeline):
    runner, _ = checked(pipeline, cuda_candidates(pipeline))
    assert (runner.name, len(runner.fallbacks)) == ("plain", 2)


def test_float32_convolutions_do_not_use_tf32(pipeline):
    allowed = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda *_: allowed.append(torch.backends.cudnn.allow_tf32)
    )
    with hook:
        checked(pipeline, [])
    assert (set(allowed), torch.backends.cudnn.allow_tf32) == ({False}, True)


def test_no_operator_is_one_that_cuda_compiles_at_run_time(pipeline):
    with torch.profiler.profile() as profile:
        checked(pipeline, [])
    used = {event.name for event in profile.events()}
    assert "aten::conv2d" in used
    assert not {name for name in used if re.match(r"aten::(special_|lgamma|digamma|polygamma|erfinv|sinc|i0)", name)}


@pytest.mark.parametrize("ends_cleanly", [True, False])
def test_nothing_runs_after_a_capture_that_could_not_end(pipeline, ends_cleanly):
    @contextmanager
    def recording():
        try:
            yield
        finally:
            if not ends_cleanly:
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def reduce(logits, detail):
        return captured(recording(), lambda: 1 / 0)

    runner = CheckedRunner(Runner(pipeline), "plain", [Candidate("graph", lambda: Runner(pipeline, reduce))])
    runner.resample(0, 4)
    for _ in range(2):
        with nullcontext() if ends_cleanly else pytest.raises(RestartError, match="float32"):
            runner(torch.from_numpy(road()))
    assert runner.fallbacks == (["graph failed: division by zero"] if ends_cleanly else [])
