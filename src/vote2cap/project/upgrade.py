"""Migration of a project to the current release, for `vote2cap upgrade`."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from vote2cap.files import atomic_write, read_json
from vote2cap.migrations import workflow_files as migration
from vote2cap.migrations.results import migrate_results
from vote2cap.pipeline.paths import get_work_root, lock_pipeline
from vote2cap.pipeline.plan import Plan
from vote2cap.project import workflow_files
from vote2cap.project.workflow_files import INSTALLED, get_template


class UpgradeReport(NamedTuple):
    adopted: dict[str, bool]  # each stage with a result of 0.2.1, and whether that is still valid
    unmerged: list[str]  # the FILE.new or FILE.old beside each file that the user must merge


def upgrade_project() -> UpgradeReport:
    plan = Plan()  # any mistake in params.yaml shows before a file is changed
    with lock_pipeline():
        unmerged = [] if get_template() == Path.cwd() else _upgrade_workflow_files()
        for name in (".gitignore", ".dvcignore"):
            _add_missing_lines(Path(name), get_template() / name)
        workflow_files.write_dvc_file(Path())
        for file in Path("extras").glob("*/dvc.yaml"):
            workflow_files.write_extra_file(plan, file.parent.name)
        adopted = migrate_results(get_work_root() / "before_upgrade")
    # Snakemake would start each job whose rule reads differently, only for it to do nothing.
    outputs = [file for name in plan.stages for file in plan.list_output_files(name)]
    if Path(".snakemake/metadata").exists():
        command = [sys.executable, "-m", "snakemake", "--cleanup-metadata", *outputs]
        subprocess.run(command, capture_output=True)  # it fails for files without metadata
    return UpgradeReport(adopted, unmerged)


def _upgrade_workflow_files() -> list[str]:
    if INSTALLED.exists() or Path("workflow/rules/extensions.smk").exists():
        installed = read_json(INSTALLED) if INSTALLED.exists() else {}  # as in a clone
        return workflow_files.install_workflow_files(Path(), installed)
    installed = migration.find_installed_ids()
    statements, edited = migration.remove_legacy_rules(installed, workflow_files.list_templates())
    unmerged = workflow_files.install_workflow_files(Path(), installed)
    if statements:
        with Path("Snakefile").open("a", encoding="utf-8") as snakefile:
            snakefile.write(f"\n{statements}")
    return edited + unmerged


def _add_missing_lines(file: Path, template: Path) -> None:
    lines = file.read_text().splitlines() if file.exists() else []
    if missing := [line for line in template.read_text().splitlines() if line not in lines]:
        with atomic_write(file) as temporary_path:
            temporary_path.write_text("".join(f"{line}\n" for line in (*lines, *missing)))
