"""Reader for ScanNet's download layout: one directory per scene, with mesh and annotation."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vote2cap.data.classes import NYU40
from vote2cap.data.ply import check_ply
from vote2cap.data.scan import Scan
from vote2cap.data.scannet_paths import ScanFiles, find_scans
from vote2cap.data.scene import Objects
from vote2cap.datasets.base import Scans
from vote2cap.datasets.scannet.raw import (
    LabelMap,
    read_alignment,
    read_object_metadata,
    read_scan,
    read_segment_groups,
)
from vote2cap.digests import Files, digest_json
from vote2cap.errors import InputError
from vote2cap.files import MAX_TEXT_BYTES, check_file


@dataclass
class MeshScans(Scans):
    directory: Path  # a scene directory, or the parent of several
    labels_path: Path | None
    require_annotation: bool = False  # for training data, in which every scene is annotated

    def names(self) -> list[str]:
        return [scan.name for scan in find_scans(self.directory)]

    def files(self, scene: str) -> Files:
        return Files(self._get_scan_files(scene), "meshes")

    def get_point_file(self, scene: str) -> Path:
        return self._get_scan_files(scene).mesh

    def read(self, scene: str) -> Scan:
        directory, files = self._get_scene_directory(scene), self._get_scan_files(scene)
        if self.require_annotation:
            check_file(files.groups, MAX_TEXT_BYTES)
        label_map = self._label_map if files.groups.exists() else LabelMap(directory, {})
        return read_scan(directory, label_map)

    def outline(self, scene: str) -> Objects:
        check_ply(self._get_scan_files(scene).mesh)
        return read_object_metadata(self._get_scene_directory(scene), self._label_map)

    def alignment(self, scene: str) -> np.ndarray:
        alignment = read_alignment(self._get_scan_files(scene).info)
        return np.eye(4) if alignment is None else alignment

    def recipe(self, scene: str) -> object:
        return self._label_map_digest

    def _get_scene_directory(self, scene: str) -> Path:
        resolved = self._resolved_directory
        return resolved if resolved.name == scene else self.directory / scene

    def _get_scan_files(self, scene: str) -> ScanFiles:
        return ScanFiles.from_directory(self._get_scene_directory(scene))

    @cached_property
    def _resolved_directory(self) -> Path:
        return self.directory.resolve()

    @cached_property
    def _label_map(self) -> LabelMap:
        if self.labels_path is None:
            raise InputError(
                f"{self.directory}: ScanNet meshes require --labels scannetv2-labels.combined.tsv"
            )
        return LabelMap.from_file(self.labels_path)

    @cached_property
    def _label_map_digest(self) -> str:
        return digest_json(self._label_map.nyu40_by_label)


@dataclass(frozen=True)
class SidecarFiles:
    """The optional files with a scene's alignment and raw labels, which preprocessing omits.

    They are searched for next to the arrays, and in `scans/SCENE/` next to the arrays' directory.
    """

    search_directories: tuple[Path, ...]
    scene: str

    @classmethod
    def from_directory(cls, directory: Path, scene: str, *preferred: Path) -> "SidecarFiles":
        defaults = directory, directory / scene, directory.parent / "scans" / scene
        return cls((*preferred, *defaults), scene)

    def list_paths(self) -> list[Path]:
        """Return every candidate path, whether or not it exists."""
        return [*self._list_candidates(".txt"), *self._list_candidates(".aggregation.json")]

    def read_alignment(self) -> np.ndarray | None:
        path = self._find_file(".txt")
        return read_alignment(path) if path else None

    def read_labels(self, object_ids: np.ndarray, nyu40: np.ndarray) -> list[str]:
        """Return the raw label of each of `object_ids`, defaulting to its `nyu40` class name."""
        path = self._find_file(".aggregation.json")
        groups = read_segment_groups(path) if path else []
        labels = {group.object_id: group.label for group in groups}
        return [
            labels.get(object_id, NYU40[nyu40_id])
            for object_id, nyu40_id in zip(object_ids.tolist(), nyu40.tolist())
        ]

    def _list_candidates(self, suffix: str) -> list[Path]:
        return [directory / f"{self.scene}{suffix}" for directory in self.search_directories]

    def _find_file(self, suffix: str) -> Path | None:
        return next(filter(Path.exists, self._list_candidates(suffix)), None)
