"""An annotated scan: the type that every data set's reader returns."""

from typing import NamedTuple

import numpy as np

from vote2cap.data.mesh import Mesh
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.geometry.boxes import find_points_in_box

_BOX_MARGIN = 0.01  # metres; surfaces are noisy, and a flat object's box has zero depth
_WALL_NYU40_ID = 1


class Scan(NamedTuple):
    mesh: Mesh  # in the file's frame
    alignment: np.ndarray  # [4, 4]
    xyz: np.ndarray  # [N, 3], aligned
    objects: Objects
    vertex_box: np.ndarray  # [N], an index into `objects.boxes`, or -1
    vertex_nyu40: np.ndarray  # [N], 0 where unannotated
    alignment_known: bool = True  # False: the points are pre-aligned, but the normals not rotated
    proposals: Proposals | None = None  # from an external detector

    @classmethod
    def from_boxes(
        cls, mesh: Mesh, objects: Objects, alignment: np.ndarray | None = None
    ) -> "Scan":
        """Build a scan, assigning each vertex of `mesh` to the smallest box that contains it."""
        alignment = np.eye(4) if alignment is None else alignment
        xyz = transform_points(mesh.xyz, alignment).astype(np.float32)
        vertex_box, columns = np.full(len(xyz), -1, np.int32), np.ascontiguousarray(xyz.T)
        for index in np.argsort(-objects.boxes[:, 3:].prod(1), kind="stable"):
            vertex_box[find_points_in_box(columns, objects.boxes[index], _BOX_MARGIN)] = index
        vertex_nyu40 = np.append(objects.nyu40, _WALL_NYU40_ID)[vertex_box]
        return cls(mesh, alignment, xyz, objects, vertex_box, vertex_nyu40)


def transform_points(xyz: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the affine transform `matrix` [4, 4] to `xyz` [..., 3]."""
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]
