"""Preparing scene stores for the benchmarks, from ScanNet++ meshes or Gaussian splats."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vote2cap.data.config import MAX_POINTS
from vote2cap.data.normals import estimate_normals
from vote2cap.data.scannet_paths import find_scans
from vote2cap.data.scene import Scene, SplatShapes, create_scene_rng
from vote2cap.data.splats import Splats
from vote2cap.data.store_outputs import write_stores
from vote2cap.datasets.scannet.raw import LabelMap
from vote2cap.datasets.scannetpp import ScanNetPPFiles, read_scannetpp
from vote2cap.datasets.scenes import convert_scan_to_scene, prepare_scene
from vote2cap.errors import InputError
from vote2cap.scans.alignment import estimate_alignment
from vote2cap.scans.paths import find_splats
from vote2cap.scans.reading import read_mesh_or_splats

_MAX_MESH_DISTANCE = 0.2  # metres; more distant splats are floaters, or lie outside a window


def prepare_stores(
    scans: Path, output_directory: Path, labels: Path | None, splats: Path | None, seed: int
) -> int:
    """Write SCENE.zarr for each ScanNet or ScanNet++ scene in `scans`, and return their count."""
    candidates = [scans.resolve(), *sorted(scans.glob("*/")), *sorted(scans.glob("data/*/"))]
    directories = [d for d in candidates if ScanNetPPFiles.from_directory(d).mesh.exists()]
    if not directories and labels is None:
        raise InputError(f"{scans}: contains no ScanNet++ scene; ScanNet scenes require --labels")
    label_map = LabelMap.from_file(labels) if labels and not directories else None

    paths = {directory.name: directory for directory in directories or find_scans(scans)}

    def build_scene(name: str) -> Scene:
        if label_map:
            scene = prepare_scene(paths[name], label_map, seed=seed)
        else:
            scene = prepare_scannetpp(paths[name], seed)
        return replace_points_with_splats(scene, splats, seed) if splats else scene

    write_stores(output_directory, list(paths), build_scene)
    return len(paths)


def prepare_scannetpp(directory: Path, seed: int) -> Scene:
    """Read a ScanNet++ scene, which is z-up but has no alignment matrix, and align its walls."""

    def estimate_matrix(xyz: np.ndarray) -> np.ndarray:
        return estimate_alignment(xyz, directory, "m", "z", checked=False).to_matrix()

    scan = read_scannetpp(directory, estimate_matrix)
    return convert_scan_to_scene(scan, directory.name, MAX_POINTS, seed)


def replace_points_with_splats(scene: Scene, root: Path, seed: int) -> Scene:
    """Return `scene` with its splats from `root` as points, keeping its boxes and frame.

    The splats must be in the raw mesh's frame.
    """
    path = find_splats(root, scene.name)
    if not isinstance(splats := read_mesh_or_splats(path), Splats):
        raise InputError(f"{path}: expected Gaussian splats, got a mesh or a point cloud")
    splats, rotation = splats.select_visible(), scene.alignment[:3, :3]
    rng = create_scene_rng("splats", seed, scene.name)
    indices = rng.permutation(len(splats.xyz))[: 4 * MAX_POINTS]
    xyz = (splats.xyz[indices] @ rotation.T + scene.alignment[:3, 3]).astype(np.float32)
    distance, nearest = KDTree(scene.xyz).query(xyz, distance_upper_bound=_MAX_MESH_DISTANCE)
    keep = np.flatnonzero(np.isfinite(distance))
    if 2 * len(keep) <= len(indices):
        raise InputError(
            f"{path}: most splats are over {_MAX_MESH_DISTANCE} m from the mesh of {scene.name}; "
            "they must be in the raw mesh's frame"
        )
    keep = keep[:MAX_POINTS]
    splats, xyz = splats.select(indices[keep]), xyz[keep]
    if splats.normal is None:
        normal = estimate_normals(xyz, np.arange(len(xyz)), splats.compute_flat_axis() @ rotation.T)
    else:
        normal = splats.normal @ rotation.T
    raw_rotations = Rotation.from_quat(splats.rotation, scalar_first=True)
    aligned = Rotation.from_matrix(rotation) * raw_rotations
    shapes = splats.opacity, splats.scale, aligned.as_quat(canonical=True, scalar_first=True)
    return replace(
        scene, xyz=xyz, rgb=splats.rgb, normal=normal.astype(np.float32),
        normal_authors=(normal @ rotation).astype(np.float32), multiview=None,
        vertex_index=indices[keep].astype(np.int32), point_box=scene.point_box[nearest[keep]],
        splats=SplatShapes(*(array.astype(np.float32) for array in shapes)),
    )  # fmt: skip
