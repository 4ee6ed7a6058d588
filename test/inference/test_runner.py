"""The start-up check and the fall-backs, on the CPU."""

import pytest
import torch

from bnn_perception.inference.cuda import cuda_candidates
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
