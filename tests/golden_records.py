"""Compare outputs with the records in tests/golden, and record them again.

python tests/golden_records.py [--inputs-changed NAME ...]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from golden_scenarios import BUILTIN_RECORD, compute_outputs

from vote2cap.pipeline.stage import load_stages

RECORD_DIRECTORY = Path(__file__).parent / "golden"
RECORD_COMMAND = "python tests/golden_records.py"
# Relative to the largest magnitude in a recorded list.
DEFAULT_TOLERANCE = 2e-4
TOLERANCES = dict.fromkeys(("enet", "pretrain", "mle", "scst", "vlm_train"), 1e-3)
ABSOLUTE_TOLERANCE = 2e-6
MAX_REPORTED_DIFFERENCES = 8


def get_versions():
    """Return the current version for each record name. The built-in model has none."""
    versions = {stage.name: stage.version for stage in load_stages()}
    return versions | {BUILTIN_RECORD: None}


def read_record(name, directory=RECORD_DIRECTORY):
    path = directory / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def write_record(name, version, outputs, directory):
    """Write one line for each output, for readable diffs."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in outputs.items())
    text = f'{{"version": {json.dumps(version)}, "outputs": {{\n{lines}\n}}}}\n'
    (directory / f"{name}.json").write_text(text)


def is_close(actual, expected, tolerance):
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        limit = ABSOLUTE_TOLERANCE + tolerance * np.abs(expected).max()
        return np.abs(np.subtract(actual, expected)).max() <= limit
    return actual == expected


def find_differences(name, actual, expected):
    """Return one line for each key that is missing, new, or outside its tolerance."""
    tolerance = TOLERANCES.get(name, DEFAULT_TOLERANCE)
    return [
        f"  {key}: expected {expected.get(key)}, got {actual.get(key)}"
        for key in expected | actual
        if not is_close(actual.get(key), expected.get(key), tolerance)
    ]


def format_differences(name, version, differences):
    lines = [f"{name}: {len(differences)} golden outputs changed:"]
    lines += differences[:MAX_REPORTED_DIFFERENCES]
    override = f"run `{RECORD_COMMAND} --inputs-changed {name}`."
    if version is None:
        return "\n".join([*lines, f"If this is intended, {override}"])
    hint = (
        f"If this is intended, raise the `version` of stage {name} (now {version}) and record "
        f"again with `{RECORD_COMMAND}`. If only an upstream stage's output or the golden "
        f"scenarios changed, {override}"
    )
    return "\n".join([*lines, hint])


def update_records(outputs, versions, inputs_changed=(), directory=RECORD_DIRECTORY):
    """Write each record that is new, has a higher version, or is listed in `inputs_changed`.

    Return an error message for each other record that differs, and leave that record unchanged.
    """
    errors = []
    for name, version in versions.items():
        record = read_record(name, directory)
        if name not in outputs:
            errors.append(f"{name}: no scenario in tests/golden_scenarios.py runs this stage")
        elif record and version is not None and version < record["version"]:
            errors.append(f"{name}: version {version} is below the recorded {record['version']}")
        elif record is None or version != record["version"] or name in inputs_changed:
            write_record(name, version, outputs[name], directory)
        elif differences := find_differences(name, outputs[name], record["outputs"]):
            errors.append(format_differences(name, version, differences))
    return errors


def main():
    versions = get_versions()
    parser = argparse.ArgumentParser(description="Record the golden outputs in tests/golden.")
    parser.add_argument(
        "--inputs-changed", nargs="+", default=[], choices=versions, metavar="NAME",
        help="overwrite these records at the same version, because their inputs changed",
    )  # fmt: skip
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outputs = compute_outputs(Path(scratch))
    if errors := update_records(outputs, versions, arguments.inputs_changed):
        sys.exit("\n\n".join(errors))


if __name__ == "__main__":
    main()
