"""Discovery of scans and of the files that they reference, without loading any points."""

import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.digests import list_files_recursively
from vote2cap.errors import InputError

SUPPORTED_FORMATS = (
    "PLY, OBJ, GLB, glTF, PCD, LAS, LAZ, E57, XYZ, PTS, TXT, CSV, .npy, .npz, .bin, .splat, or a "
    "scene directory of ScanNet, ScanNet++ or Pointcept"
)
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
# For directory listings, where a .txt, .csv, .bin or .npz file is usually not a scan.
_SCAN_SUFFIXES = (".ply", ".obj", ".glb", ".gltf", ".npy", ".pcd", ".las", ".laz", ".e57", ".xyz",
                  ".pts", ".splat")  # fmt: skip
_ANNOTATION_SUFFIXES = ("_label.npy", "_bbox.npy", "_matrix.npy", ".labels.ply")
_FILE_REFERENCE = re.compile(
    r'(?:^\s*mtllib\s|^\s*map_Kd\s|"uri"\s*:\s*")(?!data:)([^"\n]{1,250})', re.MULTILINE
)
_ARRAY_NAMES = ("coord", "color", "normal", "opacity", "scale", "quat")


def parse_units(units: str | float) -> float:
    """Return the metres per unit for `units`: a key of METRES_PER_UNIT, or a scale factor."""
    try:
        metres_per_unit = METRES_PER_UNIT.get(str(units).strip().lower()) or float(units)
    except (TypeError, ValueError):
        metres_per_unit = 0
    if not 1e-12 < metres_per_unit < 1e12:
        names = ", ".join(METRES_PER_UNIT)
        raise InputError(f"units must be one of {names}, or the metres per unit; got {units!r}")
    return metres_per_unit


def get_default_up_axis(path: Path) -> str:
    """Return "y" if `path` is a glTF file, as its specification requires, and "z" otherwise."""
    return "y" if path.suffix.lower() in (".glb", ".gltf") else "z"


def get_mesh_candidates(directory: Path) -> tuple[Path, Path]:
    """Return the mesh paths of the scene `directory` in the ScanNet and ScanNet++ layouts."""
    scannet_mesh = ScanFiles.from_directory(directory.resolve()).mesh
    return scannet_mesh, directory / "scans" / "mesh_aligned_0.05.ply"


def resolve_referenced_file(scan: Path, name: str) -> Path:
    """Return the path of the file that `scan` references as `name`, which may not exist.

    Exports from Windows may use backslashes, another letter case or an obsolete directory.
    """
    reference = PureWindowsPath(unquote(name.strip().strip('"')))
    for candidate in (scan.parent / reference.as_posix(), scan.parent / reference.name):
        if candidate.is_file():
            return candidate
        for sibling in sorted(candidate.parent.glob("*")):
            if sibling.name.lower() == reference.name.lower():
                return sibling
    return scan.parent / reference.as_posix()


def read_ply_texture_names(path: Path) -> list[str]:
    """Return the file names in the `TextureFile` header comments of the PLY file `path`."""
    with path.open("rb") as stream:
        header = stream.read(2**16).partition(b"\nend_header")[0].decode(errors="surrogateescape")
    return re.findall(
        r"^\s*comment\s+TextureFile\s+(.+?)\s*$", header, re.MULTILINE | re.IGNORECASE
    )


def list_scan_files(path: Path) -> list[str]:
    """Return the paths of the scan `path` and of its materials, buffers and textures."""
    if (path / "zarr.json").exists():
        return list_files_recursively(path)
    if (path / "coord.npy").exists():
        return [str(path / f"{name}.npy") for name in _ARRAY_NAMES]
    if path.is_dir():
        return list(map(str, get_mesh_candidates(path)))
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in (".ply", ".obj", ".mtl", ".gltf"):
        return [str(path)]
    if suffix == ".ply":
        textures = [resolve_referenced_file(path, name) for name in read_ply_texture_names(path)]
        return list(map(str, [path, *textures]))
    with path.open(errors="replace") as stream:
        names = _FILE_REFERENCE.findall(stream.read(2**16 if suffix == ".obj" else 2**22))
    referenced = sorted({resolve_referenced_file(path, name) for name in names} - {path})
    files = list(map(str, [path, *referenced]))
    if suffix == ".obj":
        for material_file in referenced:
            files += list_scan_files(material_file)[1:]
    return files


def find_point_file(path: Path) -> Path | None:
    """Return `path` if it is a file, or else the coordinate file in that scene directory."""
    if not path.is_dir():
        return path
    store_chunks = path.glob("xyz/c.*")
    candidates = path / "coord.npy", *get_mesh_candidates(path), *store_chunks
    return next(filter(Path.is_file, candidates), None)


def is_scene_directory(path: Path) -> bool:
    markers = path / "coord.npy", path / "zarr.json", *get_mesh_candidates(path)
    return path.is_dir() and any(marker.exists() for marker in markers)


def list_scans(path: Path) -> list[Path]:
    """Return the sorted scans in the directory `path`, or `[path]` if it is a single scan."""
    if not path.is_dir() or is_scene_directory(path):
        return [path]
    scans = [entry for entry in sorted(path.iterdir()) if _is_scan(entry)]
    if not scans:
        raise InputError(f"{path}: contains no scan; supported formats: {SUPPORTED_FORMATS}")
    return scans


def _is_scan(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith(".") or path.is_dir():
        return is_scene_directory(path)
    aligned_path = path.with_name(path.name.replace("_vert.npy", "_aligned_vert.npy"))
    if aligned_path != path and aligned_path.exists():
        return False  # the aligned array contains the same points
    return name.endswith(_SCAN_SUFFIXES) and not name.endswith(_ANNOTATION_SUFFIXES)


def find_splats(root: Path, scene: str) -> Path:
    """Return the path of the Gaussian splats of `scene` under `root`.

    The search order is SceneSplat's ROOT/[SPLIT/]SCENE/, the latest 3DGS checkpoint, and
    ROOT/SCENE.ply.
    """
    directory = root / scene
    for candidate in (directory, *(root / split / scene for split in ("train", "val", "test"))):
        if (candidate / "coord.npy").exists():
            return candidate
    checkpoints = [*directory.glob("point_cloud/*/point_cloud.ply"), *directory.glob("ckpts/*.ply")]
    return max(
        checkpoints, key=lambda path: (len(str(path)), str(path)), default=root / f"{scene}.ply"
    )
