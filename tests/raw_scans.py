"""A minimal scan in ScanNet's layout, with expected values that follow from its coordinates."""

import json

import numpy as np
from plyfile import PlyData, PlyElement

from vote2cap.data.scannet_paths import ScanFiles

LABELS = "id\traw_category\tnyu40id\n1\tfloor\t2\n2\tchair\t5\n3\tlamp\t35\n4\tblank\t\n"
# Three squares: the floor, a chair's seat and a vertical lamp.
XYZ = np.array(
    [
        *[(0, 0, 0), (4, 0, 0), (4, 4, 0), (0, 4, 0)],
        *[(1, 1, 0.5), (2, 1, 0.5), (2, 3, 0.5), (1, 3, 0.5)],
        *[(3, 1, 0), (3, 2, 0), (3, 2, 2), (3, 1, 2)],
    ],
    np.float32,
)
RGB = (np.arange(36).reshape(12, 3) * 7).astype(np.uint8)
SQUARES = np.arange(12).reshape(3, 4)
TRIANGLES = SQUARES[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
SEGMENTS = [70] * 4 + [5] * 2 + [900] * 2 + [31] * 4
GROUPS = [(0, "floor", [70]), (1, "chair", [5, 900]), (4, "lamp", [31])]
ALIGNMENT = "axisAlignment = 0 -1 0 10 1 0 0 0 0 0 1 0 0 0 0 1\n"  # 90° about z, then 10 m in x
BOXES = [[8, 1.5, 0.5, 2, 1, 0], [8.5, 3, 1, 1, 0, 2]]


def write_ply(path, faces=TRIANGLES, xyz=XYZ, rgb=RGB, faces_first=False, extra=None, **options):
    columns = dict(zip("xyz", xyz.T)) | (extra or {})
    if rgb is not None:
        columns |= dict(zip(("red", "green", "blue"), rgb.T))
    vertices = np.rec.fromarrays(list(columns.values()), names=list(columns))
    elements = [PlyElement.describe(vertices, "vertex")]
    if faces is not None:
        rows = np.empty(len(faces), [("vertex_indices", "O")])
        for index, face in enumerate(faces):
            rows[index] = (np.array(face, "i4"),)
        elements.insert(0 if faces_first else 1, PlyElement.describe(rows, "face"))
    PlyData(elements, **options).write(path)
    return path


def write_scan(root, name="scene0001_00", groups=GROUPS, segments=SEGMENTS, info=ALIGNMENT):
    directory = root / "scans" / name
    directory.mkdir(parents=True, exist_ok=True)
    (root / "labels.tsv").write_text(LABELS)
    files = ScanFiles.from_directory(directory)
    write_ply(files.mesh)
    files.info.write_text(f"sceneType = Office\n{info}")
    if groups is not None:
        entries = [{"objectId": i, "label": label, "segments": s} for i, label, s in groups]
        files.groups.write_text(json.dumps({"segGroups": entries}))
        files.segments.write_text(json.dumps({"segIndices": segments}))
    return directory
