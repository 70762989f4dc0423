"""Simulated hand-held scans of furnished rooms: visibility, lighting and fusion artefacts."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from vote2cap.geometry.voxel_grid import voxel_downsample
from vote2cap.synthetic.furnished.colours import PALETTE_SIZE, sample_colour
from vote2cap.synthetic.furnished.interior import Interior, Item
from vote2cap.synthetic.furnished.surfels import VOXEL_SIZE, Surfels, merge_surfels, sample_noise
from vote2cap.synthetic.furnished.visibility import average_neighbours, count_views
from vote2cap.synthetic.simple.furniture import Rng

_MIN_POINTS = 10  # objects with fewer points are not annotated
_PANORAMIC_PROBABILITY, _NO_COLOUR_PROBABILITY = 0.12, 0.1  # panoramic scans include the ceiling
# Per label: the maximum fraction of a surface without depth, and the maximum texture contrast.
_MAX_DROPOUT = {"mirror": 1.0, "tv": 0.7, "monitor": 0.6, "refrigerator": 0.3, "lamp": 0.5}
_MAX_CONTRAST = {"picture": 0.7, "mirror": 0.5, "window": 0.6, "object": 0.6, "bed": 0.45}
# Indexed by the shell's part index.
_SHELL_FINISHES = (
    "plaster white white", "white wood dark muted", "wood wood neutral neutral plaster muted",
    "white", *["muted plaster plaster", "fabric"] * 2,
)  # fmt: skip


class ScannedRoom(NamedTuple):
    xyz: np.ndarray  # float32 [N, 3]
    normal: np.ndarray  # float32 [N, 3]
    rgb: np.ndarray | None  # uint8 [N, 3]
    instance: np.ndarray  # [N], index into `items`; -1 for the shell
    items: list[Item]  # the visible items


def scan_interior(room: Interior, rng: Rng) -> ScannedRoom:
    """Simulate a scan of `room`, and return its points with instance annotations."""
    is_panoramic = rng.random() < _PANORAMIC_PROBABILITY
    groups = [room.shell.sample_surface(is_panoramic, rng)]
    groups += [item.pose.transform_surfels(item.surfels) for item in room.items]
    surfels = merge_surfels(groups)
    source = np.repeat(range(len(groups)), [len(group.xyz) for group in groups])  # 0 is the shell
    # Reversed, so that a mounted item takes precedence over its wall in a shared voxel.
    reversed_xyz = surfels.xyz[::-1] + rng.random(3, np.float32)
    indices = len(source) - 1 - voxel_downsample(reversed_xyz, VOXEL_SIZE)
    surfels, source = surfels.select(indices), source[indices]

    eyes, targets = _sample_cameras(room, is_panoramic, rng)
    max_depth = 8 if is_panoramic else rng.uniform(2.4, 4)
    view_counts, normal = count_views(surfels.xyz, surfels.normal, eyes, targets, max_depth)
    indices = np.flatnonzero(view_counts)
    surfels, source = surfels._replace(normal=normal).select(indices), source[indices]
    albedo = _sample_albedo(room, surfels, source, rng)
    rgb = _apply_lighting(albedo, surfels, view_counts[indices] / len(eyes), rng)

    xyz, blurred, neighbour_counts, same_source_counts = average_neighbours(
        surfels.xyz, rgb, source
    )
    xyz = surfels.xyz + rng.uniform(0.1, 0.9) * (xyz - surfels.xyz)
    rgb += rng.uniform(0.2, 1) * (blurred - rgb)
    # Some surfaces return no depth, and fusion drops thin structures.
    max_dropout = np.array([0.03, *(_MAX_DROPOUT.get(item.label, 0.1) for item in room.items)])
    dropout = max_dropout * rng.random(len(groups))
    keep = 1 / (1 + np.exp(1.7 * sample_noise(xyz, 0.6, rng)[:, 0])) > dropout[source]
    keep &= neighbour_counts + sample_noise(xyz, 0.4, rng)[:, 0] > rng.uniform(1, 6)
    # Mesh decimation removes vertices, most of all on flat surfaces.
    density = np.exp(rng.uniform(-0.8, 0.5) - np.where(source == 0, rng.uniform(0, 0.6), 0))
    keep &= rng.random(len(keep)) < density

    # Isolated points seen through a gap are left unannotated, so they do not enlarge a box.
    is_outlier = (same_source_counts < 6) & (np.bincount(source)[source] > 200)
    instance, items = _assign_instances(room, np.where(is_outlier, 0, source)[keep] - 1)
    xyz, normal = _distort_geometry(xyz[keep], surfels.normal[keep], rng)
    colours = (255 * rgb[keep].clip(0, 1)).astype(np.uint8)
    has_colour = rng.random() >= _NO_COLOUR_PROBABILITY
    return ScannedRoom(xyz, normal, colours if has_colour else None, instance, items)


def _sample_cameras(room: Interior, is_panoramic: bool, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return camera positions and look-at targets, each [V, 3], biased towards large furniture."""
    area, walls = room.shell.area, room.shell.walls
    count = int((8 + area) * np.exp(rng.uniform(-0.35, 0.8)) * (1.5 if is_panoramic else 1))
    positions = np.r_[room.sample_free_positions(count // 2 + 4), [room.shell.size / 2]]
    max_z = room.shell.height + 1 if is_panoramic else rng.uniform(0.6, 2.0)
    lengths = np.array([wall.length for wall in walls])
    targets = [
        walls[index].start.compose(rng.uniform(0, lengths[index]), 0, rng.uniform(0, max_z))[:3]
        for index in rng.choice(len(walls), count, p=lengths / lengths.sum())
    ]
    item_view_count = int(count * (0.3 if is_panoramic else 0.55)) if room.items else 0
    for view in range(item_view_count):
        candidates = room.sample_choice(room.items), room.sample_choice(room.items)
        item = max(candidates, key=lambda candidate: candidate.width * candidate.height)
        targets[view] = item.pose.compose(z=item.height * rng.uniform(0.2, 0.7))[:3]
    targets += [(x, y, 0) for x, y in room.sample_free_positions(count // 6)]
    distances = np.linalg.norm(np.array(targets)[:, None, :2] - positions, axis=2)
    preferred = rng.uniform(1, 2.4, (len(targets), 1))
    selected = (abs(distances - preferred) + 0.6 * rng.random(distances.shape)).argmin(1)
    return np.c_[positions[selected], rng.uniform(1.15, 1.75, len(targets))], np.array(targets)


def _sample_albedo(room: Interior, surfels: Surfels, source: np.ndarray, rng: Rng) -> np.ndarray:
    """Return each surfel's palette colour [N, 3], modulated by a random texture."""
    shell_palette = [sample_colour(finishes, rng) for finishes in _SHELL_FINISHES]
    palettes = np.array([shell_palette, *(item.palette for item in room.items)], np.float32)
    max_contrast = np.array([0.16, *(_MAX_CONTRAST.get(item.label, 0.28) for item in room.items)])
    contrast = (max_contrast * rng.uniform(0.3, 1, len(max_contrast)) ** 2).astype(np.float32)
    texture = sample_noise(surfels.xyz, 0.25, rng) + 0.3 * sample_noise(surfels.xyz, 0.35, rng, 3)
    return palettes[source, surfels.part % PALETTE_SIZE] * np.exp(contrast[source, None] * texture)


def _apply_lighting(
    rgb: np.ndarray, surfels: Surfels, visibility: np.ndarray, rng: Rng
) -> np.ndarray:
    """Return `rgb` with shading, exposure, tint and sensor noise.

    `visibility` [N] is the fraction of views that see a point. Low values are shaded as shadow.
    """
    xyz, light_direction = surfels.xyz, rng.normal((0, 0, 0.15), 0.15)
    occlusion = rng.uniform(0, 0.2) * np.log(visibility / visibility.mean())
    log_gain = surfels.normal @ light_direction + occlusion
    log_gain += rng.uniform(0, 0.25) * np.tanh(xyz[:, 2] - 0.7) + rng.normal(-0.1, 0.22)
    patches = sum(rng.uniform(0.03, 0.25) * sample_noise(xyz, length, rng) for length in (3.5, 1))
    tint = rng.normal(0, 0.05) * np.array([1, 0, -1]) + 0.03 * sample_noise(xyz, 3, rng, 3)
    noise = rng.uniform(0.005, 0.06) * rng.standard_normal((len(rgb), 1), np.float32)
    return (rgb * np.exp(log_gain[:, None] + patches + tint) + noise).astype(np.float32)


def _distort_geometry(
    xyz: np.ndarray, normal: np.ndarray, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Return `xyz` and `normal` with fusion thickening, drift and a small alignment error."""
    bumps = rng.uniform(0, 0.012) + 0.014 * rng.random() ** 2 * sample_noise(xyz, 0.3, rng)
    # Tangential jitter hides the sampling lattice.
    xyz = xyz + np.cross(normal, VOXEL_SIZE * (rng.random(xyz.shape, np.float32) - 0.5))
    xyz = xyz + normal * (bumps + rng.uniform(0.001, 0.006) * rng.standard_normal((len(xyz), 1)))
    xyz = xyz.astype(np.float32)
    for wavelength, max_drift in ((5, 0.06), (1.2, 0.02)):
        xyz += rng.uniform(0.25, 1) ** 2 * max_drift * sample_noise(xyz, wavelength, rng, 3)
    for _ in range(rng.integers(4)):  # a tracking failure shifts or duplicates a patch
        in_patch = sample_noise(xyz, 3, rng)[:, 0] + 0.15 * rng.standard_normal(len(xyz)) > 0.7
        xyz[in_patch] += rng.normal(0, (0.025, 0.025, 0.012))
    rotation = Rotation.from_rotvec(rng.laplace(0, (0.012, 0.012, 0.018))).as_matrix().T
    return (xyz @ rotation).astype(np.float32), (normal @ rotation).astype(np.float32)


def _assign_instances(room: Interior, item_indices: np.ndarray) -> tuple[np.ndarray, list[Item]]:
    """Return each point's instance index [N], and the items with at least _MIN_POINTS points.

    `item_indices` [N] index `room.items`. In both arrays, -1 marks a point of no item.
    """
    items = room.items
    merged = np.array([*(items.index(room.merged_into.get(i, i)) for i in items), -1])[item_indices]
    visible = np.flatnonzero(np.bincount(merged[merged >= 0], minlength=len(items)) >= _MIN_POINTS)
    new_indices = np.full(len(items) + 1, -1)
    new_indices[visible] = range(len(visible))
    return new_indices[merged], [items[index] for index in visible]
