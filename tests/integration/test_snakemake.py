"""The workflow as a Snakemake user meets it: logs, reasons, options, and rules of her own."""

import os
import re
import signal
import time
import zipfile

import pytest
from project import LEAN, Project, find_trained_stages, read_documented_example

from vote2cap.datasets.config import RoomsConfig
from vote2cap.synthetic.simple.raw_files import write_data_set

pytestmark = pytest.mark.xdist_group("snakemake")
SLOW_RULE = """
rule slow:
    output:
        "slow.txt",
    shell:
        "echo first > {output}; while [ -e block ]; do sleep 0.1; done; echo second >> {output}"
"""
MODULE = """
module vote2cap:
    snakefile:
        "Snakefile"

use rule * from vote2cap as lab_*
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snakemake") / "project"
    project = Project.create(directory, source="scannet", **LEAN, **{"scst.epochs": 0})
    write_data_set(RoomsConfig(3, 2), directory / "data/raw")
    project.run("snakemake all")
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "project")


def write_file(project, path, text):
    (project.directory / path).parent.mkdir(parents=True, exist_ok=True)
    (project.directory / path).write_text(text)


def test_logs_hold_losses_and_scores(finished):
    assert re.search(
        rb"loss/caption \d.*validation/C@0.5", finished.read("logs/mle_nr3d.log"), re.S
    )
    assert b"nr3d mle C@0.5" in finished.read("logs/score.log")
    assert b"max_rss" in finished.read("logs/benchmarks/pretrain.tsv")


def test_a_forced_job_trains_nothing_and_keeps_its_log(project):
    log = project.read("logs/pretrain.log")
    assert not find_trained_stages(project.run("snakemake pretrain --force"))
    assert project.read("logs/pretrain.log").startswith(log)


def test_a_failed_job_logs_its_error_and_keeps_the_last_result(project):
    weights = project.read("data/models/pretrain/model.safetensors")
    write_file(project, "mine.py", "def make_loss():\n    raise RuntimeError('no loss')\n")
    project.set(**{"pretrain.added_loss": "mine.py:make_loss"})
    project.run("snakemake pretrain", succeeds=False)
    assert b"RuntimeError: no loss" in project.read("logs/pretrain.log")
    assert project.read("data/models/pretrain/model.safetensors") == weights


def test_a_dry_run_says_what_changed_and_its_command_can_be_pasted(project):
    project.set(**{"pretrain.epochs": 3})
    output = project.run("snakemake pretrain --dry-run --printshellcmds")
    assert "pretrain is out of date: pretrain.epochs: 2 → 3" in output
    assert find_trained_stages(project.run(re.search("vote2cap stage .*", output)[0])) == {
        "pretrain"
    }
    assert project.list_pending_stages("pretrain") == set()


def test_file_times_start_no_job(project):
    for offset, pattern in ((3600, "data/scenes/*.json"), (-3600, "data/models/pretrain/*.*")):
        for file in project.directory.glob(pattern):
            os.utime(file, (time.time() + offset,) * 2)
    assert project.list_pending_stages() == set()


def test_files_dated_in_the_future_hide_no_change(project):
    project.set(**{"scenes.max_points": 999})
    for file in (
        *project.directory.glob("data/scenes/*.json"),
        *project.directory.glob("data/raw/**/*.*"),
    ):
        os.utime(file, (time.time() + 3600,) * 2)
    project.run("snakemake scenes")
    assert "scenes" not in project.list_stale_stages()


def test_the_graph_starts_at_the_raw_meshes(finished):
    output = finished.run("snakemake scenes --dry-run --forceall")
    assert "data/raw/scans/scene0001_00/scene0001_00_vh_clean_2.ply" in output


def test_the_linter_asks_only_for_conda_environments(finished):
    lints = set(re.findall(r"^ +\* (.*):$", finished.run("snakemake --lint; true"), re.M))
    assert lints == {"Specify a conda environment or container for each rule."}


def test_snakemakes_report_has_the_scores(project):
    project.run("snakemake all --report report.zip")
    archive = zipfile.ZipFile(project.directory / "report.zip")
    (metrics,) = (name for name in archive.namelist() if name.endswith("metrics.json"))
    assert archive.read(metrics) == project.read("data/results/metrics.json")


def test_the_workflow_runs_as_a_module_with_renamed_rules(project):
    write_file(project, "lab.smk", MODULE)
    project.set(**{"mle.epochs": 3})
    assert find_trained_stages(project.run("snakemake --snakefile lab.smk lab_mle_nr3d")) == {
        "mle_nr3d"
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--config seed=1", "cannot set seed"),
        ("--configfile other.yaml", "cannot set pretrain.epochs"),
        ("--config sede=1", "sets sede, which no rule reads"),
    ],
)
def test_overrides_of_the_parameters_are_rejected(project, options, expected):
    write_file(project, "other.yaml", "pretrain: {epochs: 9}")
    assert expected in project.run(f"snakemake all {options}", succeeds=False)


def test_an_own_rule_reruns_for_its_params_code_and_inputs(project):
    rule = read_documented_example("workflow.md", "rule ")
    write_file(project, "workflow/custom/mine.smk", rule)
    project.run("snakemake best_score")
    assert b"mAP@0.5" in project.read("data/best_score.txt")
    project.run("snakemake best_score --config metric=AR@0.25")
    assert b"AR@0.25" in project.read("data/best_score.txt")

    def get_reason():
        output = project.run("snakemake best_score --dry-run --config metric=AR@0.25")
        return re.search(r"rule best_score:.*?reason: ([^\n]*)", output, re.S)[1]

    write_file(project, "workflow/custom/mine.smk", rule.replace("grep", "grep -i"))
    assert "Code has changed" in get_reason()
    write_file(project, "workflow/custom/mine.smk", rule)
    project.set(**{"evaluation.beams": 1})
    assert "data/results/metrics.json" in get_reason()


def test_a_killed_own_rule_is_redone(project):
    write_file(project, "workflow/custom/slow.smk", SLOW_RULE)
    write_file(project, "block", "")
    process = project.start("snakemake slow")
    while not (project.directory / "slow.txt").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    project.run("rm block && snakemake slow")
    assert project.read("slow.txt") == b"first\nsecond\n"


def test_a_stage_in_the_project_joins_both_tools(project):
    source = read_documented_example("architecture.md", "def count_objects")
    write_file(project, "workflow/stages/census.py", source)
    assert "vote2cap upgrade" in project.run("snakemake census", succeeds=False)
    project.run("vote2cap upgrade && snakemake all")
    assert len(project.read_json("data/census/counts.json")) == 3 and b"census" in project.read(
        "dvc.yaml"
    )
    write_file(project, "workflow/stages/census.py", source.replace('"train"', '"val"'))
    assert project.list_stale_stages() == {"census"} and project.make("census") == ["census"]
    assert len(project.read_json("data/census/counts.json")) == 2
