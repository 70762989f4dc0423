"""A stage's output may change only together with its `version`."""

import pytest
from golden_records import (
    RECORD_COMMAND,
    RECORD_DIRECTORY,
    find_differences,
    format_differences,
    get_versions,
    read_record,
    update_records,
)
from golden_scenarios import compute_outputs

pytestmark = pytest.mark.xdist_group("golden")
VERSIONS = get_versions()
EXAMPLE = {"loss": [2.0, 1.0], "count": "[3]"}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return compute_outputs(tmp_path_factory.mktemp("golden"))


def test_every_stage_has_a_record_of_its_version():
    recorded = {p.stem: read_record(p.stem)["version"] for p in RECORD_DIRECTORY.glob("*.json")}
    assert recorded == VERSIONS, f"run `{RECORD_COMMAND}`, and delete records of removed stages"


@pytest.mark.parametrize("name", VERSIONS)
def test_output_matches_its_record(outputs, name):
    record = read_record(name)
    if record is None or record["version"] != VERSIONS[name]:
        pytest.fail(f"{name}: version {VERSIONS[name]} has no record; run `{RECORD_COMMAND}`")
    if differences := find_differences(name, outputs[name], record["outputs"]):
        pytest.fail(format_differences(name, VERSIONS[name], differences), pytrace=False)


@pytest.mark.parametrize(
    ("changes", "version", "inputs_changed", "is_written", "error"),
    [
        ({"loss": [2.0, 1.000001]}, 2, [], False, None),
        ({"loss": [2.0, 1.1]}, 2, [], False, "loss: expected [2.0, 1.0], got [2.0, 1.1]"),
        ({"count": "[4]"}, 2, ["scst"], False, "raise the `version` of stage mle (now 2)"),
        ({"added": [1.0]}, 2, [], False, "added: expected None"),
        ({"count": "[4]"}, 1, [], False, "version 1 is below the recorded 2"),
        ({"count": "[4]"}, 3, [], True, None),
        ({"count": "[4]"}, 2, ["mle"], True, None),
    ],
)
def test_recording_requires_a_new_version_or_changed_inputs(
    tmp_path, changes, version, inputs_changed, is_written, error
):
    assert not update_records({"mle": EXAMPLE}, {"mle": 2}, directory=tmp_path)
    errors = update_records({"mle": EXAMPLE | changes}, {"mle": version}, inputs_changed, tmp_path)
    assert error in errors[0] if error else not errors
    expected = (version, EXAMPLE | changes) if is_written else (2, EXAMPLE)
    record = read_record("mle", tmp_path)
    assert (record["version"], record["outputs"]) == expected
