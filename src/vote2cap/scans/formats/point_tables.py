"""Readers for tables with one row per point: NumPy arrays, text and raw float32."""

import re
import zipfile
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from vote2cap.data.mesh import NO_TRIANGLES, Mesh, to_uint8_colours
from vote2cap.data.ply import MAX_BYTES
from vote2cap.errors import InputError

_COLUMN_COUNTS = range(3, 17)
_SAMPLE_ROWS = 5000  # used to infer the meaning of the columns
# The accepted names of coordinates, colours and normals.
_ARRAY_NAMES = (
    ("xyz", "points", "point_cloud", "pointcloud", "pc", "coord", "coords", "vertices", "pos"),
    ("rgb", "color", "colors", "colour", "colours"),
    ("normal", "normals"),
)
_COLUMN_NAMES = (("x y z",), ("r g b", "red green blue", "rf gf bf"), ("nx ny nz",))
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+|nan|inf)(?:e[-+]?\d+)?"
_NUMERIC_ROW = re.compile(rf"\s*{_NUMBER}(?:[\s,;]+{_NUMBER}){{2,}}(?=[\s,;]|$)", re.IGNORECASE)


def parse_point_array(values: np.ndarray, source: object) -> Mesh:
    """Build a point cloud from `values`: a structured array, or [N, 3 + F] with xyz first.

    The columns of colours and normals are inferred from their values. Others are ignored.
    """
    if names := values.dtype.names:  # a structured array, as plyfile and pyntcloud use
        table = structured_to_unstructured(values.ravel())
        cloud = _parse_named_columns(table, [name.lower() for name in names], source)
        if cloud is None:
            raise InputError(f"{source}: has the fields {', '.join(names)}; expected x, y and z")
        return cloud
    if values.dtype.kind not in "fiu":
        raise InputError(f"{source}: has dtype {values.dtype}; expected floats or integers")
    if values.ndim != 2 or values.shape[1] not in _COLUMN_COUNTS:
        raise InputError(
            f"{source}: has shape {list(values.shape)}; expected [N, 3 to {_COLUMN_COUNTS[-1]}]: "
            "xyz, optionally followed by colours, normals and other columns"
        )
    sample = values[:: len(values) // _SAMPLE_ROWS + 1].astype(float)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    triples = {start: sample[:, start : start + 3] for start in range(3, values.shape[1] - 2)}
    normal_start = next(
        (start for start, triple in triples.items() if _has_unit_rows(triple)), None
    )
    scores = {
        start: _compute_colour_score(triple)
        for start, triple in triples.items()
        if normal_start is None or abs(start - normal_start) > 2
    }
    threshold = max(max(scores.values(), default=-1) - 0.05, -1)
    rgb_start = next((start for start, score in scores.items() if score > threshold), None)
    rgb = None if rgb_start is None else values[:, rgb_start : rgb_start + 3]
    normal = None if normal_start is None else values[:, normal_start : normal_start + 3]
    return build_point_cloud(values[:, :3], rgb, normal, source)


def build_point_cloud(
    xyz: np.ndarray, rgb: np.ndarray | None, normal: np.ndarray | None, source: object
) -> Mesh:
    """Validate `xyz`, `rgb` and `normal` [N, 3], and return a point cloud; drop all-zero `rgb`."""
    for array in (xyz, rgb, normal):
        if array is None:
            continue
        if array.shape != (*xyz.shape[:1], 3) or array.dtype.kind not in "fiu":
            raise InputError(
                f"{source}: has an array {array.dtype} {list(array.shape)}; expected numeric [N, 3]"
            )
    if rgb is not None and np.nanmin(rgb, initial=0) < -0.1:  # the range is [-1, 1]
        rgb = (rgb + 1) / 2
    return Mesh(
        xyz.astype(np.result_type(xyz.dtype, np.float32)),
        to_uint8_colours(rgb) if rgb is not None and rgb.any() else None,
        None if normal is None else np.nan_to_num(normal),
        NO_TRIANGLES,
    )


def _has_unit_rows(triple: np.ndarray) -> bool:
    """Return whether over 80% of the rows of `triple` [N, 3] have unit length."""
    return len(triple) > 0 and bool(np.mean(abs(np.linalg.norm(triple, axis=1) - 1) < 0.02) > 0.8)


def _compute_colour_score(triple: np.ndarray) -> float:
    """Score `triple` [N, 3] as RGB by channel correlation and similarity of variance.

    Returns -1 if the values cannot be colours.
    """
    std = triple.std(0) if len(triple) else np.zeros(3)
    if not std.any():
        return 0 if len(triple) and triple.min() >= 0 else -1
    standardized = (triple - triple.mean(0)) / std.clip(1e-12)
    correlation = float((standardized[:, :2] * standardized[:, 1:]).mean(0).min())
    if triple.min() < 0 and (abs(triple).max() > 1.01 or correlation < 0.3):
        return -1
    return max(correlation, 0) + float(std.min() / std.max())


def read_npz(path: Path) -> Mesh:
    """Read a point cloud from the arrays of `path` named in _ARRAY_NAMES, or its only array."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_BYTES:
        raise InputError(f"{path}: decompresses to {size:,} bytes, over the limit of {MAX_BYTES:,}")
    with np.load(path) as arrays:
        keys = {key.lower(): key for key in arrays.files}
        xyz, rgb, normal = (
            next((arrays[keys[name]] for name in accepted_names if name in keys), None)
            for accepted_names in _ARRAY_NAMES
        )
        if xyz is None:
            if len(keys) != 1:
                raise InputError(
                    f"{path}: has the arrays {', '.join(arrays.files)}; expected xyz or points"
                )
            xyz = arrays[arrays.files[0]]
    if rgb is None and normal is None:
        return parse_point_array(xyz, path)
    return build_point_cloud(xyz, rgb, normal, path)


def read_raw_floats(path: Path) -> Mesh:
    """Read a point cloud from headerless float32 rows in `path`, as in KITTI and MMDetection3D.

    The column count is the smallest that nearly maximises the variance between the columns.
    """
    values, byte_count = np.fromfile(path, "<f4"), path.stat().st_size
    scores = {}
    for column_count in _COLUMN_COUNTS[:8]:
        if byte_count % (4 * column_count):
            continue
        rows = values.reshape(-1, column_count)
        sample = np.nan_to_num(rows[:: len(rows) // _SAMPLE_ROWS + 1].astype(float)).clip(-1e9, 1e9)
        rescaled = np.arcsinh(sample), np.log(abs(sample) + 1e-3)
        scores[column_count] = sum(x.mean(0).var() / (x.var() + 1e-12) for x in rescaled)
    best_score = max(scores.values(), default=0)
    if best_score < 0.005:
        raise InputError(f"{path}: cannot infer the number of float32 columns; save it as .npy")
    column_count = next(count for count, score in scores.items() if score > 0.97 * best_score)
    return parse_point_array(values.reshape(-1, column_count), path)


def read_text_cloud(path: Path) -> Mesh:
    """Read a point cloud from the delimited text file `path`, using its header if present.

    Titles, comments, point counts and non-numeric trailing columns are skipped.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        header = ""
        for line in islice(stream, 100):
            if match := _NUMERIC_ROW.match(line[:1000].replace('"', "")):
                break
            if "x" in line.lower():
                header = line
        else:
            raise InputError(f"{path}: has no rows of x, y and z in its first 100 lines")
        # A comma is the decimal separator if another character delimits the numbers.
        numbers = match[0]
        is_space_delimited = bool(re.search(r"\d\s+[-+\d]", numbers))
        has_decimal_comma = ";" in numbers or (is_space_delimited and "." not in numbers)
        translation = str.maketrans({",": "." if has_decimal_comma else " ", ";": " ", '"': None})
        blocks = chain([line], map("".join, iter(lambda: stream.readlines(2**20), [])))
        rows = chain.from_iterable(block.translate(translation).split("\n") for block in blocks)
        numeric_count = len(numbers.translate(translation).split())
        has_text_columns = len(line.translate(translation).split()) > numeric_count
        values = np.loadtxt(
            (row for row in rows if len(row.split(None, 1)) > 1),
            comments=("#", "//"),
            usecols=range(numeric_count) if has_text_columns else None,
            ndmin=2,
        )
    names = re.findall(r"[^\s,;\"/#]+", header.lower())
    if has_text_columns:
        names = names[:numeric_count]
    if cloud := _parse_named_columns(values, names, path):
        return cloud
    if path.suffix.lower() == ".pts" and values.shape[1] == 7:  # intensity precedes the colour
        values = np.delete(values, 3, 1)
    return parse_point_array(values, path)


def _parse_named_columns(values: np.ndarray, names: list[str], source: object) -> Mesh | None:
    """Build a point cloud from `values`; return None unless `names` match it and have x, y, z."""
    if len(names) != values.shape[1]:
        return None
    xyz, rgb, normal = (_select_columns(values, names, spellings) for spellings in _COLUMN_NAMES)
    return None if xyz is None else build_point_cloud(xyz, rgb, normal, source)


def _select_columns(
    values: np.ndarray, names: list[str], spellings: tuple[str, ...]
) -> np.ndarray | None:
    """Return the columns of `values` for the first of `spellings` within `names`, or None."""
    for spelling in spellings:
        if set(spelling.split()) <= set(names):
            return values[:, [names.index(name) for name in spelling.split()]]
    return None
