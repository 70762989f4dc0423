"""Incremental updates of a directory of per-scene zarr stores."""

from collections.abc import Callable
from pathlib import Path

from vote2cap.errors import InputError
from vote2cap.files import read_json, remove_path, write_json
from vote2cap.pipeline.stage import Job
from vote2cap.pipeline.stamps import EXCLUDED, digest_contents, read_stamp
from vote2cap.utils.progress import run_for_each


def update_stores(job: Job, sources: dict[str, str], build_store: Callable[[Path], None]) -> None:
    """Call `build_store` for each stale store of `job.shard`, or of all shards if that is None.

    `sources` maps each store name to the digest of its inputs. If `job.shard` is None, stores not
    in `sources` are moved to EXCLUDED, or deleted if they have no raw files.
    """
    names = list(sources)
    names = names if job.shard is None else names[job.shard :: job.compute.shards]
    for store in job.out.glob(f"{EXCLUDED}/*.zarr"):
        if store.name in names and not (job.out / store.name).exists():
            store.rename(job.out / store.name)
    stamp, contents = read_stamp(job.out), digest_contents(job.out, names)
    recorded = stamp.list_stores() if stamp else {}

    def is_up_to_date(name: str) -> bool:
        records = [recorded.get(name, [])[:2]]
        records += map(read_json, filter(Path.exists, [job.work / name]))  # since the last stamp
        return [sources[name], contents.get(name, "")] in records

    def build_and_record_store(name: str) -> None:
        if name in job.missing_raw:
            raise InputError(
                f"{job.out / name}: cannot rebuild this stale store: raw files are missing. If "
                f"only the code has changed, run `vote2cap keep-results {job.name}`"
            )
        build_store(job.out / name)
        write_json(job.work / name, [sources[name], digest_contents(job.out, [name], False)[name]])

    run_for_each(
        [name for name in names if not is_up_to_date(name)], build_and_record_store, job.name
    )
    if job.shard is not None:
        return
    job.parts.update(sources)
    for store in [store for store in job.out.glob("*.zarr") if store.name not in sources]:
        if job.raw:  # it may be the only copy, whereas a synthetic room can be regenerated
            remove_path(job.out / EXCLUDED / store.name)
            (job.out / EXCLUDED).mkdir(exist_ok=True)
            store.rename(job.out / EXCLUDED / store.name)
        remove_path(store)
