"""Simulated mesh scans of simple rooms, with noise, uneven lighting and holes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.synthetic.simple.floor_plan import FurnitureItem, Room
from vote2cap.synthetic.simple.furniture import COLOURS, Rng

# As in ScanNet's decimated meshes, large planes have a lower vertex density than furniture.
_FURNITURE_SPACING, _SHELL_SPACING = 0.08, 0.13
_POSITION_NOISE, _COLOUR_NOISE = 0.006, 7
_UNANNOTATED_FRACTION = 0.02  # of the wall and floor vertices


class Surface(NamedTuple):
    xyz: np.ndarray  # [N, 3]
    rgb: np.ndarray  # [N, 3]
    triangles: np.ndarray  # [F, 3]
    segment: np.ndarray  # [N]; -1 where unannotated

    def select_vertices(self, mask: np.ndarray) -> "Surface":
        """Return the triangles whose vertices are all in `mask`, without unreferenced vertices."""
        triangles = self.triangles[mask[self.triangles].all(1)]
        used = np.bincount(triangles.ravel(), minlength=len(mask)) > 0
        reindexed = (used.cumsum() - 1)[triangles]
        return Surface(self.xyz[used], self.rgb[used], reindexed, self.segment[used])


def scan_room(
    room: Room, rng: Rng, detail: float = 1
) -> tuple[Surface, list[tuple[str, list[int]]]]:
    """Return the mesh of `room`, and each object's label and segment ids.

    The objects are `room.furniture`, in order, then the floor and the walls. `detail` divides the
    vertex spacing.
    """
    surfaces = [_build_item_mesh(item, rng, detail) for item in room.furniture]
    surfaces += _build_shell_meshes(room, rng, detail)
    labels = [item.label for item in room.furniture] + ["floor"] + ["wall"] * 4
    groups, next_segment = [], 0
    for label, surface in zip(labels, surfaces):
        surface.segment[surface.segment >= 0] += next_segment
        groups.append((label, np.unique(surface.segment[surface.segment >= 0]).tolist()))
        next_segment = max(next_segment, surface.segment.max(initial=0) + 1)

    mesh = _merge_surfaces(surfaces)
    lamp = np.append(rng.uniform(-1, 1, 2) * room.half_extent, room.height)
    light = rng.uniform(1.0, 1.2) - 0.05 * np.linalg.norm(mesh.xyz - lamp, axis=1, keepdims=True)
    rgb = mesh.rgb * light + rng.normal(0, _COLOUR_NOISE, mesh.rgb.shape)
    xyz = mesh.xyz + rng.normal(0, _POSITION_NOISE, mesh.xyz.shape)
    segment = np.where(mesh.segment < 0, next_segment, mesh.segment)
    return Surface(xyz, rgb.clip(0, 255).astype(np.uint8), mesh.triangles, segment), groups


@cache
def _build_grid(columns: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return grid points [N, 2] on the unit square, and their anticlockwise triangles [F, 3]."""
    uv = np.mgrid[: columns + 1, : rows + 1].reshape(2, -1).T / (columns, rows)
    corner = np.arange(len(uv)).reshape(columns + 1, rows + 1)[:-1, :-1].reshape(-1, 1)
    triangles = [corner + offsets for offsets in ([0, rows + 1, rows + 2], [0, rows + 2, 1])]
    return uv, np.concatenate(triangles)


def _build_face(
    spans: np.ndarray, axis: int, side: int, outward: bool, spacing: float, rgb: np.ndarray
) -> Surface:
    """Return a mesh of the lower (`side=0`) or upper (`side=1`) `axis` face of `spans` [3, 2]."""
    plane_axes = [(axis + 1) % 3, (axis + 2) % 3]
    low, size = spans[plane_axes, 0], spans[plane_axes, 1] - spans[plane_axes, 0]
    uv, triangles = _build_grid(*(max(1, round(length / spacing)) for length in size.tolist()))
    xyz = np.full((len(uv), 3), spans[axis, side])
    xyz[:, plane_axes] = low + uv * size
    triangles = triangles if (side == 1) == outward else triangles[:, ::-1]
    return Surface(xyz, rgb[None].repeat(len(uv), 0), triangles, np.zeros(len(uv), int))


