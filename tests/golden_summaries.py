"""Reduce a stage's output files to a flat {key: value} summary that is small enough to commit.

A list of floats is compared within a tolerance. Every other value is a string, compared exactly.
Files are parsed with third-party readers, so the summary does not depend on the package's own.
"""

import hashlib
import io
import json
import re
import struct
import zipfile
import zlib
from collections import defaultdict

import numpy as np
import pyarrow.parquet
import safetensors.numpy
import zarr
from PIL import Image
from plyfile import PlyData

# These hold releases, commits, times, or digests of floats.
IGNORED_FILES = {"stamp.json", "origin.json"}
IGNORED_KEYS = {"points_digest", "run"}
# 8-bit colours are rounded from float32, so a few differ by 1 between processors.
COLOUR_KEYS = {"rgb", "vertex.red", "vertex.green", "vertex.blue"}
COLOUR_BLOCK_COUNT = 16
MAX_LITERAL_FLOATS, MAX_LITERAL_CHARACTERS = 6, 100
DECIMAL = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e-\d+")


def summarise_floats(values):
    """Return few values literally, and many as their RMS, mean and a fixed random projection."""
    values = np.asarray(values, np.float64)
    if len(values) > MAX_LITERAL_FLOATS:
        projection = np.random.RandomState(0).standard_normal(len(values)) / np.sqrt(len(values))
        values = [np.sqrt(np.mean(values**2)), values.mean(), values @ projection]
    return [float(f"{value:.8g}") for value in values]


def summarise_exact(values):
    """Return `values` as JSON, truncated and followed by a digest if it is long."""
    text = json.dumps(values)
    if len(text) <= MAX_LITERAL_CHARACTERS:
        return text
    return f"{text[:40]}... {len(values)} values, {hashlib.sha256(text.encode()).hexdigest()[:12]}"


def collect_columns(value, path, columns):
    """Append each leaf of `value` to `columns[path]`. Paths omit list indices."""
    if isinstance(value, np.ndarray):
        columns[f"{path} type"].append(f"{value.dtype}{list(value.shape)}")
        columns[path] += value.ravel().tolist()
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in COLOUR_KEYS:
                blocks = np.array_split(np.ravel(item), COLOUR_BLOCK_COUNT)
                columns[f"{path}/{key}"] += [block.mean() for block in blocks]
            elif key not in IGNORED_KEYS:
                collect_columns(item, f"{path}/{key}", columns)
    elif isinstance(value, list | tuple):
        for item in value:
            collect_columns(item, path, columns)
    else:
        columns[path].append(value)


def summarise_value(name, value):
    """Summarise nested dicts, lists and arrays, with one or two entries for each column."""
    columns, summary = defaultdict(list), {}
    collect_columns(value, name, columns)
    for path, leaves in columns.items():
        floats = [leaf for leaf in leaves if isinstance(leaf, float) and np.isfinite(leaf)]
        others = [leaf for leaf in leaves if not (isinstance(leaf, float) and np.isfinite(leaf))]
        if floats:
            summary[path] = summarise_floats(floats)
        if others:
            summary[f"{path} (non-float)" if floats else path] = summarise_exact(others)
    return summary


def parse_text(text):
    """Separate the decimal numbers in `text` from everything else."""
    return {"text": DECIMAL.sub("#", text), "numbers": list(map(float, DECIMAL.findall(text)))}


def read_json(path):
    content = json.loads(path.read_text())
    if path.name == "grounding.json":  # its keys are generated captions
        content["captions"] = [list(boxes.items()) for boxes in content["captions"].values()]
    if path.name == "config.json":  # the rest repeats the settings, and gains fields over time
        return {key: content.get("model", {}).get(key) for key in ("classes", "decoding")}
    return content


def read_html_tables(path):
    """Return the text of the table cells, which hold the scores and no provenance."""
    cells = re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", path.read_text(), re.DOTALL)
    return [" ".join(re.sub(r"<[^>]*>", " ", cell).split()) for cell in cells]


def read_ply(path):
    return {
        f"{element.name}.{name}": np.array(element[name].tolist())
        for element in PlyData.read(path)
        for name in element.data.dtype.names
    }


def read_zarr(path):
    group = zarr.open_group(path, mode="r")
    return dict(group.attrs) | {name: array[...] for name, array in sorted(group.arrays())}


def read_sens(path):
    """Decode a ScanNet stream. Pixels become floats, because JPEG codecs round differently."""
    stream = io.BytesIO(path.read_bytes())

    def unpack(layout):
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

    _, name_length = unpack("IQ")
    stream.read(name_length)
    content = {"calibration": unpack("64f"), "header": unpack("2i4If"), "frames": []}
    for _ in range(*unpack("Q")):
        pose, (_, _, colour_size, depth_size) = unpack("16f"), unpack("4Q")
        colour = np.asarray(Image.open(io.BytesIO(stream.read(colour_size))), float)
        depth = np.frombuffer(zlib.decompress(stream.read(depth_size)), "<u2").astype(float)
        content["frames"].append({"pose": pose, "colour": colour.mean(0), "depth": depth})
    return content


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}


def read_safetensors(path):
    """Return the tensors' names and shapes, and their values grouped by top-level module."""
    tensors = dict(sorted(safetensors.numpy.load_file(path).items()))
    content = defaultdict(list)
    for name, tensor in tensors.items():
        content["layout"].append(f"{name} {tensor.dtype}{list(tensor.shape)}")
        content[name.split(".")[0]] += tensor.ravel().tolist()
    return content


READERS = {
    ".json": read_json,
    ".jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
    ".parquet": lambda path: pyarrow.parquet.read_table(path).to_pylist(),
    ".npy": np.load,
    ".html": read_html_tables,
    ".ply": read_ply,
    ".zarr": read_zarr,
    ".sens": read_sens,
    ".zip": read_zip,
    ".safetensors": read_safetensors,
    **dict.fromkeys((".txt", ".tsv", ".csv"), lambda path: parse_text(path.read_text())),
}


def list_outputs(directory):
    """Yield the files and zarr stores under `directory`, in sorted order."""
    for path in sorted(directory.iterdir()):
        if path.name in IGNORED_FILES or path.name.startswith(".") or path.suffix == ".log":
            continue
        if path.is_dir() and path.suffix != ".zarr":
            yield from list_outputs(path)
        else:
            yield path


def summarise_directory(directory):
    """Summarise all outputs. Files whose paths differ only in the scene name share their keys."""
    paths = {path.relative_to(directory).as_posix(): path for path in list_outputs(directory)}
    groups = defaultdict(list)
    for name, path in paths.items():
        groups[re.sub(r"scene\d+_\d+", "SCENE", name)].append(READERS[path.suffix](path))
    summary = {"files": summarise_exact(list(paths))}
    for name, contents in groups.items():
        summary |= summarise_value(name, contents)
    return summary


def summarise_weight_deltas(initial_directory, final_directory):
    """Return the L2 norm of the change in each module's matrices between two saved models.

    Vectors are excluded: a bias before a normalisation has a gradient of pure rounding error,
    which Adam scales to a full step.
    """
    initial, final = (
        safetensors.numpy.load_file(directory / "model.safetensors")
        for directory in (initial_directory, final_directory)
    )
    squares = defaultdict(float)
    for name, tensor in sorted(final.items()):
        if tensor.ndim > 1 and name in initial and initial[name].shape == tensor.shape:
            squares[".".join(name.split(".")[:2])] += float(np.square(tensor - initial[name]).sum())
    return summarise_value("weight deltas", {name: total**0.5 for name, total in squares.items()})
