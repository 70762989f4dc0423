"""The schema of dataset.json and its validation. docs/own-data.md describes the format."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from vote2cap.data.annotations import tokenise_unicode
from vote2cap.data.classes import normalize_class_name
from vote2cap.data.scannet_paths import parse_scene_name
from vote2cap.errors import InputError
from vote2cap.files import read_json
from vote2cap.scans.paths import METRES_PER_UNIT
from vote2cap.utils.config import Settings, parse_config
from vote2cap.utils.progress import format_truncated_list

Triple = tuple[float, float, float]
MAX_PROPOSALS = 2000  # per scene, because they are compared pairwise
_KEY_ALIASES = {"centre": "center", "color": "colour"}
_SPLIT_ALIASES = {"training": "train", "validation": "val", "valid": "val"}


@dataclass(frozen=True)
class ObjectAnnotation(Settings):
    """A ground-truth object or a proposal, in the frame and units of the scan file."""

    label: str
    center: Triple
    size: Triple
    heading: float = 0.0
    captions: tuple[str | tuple[str, ...], ...] = ()
    colour: Triple | None = None
    score: float | None = None

    def __post_init__(self) -> None:
        if not self.label:
            raise ValueError("label is empty")
        if max(map(abs, (*self.center, *self.size))) > 1e12:
            raise ValueError(f"center and size must be under 1e12; got {self.center}, {self.size}")
        if min(self.size) < 0:
            raise ValueError(f"size must not be negative; got {self.size}")
        if abs(self.heading) > 2 * math.pi + 1e-3:
            raise ValueError(f"heading must be in radians, not degrees; got {self.heading:g}")
        if self.colour and not 0 <= min(self.colour) <= max(self.colour) <= 255:
            raise ValueError(f"colour must be RGB values from 0 to 255; got {self.colour}")
        if self.score is not None and not 0 <= self.score <= 1:
            raise ValueError(f"score must be a probability from 0 to 1; got {self.score:g}")
        if not all(self.tokens):
            raise ValueError(f"captions[{self.tokens.index([])}] is empty")

    @property
    def tokens(self) -> list[list[str]]:
        """The tokens of each caption. A caption that is a list is already tokenised."""
        return [
            tokenise_unicode(caption) if isinstance(caption, str) else " ".join(caption).split()
            for caption in self.captions
        ]


@dataclass(frozen=True)
class SceneAnnotation(Settings):
    name: str
    split: Literal["train", "val"]
    objects: tuple[ObjectAnnotation, ...]
    file: str | None = None
    proposals: tuple[ObjectAnnotation, ...] | None = None
    units: str | None = None
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None

    def __post_init__(self) -> None:
        if self.units and self.units not in METRES_PER_UNIT:
            names = ", ".join(METRES_PER_UNIT)
            raise ValueError(f"units must be one of {names}; got {self.units!r}")


@dataclass(frozen=True)
class Manifest(Settings):
    """The contents of a dataset.json."""

    name: str
    scenes: tuple[SceneAnnotation, ...]
    classes: tuple[str, ...] = ()


def read_manifest(path: Path) -> Manifest:
    """Read and validate the dataset.json `path`; normalize labels and fill in default `classes`."""
    fields = _normalize_fields(read_json(path), str(path))
    entries = _get_list(fields, "scenes", str(path))
    scenes = [_parse_scene(entry, path, number) for number, entry in enumerate(entries, 1)]
    name = fields.get("name") or path.resolve().parent.name
    manifest = parse_config(Manifest, fields | {"name": name, "scenes": scenes}, path)
    counts = Counter((scene.name, scene.split) for scene in scenes)
    if duplicates := [name for (name, _), count in counts.items() if count > 1]:
        raise InputError(f"{path}: duplicate scene names: {format_truncated_list(duplicates)}")

    labels = sorted({obj.label for scene in scenes for obj in scene.objects})
    classes = tuple(dict.fromkeys(map(normalize_class_name, manifest.classes or labels)))
    if not classes:
        raise InputError(f"{path}: has no objects in any scene, and `classes` is empty")
    for scene in scenes:
        for index, obj in enumerate(scene.objects):
            if obj.label not in classes:
                raise InputError(
                    f"{path}: scene {scene.name}, object {index}: label {obj.label!r} is not in "
                    f"classes ({format_truncated_list(classes, 12)})"
                )
    return replace(manifest, classes=classes)


def _parse_scene(entry: object, path: Path, number: int) -> SceneAnnotation:
    location = f"{path}: scene number {number}"
    fields = _normalize_fields(entry, location)
    if "name" in fields:
        fields["name"] = parse_scene_name(fields["name"], location)
        location = f"{path}: scene {fields['name']}"
    for key in fields.keys() & {"split", "units", "up"}:
        if isinstance(fields[key], str):
            value = fields[key].strip().lower()
            fields[key] = _SPLIT_ALIASES.get(value, value)
    if isinstance(fields.get("file"), str):
        fields["file"] = fields["file"].replace("\\", "/")
    for key in fields.keys() & {"objects", "proposals"}:
        entries = _get_list(fields, key, location)
        max_count = MAX_PROPOSALS if key == "proposals" else None
        fields[key] = parse_object_annotations(entries, f"{location}, {key[:-1]}", max_count)
    return parse_config(SceneAnnotation, fields, location)


def parse_object_annotations(
    entries: Sequence[object], location: str, max_count: int | None
) -> list[ObjectAnnotation]:
    """Parse and validate at most `max_count` JSON `entries` as object annotations.

    `location` is the prefix of error messages, and must end in a singular noun.
    """
    if max_count and len(entries) > max_count:
        raise InputError(f"{location}s: got {len(entries):,}, but the limit is {max_count:,}")
    objects = [_parse_object(entry, f"{location} {index}") for index, entry in enumerate(entries)]
    channels = [value for obj in objects for value in obj.colour or ()]
    if max(channels, default=0) <= 1 and any(value % 1 for value in channels):
        raise InputError(f"{location}s: colour must range from 0 to 255, but all values are <= 1")
    return objects


def _parse_object(entry: object, location: str) -> ObjectAnnotation:
    """Parse the JSON object `entry`, which may be output of `describe --json`.

    The key `captions` overrides `caption`.
    """
    fields = _normalize_fields(entry, location)
    for derived_key in ("corners", "match"):
        fields.pop(derived_key, None)
    single_caption = fields.pop("caption", "")
    captions = fields.get("captions") or single_caption or []
    fields["captions"] = [captions] if isinstance(captions, str) else captions
    if isinstance(fields.get("label"), str):
        fields["label"] = normalize_class_name(fields["label"])
        location += f" ({fields['label']})"
    return parse_config(ObjectAnnotation, fields, location)


def _normalize_fields(entry: object, location: str) -> dict[str, Any]:
    """Return `entry` with lowercase keys, _KEY_ALIASES resolved, and null values removed."""
    if not isinstance(entry, dict):
        raise InputError(f"{location}: must be a JSON object; got {type(entry).__name__}")
    fields = {key.strip().lower(): value for key, value in entry.items() if value is not None}
    return {_KEY_ALIASES.get(key, key): value for key, value in fields.items()}


def _get_list(fields: dict[str, Any], key: str, location: str) -> list[object]:
    if not isinstance(fields.get(key), list):
        raise InputError(f"{location}: the key {key} is required and must be a list")
    return fields[key]
