"""Precomputed multiview features: enet_feats_maxpool.hdf5, with one row per exported point."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from vote2cap.data.config import FEATURE_WIDTHS
from vote2cap.data.scene import Scene
from vote2cap.data.store import MultiviewFeatures
from vote2cap.errors import InputError
from vote2cap.files import check_file
from vote2cap.utils.imports import import_optional

MAX_BYTES = 2**40
_MAX_ROWS, _SAMPLE_COUNT = 10_000_000, 4000
_MAX_DIFFERENCE_RATIO = 0.9


def read_precomputed_features(scene: Scene, path: Path) -> MultiviewFeatures:
    """Read the multiview features of `scene` from the HDF5 file `path`.

    Raise InputError if the rows do not correspond to the scene's points.
    """
    features = _read_hdf5(path, scene.name)
    hint = "Use the point arrays of the same export; each export samples different points"
    if len(features) <= scene.vertex_index.max():
        raise InputError(
            f"{path}: has only {len(features):,} rows for {scene.name}, but the maximum "
            f"vertex_index is {scene.vertex_index.max():,}. {hint}"
        )
    features = features[scene.vertex_index]
    ratio = _compute_difference_ratio(scene.xyz, features)
    if ratio > _MAX_DIFFERENCE_RATIO:
        raise InputError(
            f"{path}: the rows for {scene.name} do not match the points: the neighbour-to-random "
            f"feature difference ratio is {ratio:.2f}; the limit is {_MAX_DIFFERENCE_RATIO}. {hint}"
        )
    return MultiviewFeatures(features.astype(np.float16), float(features.any(1).mean()), 0, 0)


def _read_hdf5(path: Path, scene: str) -> np.ndarray:
    check_file(path, MAX_BYTES)
    h5py, channels = import_optional("h5py", "hdf5"), FEATURE_WIDTHS["multiview"]
    try:
        with h5py.File(path, "r") as file:
            dataset = file.get(scene)
            if not isinstance(dataset, h5py.Dataset):
                raise InputError(f"{path}: has no features for {scene}")
            shape, dtype = list(dataset.shape), dataset.dtype
            if shape[1:] != [channels] or dtype.kind != "f" or shape[0] > _MAX_ROWS:
                raise InputError(f"{path}: {scene} is {dtype} {shape}, not float [N, {channels}]")
            features = dataset[...]
    except OSError as error:
        raise InputError(f"{path}: not an HDF5 file, or truncated ({error})") from None
    if not np.isfinite(features).all():
        raise InputError(f"{path}: {scene} contains NaN or infinite values")
    return features


def _compute_difference_ratio(xyz: np.ndarray, features: np.ndarray) -> float:
    """Return the mean feature difference of nearest neighbours divided by that of random pairs.

    The ratio is about 1 if the rows are shuffled. Two exports of a scene have the same point count,
    so the count cannot distinguish them.
    """
    anchors, others = np.random.default_rng(0).integers(len(xyz), size=(2, _SAMPLE_COUNT))
    neighbours = KDTree(xyz).query(xyz[anchors], [min(2, len(xyz))])[1][:, 0]
    near, far = (abs(features[anchors] - features[i]).mean() for i in (neighbours, others))
    return float(near / far) if far else 0.0
