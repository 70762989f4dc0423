"""Conversion of an unannotated scan to model inputs: one scene per room, or overlapping tiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vote2cap.data.config import MAX_POINTS, InputConfig
from vote2cap.data.mesh import NO_TRIANGLES, Mesh
from vote2cap.data.normals import compute_vertex_normals, estimate_normals, normalize_vectors
from vote2cap.data.scene import GREY, Scene, build_unannotated_scene
from vote2cap.data.store import read_points
from vote2cap.errors import InputError
from vote2cap.geometry.outliers import select_inliers
from vote2cap.geometry.voxel_grid import voxel_downsample
from vote2cap.scans.alignment import IDENTITY_TRANSFORM, CanonicalTransform, estimate_alignment
from vote2cap.scans.formats.point_tables import parse_point_array
from vote2cap.scans.paths import get_default_up_axis
from vote2cap.scans.reading import read_any, remove_invalid_points

# In metres. An object up to this length lies entirely in the tile whose core contains its centre.
TILE_OVERLAP = 2.5
_MAX_UNSPLIT_LENGTH = 1.5  # in multiples of the tile size
_FLOOR_MARGIN = 0.1  # metres below a floor that still belong to its storey
_MIN_TILE_FRACTION = 0.02  # of the largest tile's point count
_MIN_TILE_POINTS = 1500  # so that the run time scales with the point count, not with the area


class Tile(NamedTuple):
    """A region of a scan, whose detections are kept if centred in [`core_min`, `core_max`]."""

    scene: Scene
    core_min: np.ndarray  # [2]
    core_max: np.ndarray  # [2]


@dataclass(frozen=True)
class AlignedScan:
    """A scan in the canonical frame, without outliers, and downsampled if it was dense."""

    name: str
    transform: CanonicalTransform
    xyz: np.ndarray  # float32 [N, 3]
    rgb: np.ndarray | None
    # Returns `normal` and `normal_authors`; None if the file has neither normals nor faces.
    # It is lazy because the built-in model does not use normals.
    normals: Callable[[], tuple[np.ndarray, np.ndarray]] | None
    flat_axis: np.ndarray | None = None
    mesh: Mesh | None = None  # with all vertices; None if the file has no triangles

    @property
    def display_mesh(self) -> Mesh:
        """The mesh without outliers, or the point cloud if there are no triangles."""
        if self.mesh is None:
            normal = self.normals()[0] if self.normals else None
            return Mesh(self.xyz, self.rgb, normal, NO_TRIANGLES)
        low, high = self.xyz.min(0) - 0.05, self.xyz.max(0) + 0.05
        in_bounds = (self.mesh.xyz >= low) & (self.mesh.xyz <= high)
        return self.mesh if in_bounds.all() else self.mesh.select_vertices(in_bounds.all(1))

    def to_scene(self, config: InputConfig, indices: np.ndarray | slice = slice(None)) -> Scene:
        """Build a scene from the points at `indices`, subsampled to at most MAX_POINTS."""
        indices = np.arange(len(self.xyz))[indices]
        if config.cell:
            indices = np.random.default_rng(0).permutation(indices)
            indices = np.sort(indices[voxel_downsample(self.xyz[indices], config.cell)])
        indices = indices[np.sort(np.random.default_rng(0).permutation(len(indices))[:MAX_POINTS])]
        xyz = self.xyz[indices]
        rgb = np.full(xyz.shape, GREY) if self.rgb is None else self.rgb[indices]
        if "normal" not in config.features:
            normals = [np.zeros(xyz.shape, np.float32)] * 2
        elif self.normals is None:
            flat_axis = None if self.flat_axis is None else self.flat_axis[indices]
            normals = [estimate_normals(xyz, np.arange(len(xyz)), flat_axis)] * 2
        else:
            normals = [normal[indices] for normal in self.normals()]
        scene = build_unannotated_scene("scan", xyz, rgb, *normals)
        return replace(scene, coloured=self.rgb is not None)

    def split_into_tiles(self, tile_size: float, config: InputConfig) -> Iterator[Tile]:
        """Return a lazy iterator over the tiles, storey by storey. `tile_size` is in metres.

        A scan that is too sparse raises InputError immediately, not during iteration.
        """
        x, y, z = self.xyz.T.copy()
        floors, margin = self.transform.floor_heights, TILE_OVERLAP / 2
        point_storey = np.digitize(z + _FLOOR_MARGIN, floors[1:])
        regions = []
        for storey, (x_min, x_max) in product(range(len(floors)), _split_axis(x, tile_size)):
            in_strip = (x >= x_min - margin) & (x <= x_max + margin)
            strip = np.flatnonzero(in_strip & (point_storey == storey))
            for y_min, y_max in _split_axis(y, tile_size):
                in_tile = (y[strip] >= y_min - margin) & (y[strip] <= y_max + margin)
                regions.append((strip[in_tile], np.array([x_min, y_min]), np.array([x_max, y_max])))
        max_count = max(len(indices) for indices, _, _ in regions)
        if len(regions) > 1 and max_count < _MIN_TILE_POINTS:
            raise InputError(
                f"{self.name}: too sparse for detection: the densest {tile_size:.0f} m tile has "
                f"{max_count:,} points, but {_MIN_TILE_POINTS:,} are required"
            )
        min_count = min(max(_MIN_TILE_FRACTION * max_count, _MIN_TILE_POINTS), max_count)
        return (
            Tile(self.to_scene(config, indices), core_min, core_max)
            for indices, core_min, core_max in regions
            if len(indices) >= min_count
        )


def _split_axis(coordinates: np.ndarray, tile_size: float) -> list[tuple[float, float]]:
    """Return the tile core intervals that cover `coordinates`; the outer bounds are infinite."""
    start, length = coordinates.min(), np.ptp(coordinates)
    if length <= _MAX_UNSPLIT_LENGTH * tile_size:
        return [(-np.inf, np.inf)]
    count = np.ceil((length - TILE_OVERLAP) / (tile_size - TILE_OVERLAP))
    boundaries = start + TILE_OVERLAP / 2 + np.arange(1, count) * (length - TILE_OVERLAP) / count
    return list(zip([-np.inf, *boundaries], [*boundaries, np.inf]))


def load_aligned_scan(
    source: Path | np.ndarray, units: str | float | None, up: str | None
) -> AlignedScan:
    """Read `source`, transform it to the canonical frame and remove outliers.

    `units` and `up` are estimated if they are None. A scene store is already aligned.
    """
    if isinstance(source, np.ndarray):
        name, default_up = "the array", "z"
        mesh = remove_invalid_points(parse_point_array(source, name), name)
    elif (source / "zarr.json").exists():
        scene = read_points(source)
        rgb = scene.rgb if scene.coloured else None
        stored_normals = scene.normal, scene.normal_authors
        return AlignedScan(str(source), IDENTITY_TRANSFORM, scene.xyz, rgb, lambda: stored_normals)
    else:
        mesh, name, default_up = read_any(source), str(source), get_default_up_axis(source)
    transform = estimate_alignment(mesh.xyz, name, units, up, default_up)
    xyz, rotation = transform.to_canonical_frame(mesh.xyz), transform.rotation
    inliers, normals = select_inliers(xyz), None
    mesh = fix_face_orientation(mesh, xyz[:, 2], rotation[2])
    if mesh.has_normals:
        normal = None if mesh.normal is None else (mesh.normal @ rotation.T).astype("f4")
        aligned_mesh = Mesh(xyz, None, normal, mesh.triangles.astype("i4"))
        normals = cache(partial(compute_vertex_normals, aligned_mesh, inliers))
    rgb = None if mesh.rgb is None else mesh.rgb[inliers]
    flat_axis = None
    if mesh.flat_axis is not None:
        flat_axis = (mesh.flat_axis[inliers] @ rotation.T).astype("f4")
    full_mesh = Mesh(xyz, mesh.rgb, None, mesh.triangles) if len(mesh.triangles) else None
    return AlignedScan(name, transform, xyz[inliers], rgb, normals, flat_axis, full_mesh)


def check_required_features(
    config: InputConfig, name: str, has_colours: bool, has_multiview: bool = False
) -> None:
    """Raise InputError if the scan `name` lacks an input feature that `config` requires."""
    if "colour" in config.features and not (has_colours or config.colour_dropout):
        raise InputError(
            f"{name}: has no colours, but the model requires them "
            f"(input.features=[{', '.join(config.features)}], input.colour_dropout=0)"
        )
    if config.needs_frames and not has_multiview:
        raise InputError(
            f"{name}: input.features has multiview, but the scan has no RGB-D frame features. Pass "
            "a store written by `vote2cap prepare --frames --enet`, or use a model without them"
        )


def fix_face_orientation(mesh: Mesh, heights: np.ndarray, up: np.ndarray) -> Mesh:
    """Return `mesh`, with winding order and normals flipped if its floor normals point down.

    `heights` [N] are the vertex heights in metres, and `up` [3] is in the frame of `mesh`.
    """
    if not mesh.has_normals:
        return mesh
    on_floor = abs(heights - np.quantile(heights[:: len(heights) // 10_000 + 1], 0.02)) < 0.1
    if mesh.normal is not None and not len(mesh.triangles):
        cosines = normalize_vectors(mesh.normal[on_floor]) @ up
    else:
        a, b, c = mesh.xyz[mesh.triangles[on_floor[mesh.triangles[:, 0]]].T]
        cosines = normalize_vectors(np.cross(b - a, c - a)) @ up
    if (cosines < -0.9).sum() <= 3 * (cosines > 0.9).sum():
        return mesh
    normal = None if mesh.normal is None else -mesh.normal
    return mesh._replace(normal=normal, triangles=np.ascontiguousarray(mesh.triangles[:, ::-1]))
