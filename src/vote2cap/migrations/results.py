"""Migration of results from releases up to 0.2.1, so that an upgrade requires no retraining.

Those releases wrote a stamp file KEY.done. A result is migrated if KEY equals the legacy cache key
of the current parameters and raw data.
"""

import shutil
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from vote2cap.digests import digest_file, digest_files, digest_json
from vote2cap.errors import MissingFileError
from vote2cap.files import read_json, remove_path, write_json
from vote2cap.pipeline.freshness import JOB_STAMP, create_stamp
from vote2cap.pipeline.paths import get_raw_root, get_work_root
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.running import create_job
from vote2cap.pipeline.stage import Job
from vote2cap.pipeline.stamps import ORIGIN, STAMP, Stamp, digest_contents, read_stamp
from vote2cap.stages import multiview, scenes
from vote2cap.utils.config import Settings

# The stages that train or lead to a training, and what their keys had. The others are soon redone.
_SETTINGS = {
    "rooms": ("source", "rooms"),
    "scenes": ("scenes",),
    "frames": ("multiview",),
    "enet": ("enet", "multiview"),
    "multiview": ("multiview",),
    "annotations": (),
    "pretrain": ("seed", "input", "detector", "pretrain"),
    "mle": ("seed", "captioner", "mle"),
    "scst": ("seed", "scst"),
    "vlm_data": ("vlm.data",),
    "vlm_train": ("seed", "vlm.bridge", "vlm.training"),
}
_LATER_KEYS = ("min_label_count", "encoder", "code", "added_loss")
_RETIRED = ".earlier"


class _DoneStamp(NamedTuple):
    key: str
    result: str


def migrate_results(backup: Path) -> dict[str, bool]:
    """Write stamp.json for each valid legacy result, and return each stage's validity.

    The legacy index is moved to `backup`, so that the migration can be retried with other
    parameters.
    """
    plan, index = Plan(), backup / "index"
    if Path("data/index/inventory.json").exists():
        remove_path(index)
        shutil.copytree("data/index", index, copy_function=shutil.copyfile)
        remove_path(Path("data/index"))
    outputs = {
        n: stamp for n in plan.stages if (stamp := _archive_legacy_stamp(plan.get_directory(n)))
    }
    names = [n for n in plan.list_enabled() if plan.get_stage(n).rule in _SETTINGS]
    # A disabled stage had the digest of its name as its key.
    outcomes = {
        name: False for name in names if name in outputs and outputs[name].key != digest_json(name)
    }
    if not (index / "inventory.json").exists() or _has_raw_data_changed(plan, index):
        return outcomes

    adopted: dict[tuple[Plan, str], _DoneStamp] = {}
    for owner, name in plan.iterate_jobs(plan.list_enabled()):
        if plan.get_stage(name).rule not in _SETTINGS or not (index / f"{name}.json").exists():
            continue
        jobs = owner.get_inputs(name)
        needs = plan.get_stage(name).needs
        inputs = [adopted.get(jobs[n]) if n in jobs else outputs.get(n) for n in needs]
        if None not in inputs and (stamp := _migrate_stage_result(owner, name, inputs, index)):
            adopted[owner, name] = stamp
            outcomes |= {} if owner.is_variant else {name: True}
    return outcomes


def _archive_legacy_stamp(directory: Path) -> _DoneStamp | None:
    """Rename KEY.done in `directory` to a hidden file, and return its contents or None."""
    for path in directory.glob("*.done"):
        path.rename(directory / f".{path.stem}{_RETIRED}")
    stamps = (
        _DoneStamp(p.stem[1:], read_json(p)["result"]) for p in directory.glob(f".*{_RETIRED}")
    )
    return next(stamps, None)


def _has_raw_data_changed(plan: Plan, index: Path) -> bool:
    data = plan.params.data
    recorded = {} if data.generated else read_json(index / "inventory.json")["files"]
    files = {get_raw_root() / path: expected for path, expected in recorded.items()}
    if any(file.exists() and digest_files([file]) != expected for file, expected in files.items()):
        return True
    try:
        return Path("data/scenes/manifest.json").exists() and _read_splits() != data.splits
    except MissingFileError:
        return False


