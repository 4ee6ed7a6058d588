import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch

from bnn_perception.model.sessions import TENSORRT, new_session, providers_for

DOUBLING = '<ir_version: 8, opset_import: ["": 17]> doubling (float[n] x) => (float[n] y) { y = Add(x, x) }'
DENORMALS = np.full(1 << 22, 1e-40, np.float32)


def doubling():
    return new_session(onnx.parser.parse_model(DOUBLING).SerializeToString())


@pytest.mark.parametrize("threads", [1, 2])
def test_denormals_are_flushed_whichever_thread_runs_the_session(monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    with ThreadPoolExecutor(1) as other:
        doubled = other.submit(doubling(), {"x": torch.from_numpy(DENORMALS)}).result()["y"].numpy()
    assert not doubled.view(np.int32).any()


@pytest.mark.parametrize("flushes", [False, True])
def test_a_run_leaves_the_callers_arithmetic_as_it_was(flushes):
    torch.set_flush_denormal(flushes)
    try:
        doubling()({"x": torch.from_numpy(DENORMALS)})
        assert (DENORMALS[:1] * 2).view(np.int32).any() != flushes
    finally:
        torch.set_flush_denormal(False)


def test_so_does_the_first_session_of_a_process():
    program = (
        "import sys, onnx.parser; from bnn_perception.model.sessions import new_session;"
        f"new_session(onnx.parser.parse_model({DOUBLING!r}).SerializeToString()); print(sys.float_info.min / 2 > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def test_io_binding_gives_each_run_its_own_outputs():
    session = doubling()
    first, second, longer = (session.bound({"x": torch.full([n], float(x))})["y"] for n, x in ((2, 1), (2, 3), (3, 5)))
    assert [first.tolist(), second.tolist(), longer.tolist()] == [[2, 2], [6, 6], [10, 10, 10]]


def test_tensorrt_is_given_a_folder_that_exists_for_each_graph(tmp_path, monkeypatch):
    folders = []

    def start(graph, options, providers):
        folders.append(Path(providers[0][1]["trt_engine_cache_path"]))
        raise InterruptedError

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT])
    monkeypatch.setattr(onnxruntime, "InferenceSession", start)
    for graph in (b"one", b"other"):
        with pytest.raises(InterruptedError):
            new_session(graph, providers_for(torch.device("cuda", 0), engines=tmp_path / "new/engines"))
    assert len({folder for folder in folders if folder.is_dir()}) == 2
