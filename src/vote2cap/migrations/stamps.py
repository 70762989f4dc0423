"""Load-time migration of stamps, checkpoints and same-code.json from releases up to 0.6.0."""

from pathlib import Path
from typing import Any

from vote2cap.digests import digest_json
from vote2cap.files import read_json
from vote2cap.utils.config import flatten_settings
from vote2cap.utils.source_files import digest_source


def migrate_stamp(stored: Any, directory: Path) -> Any:
    """Return `stored`, adding the fields that format 1 lacks from `directory/origin.json`.

    The key needs no conversion, as both formats compute it identically.
    """
    if "format" in stored:
        return stored
    return _convert_provenance(_read_provenance(directory), directory) | stored


def has_equivalent_key(stamp: Any, settings: dict, raw: dict, unused_keys: list[str]) -> bool:
    """Return whether the format 1 `stamp` matches `settings` and `raw`, ignoring unused values.

    A format 1 key also covered the report templates and `unused_keys`, which are now rejected.
    """
    recorded_raw = {group: row[0] for group, row in stamp.raw.items()}
    recorded = {key: value for key, value in stamp.settings.items() if key in settings}
    if stamp.format > 1 or stamp.key != digest_json(stamp.code, recorded, recorded_raw):
        return False
    old, new = flatten_settings(recorded), flatten_settings(settings)
    changed = (key for key in old | new if digest_json(old.get(key)) != digest_json(new.get(key)))
    prefixes = tuple(f"{key}." for key in unused_keys)
    recorded_raw.pop("templates", None)
    return recorded_raw == raw and all(f"{key}.".startswith(prefixes) for key in changed)


def convert_unfinished_job(work: Path, provenance: dict[str, Any]) -> dict[str, Any] | None:
    """Return stamp fields for the legacy directory `work`, from its origin.json.

    Returns None if its parameters or raw data digest differ from `provenance`.
    """
    origin = _read_provenance(work)
    if any(digest_json(origin.get(key)) != digest_json(value) for key, value in provenance.items()):
        return None
    return _convert_provenance(origin, work) | {"code": work.name}


def migrate_accepted_changes(stored: dict[str, Any]) -> dict[str, list[str]]:
    """Return `stored` without the legacy entries of AST digest pairs, which are no longer used."""
    return {stage: changes for stage, changes in stored.items() if isinstance(changes, list)}


def migrate_history(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the checkpoint history `stored` with `undrawn` (up to 0.5.0) as `recent_losses`."""
    return {"recent_losses" if key == "undrawn" else key: value for key, value in stored.items()}


def _read_provenance(directory: Path) -> dict[str, Any]:
    return read_json(directory / "origin.json") if (directory / "origin.json").exists() else {}


def _convert_provenance(origin: dict[str, Any], directory: Path) -> dict[str, Any]:
    project_files = dict(origin.get("own_code", {}))
    for name in project_files:
        if (directory / "code" / name).is_file():
            project_files[name] = digest_source(directory / "code" / name)
    return {"format": 1, "settings": origin.get("parameters", {}), "project_files": project_files}
