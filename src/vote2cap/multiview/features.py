"""Computation of a scene's multiview features in one pass over its frames."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from vote2cap.data.config import FEATURE_WIDTHS
from vote2cap.data.scene import Scene
from vote2cap.data.store import MultiviewFeatures
from vote2cap.errors import InputError
from vote2cap.multiview.enet import ENet
from vote2cap.multiview.frames import Frame
from vote2cap.ops.projection import find_visible_pixels, pool_pixel_features

log = logging.getLogger(__name__)

_MIN_EXPECTED_COVERAGE = 0.05


def project_to_pixels(columns: Tensor, alignment: np.ndarray, frames: Sequence[Frame]) -> Tensor:
    """Return the pixel indices [F, N] of the aligned points `columns` [3, N]; -1 if not visible."""
    cameras = np.stack([frame.camera for frame in frames]) @ np.linalg.inv(alignment)
    depth = np.stack([frame.depth for frame in frames])
    return find_visible_pixels(columns, columns.new_tensor(cameras), columns.new_tensor(depth))


@torch.no_grad()
def compute_multiview_features(
    scene: Scene, frames: Iterable[Frame | None], enet: ENet
) -> MultiviewFeatures:
    """Max-pool each point's ENet features over the frames it is visible in, on `enet`'s device."""
    if not scene.alignment_known:
        raise InputError(
            f"{scene.name}: the axisAlignment matrix is unknown, but is required to project the "
            f"aligned points. Copy ScanNet's {scene.name}.txt to the directory of the .npy arrays"
        )
    device = enet.mean.device
    columns = torch.tensor(scene.xyz.T, device=device).contiguous()
    pooled = columns.new_full((len(scene.xyz), FEATURE_WIDTHS["multiview"]), -torch.inf)
    frame_count = used_count = 0
    for batch in _prefetch_batches(frames, 32 if columns.is_cuda else 4):
        usable = [frame for frame in batch if frame is not None]
        frame_count, used_count = frame_count + len(batch), used_count + len(usable)
        if usable:
            images = torch.from_numpy(np.stack([frame.colour for frame in usable])).to(device)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                features = enet(images).flatten(1, 2).contiguous()
            pixels = project_to_pixels(columns, scene.alignment, usable)
            pool_pixel_features(pooled, pixels, features)
    if not frame_count:
        raise InputError(f"{scene.name}: no RGB-D frames found")

    coverage = float((pooled[:, 0] > -torch.inf).double().mean())
    if coverage < _MIN_EXPECTED_COVERAGE:
        log.warning(
            "%s: %d usable frames cover only %.1f%% of the points. Poses must map camera to "
            "unaligned mesh coordinates, and a non-ScanNet camera requires its intrinsics.",
            *(scene.name, used_count, 100 * coverage),
        )
    point_features = pooled.nan_to_num_(neginf=0).half().cpu().numpy()
    return MultiviewFeatures(point_features, coverage, used_count, frame_count - used_count)


def _prefetch_batches(frames: Iterable[Frame | None], size: int) -> Iterator[list[Frame | None]]:
    """Yield batches of `size` frames, decoding the next batch in a background thread."""
    iterator = iter(frames)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: list(islice(iterator, size)))
        while batch := future.result():
            future = executor.submit(lambda: list(islice(iterator, size)))
            yield batch
