"""The 3D viewer's data (scan surfaces and views of captioned boxes) and its standalone page."""

import re
import zlib
from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vote2cap.data.mesh import Mesh
from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.inference.results import Description
from vote2cap.ops.boxes import compute_box_corners
from vote2cap.report.pages import render_page
from vote2cap.report.surfaces import encode_surface
from vote2cap.utils.overwrite import MARKER, is_marked, write_with_checksum

_MAX_POINTS_PER_SCAN, _MAX_POINTS_PER_PAGE = 300_000, 3_000_000
_HUE_STEP = 0.382  # the golden angle, which keeps consecutive hues far apart
_LEGACY_BODY = b'\n<body><div class="whole-window"><style>#viewer {'  # as 0.6.0 wrote it


class ViewerBox(NamedTuple):
    """An axis-aligned box. `score` is None for ground truth. The viewer reads the field names."""

    extent: ArrayLike  # [6], centre and size
    label: str
    caption: str
    score: float | None = None
    references: Sequence[str] = ()
    paired: int | None = None  # index in the view of the matching ground-truth or predicted box


@dataclass
class Gallery:
    """The views of one page. Views of the same scan share its encoded surface."""

    max_points: int  # per scan
    surfaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    views: list[dict[str, Any]] = field(default_factory=list)

    def add_view(
        self, name: str, scan_name: str, scan: Mesh, boxes: list[ViewerBox], classes: Sequence[str]
    ) -> int:
        """Append a view of `scan` with `boxes`, and return its index."""
        if scan_name not in self.surfaces:
            self.surfaces[scan_name] = encode_surface(scan, self.max_points)
        points = scan.xyz
        if not len(points):
            extents = np.reshape([box.extent for box in boxes], (-1, 6))
            points = compute_box_corners(extents).reshape(-1, 3) if boxes else np.zeros((1, 3))
        room = _extent_to_json(compute_bounding_box(np.stack([points.min(0), points.max(0)])))
        entries = [_box_to_json(box, classes) for box in boxes]
        self.views.append({"name": name, "surface": scan_name, "room": room, "boxes": entries})
        return len(self.views) - 1

    def to_json(self) -> dict[str, Any]:
        return {"surfaces": self.surfaces, "views": self.views}


def get_label_colour(label: str, classes: Sequence[str]) -> bytes:
    """Return the RGB bytes of `label`.

    A label that is not in `classes`, as from an external detector, is coloured by its CRC-32.
    """
    index = classes.index(label) if label in classes else zlib.crc32(label.encode())
    channels = hsv_to_rgb((0.6 + index * _HUE_STEP) % 1, 0.9, (0.95, 0.75)[index // 5 % 2])
    return bytes(round(255 * channel) for channel in channels)


def _extent_to_json(extent: ArrayLike) -> dict[str, list[float]]:
    values = np.asarray(extent, float).round(3).tolist()
    return {"center": values[:3], "size": values[3:]}


def _box_to_json(box: ViewerBox, classes: Sequence[str]) -> dict[str, Any]:
    entry = box._asdict() | _extent_to_json(box.extent) | {"colour": None}
    del entry["extent"]
    entry["caption"] = re.sub(r" (?=[.,](?: |$))", "", box.caption)  # detokenises punctuation
    if box.score is not None:
        entry["score"] = round(box.score, 2)  # the slider must filter on the displayed value
        entry["colour"] = f"#{get_label_colour(box.label, classes).hex()}"
    return entry


def write_viewer(scans: Mapping[str, Description], path: Path, classes: Sequence[str]) -> None:
    """Write a standalone HTML viewer with one view for each of `scans`, keyed by file path."""
    names = [Path(scan).name for scan in scans]  # the page may be shared, so omit directories
    gallery = Gallery(min(_MAX_POINTS_PER_SCAN, _MAX_POINTS_PER_PAGE // len(scans)))
    for number, (name, description) in enumerate(zip(names, scans.values()), 1):
        title = f"{name} ({number})" if names.count(name) > 1 else name
        objects = description.aligned_objects
        boxes = [ViewerBox((*o.center, *o.size), o.label, o.caption, o.score) for o in objects]
        gallery.add_view(title, str(number), description.scan, boxes, classes)
    page = render_page("scans.html", gallery=gallery, title=", ".join(names), marker=MARKER)
    write_with_checksum(path, page)


def is_viewer(path: Path) -> bool:
    """Return whether `path` is an unmodified output of `write_viewer`."""
    return is_marked(path, lambda _, header: _LEGACY_BODY in header)
