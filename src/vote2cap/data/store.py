"""Scene storage: one zarr store per scene. Each array is a single chunk, which keeps DVC fast."""

import hashlib
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vote2cap.data.proposals import Proposals, to_colour_array
from vote2cap.data.scene import Objects, Scene, SplatShapes, build_scene_without_points
from vote2cap.errors import InputError
from vote2cap.files import atomic_write, check_format_version, convert_to_path, read_json
from vote2cap.migrations.stores import migrate_store_attributes

log = logging.getLogger(__name__)

FORMAT = 2
_FORMAT_WITHOUT_POINTS = 3  # the same attributes, and no arrays
_MAX_COMPRESSION_RATIO = 40_000  # exceeds the compression ratio of an all-zero array
_POINT_ARRAYS = ("xyz", "rgb", "normal", "normal_authors", "vertex_index", "point_box")


class MultiviewFeatures(NamedTuple):
    features: np.ndarray  # float16 [N, 128]; zeros for a point that is visible in no frame
    coverage: float  # the fraction of points that are visible in at least one frame
    frames_used: int
    frames_skipped: int


def _digest_points(scene: Scene) -> str:
    return hashlib.sha256(scene.xyz.tobytes() + scene.alignment.tobytes()).hexdigest()


def write_scene(scene: Scene, path: Path) -> None:
    attributes = {"format": FORMAT if scene.has_points else _FORMAT_WITHOUT_POINTS}
    attributes |= _build_attributes(scene)
    _write_arrays(path, _get_arrays(scene), attributes, cname="lz4", shuffle="shuffle")


def store_matches_scene(path: Path, scene: Scene) -> bool:
    """Return whether the store at `path`, of any format version, has the contents of `scene`."""
    try:
        stored = read_points(path)
    except (InputError, KeyError):
        return False
    if read_attributes(path)["unboxed"] is None:  # not recorded, so not comparable
        scene = replace(scene, objects=replace(scene.objects, unboxed=()))
    if _build_attributes(stored) != _build_attributes(scene):
        return False
    return all(map(np.array_equal, _get_arrays(stored).values(), _get_arrays(scene).values()))


def _get_arrays(scene: Scene) -> dict[str, np.ndarray]:
    splats = scene.splats._asdict() if scene.splats else {}
    return {name: getattr(scene, name) for name in _POINT_ARRAYS if scene.has_points} | splats


def _build_attributes(scene: Scene) -> dict[str, Any]:
    objects, optional = scene.objects, dict[str, Any]()
    if objects.colours is not None:
        optional["colours"] = _serialize_colours(objects.colours)
    if (proposals := scene.proposals) is not None:
        optional["proposals"] = {
            "boxes": proposals.boxes.tolist(),
            "labels": proposals.labels,
            "scores": proposals.objectness.round(9).tolist(),
            "colours": _serialize_colours(proposals.colours),
        }
    return {
        "name": scene.name,
        "points_digest": _digest_points(scene),
        "alignment": scene.alignment.tolist(),
        "boxes": objects.boxes.tolist(),
        "object_ids": objects.ids.tolist(),
        "classes": objects.classes.tolist(),
        "class_names": list(objects.class_names),
        "nyu40": objects.nyu40.tolist(),
        "labels": list(objects.labels),
        "aliases": list(objects.aliases.items()),
        "unboxed": list(objects.unboxed),
        "coloured": scene.coloured,
        "alignment_known": scene.alignment_known,
        **({"splats": True} if scene.splats else {}),
        **optional,
    }


def _serialize_colours(colours: Any) -> list[list[float] | None]:
    return [None if np.isnan(colour[0]) else colour.tolist() for colour in colours]


def write_multiview(multiview: MultiviewFeatures, scene: Scene, path: Path) -> None:
    attributes = {"format": FORMAT, "points_digest": _digest_points(scene)}
    attributes |= {key: value for key, value in multiview._asdict().items() if key != "features"}
    # Points that project to the same pixels have equal rows, which a large block compresses well.
    blosc = {"cname": "zstd", "clevel": 1, "shuffle": "noshuffle", "blocksize": 2**20}
    _write_arrays(path, {"multiview": multiview.features}, attributes, **blosc)


