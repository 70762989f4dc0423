"""Project creation for `vote2cap init`."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from vote2cap.errors import InputError
from vote2cap.files import copy_directory
from vote2cap.model.checkpoints.pretrained import is_release, resolve_model_directory
from vote2cap.project.first_params import build_initial_params
from vote2cap.project.workflow_files import get_template, install_workflow_files, write_dvc_file
from vote2cap.synthetic.dataset import DEBIAN_FURNITURE_DIRECTORY

log = logging.getLogger(__name__)

_COPIED = (".gitignore", ".dvcignore", ".dvc/config")
_TRACKED = (*_COPIED, "Snakefile", "workflow", "profiles", "dvc.yaml", "params.yaml")


def create_project(
    directory: Path, preset: str | None, data: Path | None = None, start: str = ""
) -> bool:
    """Create a project in `directory`, and return whether its initial git commit succeeded.

    The commit fails if, for example, git has no `user.name`.
    """
    copies_start, tracked = bool(start) and not is_release(start), list(_TRACKED)
    if preset == "rooms" and not data and DEBIAN_FURNITURE_DIRECTORY.is_dir():
        data = DEBIAN_FURNITURE_DIRECTORY
    project_start = f"start/{Path(start).resolve().name}" if copies_start else start
    targets = [*tracked, *["data/raw"] * bool(data), *["start"] * copies_start]
    if existing := [name for name in targets if os.path.lexists(directory / name)]:
        raise InputError(
            f"{directory}: already contains {', '.join(existing)}; choose another directory"
        )
    data = data.parent if data and data.is_file() else data
    text = build_initial_params(preset, data, start, project_start)
    if not YAML(typ="safe").load(text)["datasets"]:
        log.warning(
            "%s: found no captions, so `datasets` is empty and only boxes are trained.", data
        )

    directory.mkdir(parents=True, exist_ok=True)
    _run_command(["git", "init", "--quiet"], directory)
    _run_command([sys.executable, "-m", "dvc", "init"], directory)
    for name in _COPIED:
        shutil.copyfile(get_template() / name, directory / name)
    install_workflow_files(directory, {})
    (directory / "params.yaml").write_text(text, encoding="utf-8")
    write_dvc_file(directory)
    if data:  # git ignores data/, so the path stays private
        (directory / "data/raw").symlink_to(data.resolve())
    if copies_start:  # versioned, as a colleague needs it to train again
        copy_directory(resolve_model_directory(start), directory / project_start)
        _run_command([sys.executable, "-m", "dvc", "add", project_start], directory)
        tracked.append("start")
    _run_command(["git", "add", "--", *tracked], directory)
    # DVC's experiments need a first commit.
    commit = ["git", "commit", "--quiet", "--message", "Start a vote2cap project", "--"]
    result = subprocess.run([*commit, *tracked, ".dvc"], cwd=directory, capture_output=True)
    return not result.returncode


def _run_command(command: list[str], directory: Path) -> None:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}  # as the project's configuration will say
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        name = " ".join(command[2:] if command[0] == sys.executable else command[:2])
        raise InputError(
            f"{directory}: `{name}` failed: {(result.stderr or result.stdout).strip()}"
        )