def _merge_surfaces(surfaces: list[Surface]) -> Surface:
    offsets = np.cumsum([0, *(len(surface.xyz) for surface in surfaces)])
    reindexed = [s._replace(triangles=s.triangles + offset) for s, offset in zip(surfaces, offsets)]
    return Surface(*map(np.concatenate, zip(*reindexed)))


def _remove_random_patches(surface: Surface, count: int, max_radius: float, rng: Rng) -> Surface:
    centres = surface.xyz[rng.integers(len(surface.xyz), size=count)]
    distances = np.linalg.norm(surface.xyz[:, None] - centres, axis=2)
    return surface.select_vertices((distances > rng.uniform(0.3, 1, count) * max_radius).all(1))


def _build_item_mesh(item: FurnitureItem, rng: Rng, detail: float) -> Surface:
    """Return the mesh of `item` in room coordinates, with one segment per cuboid."""
    item_rgb = COLOURS[item.colour] + rng.normal(0, 9, 3)
    spans = np.array([block[:3] for block in item.blocks])
    # Bottom faces are never visible, and back faces often are not.
    sides, faces, spacing = [(0, 0), (0, 1), (1, 1), (2, 1)], [], _FURNITURE_SPACING / detail
    if rng.random() < 0.5:
        sides.append((1, 0))
    for index, block in enumerate(item.blocks):
        rgb = item_rgb * rng.uniform(0.9, 1.1) if block.tinted else rng.uniform(50, 220, 3)
        for axis, side in sides:
            faces.append(_build_face(spans[index], axis, side, True, spacing, rgb))
            faces[-1].segment[:] = index
    surface = _merge_surfaces(faces)
    xyz = surface.xyz[:, None]
    inside = (xyz > spans[..., 0] + 1e-3) & (xyz < spans[..., 1] - 1e-3)
    surface = surface.select_vertices(~inside.all(2).any(1))
    surface = _remove_random_patches(
        surface, int(rng.integers(3)), 0.5 * item.half_extent.mean(), rng
    )
    rotation = build_z_rotation(item.heading)
    return surface._replace(xyz=surface.xyz @ rotation.T + [*item.position, 0])


def _build_shell_meshes(room: Room, rng: Rng, detail: float) -> list[Surface]:
    """Return the floor and the four walls, without the regions that furniture occludes."""
    x, y = room.half_extent
    spans = np.array([[-x, x], [-y, y], [0, room.height]])
    positions = np.array([item.position for item in room.furniture])
    half_extents = np.array([item.half_extent for item in room.furniture])
    heights = np.array([max(block.z[1] for block in item.blocks) for item in room.furniture])
    is_solid = np.array([item.label not in ("chair", "table", "desk") for item in room.furniture])
    wall_rgb, surfaces = rng.uniform(150, 215) + rng.normal(0, 12, 3), []
    for axis, side in [(2, 0), (0, 0), (0, 1), (1, 0), (1, 1)]:
        rgb = rng.uniform(70, 170) + rng.normal(0, 18, 3) if axis == 2 else wall_rgb
        face = _build_face(spans, axis, side, False, _SHELL_SPACING / detail, rgb)
        face.segment[rng.random(len(face.xyz)) < _UNANNOTATED_FRACTION] = -1
        occlusion_extents = half_extents + np.where(np.arange(2) == axis, 0.15, -0.08)
        covered = (abs(face.xyz[:, None, :2] - positions) < occlusion_extents).all(2)
        occluded = (covered & is_solid & (face.xyz[:, 2:] < heights - 0.08)).any(1)
        phase, frequency = rng.uniform(0, 6), rng.uniform(0.5, 2)
        max_z = room.height - 0.3 * (1 + np.sin(frequency * face.xyz[:, :2].sum(1) + phase))
        face = face.select_vertices(~occluded & (face.xyz[:, 2] <= max_z))
        surfaces.append(_remove_random_patches(face, int(rng.integers(1, 4)), 0.7, rng))
    return surfaces