def _write_arrays(
    path: Path, arrays: dict[str, np.ndarray], attributes: dict[str, Any], **blosc: Any
) -> None:
    import zarr  # lazy import: most callers read only the attributes
    from zarr.codecs import BloscCodec, Crc32cCodec

    with atomic_write(path) as temporary_path:
        group = zarr.create_group(temporary_path, attributes=attributes)
        for name, values in arrays.items():
            # All-zero chunks are written too, so that a missing chunk file is detectable.
            group.create_array(
                name,
                data=values,
                chunks=values.shape,
                compressors=(BloscCodec(**blosc), Crc32cCodec()),
                # Avoid a directory per axis: DVC's run time grows with the directory count.
                chunk_key_encoding={"name": "default", "separator": "."},
                config={"write_empty_chunks": True},
            )


def read_attributes(path: Path) -> dict[str, Any]:
    """Return the migrated attributes in `path`/zarr.json; 10 times as fast as the zarr API."""
    if not (path / "zarr.json").is_file():
        raise InputError(f"{path}: not a prepared scene (no zarr.json); run `vote2cap prepare`")
    content = read_json(path / "zarr.json")
    attributes = content.get("attributes", {}) if isinstance(content, dict) else {}
    if "points_digest" not in attributes:
        raise InputError(f"{path}: not a vote2cap scene store (no points_digest attribute)")
    check_format_version(path, attributes.get("format"), _FORMAT_WITHOUT_POINTS)
    return migrate_store_attributes(attributes)


def read_array(path: Path) -> np.ndarray:
    import zarr

    try:
        array = zarr.open_array(path, mode="r", zarr_format=3)
        chunk = path / array.metadata.encode_chunk_key((0,) * array.ndim)
        if not chunk.is_file():
            raise FileNotFoundError(f"the chunk file {chunk.name} is missing")
        declared_bytes = max(array.nbytes, math.prod(array.chunks) * array.dtype.itemsize)
        if declared_bytes > _MAX_COMPRESSION_RATIO * (chunk.stat().st_size + 64):
            raise ValueError(f"declared shape {list(array.shape)} is too large for the chunk file")
        return np.asarray(array[...])
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: corrupted ({error}); rerun `vote2cap prepare`") from None


def read_objects(path: Path) -> Objects:
    stored = read_attributes(path)
    if "boxes" not in stored:
        raise InputError(
            f"{path}: expected a scene store, got a multiview feature store (no boxes)"
        )
    return Objects(
        boxes=np.array(stored["boxes"], np.float32).reshape(-1, 6),
        ids=np.array(stored["object_ids"], np.int64),
        classes=np.array(stored["classes"], np.int64),
        class_names=tuple(stored["class_names"]),
        labels=tuple(stored["labels"]),
        nyu40=np.array(stored["nyu40"], np.int64),
        aliases=dict(stored["aliases"]),
        unboxed=tuple(stored["unboxed"] or ()),
        colours=to_colour_array(stored["colours"]) if "colours" in stored else None,
    )


def read_scene(path: str | Path) -> Scene:
    """Read the scene store `path`, with its multiview features if a matching store exists."""
    path = convert_to_path(path, "a prepared scene").resolve()
    scene = read_points(path)
    candidates = (directory / "multiview" / path.name for directory in path.parents[:2])
    stores = [store for store in candidates if store.exists()]
    for store in stores:
        if read_attributes(store)["points_digest"] == _digest_points(scene):
            return replace(scene, multiview=read_array(store / "multiview"))
    if stores:
        log.warning("%s is ignored: its points_digest does not match; recompute it.", stores[0])
    return scene


def read_points(path: Path) -> Scene:
    """Read the scene store `path` without its multiview features."""
    stored, objects = read_attributes(path), read_objects(path)
    proposals = None
    if entry := stored.get("proposals"):
        proposals = Proposals.from_labels(*map(entry.get, ("boxes", "labels", "scores", "colours")))
    if stored["format"] == _FORMAT_WITHOUT_POINTS:
        scene = build_scene_without_points(stored["name"], objects, np.array(stored["alignment"]))
        return replace(scene, proposals=proposals)
    splats = None
    if stored.get("splats"):
        splats = SplatShapes(*(read_array(path / name) for name in SplatShapes._fields))
    scene = Scene(
        proposals=proposals,
        name=stored["name"],
        coloured=stored["coloured"],
        alignment_known=stored["alignment_known"],
        alignment=np.array(stored["alignment"]),
        objects=objects,
        splats=splats,
        **{name: read_array(path / name) for name in _POINT_ARRAYS},
    )
    if _digest_points(scene) != stored["points_digest"]:
        raise InputError(f"{path}: corrupted (points_digest mismatch); rerun `vote2cap prepare`")
    return scene
