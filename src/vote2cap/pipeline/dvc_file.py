"""Generation and validation of dvc.yaml from the stage declarations."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from vote2cap.errors import InputError
from vote2cap.pipeline.params import Params, read_yaml
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.stage import Stage, expand_stages
from vote2cap.pipeline.stamps import STAMP

INDEX, INDEX_DIRECTORY = "index", Path("data/index")
UPGRADE_HINT = "run `vote2cap upgrade`, which keeps your parameters, rules and results"
_ITEM = "${item}"
# DVC rejects a key that params.yaml leaves out. The index covers those.
_REQUIRED = [f.name for f in fields(Params) if f.default is f.default_factory is MISSING]


def build_main_stages(declared: list[Stage]) -> dict[str, Any]:
    """Return the `stages` section of dvc.yaml for the non-extra stages in `declared`.

    Disabled stages are included, as `dvc exp run -S` can enable one after DVC has read the file.
    """
    stages = expand_stages(declared, [_ITEM])
    index = {"cmd": f"vote2cap update {INDEX}", "always_changed": True}
    entries: dict[str, Any] = {INDEX: index | {"outs": [_build_output(INDEX_DIRECTORY)]}}
    for stage in (stage for stage in stages.values() if not stage.extra):
        entry = _build_entry(stage, stages, [f"{INDEX_DIRECTORY}/{stage.name}.json"])
        entries[stage.rule] = {"foreach": "${datasets}", "do": entry} if stage.captions else entry
    return entries


def build_extra_stages(plan: Plan, name: str) -> dict[str, Any]:
    """Return the `stages` section of extras/NAME/dvc.yaml for the extra stage `name`.

    The entries set `always_changed`, because the index does not cover extra stages.
    """
    stages = [stage for stage in map(plan.get_stage, plan.list_lineage(name)) if stage.extra]
    options = {"wdir": "../..", "always_changed": True}
    return {stage.name: _build_entry(stage, plan.stages, []) | options for stage in stages}


def _build_entry(stage: Stage, stages: dict[str, Stage], key_file: list[str]) -> dict[str, Any]:
    # The stamp stands for thousands of stores, and is quicker to hash.
    inputs = [stages[name] for name in stage.needs]
    deps = [f"{other.directory}/{STAMP}" if other.sharded else other.directory for other in inputs]
    deps = deps if stage.captions else [dep.partition(f"/{_ITEM}")[0] for dep in deps]
    deps = [dep for dep in deps if str(Path(dep).parent) not in deps]
    sections = [key.partition(".")[0] for key in stage.settings]
    entry = {
        "cmd": f"vote2cap update {stage.name}",
        "deps": [*key_file, *dict.fromkeys(deps)],
        "params": [name for name in dict.fromkeys(sections) if name in _REQUIRED],
        "outs": [_build_output(stage.directory)],
    }
    return {key: value for key, value in entry.items() if value}


def _build_output(directory: object) -> dict[str, Any]:
    """Return a DVC `outs` entry for `directory` with `persist` set.

    DVC would otherwise delete the output before a run, although it may be valid or the only copy.
    """
    return {str(directory): {"persist": True}}


def check_project(plan: Plan) -> None:
    """Raise InputError if dvc.yaml or an output requires `vote2cap upgrade`."""
    actual = read_yaml(Path("dvc.yaml")).get("stages", {})
    if any(actual.get(n) != entry for n, entry in build_main_stages(plan.declared_stages).items()):
        raise InputError(f"dvc.yaml does not match the stage declarations; {UPGRADE_HINT}")
    for stage in plan.stages.values():
        if not stage.sharded and any(Path(stage.directory).glob("*.done")):
            raise InputError(f"{stage.directory} has a legacy *.done stamp; {UPGRADE_HINT}")
