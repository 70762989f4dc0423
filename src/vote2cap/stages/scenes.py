"""The stage that writes the scene stores in shard jobs, and the manifest in a final job."""

from pathlib import Path

from vote2cap.data.config import ScenesConfig
from vote2cap.datasets.base import DataSet, find_label_changes, format_label_changes
from vote2cap.digests import Files, digest_json
from vote2cap.files import write_json
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.parts import update_stores
from vote2cap.pipeline.stage import Job, Size, Stage
from vote2cap.stages.inputs import list_raw_file_groups
from vote2cap.utils.progress import console

MANIFEST_FORMAT = 2


def prepare_scenes(job: Job, data: DataSet, scenes: ScenesConfig) -> None:
    """Convert each scan to a point cloud with boxes and classes."""

    def build_store(store: Path) -> None:
        from vote2cap.data.store import store_matches_scene, write_scene
        from vote2cap.datasets.scenes import convert_scan_to_scene

        scan = data.read(store.stem)
        scan = scan._replace(objects=data.refine_classes(scan.objects))
        scene = convert_scan_to_scene(scan, store.stem, scenes.max_points, scenes.seed)
        # Rewriting an equal scene could change its bytes, and so invalidate every trained model.
        if not store_matches_scene(store, scene):
            write_scene(scene, store)

    update_stores(job, compute_store_digests(job, data, scenes), build_store)
    if job.shard is None:
        job.origin["name"] = data.name  # not in the manifest, so that renaming retrains nothing
        if changes := write_manifest(job.out, data.splits):
            console.print(f"scenes: {format_label_changes(changes)} manifest.json lists them all.")


def compute_store_digests(job: Job, data: DataSet, config: ScenesConfig) -> dict[str, str]:
    """Return the digest of each store's inputs."""
    shared = digest_json(
        job.code, job.made_from, config.max_points, config.seed, data.finer_classes
    )
    stores = {f"{name}.zarr": name for name in data.names()}
    return {s: digest_json(shared, job.raw.get(s), data.recipe(name)) for s, name in stores.items()}


def write_manifest(directory: Path, splits: dict[str, list[str]]) -> dict[str, str | None]:
    """Write manifest.json, and return the labels that are dropped or mapped to another class."""
    from vote2cap.data.store import read_objects

    names = sorted({name for split in splits.values() for name in split})
    objects = [read_objects(directory / f"{name}.zarr") for name in names]
    changes = find_label_changes(objects)
    manifest = {"splits": splits, "classes": objects[0].class_names, "label_changes": changes}
    write_json(directory / "manifest.json", {"format": MANIFEST_FORMAT, **manifest})
    return changes


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    data = params.data
    scans = {} if data.generated else {f"{name}.zarr": data.files(name) for name in data.names()}
    return list_raw_file_groups(data, data.listings()) | scans


SCENES = Stage(
    "scenes",
    prepare_scenes,
    "data/scenes",
    version=1,
    makes=("manifest.json",),
    needs=("rooms",),
    settings=("data", "scenes"),
    reads=_list_input_files,
    size=Size(gigabytes=4),
    sharded=True,
)
