"""The sharded stage that computes each scene's multiview features."""

from functools import cache, partial
from pathlib import Path
from statistics import mean

from vote2cap.datasets.base import DataSet
from vote2cap.digests import Files, digest_json
from vote2cap.errors import InputError
from vote2cap.files import write_json
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.parts import update_stores
from vote2cap.pipeline.paths import get_raw_root
from vote2cap.pipeline.stage import Job, Size, Stage
from vote2cap.stages.inputs import list_frame_file_groups, read_manifest_splits
from vote2cap.utils.progress import console

MANIFEST_FORMAT = 2


def project_features(
    job: Job, data: DataSet, raw_features: str | None, multiview_frame_step: int
) -> None:
    """Project ENet's features from the frames onto the points, or read precomputed features."""
    from vote2cap.data.store import read_points, write_multiview
    from vote2cap.multiview.precomputed import read_precomputed_features
    from vote2cap.multiview.prepare import Projector, create_frame_projector

    @cache
    def get_projector() -> Projector:
        if raw_features:
            return partial(read_precomputed_features, path=get_raw_root() / raw_features)
        weights_path = job.inputs["enet"] / "enet.safetensors"
        return create_frame_projector(data.frames(), weights_path, job.compute.device)

    def build_store(store: Path) -> None:
        scene = read_points(job.inputs["scenes"] / store.name)
        write_multiview(get_projector()(scene), scene, store)

    store_digests = compute_store_digests(job, multiview_frame_step)
    update_stores(job, store_digests, build_store)
    if job.shard is None:
        coverage = write_manifest(job.out, list(store_digests))
        if not any(coverage.values()):
            raise InputError(
                "no point is visible in any frame; check the camera poses and raw.intrinsics"
            )
        worst_scene = min(coverage, key=coverage.__getitem__)
        minimum = f"minimum {coverage[worst_scene]:.0%} in {worst_scene}"
        console.print(f"multiview: coverage {mean(coverage.values()):.0%}, {minimum}")


def compute_store_digests(job: Job, frame_step: int) -> dict[str, str]:
    """Return the digest of each store's inputs.

    Only a scene's points are included, so a change to its boxes or classes invalidates nothing.
    """
    from vote2cap.data.store import read_attributes

    input_digests = {name: digest for name, digest in job.made_from.items() if name != "scenes"}
    shared = digest_json(job.code, input_digests, job.raw.get("features"), frame_step)
    splits = read_manifest_splits(job)
    stores = sorted({f"{name}.zarr" for names in splits.values() for name in names})
    points = {s: read_attributes(job.inputs["scenes"] / s)["points_digest"] for s in stores}
    return {store: digest_json(shared, job.raw.get(store), points[store]) for store in stores}


def write_manifest(directory: Path, stores: list[str]) -> dict[str, float]:
    """Write manifest.json, and return each scene's coverage."""
    from vote2cap.data.store import read_attributes

    coverage = {Path(name).stem: read_attributes(directory / name)["coverage"] for name in stores}
    write_json(directory / "manifest.json", {"format": MANIFEST_FORMAT, "coverage": coverage})
    return coverage


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    if params.raw.features:
        return {"features": Files([get_raw_root() / params.raw.features])}
    return list_frame_file_groups(params.data)


MULTIVIEW = Stage(
    "multiview",
    project_features,
    "data/multiview",
    version=1,
    makes=("manifest.json",),
    needs=("scenes", "frames", "enet"),
    settings=("data", "raw.features", "multiview.frame_step"),
    reads=_list_input_files,
    when=lambda params: params.uses_multiview,
    size=Size(4, 8, 4, gpu=True),
    sharded=True,
)
