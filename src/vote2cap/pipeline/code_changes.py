"""Detection of differences between the current source code and the code recorded in a stamp."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import vote2cap
from vote2cap.files import read_json, write_json
from vote2cap.migrations.stamps import migrate_accepted_changes
from vote2cap.pipeline import sources
from vote2cap.pipeline.paths import get_work_root
from vote2cap.pipeline.plan import Plan, memoize
from vote2cap.pipeline.stamps import Stamp
from vote2cap.utils.source_files import digest_source, is_same_source

SAME_CODE = Path("same-code.json")


class CodeChange(NamedTuple):
    """A difference between the current code and a stamp's recorded code.

    Kind `project` reruns any stage. The other kinds rerun a training stage only after confirmation.
    """

    kind: Literal["version", "package", "project"]
    description: str
    digests: str = ""

    def __str__(self) -> str:
        """Return the change's entry in same-code.json."""
        return f"{self.description} ({self.digests})" if self.digests else self.description


def find_code_changes(
    plan: Plan, name: str, stamp: Stamp, inputs: dict[str, str]
) -> list[CodeChange]:
    """Return the code changes since `stamp` that `vote2cap keep-results` has not accepted.

    `inputs` maps each input label of stage `name` to its current digest.
    """
    kept = read_accepted_changes(plan.project).get(name, ())
    changes = list(_compare_code(plan, name, stamp))
    for label in list_upgraded_inputs(plan, name, stamp, inputs):
        description = f"a new stage version has changed its input {label}"
        changes.append(CodeChange("version", description, f"to {inputs[label]}"))
    return [change for change in changes if str(change) not in kept]


def list_upgraded_inputs(plan: Plan, name: str, stamp: Stamp, inputs: dict[str, str]) -> list[str]:
    """Return the labels of `inputs` whose digest changed with a data stage's version increment.

    The list is empty unless `name` is a training stage with unchanged settings.
    """
    same_settings = stamp.upstream_settings in ("", plan.digest_settings(name))
    if not (plan.get_stage(name).trains and same_settings):
        return []
    return [
        label
        for label, input_digest in inputs.items()
        if stamp.made_from.get(label, input_digest) != input_digest
        and not plan.get_stage(label).trains
        and any(
            plan.get_stage(other).version != stamp.upstream_versions.get(other, 1)
            for other in plan.list_lineage(label)
        )
    ]


@memoize
def read_accepted_changes(plan: Plan) -> dict[str, list[str]]:
    return migrate_accepted_changes(read_json(SAME_CODE)) if SAME_CODE.exists() else {}


def _compare_code(plan: Plan, name: str, stamp: Stamp) -> Iterator[CodeChange]:
    version, package = plan.get_stage(name).version, sources.digest_package()
    if stamp.version != version:
        yield CodeChange("version", f"stage version {stamp.version} → {version}")
    for file, expected in _get_expected_package_files(plan, stamp).items():
        actual = package.get(file, "deleted")
        if actual != expected:
            yield CodeChange("package", f"{file} was edited", f"{expected} to {actual}")
    for file, expected in stamp.project_files.items():
        actual = _digest_project_file(plan.project, file)
        if not is_same_source(actual, expected):
            # Format 1 does not tell whether the edit was already kept, or was only to a comment.
            kind: Literal["package", "project"] = "project" if stamp.format > 1 else "package"
            digests = " to ".join(value.rpartition(":")[2] for value in (expected, actual))
            yield CodeChange(kind, f"{file} was edited", digests)


def _get_expected_package_files(plan: Plan, stamp: Stamp) -> dict[str, str]:
    """Return the package file digests that the current files are compared with to detect edits.

    For a `stamp` of another release, these are the digests recorded just after the upgrade.
    """
    if stamp.release == vote2cap.__version__:
        return stamp.package_files
    baseline = _read_baseline(plan.project)
    if stamp.package_files and stamp.package_files.keys() <= baseline.keys():
        return {file: baseline[file] for file in stamp.package_files}
    return baseline  # files have moved, so any may count


@memoize
def _read_baseline(plan: Plan) -> dict[str, str]:
    """Return the package file digests recorded on this release's first use in the project."""
    path = get_work_root() / "digests" / f"release-{vote2cap.__version__}.json"
    if not path.exists():
        write_json(path, sources.digest_package())
    return read_json(path)


@memoize
def _digest_project_file(plan: Plan, file: str) -> str:
    return digest_source(Path(file))
