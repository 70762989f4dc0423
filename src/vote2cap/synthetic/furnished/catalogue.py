"""Reader for Sweet Home 3D furniture libraries: ZIP files of OBJ models with metric sizes."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from vote2cap.data.scene import create_scene_rng
from vote2cap.errors import InputError
from vote2cap.synthetic.furnished.surfels import SPACING, Surfels

_LIBRARY_PREFIXES = {
    "Blend Swap CC-0": "cc0", "Blend Swap CC-BY": "by", "Kator Legaz": "kl", "Scopia": "sc",
    "Reallusion": "re",
}  # fmt: skip
_TO_Z_UP = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])  # the models are y-up and face +z
_VOXEL_SIZE, _MAX_SAMPLES = 0.8 * SPACING, 400_000  # finer, as models may be scaled up


class Catalogue:
    """Furniture models, keyed by names such as "sc:armchair". Each is loaded on first use."""

    def __init__(self, libraries: Sequence[Path]) -> None:
        self.entries = dict[str, dict[str, str]]()
        self._files, self._cache = dict[str, Path](), dict[str, Surfels]()
        for file in libraries:
            text = _read_zip_member(file, "PluginFurnitureCatalog.properties").decode("latin-1")
            entries = defaultdict[str, dict[str, str]](dict)
            for key, entry_id, value in re.findall(r"^(\w+)#(\d+)=(.*?)\s*$", text, re.MULTILINE):
                entries[entry_id][key] = value
            for entry in entries.values():
                library, _, model = entry.get("id", "").partition("#")
                name = f"{_LIBRARY_PREFIXES.get(library, library)}:{model}"
                self.entries[name], self._files[name] = entry, file

    def get_size(self, name: str) -> np.ndarray:
        """Return the width, depth and height of the model `name` in metres."""
        entry = self.entries[name]
        return np.array([entry["width"], entry["depth"], entry["height"]], float) / 100

    def get_surfels(self, name: str) -> Surfels:
        """Return the surfels of the model `name`: base at z = 0, centred on x and y, facing +y."""
        if name not in self._cache:
            self._cache[name] = _sample_mesh(*self._load_triangles(name), name)
        return self._cache[name]

    def _load_triangles(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's triangle corners [F, 3, 3] and material indices [F]."""
        from trimesh.exchange.obj import load_obj

        entry = self.entries[name]
        text = io.BytesIO(_read_zip_member(self._files[name], entry["model"].lstrip("/")))
        meshes = load_obj(text, skip_materials=True)["geometry"].values()
        triangles = [
            np.concatenate([corners[:, [0, n, n + 1]] for n in range(1, corners.shape[1] - 1)])
            for corners in (mesh["vertices"][mesh["faces"]] for mesh in meshes if "faces" in mesh)
        ]
        rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float)
        corners = np.concatenate(triangles) @ (_TO_Z_UP @ rotation.reshape(3, 3)).T
        low, high = corners.min((0, 1)), corners.max((0, 1))
        corners = ((corners - low) / (high - low + 1e-9) - (0.5, 0.5, 0)) * self.get_size(name)
        return corners, np.repeat(range(len(triangles)), list(map(len, triangles)))


def _read_zip_member(file: Path, name: str) -> bytes:
    try:
        with ZipFile(file) as library:
            return library.read(name)
    except (OSError, BadZipFile, KeyError) as error:
        raise InputError(f"{file}: cannot read {name} from the .sh3f library: {error}") from None


def _sample_mesh(corners: np.ndarray, materials: np.ndarray, name: str) -> Surfels:
    """Sample one surfel per occupied voxel. Part indices rank the materials by descending area."""
    rng, edges = create_scene_rng("surfels", 0, name), corners[:, 1:] - corners[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1) / 2
    count = min(int(4 * areas.sum() / _VOXEL_SIZE**2) + 1, _MAX_SAMPLES)
    face, uv = rng.choice(len(areas), count, p=areas / areas.sum()), rng.random((count, 2))
    uv = np.where(uv.sum(1, keepdims=True) > 1, 1 - uv, uv)
    xyz = corners[face, 0] + np.einsum("nk,nkd->nd", uv, edges[face])
    voxel_keys = (xyz // _VOXEL_SIZE).astype(np.int64) @ (2**40, 2**20, 1)
    keep = np.unique(voxel_keys, return_index=True)[1]
    face = face[keep]
    rank_by_area = (-np.bincount(materials[face])).argsort().argsort().astype(np.int32)
    normal = normals[face] / (2 * areas[face, None])
    return Surfels(xyz[keep].astype("f4"), normal.astype("f4"), rank_by_area[materials[face]])
