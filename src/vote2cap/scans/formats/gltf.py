"""Reader for glTF and GLB: trimesh decodes the geometry, and colours follow the glTF standard."""

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from vote2cap.data.mesh import NO_TRIANGLES, Mesh
from vote2cap.data.ply import MAX_VERTICES
from vote2cap.data.scan import transform_points
from vote2cap.errors import InputError
from vote2cap.scans.formats.materials import Submesh
from vote2cap.scans.formats.ply_obj import FileResolver

_COMPRESSION_EXTENSIONS = {
    "KHR_draco_mesh_compression": "Draco", "EXT_meshopt_compression": "meshopt",
    "KHR_meshopt_compression": "meshopt", "KHR_texture_basisu": "KTX2",
}  # fmt: skip
_GLB_HEADER = struct.Struct("<4sIII4s")  # "glTF", version, file length, JSON length, "JSON"


def read_gltf_submeshes(path: Path) -> list[Submesh]:
    """Return every mesh and point cloud in the glTF file `path`, in world coordinates."""
    import trimesh
    from trimesh.exchange.gltf import load_glb, load_gltf

    content = path.read_bytes()
    is_binary = content.startswith(b"glTF")
    json_start, json_end = 0, len(content)
    if is_binary:
        json_start = _GLB_HEADER.size
        json_end = json_start + _GLB_HEADER.unpack_from(content)[3]
    document = json.loads(content[json_start:json_end])
    _check_document(document, path)
    # trimesh drops a material's extensions but keeps its name, so the name stores the index.
    materials = document.get("materials", [])
    for index, material in enumerate(materials):
        material["name"] = str(index)
    encoded = json.dumps(document).encode()
    if is_binary:
        length = _GLB_HEADER.size + len(encoded) + len(content) - json_end
        header = _GLB_HEADER.pack(b"glTF", 2, length, len(encoded), b"JSON")
        encoded = header + encoded + content[json_end:]
    load = load_glb if is_binary else load_gltf
    loaded = load(io.BytesIO(encoded), FileResolver(path))  # type: ignore[arg-type]

    graph = trimesh.scene.transforms.SceneGraph(loaded["base_frame"])
    for edge in loaded["graph"]:
        graph.update(**edge)
    instances = [
        (matrix, loaded["geometry"][name]) for matrix, name in map(graph.get, graph.nodes_geometry)
    ]
    vertex_count = sum(len(geometry["vertices"]) for _, geometry in instances)
    if vertex_count > MAX_VERTICES:
        raise InputError(f"{path}: has {vertex_count:,} vertices; the limit is {MAX_VERTICES:,}")
    return [
        _build_submesh(geometry, matrix, materials)
        for matrix, geometry in instances
        if "entities" not in geometry
    ]


def _check_document(document: dict[str, Any], path: Path) -> None:
    """Raise InputError if `document` uses compression or declares more data than `path` has."""
    for extension in _COMPRESSION_EXTENSIONS.keys() & set(document.get("extensionsRequired", ())):
        raise InputError(
            f"{path}: is compressed with {_COMPRESSION_EXTENSIONS[extension]} ({extension}); "
            "export it without compression, for example from Blender"
        )
    accessors = document.get("accessors", ())
    count = sum(abs(accessor["count"]) for accessor in accessors if "bufferView" not in accessor)
    if count > path.stat().st_size:
        raise InputError(f"{path}: accessor count {count:,} without a bufferView exceeds file size")


def _build_submesh(
    geometry: dict[str, Any], matrix: np.ndarray, materials: list[dict[str, Any]]
) -> Submesh:
    xyz = transform_points(np.asarray(geometry["vertices"], float), matrix)
    triangles = np.asarray(geometry.get("faces", NO_TRIANGLES)).astype(np.int64)
    if np.linalg.det(matrix) < 0:
        triangles = triangles[:, ::-1]
    linear_rgb, texture, uv = geometry.get("vertex_colors"), None, None
    if visual := geometry.get("visual"):
        linear_rgb = visual.vertex_attributes.get("color")
        texture = visual.material.baseColorTexture
    if linear_rgb is not None:
        linear_rgb = _normalize_integers(linear_rgb)[:, :3]
    if visual:
        pbr = materials[int(visual.material.name)].get("pbrMetallicRoughness", {})
        if "baseColorTexture" in pbr and not texture:
            texture, pbr = None, {}  # baseColorFactor is meaningless without the missing texture
        if "baseColorFactor" in pbr:
            base_rgb = np.ones_like(xyz) if linear_rgb is None else linear_rgb
            linear_rgb = base_rgb * pbr["baseColorFactor"][:3]
        if texture and visual.uv is not None:
            extensions = pbr.get("baseColorTexture", {}).get("extensions", {})
            uv = _transform_uv(visual.uv, extensions.get("KHR_texture_transform", {}))[triangles]
    rgb = None if linear_rgb is None else _encode_srgb(linear_rgb)
    return Submesh(Mesh(xyz, rgb, None, triangles), texture, uv)


def _normalize_integers(values: np.ndarray) -> np.ndarray:
    """Return integer `values` divided by their dtype's maximum, and float `values` unchanged."""
    return values / np.iinfo(values.dtype).max if values.dtype.kind in "iu" else values


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Convert the RGB values `linear`, in [0, 1], to uint8 sRGB."""
    linear = np.nan_to_num(linear).clip(0, 1)
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * srgb).round().astype(np.uint8)


def _transform_uv(uv: np.ndarray, transform: dict[str, Any]) -> np.ndarray:
    """Apply the KHR_texture_transform `transform`, whose v axis points down, to `uv`."""
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scale, offset = transform.get("scale", 1), transform.get("offset", 0)
    gltf_uv = (0, 1) + np.asarray(uv) * (1, -1)
    gltf_uv = gltf_uv * scale @ [[cos, -sin], [sin, cos]] + offset
    return (0, 1) + gltf_uv * (1, -1)
