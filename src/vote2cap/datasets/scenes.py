"""Conversion of a scan to the scene that is stored."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vote2cap.data.config import MAX_POINTS
from vote2cap.data.normals import compute_vertex_normals, estimate_normals
from vote2cap.data.scan import Scan
from vote2cap.data.scene import GREY, Scene, build_scene_without_points, create_scene_rng
from vote2cap.datasets.scannet.raw import LabelMap, read_scan


def prepare_scene(
    directory: Path, label_map: LabelMap, max_points: int = MAX_POINTS, seed: int = 0
) -> Scene:
    """Read a ScanNet scene directory and convert it to a scene."""
    return convert_scan_to_scene(read_scan(directory, label_map), directory.name, max_points, seed)


def convert_scan_to_scene(
    scan: Scan, name: str, max_points: int = MAX_POINTS, seed: int = 0
) -> Scene:
    """Sample at most `max_points` vertices and compute their normals. The boxes are unchanged."""
    if not len(scan.xyz):
        scene = build_scene_without_points(name, scan.objects, scan.alignment)
        return replace(scene, proposals=scan.proposals)
    indices = np.arange(len(scan.xyz), dtype=np.int32)
    if len(indices) > max_points:
        rng = create_scene_rng("prepare", seed, name)
        indices = np.sort(rng.choice(indices, max_points, replace=False, shuffle=False))
    normal, normal_authors = _compute_normals(scan, indices)
    return Scene(
        name=name,
        xyz=scan.xyz[indices],
        rgb=np.full((len(indices), 3), GREY) if scan.mesh.rgb is None else scan.mesh.rgb[indices],
        normal=normal.astype(np.float32),
        normal_authors=normal_authors.astype(np.float32),
        vertex_index=indices,
        point_box=scan.vertex_box[indices],
        alignment=scan.alignment,
        objects=scan.objects,
        alignment_known=scan.alignment_known,
        coloured=scan.mesh.rgb is not None,
        proposals=scan.proposals,
    )


def _compute_normals(scan: Scan, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `normal` in the aligned frame, and `normal_authors` in the mesh's frame."""
    mesh, scale = scan.mesh, np.cbrt(abs(np.linalg.det(scan.alignment)))
    rotation = (scan.alignment[:3, :3] / scale).astype(np.float32)
    if not mesh.has_normals:
        flat_axis = None if mesh.flat_axis is None else mesh.flat_axis @ rotation.T
        normal = estimate_normals(scan.xyz, indices, flat_axis)
        return normal, normal @ rotation
    normal, normal_authors = compute_vertex_normals(mesh, indices)
    if not scan.alignment_known:
        return estimate_normals(scan.xyz, indices), normal_authors
    return normal @ rotation.T, normal_authors
