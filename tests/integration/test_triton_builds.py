"""Ahead-of-time compilation of the Triton kernels for Ampere and Hopper, which needs no GPU."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from vote2cap.ops import assignment_triton, points_triton, pooling_triton

KERNELS = [
    (points_triton._farthest_points_kernel,
     "*fp32 *fp32 *i32 *fp32 *fp32 *fp32 *i64 i32 i32 i32", [256, 256]),
    (points_triton._ball_query_kernel, "*fp32 *fp32 *i64 i32 fp32", [64, 64, 256]),
    (assignment_triton._assignment_kernel, "*fp32 *i1 *i64 i32 i32", [256]),
    (pooling_triton._sum_kernel,
     "*bf16 *bf16 *fp32 *fp32 *fp32 *fp32 i32", [256, 256, 8, 16, False]),
    (pooling_triton._signed_maxima_kernel, "*bf16 *fp32 *bf16 i32", [256, 256, 8, 64]),
    (pooling_triton._affine_relu_kernel, "*bf16 *fp32 *fp32 *bf16 i32", [64, 64, 32]),
    (pooling_triton._input_gradient_kernel,
     "*bf16 *bf16 *fp32 *fp32 *bf16 *fp32 *fp32 *bf16 i32", [8, 8, 8, 1]),
]
for kernel, types, constants in KERNELS:
    types = types.split()
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    values = dict(zip(kernel.arg_names[len(types):], constants))
    for architecture in (80, 90):
        source = triton.compiler.ASTSource(kernel, signature, values)
        binary = triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": 1})
        assert binary.asm["cubin"]
"""


def test_kernels_compile_ahead_of_time(tmp_path):
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
