"""The Triton kernel without a GPU: interpreted for its results, and compiled for two real targets."""

import os
import subprocess
import sys

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bnn_perception.heads.reduction import reduce_with_torch
from bnn_perception.runtime import kernel
from support.networks import reduction_cases


def interpret(tmp_path, cases):
    torch.save(cases, tmp_path / "cases.pt")
    script = (
        "import sys, torch; from bnn_perception.runtime.kernel import reduce_with_triton as reduce;"
        "torch.save([tuple(reduce(*case)) for case in torch.load(sys.argv[1])], sys.argv[1])"
    )
    command = [sys.executable, "-c", script, tmp_path / "cases.pt"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    return torch.load(tmp_path / "cases.pt")


def test_the_interpreted_kernel_equals_the_plain_reduction(tmp_path):
    # Triton reads TRITON_INTERPRET as it is imported, so the interpreter gets a process of its own.
    cases = reduction_cases()
    for case, result in zip(cases, interpret(tmp_path, cases), strict=True):
        torch.testing.assert_close(result, tuple(reduce_with_torch(*case)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", [87, 90], ids=["Orin", "H100"])
@pytest.mark.parametrize("classes", [2, 11, 128])
def test_it_compiles(architecture, classes):
    constants = kernel.kernel_constants(classes, 1 if classes == 2 else 4)
    signature = {
        "logits": "*fp16",
        "detail": "*fp16",
        "out": "*fp32",
        "samples": "i32",
        "rows": "i32",
        "columns": "i32",
    }
    source = ASTSource(kernel.reduce_kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert "add.f16" not in compiled.asm["ptx"], "sums must be float32"
