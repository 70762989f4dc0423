"""`vote2cap upgrade` on a project of release 0.6.0, made by that release's own code."""

import shutil

import pytest
from project import (
    LEAN,
    REPOSITORY,
    TINY,
    Project,
    extract_release,
    find_trained_stages,
    needs_history,
)
from safetensors.torch import load

from vote2cap.datasets.config import RoomsConfig
from vote2cap.project import upgrade, workflow_files
from vote2cap.synthetic.simple.raw_files import write_data_set

RELEASE = "1985e9e"
pytestmark = [pytest.mark.xdist_group("upgrade from 0.6"), needs_history(RELEASE)]
MLE = "data/models/nr3d/mle/model.safetensors"
# In one process, as each takes seconds to start. A longer MLE is killed after its second step.
EARLIER_STAGES = """
import os, re, shutil
from pathlib import Path
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.running import run_stage
from vote2cap.train.step import Stepper

for name in Plan().lineage("report"):
    run_stage(Plan(), name)
for name in ("interrupted", "unbroken"):
    shutil.copytree(".", f"../{name}", symlinks=True)
    params = Path(f"../{name}/params.yaml")
    params.write_text(re.sub("epochs: 3", "epochs: 5", params.read_text()))
os.chdir("../unbroken")
run_stage(Plan(), "mle_nr3d")
os.chdir("../interrupted")
take_step = Stepper.__call__
Stepper.__call__ = lambda *arguments: take_step(*arguments) if arguments[2] < 0.5 else os._exit(0)
run_stage(Plan(), "mle_nr3d")
"""
OWN_RULE = 'rule {0}:\n    output:\n        "{0}.txt",\n    shell:\n        "touch {{output}}"\n'


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    project = extract_release(RELEASE, tmp_path_factory.mktemp("release"))
    changes = {"mle.epochs": 3, "compute.checkpoint_minutes": 0, "source": "scannet"}
    changes["scst.beams"] = 3  # it has no effect beside scst.samples, and is now rejected
    project.set(**TINY | LEAN | changes | {"ablations": {}})
    write_data_set(RoomsConfig(3, 2), project.directory / "data/raw")
    (project.directory.parent / "stages.py").write_text(EARLIER_STAGES)
    assert find_trained_stages(project.run("python ../stages.py")) == {
        "pretrain",
        "mle_nr3d",
        "scst_nr3d",
    }
    project.run("snakemake all --forceall")  # computes nothing, but leaves Snakemake's metadata
    return project


@pytest.fixture
def project(earlier, tmp_path):
    return copy_project(earlier, tmp_path / "project")


def copy_project(project, directory):
    copy = project.copy(directory)
    copy.set(**{"scst.beams": 5})
    return copy


def append_text(project, path, text):
    (project.directory / path).parent.mkdir(parents=True, exist_ok=True)
    with (project.directory / path).open("a") as file:
        file.write(text)


def measure_distance(first, second):
    """Return the L1 distance between two projects' MLE weights."""
    weights = [load(project.read(MLE)) for project in (first, second)]
    floats = (name for name, tensor in weights[0].items() if tensor.is_floating_point())
    return sum((weights[0][name] - weights[1][name]).abs().sum() for name in floats)


def test_a_finished_project_repeats_nothing(earlier, project):
    assert "vote2cap upgrade" in project.run("snakemake all", succeeds=False)
    params = project.read("params.yaml")
    assert "The project is up to date" in project.run("vote2cap upgrade")
    assert project.read("params.yaml") == params and project.list_pending_stages() == set()
    assert not find_trained_stages(project.run("dvc repro && vote2cap work --prune"))
    for file in (MLE, "data/results/metrics.json", "data/scenes/stamp.json"):
        assert project.read(file) == earlier.read(file)
    assert (
        project.read("profiles/default/config.yaml")
        == (REPOSITORY / "profiles/default/config.yaml").read_bytes()
    )


