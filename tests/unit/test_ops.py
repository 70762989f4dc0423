"""Kernels against their reference implementations. Without a GPU, Triton uses its interpreter."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from vote2cap import InputError
from vote2cap.ops import points, points_numba, points_reference
from vote2cap.ops.assignment import solve_assignment
from vote2cap.ops.attention import (
    compute_attention,
    compute_local_attention,
    compute_masked_attention,
)
from vote2cap.ops.dropout import apply_dropout
from vote2cap.ops.linear import apply_linear
from vote2cap.ops.pairs import build_all_pairs, build_distinct_pairs
from vote2cap.ops.pooling import (
    apply_fused_norm_relu,
    apply_linear_norm_relu_max,
    apply_norm_relu,
    apply_norm_relu_reference,
)

KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
seeds = st.integers(0, 2**31)


def make_cloud(seed, count, layout="room"):
    """Return random points [2, count, 3]. The lattice layout has many ties and boundary points."""
    xyz = torch.rand(2, count, 3, generator=torch.Generator().manual_seed(seed))
    xyz = xyz * torch.tensor([6, 4, 2.5]) - 2
    if layout == "lattice":
        return (xyz * 4).round() / 4
    if layout == "flat":
        xyz[..., 2] = 0
    if layout == "outlier":
        xyz[:, -1] = 1e4
    return xyz * 0 if layout == "coincident" else xyz


LAYOUTS = ["room", "lattice", "flat", "outlier", "coincident"]


@pytest.fixture
def points_triton():
    return pytest.importorskip("vote2cap.ops.points_triton")


def test_farthest_point_sampling_matches_known_indices(device):
    line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0], [2, 0, 0], [3, 0, 0]]], device=device)
    assert points.sample_farthest_points(line, 6).tolist() == [[0, 2, 3, 1, 4, 0]]


def test_ball_query_matches_known_indices(device):
    line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [2, 0, 0], [1.5, 0, 0]]], device=device)
    centres = torch.tensor([[[2.0, 0, 0], [9, 9, 9], [1.25, 0, 0]]], device=device)
    excludes_boundary, empty, full = points.ball_query(line, centres, 1.0, 3)[0].tolist()
    assert (excludes_boundary, empty, full) == ([2, 3, 2], [0, 0, 0], [1, 2, 3])


@given(seeds, st.integers(1, 3000), st.integers(1, 200), st.sampled_from(LAYOUTS))
def test_numba_sampling_matches_reference(seed, count, samples, layout):
    xyz = make_cloud(seed, count, layout)
    expected = points_reference.sample_farthest_points(xyz, samples)
    assert points_numba.sample_farthest_points(xyz, samples).equal(expected)


@given(seeds, st.integers(1, 2000), st.sampled_from([0.05, 0.25, 0.5, 9]), st.sampled_from(LAYOUTS))
def test_numba_ball_query_matches_reference(seed, count, radius, layout):
    xyz, centres = make_cloud(seed, count, layout), make_cloud(seed + 1, 1 + seed % 300, layout)
    expected = points_reference.ball_query(xyz, centres, radius**2, 7)
    assert points_numba.ball_query(xyz, centres, radius**2, 7).equal(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 5, 777])
def test_triton_sampling_matches_reference(points_triton, layout, count):
    xyz = make_cloud(1, count, layout).to(KERNEL_DEVICE)
    expected = points_reference.sample_farthest_points(xyz, 12)
    assert points_triton.sample_farthest_points(xyz, 12).equal(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 5, 777])
def test_triton_ball_query_matches_reference(points_triton, layout, count):
    xyz = make_cloud(1, count, layout).to(KERNEL_DEVICE)
    centres = make_cloud(2, 6, layout).to(KERNEL_DEVICE)
    expected = points_reference.ball_query(xyz, centres, 0.75**2, 6)
    assert points_triton.ball_query(xyz, centres, 0.75**2, 6).equal(expected)


@pytest.mark.skipif(KERNEL_DEVICE == "cpu", reason="too slow for the interpreter")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_triton_matches_numba_at_full_size(layout):
    xyz = make_cloud(0, 40_000, layout)
    indices = points.sample_farthest_points(xyz, 2048)
    assert points.sample_farthest_points(xyz.cuda(), 2048).cpu().equal(indices)
    centres = points.gather_points(xyz, indices)
    neighbours = points.ball_query(xyz.cuda(), centres.cuda(), 0.25, 64)
    assert neighbours.cpu().equal(points.ball_query(xyz, centres, 0.25, 64))


@given(seeds, st.sampled_from(LAYOUTS))
def test_resampling_a_sample_returns_its_prefix(seed, layout):
    xyz = make_cloud(seed, 500, layout)
    sample = points.gather_points(xyz, points.sample_farthest_points(xyz, 64))
    assert points.gather_points(sample, points.sample_farthest_points(sample, 32)).equal(
        sample[:, :32]
    )


@pytest.mark.parametrize("nonfinite_value", [torch.nan, torch.inf])
def test_ball_query_returns_valid_indices_for_nonfinite_points(device, nonfinite_value):
    xyz = make_cloud(0, 400).to(device)
    xyz[:, ::3] = nonfinite_value
    neighbours = points.ball_query(xyz, xyz[:, :50], 0.5, 8)
    assert neighbours.min() >= 0 and neighbours.max() < 400


def compute_output_and_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    output_gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, output_gradient.to(output.device))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_fused_norm_equals_batch_norm_of_padded_lists(backend, training, pool, monkeypatch):
    monkeypatch.setattr("vote2cap.ops.linear_max_numba._CHUNK_ELEMENTS", 5000)
    kernels = pytest.importorskip(f"vote2cap.ops.pooling_{backend}")
    device, build_pairs = (
        ("cpu", build_distinct_pairs) if backend == "numba" else (KERNEL_DEVICE, build_all_pairs)
    )
    xyz = make_cloud(0, 600)
    neighbours = points.ball_query(xyz, xyz[:, :300], 0.6, 6).to(device)
    features = torch.randn(600, 7, device=device) + 3
    initial_weight = torch.randn(11, 7, device=device)
    initial_norm = torch.nn.BatchNorm1d(11).to(device).train(training)
    torch.nn.init.normal_(initial_norm.weight)  # negative weights turn maxima into minima
    torch.nn.init.normal_(initial_norm.bias)

    def run_layer(function, pairs, dtype):
        norm = copy.deepcopy(initial_norm).to(dtype)
        x = features.to(dtype, copy=True).requires_grad_()
        rows = x[pairs.point_index // 2]  # duplicate rows create ties
        weight = initial_weight.to(dtype, copy=True).requires_grad_()
        if pool and pairs.starts is not None:
            y = apply_linear_norm_relu_max(rows, weight, norm, pairs)
        else:
            # In float64, as the rounding of torch's own product is not under test.
            y = function((rows.double() @ weight.double().T).to(dtype), norm, pairs, pool)
        if not pool:
            y = y[torch.searchsorted(pairs.centre_index, torch.arange(600, device=device))]
        (y * torch.linspace(-1, 2, y.numel(), device=device).view_as(y)).sum().backward()
        gradients = x.grad, weight.grad, norm.weight.grad, norm.bias.grad
        return y, *gradients, norm.running_mean, norm.running_var

    fused = run_layer(
        partial(apply_fused_norm_relu, kernels=kernels), build_pairs(neighbours, 600), torch.float32
    )
    expected = run_layer(apply_norm_relu_reference, build_all_pairs(neighbours, 600), torch.float64)
    torch.testing.assert_close(fused, expected, atol=1e-3, rtol=1e-4, check_dtype=False)


def test_bfloat16_kernels_approximate_float32():
    xyz, norm = make_cloud(0, 600), torch.nn.BatchNorm1d(24)
    pairs = build_distinct_pairs(points.ball_query(xyz, xyz[:, :300], 0.6, 6), 600)

    def run_layers(x, weight, dtype):
        torch.manual_seed(0)
        x = apply_dropout(apply_norm_relu(x.to(dtype), norm, pairs), 0.2)
        return apply_linear_norm_relu_max(x, weight, norm, pairs)

    inputs = torch.randn(len(pairs.point_index), 24).bfloat16().float(), torch.randn(24, 24)
    bfloat16_results, float32_results = (
        compute_output_and_gradients(partial(run_layers, dtype=dtype), *inputs)
        for dtype in (torch.bfloat16, torch.float32)
    )
    errors = [
        ((actual - expected).norm() / expected.norm()).item()
        for actual, expected in zip(bfloat16_results, float32_results)
    ]
    assert 0 < errors[0] < 0.01 and max(errors) < 0.15  # a near tie may select another row


def test_large_strided_linear_matches_matmul():
    x = torch.randn(3, 300, 130)[..., 2:]
    weight, bias = torch.randn(96, 131)[:, 3:], torch.randn(96)
    with torch.no_grad():
        actual = apply_linear(x, weight, bias)
    torch.testing.assert_close(actual, x @ weight.T + bias, atol=1e-4, rtol=1e-4)


def test_distinct_pairs_expand_to_all_pairs():
    xyz = make_cloud(0, 300)
    neighbours = points.ball_query(xyz, xyz[:, :40], 0.6, 8)
    distinct_pairs = build_distinct_pairs(neighbours, 300)
    all_pairs = build_all_pairs(neighbours, 300)
    assert len(distinct_pairs.point_index) < len(all_pairs.point_index)
    expanded = (distinct_pairs.centre_index * 600 + distinct_pairs.point_index).repeat_interleave(
        distinct_pairs.repeats.long()
    )
    assert expanded.sort().values.equal(
        (all_pairs.centre_index * 600 + all_pairs.point_index).sort().values
    )


@pytest.mark.parametrize("radius", [0.01, 0.7, 9.0])
def test_sparse_attention_equals_masked_attention(radius):
    xyz, inputs = make_cloud(0, 150), torch.randn(3, 2, 3, 150, 5)
    results = [
        compute_output_and_gradients(lambda *qkv, f=attend: f(*qkv, xyz, radius, 0.0), *inputs)
        for attend in (compute_local_attention, compute_masked_attention)
    ]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_sparse_attention_with_dropout_matches_reference():
    xyz, (query, key, value) = make_cloud(0, 30), torch.randn(3, 2, 2, 30, 30)

    def attend_with_dropout(*qkv):
        torch.manual_seed(1)
        return compute_local_attention(*qkv, xyz, 2.0, 0.5)

    identity = torch.eye(30).expand_as(value)
    keep_mask = attend_with_dropout(query, key, identity) > 0
    weights = compute_masked_attention(query, key, identity, xyz, 2.0, 0.0)
    assert 0.4 < keep_mask.sum() / (weights > 0).sum() < 0.6

    def attend_reference(q, k, v):
        return (2 * keep_mask * compute_masked_attention(q, k, identity, xyz, 2.0, 0.0)) @ v

    results = [
        compute_output_and_gradients(f, query, key, value)
        for f in (attend_with_dropout, attend_reference)
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_dropout_is_unbiased():
    y = apply_dropout(torch.ones(1000, 256), 0.3)
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert abs(y.mean() - 1) < 0.005 and (y.mean(0) - 1).abs().max() < 0.1


def test_dropout_masks_are_uncorrelated():
    x = torch.ones(1000, 256)
    first, second = apply_dropout(x, 0.3), apply_dropout(x, 0.3)
    masks = [first.roll(shift).flatten() for shift in (0, 1, 2, 256)] + [second.flatten()]
    assert (torch.corrcoef(torch.stack(masks)) - torch.eye(5)).abs().max() < 0.01


def test_dropout_backward_reuses_the_forward_mask():
    x = torch.ones(1000, 256, requires_grad=True)
    y = apply_dropout(x, 0.3)
    assert torch.autograd.grad(y.sum(), x)[0].equal(y)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_matches_scaled_dot_product_attention(causal):
    qkv, bias = torch.randn(3, 2, 2, 9, 4), torch.full((9, 9), -torch.inf).triu(1)
    attend = partial(compute_attention, dropout_p=0, bias=bias if causal else None)
    reference = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
    torch.testing.assert_close(
        *(compute_output_and_gradients(f, *qkv) for f in (attend, reference))
    )


def test_missing_pointnet2_ops_raises_input_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "pointnet2_ops", None)
    monkeypatch.delitem(sys.modules, "vote2cap.ops.points_pointnet2", raising=False)
    monkeypatch.delattr("vote2cap.ops.points_pointnet2", raising=False)
    with pytest.raises(InputError, match=r"pointnet2-ops failed to import.*builtin"):
        points.select_point_ops("pointnet2", torch.device("cuda"))


def test_pointnet2_ops_matches_builtin_without_ties():
    pytest.importorskip("pointnet2_ops")
    xyz, results = make_cloud(0, 5000).cuda() + 3, []
    for name in ("pointnet2", "builtin"):
        points.select_point_ops(name, xyz.device)
        results.append(
            (points.sample_farthest_points(xyz, 99), points.ball_query(xyz, xyz[:, :99], 0.4, 32))
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (5, 9), (8, 8), (9, 4)])
@pytest.mark.parametrize("use_triton", [False, True])
def test_assignment_is_optimal(row_count, column_count, use_triton):
    solve = solve_assignment
    if use_triton:
        solve = pytest.importorskip("vote2cap.ops.assignment_triton").solve_assignment
    cost = (torch.randn(4, row_count, column_count) * 4).round() / 4
    cost += torch.randn(4, 1, column_count)
    row_mask = torch.rand(4, row_count) < 0.85
    row_mask[0] = False
    result = solve(cost.to(KERNEL_DEVICE), row_mask.to(KERNEL_DEVICE)).cpu()
    assert (result[~row_mask] == -1).all()
    for matrix, mask, assignment in zip(cost, row_mask, result):
        matched = np.flatnonzero(assignment >= 0)
        assert (
            len(set(assignment[matched].tolist())) == len(matched) == min(mask.sum(), column_count)
        )
        optimal_cost = matrix[mask][linear_sum_assignment(matrix[mask])].sum().item()
        actual_cost = matrix[matched, assignment[matched]].sum().item()
        assert actual_cost == pytest.approx(optimal_cost, abs=1e-4)
