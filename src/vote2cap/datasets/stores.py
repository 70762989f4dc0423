"""Prepared scene stores as the ground truth for scoring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vote2cap.data.scan import Scan
from vote2cap.data.scene import Objects
from vote2cap.data.store import read_attributes, read_objects
from vote2cap.datasets.base import Scans
from vote2cap.digests import Files, list_files_recursively
from vote2cap.errors import InputError


@dataclass
class StoredScans(Scans):
    """A directory of SCENE.zarr stores. It provides objects and alignments, but no raw scans."""

    directory: Path

    def names(self) -> list[str]:
        return sorted(store.stem for store in self.directory.glob("*.zarr"))

    def files(self, scene: str) -> Files:
        return Files(list_files_recursively(self.directory / f"{scene}.zarr"))

    def read(self, scene: str) -> Scan:
        raise InputError(f"{self.directory}: contains prepared scene stores, not raw scans")

    def objects(self, scene: str) -> Objects:
        return read_objects(self.directory / f"{scene}.zarr")

    def alignment(self, scene: str) -> np.ndarray | None:
        attributes = read_attributes(self.directory / f"{scene}.zarr")
        is_known = attributes.get("alignment_known", True)
        return np.array(attributes["alignment"]) if is_known else None