def test_an_interrupted_training_resumes_at_its_checkpoint(earlier, tmp_path):
    project = copy_project(
        Project(earlier.directory.with_name("interrupted")), tmp_path / "project"
    )
    output = project.run("vote2cap upgrade && vote2cap work --prune && snakemake mle_nr3d")
    assert "mle_nr3d: resuming after step 2" in output and find_trained_stages(output) == {
        "mle_nr3d"
    }
    unbroken = Project(earlier.directory.with_name("unbroken"))
    assert measure_distance(project, unbroken) < 0.1 * measure_distance(earlier, unbroken)
    project.set(**{"mle.epochs": 3})
    assert project.make() == []  # the earlier release's work directories serve too


def test_its_stamps_still_show_changes(project):
    project.set(**{"scst.epochs": 1})
    (project.directory / "data/raw/scans/scene0001_00/scene0001_00.txt").unlink()
    assert "scst.epochs: 2 → 1" in project.run("vote2cap upgrade && snakemake all --dry-run")
    assert project.list_stale_stages() == {"scst_nr3d", "describe_nr3d", "score", "report"}


def test_its_stores_are_not_prepared_again_with_another_scene(project):
    store = project.directory / "data/scenes/scene0001_00.zarr/zarr.json"
    shutil.rmtree(project.directory / "data/raw/scans/scene0001_00")
    modified = store.stat().st_mtime_ns
    project.set(**{"raw.exclude": ["scene0000_00"]})
    assert project.make("scenes") == ["scenes"] and store.stat().st_mtime_ns == modified


def test_own_rules_and_settings_are_carried_over(project):
    append_text(project, "workflow/rules/mine.smk", OWN_RULE.format("included"))
    append_text(project, "workflow/rules/train.smk", OWN_RULE.format("same_file_name"))
    append_text(project, "Snakefile", '\ninclude: "workflow/rules/mine.smk"\n\n')
    append_text(project, "Snakefile", OWN_RULE.format("appended"))
    profile = project.directory / "profiles/default/config.yaml"
    profile.write_text(profile.read_text().replace("cores: all", "cores: 1"))
    assert "The project is up to date" in project.run("vote2cap upgrade && vote2cap upgrade")
    project.run("snakemake included same_file_name appended")
    assert len(list(project.directory.glob("*.txt"))) == 3
    assert "cores: 1" in profile.read_text() and "rerun-incomplete" in profile.read_text()


def test_an_edit_that_cannot_be_carried_over_is_kept_and_named(project):
    edited = project.read("Snakefile").replace(b"threads: stage.threads", b"threads: 1")
    (project.directory / "Snakefile").write_bytes(edited)
    assert "Snakefile.old is your version" in project.run("vote2cap upgrade")
    assert project.read("Snakefile.old") == edited


def test_a_copy_of_the_repository_is_not_taken_for_an_earlier_release(tmp_path):
    project = Project.create(tmp_path / "project")
    project.run("git rm -q workflow/installed.json && vote2cap upgrade")
    assert project.read("Snakefile") == (REPOSITORY / "Snakefile").read_bytes()


@pytest.mark.parametrize("conflicts", [False, True])
def test_a_later_upgrade_merges_edits_to_the_shipped_rules(tmp_path, monkeypatch, conflicts):
    project, name = Project.create(tmp_path / "project"), "workflow/rules/train.smk"
    template = shutil.copytree(project.directory, tmp_path / "template")
    (template / "data").mkdir()
    shutil.copy(REPOSITORY / "data/README.md", template / "data")
    shipped = project.read(name).decode()
    (template / name).write_text(shipped.replace("logs/pretrain.log", "logs/next.log"))
    edited = shipped.replace("logs/pretrain.log" if conflicts else "logs/scst_", "logs/mine")
    (project.directory / name).write_text(edited)
    for module in (upgrade, workflow_files):
        monkeypatch.setattr(module, "get_template", lambda: template)
    with project.enter():
        unmerged = upgrade.upgrade_project().unmerged
    assert unmerged == ([f"{name}.new"] if conflicts else [])
    assert project.read(name).decode() == edited.replace("logs/pretrain.log", "logs/next.log")
