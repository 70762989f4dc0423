"""Migration of workflow files from releases up to 0.6.0, which had no workflow/installed.json."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from vote2cap.files import atomic_write

# The git object ids of what they shipped. `init` added each file to the project's repository.
_SHIPPED_IDS = {
    "Snakefile": "db20efc5007d 39ff078248ba 66a132fdb0a3",
    "workflow/rules/ablations.smk": "bd73bf0e0da5",
    "workflow/rules/data.smk": "fcabf3c2f532",
    "workflow/rules/evaluate.smk": "aed6e5c972ba",
    "workflow/rules/multiview.smk": "acce55746346",
    "workflow/rules/train.smk": "b3c498bd52b4",
    "workflow/rules/vlm.smk": "35cf79cb66a9",
    "profiles/default/config.yaml": "061120731427",
    "profiles/slurm/config.yaml": "8afdd62b3ae2 d5686c5088bd",
}


def find_installed_ids() -> dict[str, str]:
    """Return the blob id of each template's latest release in the project's git repository."""
    installed = {}
    for name, candidates in _SHIPPED_IDS.items():
        full_ids = (_run_git("rev-parse", f"{short}^{{blob}}") for short in candidates.split())
        if object_id := next(filter(None, full_ids), ""):
            installed[name] = object_id.strip()
    return installed


def remove_legacy_rules(installed: dict[str, str], new_files: Iterable[str]) -> tuple[str, list]:
    """Remove the legacy Snakefile and rule files, which cannot be merged with the current ones.

    A modified file is kept as FILE.old. Returns the statements that the user added, and the .old
    files in which a template statement was modified.
    """
    statements, edited = "", []
    for path in map(Path, dict.fromkeys(["Snakefile", *installed, *new_files])):
        if path.suffix == ".yaml" or not path.exists():
            continue
        if path.suffix == ".smk" and str(path) not in installed:  # her own, under a name of ours
            with atomic_write(Path("workflow/custom") / path.name) as target:
                path.rename(target)
            continue
        shipped = _split_statements(_run_git("cat-file", "blob", installed.get(str(path), "")))
        changed = [s for s in _split_statements(path.read_text("utf-8")) if s not in shipped]
        first_lines = {statement.partition("\n")[0] for statement in shipped}
        added = [s for s in changed if shipped and s.partition("\n")[0] not in first_lines]
        added = [statement for statement in added if not re.search(r"\bRules\(", statement)]
        statements += "".join(f"\n{statement}\n" for statement in added)
        if changed != added:
            edited.append(f"{path}.old")
        if changed:
            path.rename(f"{path}.old")
        path.unlink(missing_ok=True)
    return statements, edited


def migrate_plots(plots: list) -> list:
    """Return `plots` without the per-model curves of 0.4.0, which fail for a disabled stage."""
    return [plot for plot in plots if not re.fullmatch("data/.*/curves", str(plot))]


def _split_statements(text: str) -> list[str]:
    """Split a Snakefile before each unindented line that starts a statement or a comment."""
    return [block.strip() for block in re.split(r"(?m)^(?=[\w#@])", text) if block.strip()]


def _run_git(*arguments: str) -> str:
    result = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8")
    return "" if result.returncode else result.stdout
