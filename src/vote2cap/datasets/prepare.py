"""Preparation of a directory of scans outside the pipeline, for `vote2cap prepare`."""

from collections.abc import Callable
from pathlib import Path

from vote2cap.data.config import MAX_POINTS
from vote2cap.data.scene import Objects, Scene
from vote2cap.data.store_outputs import check_store_outputs, write_stores
from vote2cap.datasets.base import Scans, find_label_changes, format_label_changes
from vote2cap.datasets.config import DataConfig
from vote2cap.datasets.dataset_json.dataset import MANIFEST_NAME, DatasetJson
from vote2cap.datasets.scannet.layouts import open_scans
from vote2cap.datasets.scenes import convert_scan_to_scene
from vote2cap.utils.progress import console


def prepare_scans(
    scans_path: Path,
    labels_path: Path | None,
    output_directory: Path,
    max_points: int = MAX_POINTS,
    seed: int = 0,
    add_features: Callable[[Scene], None] | None = None,
    boxes_directory: Path | None = None,
) -> int:
    """Write `output_directory/SCENE.zarr` for each scene, and return the number of scenes.

    An invalid scene does not stop the others; the errors are raised together at the end.
    """
    manifest_path = scans_path / MANIFEST_NAME if scans_path.is_dir() else scans_path
    source: Scans = open_scans(scans_path, labels_path, boxes_directory)
    if manifest_path.is_file():
        source = DatasetJson(DataConfig(), manifest_path.parent, manifest_path.name)
    prepared_objects: list[Objects] = []

    def build_scene(name: str) -> Scene:
        scene = convert_scan_to_scene(source.read(name), name, max_points, seed)
        if add_features:
            add_features(scene)
        prepared_objects.append(scene.objects)
        return scene

    names = source.names()
    if add_features:
        check_store_outputs(output_directory / "multiview", names, multiview=True)
    write_stores(output_directory, names, build_scene)
    if changes := find_label_changes(prepared_objects):
        console.print(format_label_changes(changes))
    return len(prepared_objects)
