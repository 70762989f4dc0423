"""Writers for furnished rooms, in the file formats of ScanNet and ScanRefer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.data.scene import create_scene_rng
from vote2cap.datasets.config import RoomsConfig
from vote2cap.synthetic.furnished.captions import CaptionGenerator
from vote2cap.synthetic.furnished.catalogue import Catalogue
from vote2cap.synthetic.furnished.item_types import NYU40_IDS
from vote2cap.synthetic.furnished.layouts import generate_interior
from vote2cap.synthetic.furnished.scanner import ScannedRoom, scan_interior
from vote2cap.synthetic.simple.raw_files import (
    Row,
    build_scanrefer_row,
    write_annotation,
    write_labels,
    write_split,
)
from vote2cap.utils.progress import track_progress


def write_data_set(config: RoomsConfig, libraries: Sequence[Path], root: Path) -> None:
    """Generate the rooms of both splits, and write their scans and captions under `root`."""
    catalogue = Catalogue(libraries)
    for split, names in config.get_split_scenes().items():
        rows: list[Row] = []
        for scene_index, name in enumerate(track_progress(names, f"Generating {split} rooms")):
            rng = create_scene_rng("furnished room", config.seed, name)
            scanned = scan_interior(generate_interior(catalogue, rng), rng)
            _write_scan(scanned, root / "scans" / name)
            if split == "val" or scene_index < (config.captioned or config.train):
                generator = CaptionGenerator(scanned, rng)
                rows += [
                    build_scanrefer_row(name, index, item.label, caption_id, text)
                    for index, item in enumerate(scanned.items)
                    for caption_id, text in enumerate(generator.generate_captions(index))
                ]
        write_split(root, split, names, rows)
    write_labels(root, NYU40_IDS)


def _write_scan(scanned: ScannedRoom, directory: Path) -> None:
    """Write `scanned` to `directory`, with the room shell as one object labelled "wall"."""
    directory.mkdir(parents=True)
    write_points(ScanFiles.from_directory(directory).mesh, scanned.xyz, scanned.rgb, scanned.normal)
    labels = [*(item.label for item in scanned.items), "wall"]
    groups = [(label, [index]) for index, label in enumerate(labels)]
    write_annotation(directory, np.eye(4), scanned.instance % len(labels), groups)


def write_points(
    path: Path, xyz: np.ndarray, rgb: np.ndarray | None, normal: np.ndarray | None = None
) -> None:
    """Write `xyz` to the PLY file `path`, with `rgb` and `normal` unless they are None."""
    arrays = {"x y z": xyz, "red green blue": rgb, "nx ny nz": normal}
    columns = {
        name: column
        for names, values in arrays.items()
        if values is not None
        for name, column in zip(names.split(), values.T)
    }
    vertices = np.rec.fromarrays(columns.values(), [(n, c.dtype) for n, c in columns.items()])
    PlyData([PlyElement.describe(vertices, "vertex")]).write(path)
