"""Writers for generated rooms, in the file formats of ScanNet, ScanRefer and Nr3D."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from vote2cap.data.annotations import tokenise
from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.data.scene import create_scene_rng
from vote2cap.datasets.config import RoomsConfig
from vote2cap.files import write_json
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.synthetic.simple.captions import generate_descriptions, generate_instructions
from vote2cap.synthetic.simple.floor_plan import Room, generate_room
from vote2cap.synthetic.simple.furniture import FURNITURE_TYPES, Rng
from vote2cap.synthetic.simple.scanning import Surface, scan_room
from vote2cap.utils.progress import track_progress

Row = dict[str, Any]


def write_data_set(config: RoomsConfig, root: Path) -> None:
    """Generate the rooms of both splits, and write their scans and captions under `root`."""
    nr3d_rows: list[Row] = []
    for split, scenes in config.get_split_scenes().items():
        scanrefer_rows: list[Row] = []
        for scene in track_progress(scenes, f"Generating {split} rooms"):
            rng = create_scene_rng("room", config.seed, scene)
            room = generate_room(rng)
            write_scan(room, root / "scans" / scene, rng)
            scanrefer_rows += _generate_scanrefer_rows(room, scene, rng)
            nr3d_rows += _generate_nr3d_rows(room, scene, rng)
        write_split(root, split, scenes, scanrefer_rows)
    nr3d_rows = [{"assignmentid": index, **row} for index, row in enumerate(nr3d_rows)]
    _write_csv(root / "nr3d.csv", nr3d_rows, ",")
    nyu40_ids = {label: item_type.nyu40 for label, item_type in FURNITURE_TYPES.items()}
    write_labels(root, {"wall": 1, "floor": 2, **nyu40_ids})


def write_split(root: Path, split: str, scenes: list[str], scanrefer_rows: list[Row]) -> None:
    """Write the scene list and the ScanRefer annotations of `split`."""
    (root / f"scannetv2_{split}.txt").write_text("\n".join(scenes) + "\n")
    write_json(root / f"ScanRefer_filtered_{split}.json", scanrefer_rows, indent=None)


def write_labels(root: Path, nyu40_ids: dict[str, int]) -> None:
    """Write `nyu40_ids`, the map from raw labels to NYU40 ids, as ScanNet's TSV under `root`."""
    rows = [{"raw_category": label, "nyu40id": nyu40_id} for label, nyu40_id in nyu40_ids.items()]
    _write_csv(root / "scannetv2-labels.combined.tsv", rows, "\t")


def write_scan(room: Room, directory: Path, rng: Rng, detail: float = 1) -> None:
    """Scan `room`, and write its mesh and annotations to the new `directory`.

    The mesh is stored under a random rotation and translation, which its axisAlignment inverts.
    """
    surface, groups = scan_room(room, rng, detail)
    alignment = np.eye(4)
    alignment[:3, :3] = build_z_rotation(rng.uniform(0, 2 * np.pi))
    alignment[:3, 3] = rng.uniform(-1, 1, 3) * (4, 4, 0.1)
    directory.mkdir(parents=True)
    unaligned = (surface.xyz - alignment[:3, 3]) @ alignment[:3, :3]
    _write_ply(ScanFiles.from_directory(directory).mesh, surface._replace(xyz=unaligned))
    write_annotation(directory, alignment, surface.segment, groups)


def write_annotation(
    directory: Path,
    alignment: np.ndarray,
    segment_ids: np.ndarray,
    groups: list[tuple[str, list[int]]],
) -> None:
    """Write a scan's alignment, segmentation and aggregation files.

    `segment_ids` has one entry per vertex. `groups` has each object's label and segment ids.
    """
    files = ScanFiles.from_directory(directory)
    files.info.write_text(f"axisAlignment = {' '.join(f'{v:.6f}' for v in alignment.flat)}\n")
    write_json(files.segments, {"segIndices": segment_ids.tolist()}, indent=None)
    entries = [
        {"id": object_id, "objectId": object_id, "segments": segments, "label": label}
        for object_id, (label, segments) in enumerate(groups)
    ]
    write_json(files.groups, {"sceneId": directory.name, "segGroups": entries}, indent=None)


def _write_ply(path: Path, surface: Surface) -> None:
    # Serialised directly, because plyfile writes faces one at a time.
    vertices = np.empty(len(surface.xyz), [("xyz", "<f4", 3), ("rgb", "u1", 3), ("alpha", "u1")])
    vertices["xyz"], vertices["rgb"], vertices["alpha"] = surface.xyz, surface.rgb, 255
    faces = np.empty(len(surface.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, surface.triangles
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue", "alpha")),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes() + faces.tobytes())


def _generate_scanrefer_rows(room: Room, scene: str, rng: Rng) -> Iterable[Row]:
    for object_id, item in enumerate(room.furniture):
        for caption_id, text in enumerate(generate_descriptions(room, item, rng)):
            yield build_scanrefer_row(scene, object_id, item.label, caption_id, text)


def build_scanrefer_row(scene: str, object_id: int, label: str, caption_id: int, text: str) -> Row:
    return {
        "scene_id": scene,
        "object_id": str(object_id),
        "object_name": label.replace(" ", "_"),
        "ann_id": str(caption_id),
        "description": text,
        "token": tokenise(text),
    }


def _generate_nr3d_rows(room: Room, scene: str, rng: Rng) -> Iterable[Row]:
    for object_id, item in enumerate(room.furniture):
        for text in generate_instructions(room, item, rng):
            yield {
                "utterance": text,
                "scan_id": scene,
                "instance_type": item.label,
                "target_id": object_id,
                "tokens": repr(tokenise(text)),
                "dataset": "nr3d",
            }


def _write_csv(path: Path, rows: list[Row], delimiter: str) -> None:
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0], delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