def _read_splits() -> dict[str, list[str]]:
    splits = read_json(Path("data/scenes/manifest.json"))["splits"]
    return {split: sorted(names) for split, names in splits.items()}


def _migrate_stage_result(
    plan: Plan, name: str, inputs: list[Any], index: Path
) -> _DoneStamp | None:
    stage, adopted = plan.get_stage(name), None
    settings, input_keys = _serialize_settings(plan, name), [stamp.key for stamp in inputs]
    key = digest_json(name, read_json(index / f"{name}.json"), settings, input_keys)
    work = get_work_root() / f"{name}-{key}-{digest_json([stamp.result for stamp in inputs])[:8]}"
    for directory in [Path(stage.directory), work / "result"]:
        stamp = _archive_legacy_stamp(directory)
        if not stamp or stamp.key != key:
            continue
        work_name = read_json(directory / f".{key}{_RETIRED}").get("work")
        is_intact = stage.sharded or (work_name, stamp.result) == (
            work.name,
            _digest_result(directory),
        )
        if read_stamp(directory) or (is_intact and _write_stamp(plan, name, directory, index)):
            adopted = stamp
    if not adopted and name != "enet" and any(work.rglob("last.pt")):
        replace(create_stamp(plan, name), release="").write(work / JOB_STAMP)
    plan.invalidate_cache(name)
    return adopted


def _digest_result(directory: Path) -> str:
    files = sorted(f for f in directory.rglob("*") if f.is_file() and f.suffix != _RETIRED)
    return digest_json(
        {file.relative_to(directory).as_posix(): digest_file(file) for file in files}
    )


def _serialize_settings(plan: Plan, name: str) -> dict[str, Any]:
    params, values = plan.params, {}
    unused = {"frame_step" if params.data.generated else "generated_frames"}
    unused |= set() if params.input.multiview_width else {"multiview_dropout"}
    for key in _SETTINGS[plan.get_stage(name).rule]:
        values[key] = value = attrgetter(key)(params)
        if isinstance(value, Settings):
            later = {field for field in _LATER_KEYS if not getattr(value, field, None)}
            values[key] = {
                k: v for k, v in value.get_cache_key_values().items() if k not in later | unused
            }
    return values | ({"enet": {}} if "enet" in values and params.raw.enet else {})


def _write_stamp(plan: Plan, name: str, directory: Path, index: Path) -> bool:
    """Write stamp.json to `directory` and return True; return False if raw files changed."""
    section = {"scenes": "scans", "multiview": "frames", "enet": "frames"}.get(name)
    if section and not plan.params.data.generated and not (name == "enet" and plan.params.raw.enet):
        # A temporary stamp records the raw data, which may be absent here.
        inventory = read_json(index / "inventory.json")[section]
        recorded = {f"{scene}.zarr": [expected, 1, ""] for scene, expected in inventory.items()}
        if directory == plan.get_directory(name):
            Stamp("", {}, {}, raw=recorded).write(directory / STAMP)
            plan.invalidate_cache(name)
        actual = plan.digest_raw_files(name)[0]
        remove_path(directory / STAMP)
        if any(g in actual and actual[g].digest != row[0] for g, row in recorded.items()):
            return False
    stamp, entries = replace(create_stamp(plan, name), release=""), None
    if plan.get_stage(name).sharded:
        job = create_job(plan, name, directory, directory, stamp, {})
        stamp = replace(stamp, parts=_migrate_stores(plan, job))
        entries = [*stamp.parts, "manifest.json", ORIGIN]
    replace(stamp, contents=digest_contents(directory, entries)).write(directory / STAMP)
    return True


def _migrate_stores(plan: Plan, job: Job) -> dict[str, str]:
    """Rewrite the manifest in `job.out`, and return the digest of each store's inputs."""
    if job.name == "multiview":
        sources = multiview.compute_store_digests(job, plan.params.multiview.frame_step)
        multiview.write_manifest(job.out, list(sources))
        return sources
    splits, data = _read_splits(), plan.params.data
    scenes.write_manifest(job.out, splits)
    write_json(job.out / ORIGIN, {"stage": job.name, "name": data.name})
    try:
        return scenes.compute_store_digests(job, data, plan.params.scenes)
    except MissingFileError:  # they are compared with the raw files, if these come back
        return {f"{name}.zarr": "" for names in splits.values() for name in names}
