"""Numba kernel that accumulates face normals at vertices.

Do not change the summation order: rounding would differ, and a store whose bytes change makes
every model that was trained on it stale.
"""

import numpy as np
from numba import njit


@njit(cache=True)
def sum_face_normals(xyz: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return per-vertex sums of unit face normals: over all faces, and each corner's last face."""
    all_faces, last_faces = np.zeros_like(xyz), np.zeros_like(xyz)
    visited = np.zeros((len(xyz), 3), np.bool_)
    for face in range(len(triangles) - 1, -1, -1):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        ux, uy, uz = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
        vx, vy, vz = xyz[c, 0] - xyz[a, 0], xyz[c, 1] - xyz[a, 1], xyz[c, 2] - xyz[a, 2]
        normal = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        scale = 1 / (np.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2) + 1e-8)
        for corner in range(3):
            vertex = triangles[face, corner]
            for axis in range(3):
                all_faces[vertex, axis] += normal[axis] * scale
                if not visited[vertex, corner]:
                    last_faces[vertex, axis] += normal[axis] * scale
            visited[vertex, corner] = True
    return all_faces, last_faces
