import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
import torch

from bnn_perception.model.runtime import new_session

DOUBLING = '<ir_version: 8, opset_import: ["": 17]> doubling (float[n] x) => (float[n] y) { y = Add(x, x) }'
DENORMALS = np.full(1 << 22, 1e-40, np.float32)


def doubling():
    return new_session(onnx.parser.parse_model(DOUBLING).SerializeToString())


@pytest.mark.parametrize("threads", [1, 2])
def test_denormals_are_flushed_whichever_thread_runs_the_session(monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    with ThreadPoolExecutor(1) as other:
        (doubled,) = other.submit(doubling().run, None, {"x": DENORMALS}).result()
    assert not doubled.view(np.int32).any()


@pytest.mark.parametrize("flushes", [False, True])
def test_a_run_leaves_the_callers_arithmetic_as_it_was(flushes):
    torch.set_flush_denormal(flushes)
    try:
        doubling().run(None, {"x": DENORMALS})
        assert (DENORMALS[:1] * 2).view(np.int32).any() != flushes
    finally:
        torch.set_flush_denormal(False)


def test_so_does_the_first_session_of_a_process():
    program = (
        "import sys, onnx.parser; from bnn_perception.model.runtime import new_session;"
        f"new_session(onnx.parser.parse_model({DOUBLING!r}).SerializeToString()); print(sys.float_info.min / 2 > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
