"""Export of boxes as a wireframe mesh, to overlay on the scan in MeshLab or Blender."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

from vote2cap.errors import InputError
from vote2cap.inference.results import DescribedObject
from vote2cap.report.viewer import get_label_colour
from vote2cap.utils.overwrite import MARKER, is_marked, write_with_checksum

# Corner index pairs of the 4 top, 4 bottom and 4 vertical edges.
_EDGES = np.array([(i + a, (i + b) % 4 + c) for a, b, c in ((0, 1, 0), (4, 1, 4), (0, 0, 4))
                   for i in range(4)])  # fmt: skip
_LEGACY_GENERATOR = b"https://github.com/mikedh/trimesh"
_LEGACY_ROD_VERTICES, _LEGACY_ROD_FACES = 10, 16
_LEGACY_MAX_BYTES = 2**25


def export_boxes(objects: Sequence[DescribedObject], path: Path, classes: Sequence[str]) -> None:
    """Write `objects` to `path` as wireframes of 12 cylinders per box.

    The suffix of `path` selects GLB, OBJ or PLY. Meshes are named by caption if the format supports
    names. Raise InputError if `objects` is empty.
    """
    if not objects:
        raise InputError(f"{path}: not written, because no objects were detected")
    radius, scene = np.median([item.size for item in objects]) / 80, trimesh.Scene()
    for number, item in enumerate(objects, 1):
        edges = np.array(item.corners)[_EDGES]
        cylinders = [trimesh.creation.cylinder(radius, segment=edge, sections=4) for edge in edges]
        wireframe = trimesh.util.concatenate(cylinders)
        wireframe.merge_vertices()  # so that a re-saved copy never passes as a legacy export
        wireframe.visual.vertex_colors = list(get_label_colour(item.label, classes))
        name = re.sub(r"[^\w.,-]+", "_", f"{number} {item.label} {item.caption}".strip())
        scene.add_geometry(wireframe, node_name=name, geom_name=name)
    write_with_checksum(path, _serialise_with_marker(scene, path.suffix.lower()[1:]))


def is_box_export(path: Path) -> bool:
    """Return whether `path` is an unmodified output of `export_boxes`."""
    return is_marked(path, _is_legacy_export)


def _serialise_with_marker(scene: trimesh.Scene, file_type: str) -> bytes:
    if file_type == "glb":
        return scene.export(
            file_type="glb", tree_postprocessor=lambda tree: tree["asset"].update(generator=MARKER)
        )
    if file_type == "obj":
        return scene.export(file_type="obj", header=MARKER).encode()
    content = scene.export(file_type="ply")
    return content.replace(b"\nelement ", f"\ncomment {MARKER}\nelement ".encode(), 1)


def _is_legacy_export(path: Path, header: bytes) -> bool:
    """Return whether `path` is a version 0.6.0 export: trimesh, 12 unmerged cylinders per box."""
    if _LEGACY_GENERATOR not in header or path.stat().st_size > _LEGACY_MAX_BYTES:
        return False
    try:
        mesh = trimesh.load_mesh(path, process=False, maintain_order=True, skip_materials=True)
        rods = mesh.faces.reshape(-1, len(_EDGES), _LEGACY_ROD_FACES * 3)
    except Exception:  # trimesh has no common base class for its parse errors
        return False
    rod_indices = rods.reshape(-1, rods.shape[-1]) // _LEGACY_ROD_VERTICES
    rod_count = len(rod_indices)
    if not 0 < len(mesh.vertices) == rod_count * _LEGACY_ROD_VERTICES:
        return False
    return bool((rod_indices == np.arange(rod_count)[:, None]).all())
