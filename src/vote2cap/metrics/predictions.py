"""Prediction files: the Scan2Cap benchmark's JSON format, and the output of `describe --json`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vote2cap.data.annotations import strip_special_tokens
from vote2cap.data.classes import normalize_class_name
from vote2cap.data.proposals import MISSING_PROBABILITY, Proposals
from vote2cap.data.scan import transform_points
from vote2cap.data.scannet_paths import parse_scene_name
from vote2cap.errors import InputError
from vote2cap.files import JsonObject, read_json, write_json
from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.ops.boxes import compute_box_corners
from vote2cap.utils.progress import format_truncated_list

log = logging.getLogger(__name__)

_MIN_VOLUME_RATIO = 0.8  # a box that fills less of its axis-aligned bounding box counts as rotated
_MAX_MAGNITUDE = 1e12
# Maps a scan path in the output of `describe` to the scene name and that file's alignment matrix.
SceneResolver = Callable[[Path], tuple[str, np.ndarray | None]]


def write_predictions(
    predictions: Mapping[str, Proposals], path: Path, classes: Sequence[str]
) -> None:
    """Write `predictions` to `path` in the Scan2Cap benchmark's JSON format.

    If the model's classes differ from the data set's `classes`, `sem_prob` is keyed by class name.
    """
    content = {
        scene: [_build_entry(proposals, i, tuple(classes)) for i in range(len(proposals.boxes))]
        for scene, proposals in predictions.items()
    }
    write_json(path, content, indent=None)


def _build_entry(proposals: Proposals, index: int, classes: tuple[str, ...]) -> dict[str, Any]:
    *per_class, no_object = (float(f"{p:.7g}") for p in proposals.probabilities[index].tolist())
    names = proposals.class_names
    return {
        "caption": " ".join(["sos", *proposals.captions[index].split(), "eos"]),
        "box": compute_box_corners(proposals.boxes[index]).round(6).tolist(),
        "sem_prob": per_class if names == classes else dict(zip(names, per_class)),
        "obj_prob": [no_object, round(1 - no_object, 9)],
    }


def read_predictions(path: Path, classes: Sequence[str]) -> dict[str, Proposals]:
    """Return proposals by scene from the benchmark JSON at `path`; `classes` orders `sem_prob`."""
    return {
        scene: parse_proposals(entries, classes, f"{path}: {scene}")
        for scene, entries in read_entries(path).items()
    }


def read_entries(path: Path, resolve_scene: SceneResolver | None = None) -> dict[str, list[Any]]:
    """Return each scene's unvalidated prediction entries, in the benchmark's format.

    With `resolve_scene`, the output of `describe --json` is also accepted, and converted.
    """
    document = read_json(path, JsonObject)
    is_mapping = isinstance(document, JsonObject)
    if not is_mapping or not all(isinstance(value, list) for value in document.values()):
        raise InputError(f"{path}: expected a JSON object of scene names and prediction lists")
    key_counts = Counter(key.strip() for key, _ in document.pairs)
    if duplicates := [key for key, count in key_counts.items() if count > 1]:
        raise InputError(f"{path}: duplicate scene names: {format_truncated_list(duplicates)}")
    first = next((entry for entries in document.values() for entry in entries), {"center": ()})
    if resolve_scene is None or not isinstance(first, dict) or "center" not in first:
        return {parse_scene_name(scene, str(path)): entries for scene, entries in document.items()}
    scenes: dict[str, list[Any]] = {}
    for scan, objects in document.items():
        scene, alignment = resolve_scene(Path(scan))
        if scene in scenes:
            raise InputError(f"{path}: duplicate scene {scene}; its second key is {scan}")
        if alignment is None and objects:
            raise InputError(
                f"{path}: {scan} may not be aligned, and the ground truth has no alignment matrix; "
                f"run `describe` on the aligned points, or put ScanNet's {scene}.txt in the "
                "directory of the ground-truth boxes"
            )
        scenes[scene] = _convert_describe_output(objects, np.asarray(alignment), f"{path}: {scan}")
    return scenes


def _convert_describe_output(objects: list[Any], alignment: np.ndarray, source: str) -> list[Any]:
    """Convert one scan's `objects` from `describe --json` to entries in the aligned frame."""
    entries = []
    for index, item in enumerate(objects):
        location = f"{source}, object {index}"
        center, size = (_parse_array(item, key, (3,), location) for key in ("center", "size"))
        if "corners" in item:
            corners = _parse_array(item, "corners", (8, 3), location)
        else:
            heading = float(_parse_array({"heading": 0} | item, "heading", (), location))
            offsets = compute_box_corners(np.r_[center, size]) - center
            corners = offsets @ build_z_rotation(heading).T + center
        score, label = _parse_array(item, "score", (), location), str(item.get("label", ""))
        entry = {"box": transform_points(corners, alignment), "caption": item.get("caption", "")}
        entries.append(entry | {"sem_prob": {label: 1}, "obj_prob": [1 - score, score]})
    return entries


