"""Farthest point sampling and ball query in Triton.

Fused multiply-add is disabled, so that ties are resolved as on CPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BUCKET_SIZE = 256
_MORTON_BITS = 7


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    batch_size, point_count = xyz.shape[:2]
    bucket_count = triton.cdiv(point_count, _BUCKET_SIZE)
    # Padding the last bucket with the last point does not change the result.
    index = torch.arange(bucket_count * _BUCKET_SIZE, device=xyz.device).clamp(max=point_count - 1)
    order = _compute_morton_codes(xyz).argsort(1)[:, index]
    coords = xyz.mT.gather(2, order[:, None].expand(-1, 3, -1))
    low, high = coords.view(batch_size, 3, bucket_count, _BUCKET_SIZE).aminmax(dim=-1)
    distance = torch.full_like(coords[:, 0], torch.inf)
    samples = xyz.new_zeros(batch_size, count, dtype=torch.int64)
    _farthest_points_kernel[(batch_size,)](
        xyz, coords, order.int(), low, high, distance, samples, point_count, bucket_count, count,
        BUCKET_SIZE=_BUCKET_SIZE, BUCKETS=triton.next_power_of_2(bucket_count),
        num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip
    return samples


def ball_query(xyz: Tensor, centres: Tensor, squared_radius: float, count: int) -> Tensor:
    batch_size, centre_count = centres.shape[:2]
    output = xyz.new_empty(batch_size, centre_count, count, dtype=torch.int64)
    _ball_query_kernel[(centre_count, batch_size)](
        xyz.mT.contiguous(), centres, output, xyz.shape[1], squared_radius,
        COUNT=count, SLOTS=triton.next_power_of_2(count), BLOCK=256,
        num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip
    return output


def _compute_morton_codes(xyz: Tensor) -> Tensor:
    """Return Morton codes [B, N]. Sorting by them groups nearby points into the same bucket."""
    offset = xyz - xyz.amin(1, keepdim=True)
    cell = (offset / offset.amax((1, 2), keepdim=True) * (2**_MORTON_BITS - 1)).int()
    bit = torch.arange(_MORTON_BITS, device=xyz.device, dtype=torch.int32)
    shift = 3 * bit + torch.arange(3, device=xyz.device, dtype=torch.int32)[:, None]
    return ((cell[..., None] >> bit & 1) << shift).sum((2, 3), dtype=torch.int32)


@triton.jit
def _farthest_points_kernel(
    xyz: tl.tensor, coords: tl.tensor, order: tl.tensor, low: tl.tensor, high: tl.tensor,
    distance: tl.tensor, samples: tl.tensor, point_count: tl.tensor, bucket_count: tl.tensor,
    count: tl.tensor, BUCKET_SIZE: tl.constexpr, BUCKETS: tl.constexpr,
) -> None:  # fmt: skip
    """Write farthest point sample indices to `samples`, with one warp per scene.

    `distance` is each point's squared distance to its nearest sample. A new sample updates only the
    buckets whose maximum distance it can reduce.
    """
    scene = tl.program_id(0).to(tl.int64)
    row_count = bucket_count * BUCKET_SIZE
    xyz += scene * point_count * 3
    coords += scene * row_count * 3
    order += scene * row_count
    distance += scene * row_count

    bucket = tl.arange(0, BUCKETS)
    mask = bucket < bucket_count
    corner = scene * 3 * bucket_count + tl.minimum(bucket, bucket_count - 1)
    low_x, high_x = tl.load(low + corner), tl.load(high + corner)
    low_y, high_y = tl.load(low + corner + bucket_count), tl.load(high + corner + bucket_count)
    low_z = tl.load(low + corner + 2 * bucket_count)
    high_z = tl.load(high + corner + 2 * bucket_count)
    # Distances are compared as integer bits, which a warp reduces in one instruction.
    bucket_max = tl.where(mask, 0x7F800000, 0)
    bucket_argmax = tl.where(mask, 0, point_count - 1)

    sample = 0
    for step in range(1, count):
        x = tl.load(xyz + sample * 3)
        y = tl.load(xyz + sample * 3 + 1)
        z = tl.load(xyz + sample * 3 + 2)
        gap_x = tl.maximum(tl.maximum(low_x - x, x - high_x), 0.0)
        gap_y = tl.maximum(tl.maximum(low_y - y, y - high_y), 0.0)
        gap_z = tl.maximum(tl.maximum(low_z - z, z - high_z), 0.0)
        box_distance = gap_x * gap_x + gap_y * gap_y + gap_z * gap_z
        pending = tl.where(box_distance < bucket_max.to(tl.float32, bitcast=True), bucket, BUCKETS)
        current = tl.min(pending)
        while current < BUCKETS:
            row = current * BUCKET_SIZE + tl.arange(0, BUCKET_SIZE)
            index = tl.load(order + row)
            dx = x - tl.load(coords + row)
            dy = y - tl.load(coords + row_count + row)
            dz = z - tl.load(coords + 2 * row_count + row)
            new_distance = tl.minimum(tl.load(distance + row), dx * dx + dy * dy + dz * dz)
            tl.store(distance + row, new_distance)
            bits = new_distance.to(tl.int32, bitcast=True)
            max_bits = tl.max(bits)
            max_point = tl.min(tl.where(bits == max_bits, index, point_count - 1))
            bucket_max = tl.where(bucket == current, max_bits, bucket_max)
            bucket_argmax = tl.where(bucket == current, max_point, bucket_argmax)
            pending = tl.where(bucket == current, BUCKETS, pending)
            current = tl.min(pending)
        sample = tl.min(tl.where(bucket_max == tl.max(bucket_max), bucket_argmax, point_count - 1))
        tl.store(samples + scene * count + step, sample)
        tl.debug_barrier()


@triton.jit
def _ball_query_kernel(
    coords: tl.tensor, centres: tl.tensor, output: tl.tensor, point_count: tl.tensor,
    squared_radius: tl.tensor, COUNT: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write the first COUNT in-radius point indices to `output`, with one warp per centre."""
    scene = tl.program_id(1).to(tl.int64)
    ball = scene * tl.num_programs(0) + tl.program_id(0)
    coords += scene * 3 * point_count
    x = tl.load(centres + ball * 3)
    y = tl.load(centres + ball * 3 + 1)
    z = tl.load(centres + ball * 3 + 2)

    slot = tl.arange(0, SLOTS)
    neighbours = tl.zeros([SLOTS], tl.int32)
    length = 0
    start = 0
    while (start < point_count) & (length < COUNT):
        point = tl.multiple_of(start, BLOCK) + tl.arange(0, BLOCK)
        mask = point < point_count
        dx = x - tl.load(coords + point, mask)
        dy = y - tl.load(coords + point_count + point, mask)
        dz = z - tl.load(coords + 2 * point_count + point, mask)
        hits = tl.where(mask & (dx * dx + dy * dy + dz * dz < squared_radius), point, point_count)
        next_point = tl.min(hits)
        while (next_point < point_count) & (length < COUNT):
            # The first neighbour is written to every slot, as padding.
            neighbours = tl.where((slot == length) | (length == 0), next_point, neighbours)
            length += 1
            hits = tl.where(hits == next_point, point_count, hits)
            next_point = tl.min(hits)
        start += BLOCK
    tl.store(output + ball * COUNT + slot, neighbours, slot < COUNT)
