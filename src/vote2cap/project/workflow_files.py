"""Installation of a project's workflow files from templates, and generation of dvc.yaml."""

import hashlib
import io
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from vote2cap.errors import InputError
from vote2cap.files import atomic_write, write_json
from vote2cap.migrations.workflow_files import migrate_plots
from vote2cap.pipeline.dvc_file import build_extra_stages, build_main_stages
from vote2cap.pipeline.params import read_yaml
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.stage import load_stages

INSTALLED = Path("workflow/installed.json")  # each copied file's git object id, as it was shipped
_HEADER = "# Written from vote2cap's declarations by `vote2cap {}`. Stages that you add are kept.\n"


def get_template() -> Path:
    """Return the template directory: `template/` in a wheel, or the repository root in a clone."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").exists() else package.parents[1]


def list_templates() -> list[str]:
    patterns = "Snakefile", "workflow/rules/*.smk", "profiles/*/config.yaml"
    files = (file for pattern in patterns for file in get_template().glob(pattern))
    return sorted(str(file.relative_to(get_template())) for file in files)


def install_workflow_files(project: Path, installed: dict[str, str]) -> list[str]:
    """Copy the templates to `project`, merging user edits against the git blobs in `installed`.

    On a merge conflict, the user's file is kept and the template is written to FILE.new.
    Returns the paths of these .new files.
    """
    object_ids = {}
    for name in [*list_templates(), "data/README.md"]:
        source, target, base_id = get_template() / name, project / name, installed.get(name, "")
        content = source.read_bytes()
        object_ids[name] = compute_object_id(content)
        unedited_ids = base_id, object_ids[name]
        if target.exists() and compute_object_id(target.read_bytes()) not in unedited_ids:
            if base_id == object_ids[name]:
                continue
            merged = _merge_edits(target, base_id, source)
            content, target = (merged, target) if merged else (content, project / f"{name}.new")
        with atomic_write(target) as temporary_path:
            temporary_path.write_bytes(content)
    write_json(project / INSTALLED, object_ids)
    return [f"{name}.new" for name in object_ids if (project / f"{name}.new").exists()]


def compute_object_id(content: bytes) -> str:
    """Return the git blob id of `content`, which later identifies the merge base."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _merge_edits(edited: Path, base_id: str, shipped: Path) -> bytes | None:
    """Return the three-way merge of `edited` and `shipped`.

    Returns None on a conflict, or if the blob `base_id` is not in the repository.
    """
    base = subprocess.run(["git", "cat-file", "blob", base_id], capture_output=True)
    with TemporaryDirectory() as directory:
        Path(directory, "base").write_bytes(base.stdout)
        command = ["git", "merge-file", "--stdout", str(edited), f"{directory}/base", str(shipped)]
        merge = subprocess.run(command, capture_output=True)
    return None if base.returncode or merge.returncode else merge.stdout


def write_dvc_file(project: Path) -> None:
    file = project / "dvc.yaml"
    content = read_yaml(file) if file.exists() else {}
    required = {
        "params": ["params.yaml"],
        "metrics": ["data/results/summary.json", "data/results/metrics.json"],
        "plots": ["data/results/curves", *migrate_plots(content.pop("plots", []))],
    }
    custom = {
        name: entry
        for name, entry in content.pop("stages", {}).items()
        if not str(entry.get("do", entry).get("cmd")).startswith("vote2cap update ")
    }
    stages = build_main_stages(load_stages(project)) | custom
    _write_yaml(file, {"stages": stages} | required | content, "upgrade")


def write_extra_file(plan: Plan, name: str) -> Path:
    """Write extras/NAME/dvc.yaml for the extra stage `name`, and return its path.

    The file is separate and written on demand, because `dvc pull` fails on stages that never ran.
    """
    extras = [stage for stage in plan.stages.values() if stage.extra]
    targets = [s.name for s in extras if not any(s.name in other.needs for other in extras)]
    if name not in targets:
        raise InputError(f"{name!r} is not an extra stage ({', '.join(targets)}); use `dvc repro`")
    file = Path("extras", name, "dvc.yaml")
    _write_yaml(file, {"stages": build_extra_stages(plan, name)}, "record")
    return file


def _write_yaml(file: Path, content: dict[str, Any], command: str) -> None:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 100, False  # type: ignore[assignment]
    yaml.indent(sequence=4, offset=2)
    yaml.default_flow_style = False
    yaml.dump(content, text)
    with atomic_write(file) as temporary_path:
        temporary_path.write_text(_HEADER.format(command) + text.getvalue())