def parse_proposals(entries: list[Any], classes: Sequence[str], source: str) -> Proposals:
    """Validate one scene's `entries` and convert them to proposals. `source` prefixes messages.

    The class names are `classes`, followed by any other names in the entries' `sem_prob`.
    """
    boxes, no_object, captions = np.zeros((len(entries), 6)), np.zeros(len(entries)), []
    probabilities, rotated_count = list[dict[str, float]](), 0
    for index, entry in enumerate(entries):
        location = f"{source}, prediction {index}"
        corners = _parse_array(entry, "box", (8, 3), location)
        boxes[index] = compute_bounding_box(corners)
        volume = abs(2 * (corners - boxes[index, :3])).mean(0).prod()
        if volume < _MIN_VOLUME_RATIO * boxes[index, 3:].prod():
            rotated_count += 1
        probabilities.append(_parse_class_probabilities(entry, classes, location))
        no_object[index] = 1 - _parse_array(entry, "obj_prob", (2,), location)[1]
        if max(abs(p - 0.5) for p in (no_object[index], *probabilities[index].values())) > 0.501:
            raise InputError(f"{location}: sem_prob and obj_prob must be probabilities in [0, 1]")
        caption = entry.get("caption")
        if not isinstance(caption, str):
            raise InputError(f"{location}: caption must be a string, got {type(caption).__name__}")
        captions.append(strip_special_tokens(caption))
    if rotated_count:
        log.warning("%s: %d boxes are rotated relative to the ground-truth axes; their larger "
                    "axis-aligned bounding boxes are scored.", source, rotated_count)  # fmt: skip
    names = tuple(dict.fromkeys([*classes, *(name for row in probabilities for name in row)]))
    table = [[row.get(name, MISSING_PROBABILITY) for name in names] for row in probabilities]
    return Proposals(boxes, np.c_[np.reshape(table, (-1, len(names))), no_object], captions, names)


def _parse_class_probabilities(
    entry: Any, classes: Sequence[str], location: str
) -> dict[str, float]:
    """Return `sem_prob` by class name. It is a list in the order of `classes`, or a mapping."""
    if isinstance(by_name := entry.get("sem_prob"), dict):
        classes = list(map(normalize_class_name, by_name))
        entry = {"sem_prob": list(by_name.values())}
    return dict(zip(classes, _parse_array(entry, "sem_prob", (len(classes),), location).tolist()))


def _parse_array(entry: Any, key: str, shape: tuple[int, ...], location: str) -> np.ndarray:
    """Return `entry[key]` as a finite float array of shape `shape`, or raise InputError."""
    try:
        values = np.array(entry[key], float)
        if values.shape == shape and (abs(values) < _MAX_MAGNITUDE).all():
            return values
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    dimensions = " x ".join(map(str, shape))
    expected = f"{dimensions} finite numbers under {_MAX_MAGNITUDE:g}" if shape else "a number"
    raise InputError(f"{location}: {key} must be {expected}")
