"""Reading, validating and aligning every type of input that `Model` accepts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from vote2cap.data.mesh import Mesh, scene_to_point_cloud
from vote2cap.data.scene import Objects, Scene, build_scene_without_points
from vote2cap.data.store import read_scene
from vote2cap.datasets.dataset_json.boxes import AnnotationFrame
from vote2cap.datasets.dataset_json.schema import (
    MAX_PROPOSALS,
    SceneAnnotation,
    parse_object_annotations,
)
from vote2cap.errors import InputError
from vote2cap.files import convert_to_path, read_json
from vote2cap.model.config import ModelConfig
from vote2cap.scans.alignment import IDENTITY_TRANSFORM, CanonicalTransform
from vote2cap.scans.paths import parse_units
from vote2cap.scans.tiling import TILE_OVERLAP, Tile, check_required_features, load_aligned_scan
from vote2cap.utils.config import parse_config

SingleScan = str | os.PathLike | np.ndarray | torch.Tensor | Scene
AnyScan = SingleScan | Sequence[Mapping[str, Any]]  # or a list of objects


class LoadedScan(NamedTuple):
    """A scan in the canonical frame, with the transform to and from the file's frame."""

    transform: CanonicalTransform
    xyz: np.ndarray
    viewer_mesh: Mesh
    tiles: Iterable[Tile]


def open_scan(
    scan: AnyScan, config: ModelConfig, room_side: float, units: str | float | None, up: str | None
) -> LoadedScan:
    """Read and align `scan`. Every InputError about the scan is raised here, before inference."""
    if isinstance(scan, list | tuple) and all(isinstance(entry, dict) for entry in scan):
        return _load_object_list(scan, "the list", config, units, up)
    if isinstance(scan, torch.Tensor):
        scan = scan.numpy(force=True)
    if not isinstance(scan, np.ndarray | Scene):
        scan = convert_to_path(scan, "a scan that is not an array, a Scene or a list of objects")
        if scan.suffix.lower() == ".json":
            return _load_object_list(_read_object_list(scan), str(scan), config, units, up)
        scan = read_scene(scan) if (scan / "zarr.json").exists() else scan
    if isinstance(scan, Scene):
        if scan.proposals is None or not config.has_object_captioner:
            _check_detector(config, scan.name, scan.coloured, scan.multiview is not None)
        return _wrap_as_single_tile(scan, IDENTITY_TRANSFORM)
    aligned = load_aligned_scan(scan, units, up)  # type: ignore[arg-type]
    _check_detector(config, aligned.name, aligned.rgb is not None)
    tiles = aligned.split_into_tiles(max(room_side, 2 * TILE_OVERLAP), config.input)
    return LoadedScan(aligned.transform, aligned.xyz, aligned.display_mesh, tiles)


def _check_detector(
    config: ModelConfig, name: str, has_colours: bool, has_multiview: bool = False
) -> None:
    """Raise InputError if `config` has no detector or requires a feature that scan `name` lacks."""
    if not config.detector:
        raise InputError(
            f"{name}: this model has no detector, so it cannot process points. Pass detections "
            "instead: a .json list of objects, each with label, center and size"
        )
    check_required_features(config.input, name, has_colours, has_multiview)


def _read_object_list(path: Path) -> list[Any]:
    """Return the objects in the JSON file `path`: a list, or one scan of `describe --json`."""
    content = read_json(path)
    if isinstance(content, dict) and len(content) == 1:
        (content,) = content.values()
    if not isinstance(content, list):
        raise InputError(f"{path}: expected a JSON array of objects with label, center and size")
    return content


def _load_object_list(
    entries: Sequence[Any],
    name: str,
    config: ModelConfig,
    units: str | float | None,
    up: str | None,
) -> LoadedScan:
    """Build a scan without points, whose proposals are the objects in `entries`."""
    if not config.has_object_captioner:
        raise InputError(f"{name}: a list of objects requires a model with the object captioner")
    objects = parse_object_annotations(entries, f"{name}: object", MAX_PROPOSALS)
    # Only validates `up`.
    parse_config(SceneAnnotation, {"name": "", "split": "val", "objects": [], "up": up}, name)
    frame = AnnotationFrame.from_objects(objects, up or "z", units)
    scale = parse_units(units or "m")  # metres per unit
    rotation = frame.alignment[:3, :3] / scale
    transform = CanonicalTransform(-frame.alignment[:3, 3] @ rotation / scale, rotation, scale)
    scene = build_scene_without_points(name, Objects.of([], [], []), frame.alignment)
    return _wrap_as_single_tile(replace(scene, proposals=frame.to_proposals(objects)), transform)


def _wrap_as_single_tile(scene: Scene, transform: CanonicalTransform) -> LoadedScan:
    unbounded_tile = Tile(scene, np.full(2, -np.inf), np.full(2, np.inf))
    return LoadedScan(transform, scene.xyz, scene_to_point_cloud(scene), [unbounded_tile])
