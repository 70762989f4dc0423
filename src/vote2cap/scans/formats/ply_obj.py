"""Readers for PLY and OBJ meshes, and for the materials and textures that they reference."""

import io
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyElement

from vote2cap.data.mesh import NO_TRIANGLES, Mesh, parse_mesh, to_uint8_colours
from vote2cap.data.ply import MAX_BYTES, get_columns
from vote2cap.errors import InputError
from vote2cap.files import check_file
from vote2cap.scans.formats.materials import Submesh
from vote2cap.scans.paths import read_ply_texture_names, resolve_referenced_file

log = logging.getLogger(__name__)


class FileResolver:
    """A trimesh resolver that reads the files a scan references, and warns about missing ones."""

    def __init__(self, scan: Path) -> None:
        self.scan = scan

    def get(self, name: str) -> bytes:
        path = resolve_referenced_file(self.scan, name)
        try:
            is_inside = path.resolve().is_relative_to(self.scan.parent.resolve())
            if not is_inside and not path.is_symlink():
                raise InputError(f"{name}: is outside the scan directory {self.scan.parent}")
            check_file(path, MAX_BYTES)
        except InputError as error:
            log.warning("%s: skipping the referenced file %s", self.scan, error)
            raise
        return path.read_bytes()

    __getitem__ = get

    def open_image(self, name: str) -> Any:
        """Open the referenced file `name` as a Pillow image.

        Return None if it is missing, is outside the scan's directory, or fails `check_file`.
        """
        from PIL import Image

        try:
            return Image.open(io.BytesIO(self.get(name)))
        except InputError:
            return None


def parse_ply_submeshes(elements: dict[str, PlyElement], path: Path) -> list[Submesh]:
    """Return one submesh per texture of the PLY `elements`, or a single untextured submesh."""
    mesh, face = parse_mesh(elements, path), elements.get("face")
    if face is None:
        return [Submesh(mesh)]
    texture_names = read_ply_texture_names(path)
    uv = _parse_ply_uv(elements, mesh) if texture_names else None
    if uv is None:
        return [Submesh(mesh)]
    face_textures = get_columns(face, "texnumber") if face.count == len(uv) else None
    submeshes = []
    for index, name in enumerate(texture_names[:1] if face_textures is None else texture_names):
        face_mask = slice(None) if face_textures is None else face_textures[:, 0] == index
        vertex_indices, corners = np.unique(mesh.triangles[face_mask], return_inverse=True)
        texture, rgb = FileResolver(path).open_image(name), None
        # The vertex colours of a textured mesh are usually a uniform white.
        if not texture and mesh.rgb is not None and np.ptp(mesh.rgb):
            rgb = mesh.rgb[vertex_indices]
        if len(vertex_indices):
            geometry = Mesh(mesh.xyz[vertex_indices], rgb, None, corners.reshape(-1, 3))
            submeshes.append(Submesh(geometry, texture, uv[face_mask]))
    return submeshes


def _parse_ply_uv(elements: dict[str, PlyElement], mesh: Mesh) -> np.ndarray | None:
    """Return the texture coordinates [F, 3, 2] in `elements`, or None if there are none."""
    for names in ("texture_u texture_v", "s t", "u v"):
        if (uv := get_columns(elements["vertex"], *names.split())) is not None:
            return uv[mesh.triangles]
    if "texcoord" not in elements["face"].data.dtype.names:
        return None
    texcoords = elements["face"]["texcoord"]
    if texcoords.dtype != object:
        return texcoords.reshape(-1, 3, 2)
    # The same fan triangulation as for the polygons' vertices.
    polygons = (polygon.reshape(-1, 2) for polygon in texcoords)
    uv = np.array([p[[0, i, i + 1]] for p in polygons for i in range(1, len(p) - 1)])
    return uv if len(uv) == len(mesh.triangles) else None


def read_obj_submeshes(path: Path) -> list[Submesh]:
    """Read the OBJ file `path`, and return one submesh per material."""
    from trimesh.exchange.obj import load_obj
    from trimesh.geometry import triangulate_quads

    text = re.sub(rb"\r\n?", b"\n", path.read_bytes()).decode("utf-8-sig", "surrogateescape")
    loaded = load_obj(io.StringIO(text), FileResolver(path))  # type: ignore[arg-type]
    submeshes = []
    for geometry in loaded["geometry"].values() if "geometry" in loaded else [loaded]:
        xyz, visual = geometry["vertices"], geometry.get("visual")
        triangles = triangulate_quads(geometry["faces"]) if "faces" in geometry else NO_TRIANGLES
        material, uv = getattr(visual, "material", None), getattr(visual, "uv", None)
        texture = getattr(material, "image", None)
        # trimesh substitutes a tiny grey texture if the material file is missing.
        if texture and max(texture.size) > 2 and uv is not None:
            submeshes.append(Submesh(Mesh(xyz, None, None, triangles), texture, uv[triangles]))
            continue
        rgb, diffuse = geometry.get("vertex_colors"), getattr(material, "kwargs", {}).get("kd")
        if rgb is None and diffuse is not None and not _is_placeholder_colour(diffuse):
            rgb = np.broadcast_to(material.diffuse[:3], xyz.shape)  # type: ignore[union-attr]
        rgb = None if rgb is None else to_uint8_colours(rgb)
        submeshes.append(Submesh(Mesh(xyz, rgb, None, triangles)))
    return submeshes


def _is_placeholder_colour(diffuse: Any) -> bool:
    """Return whether `diffuse` (`Kd`) is white, which indicates a missing texture."""
    channels = np.ravel(diffuse)
    return len(set(channels)) == 1 and bool(channels[0] >= 0.999)
