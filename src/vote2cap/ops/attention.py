"""Global attention, and local attention between tokens within a radius."""

import torch.nn.functional as F
from torch import Tensor

from vote2cap.ops.dropout import apply_dropout
from vote2cap.ops.pairs import build_distinct_pairs
from vote2cap.ops.points import ball_query
from vote2cap.ops.points_reference import compute_squared_distances

_FUSED_MIN_QUERIES = 128


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float, bias: Tensor | None = None
) -> Tensor:
    """Compute scaled dot-product attention for query, key and value [B, heads, length, D].

    `bias` is added to the attention scores; -inf masks a key.
    """
    # torch's fused CPU kernel lacks dropout, and is faster only in forward passes on many queries.
    is_inference = not (query.requires_grad or dropout_p)
    if not query.is_cpu or (is_inference and query.shape[2] >= _FUSED_MIN_QUERIES):
        mask = None if bias is None else bias.to(query.dtype)
        return F.scaled_dot_product_attention(query, key, value, mask, dropout_p)
    scores = query * query.shape[-1] ** -0.5 @ key.mT
    if bias is not None:
        scores += bias
    return apply_dropout(scores.softmax(-1), dropout_p) @ value


def compute_local_attention(
    query: Tensor, key: Tensor, value: Tensor, xyz: Tensor, radius: float, dropout_p: float
) -> Tensor:
    """Compute attention in which each token attends only to the tokens within `radius`.

    query, key, value [B, heads, M, D] and token positions xyz [B, M, 3] -> [B, heads, M, D].
    """
    if not query.is_cpu:
        return compute_masked_attention(query, key, value, xyz, radius, dropout_p)
    from vote2cap.ops.attention_numba import SparseAttention

    # Each token attends to a few of thousands of tokens, so the CPU kernel is sparse.
    pairs = build_distinct_pairs(_find_all_neighbours(xyz, radius), xyz.shape[1])
    dropout_scale = apply_dropout(xyz.new_ones(len(pairs.point_index), query.shape[1]), dropout_p)
    qkv = (x.transpose(1, 2).flatten(0, 1).float().contiguous() for x in (query, key, value))
    output = SparseAttention.apply(*qkv, pairs.starts, pairs.point_index, dropout_scale, len(xyz))
    return output.unflatten(0, xyz.shape[:2]).transpose(1, 2)


def compute_masked_attention(
    query: Tensor, key: Tensor, value: Tensor, xyz: Tensor, radius: float, dropout_p: float
) -> Tensor:
    """Compute attention within `radius` with a dense mask (reference and GPU implementation)."""
    mask = compute_squared_distances(xyz, xyz) < radius**2
    return F.scaled_dot_product_attention(query, key, value, mask[:, None], dropout_p)


def _find_all_neighbours(xyz: Tensor, radius: float) -> Tensor:
    """Return neighbour lists [B, M, K], with K large enough that no list is truncated."""
    list_length = 32
    while True:
        neighbours = ball_query(xyz, xyz, radius, list_length)
        if neighbours[..., -1].equal(neighbours[..., 0]):  # every list ends in padding
            return neighbours
        list_length *= 2
