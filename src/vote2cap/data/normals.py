"""Unit vertex normals for meshes and point clouds."""

import numpy as np

from vote2cap.data.mesh import Mesh

_NEIGHBOUR_COUNT = 16
_CHUNK_SIZE = 2**16


def compute_vertex_normals(mesh: Mesh, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `normal` and `normal_authors`, each [len(indices), 3], in the frame of `mesh`.

    `normal` averages all faces at a vertex. `normal_authors` uses only the last face that has the
    vertex as its first, second and third corner; the released weights were trained on those.
    """
    if len(mesh.triangles):
        from vote2cap.data.normals_numba import sum_face_normals

        all_faces, last_faces = sum_face_normals(mesh.xyz, mesh.triangles)
        return normalize_vectors(all_faces[indices]), normalize_vectors(last_faces[indices])
    if mesh.normal is None:
        normal = estimate_normals(mesh.xyz, indices)
    else:
        normal = normalize_vectors(mesh.normal[indices])
    return normal, normal


def estimate_normals(
    xyz: np.ndarray, indices: np.ndarray, precomputed: np.ndarray | None = None, workers: int = 1
) -> np.ndarray:
    """Estimate the normals of `xyz[indices]` by local PCA, oriented towards the scan's centre.

    Non-zero rows of `precomputed` [N, 3] replace the PCA direction, and are only oriented.
    """
    from scipy.spatial import KDTree

    tree, viewpoint = KDTree(xyz, balanced_tree=False), (xyz.min(0) + xyz.max(0)) / 2
    ranks = range(1, min(_NEIGHBOUR_COUNT, len(xyz)) + 1)
    viewpoint[2] = max(viewpoint[2], xyz[:, 2].min() + 1.5)  # a scanner is held above table tops
    normals = []
    for chunk_indices in np.array_split(indices, len(indices) // _CHUNK_SIZE + 1):
        chunk = xyz[chunk_indices]
        normal = np.zeros_like(chunk) if precomputed is None else precomputed[chunk_indices]
        is_missing = ~normal.any(1)
        neighbours = xyz[tree.query(chunk[is_missing], ranks, workers=workers)[1]]
        neighbours = neighbours - neighbours.mean(1, keepdims=True)
        normal[is_missing] = np.linalg.eigh(neighbours.mT @ neighbours).eigenvectors[..., 0]
        faces_viewpoint = ((viewpoint - chunk) * normal).sum(1, keepdims=True) >= 0
        normals.append(np.where(faces_viewpoint, normal, -normal))
    return np.concatenate(normals)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None] + 1e-8)
