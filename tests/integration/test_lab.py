"""What happens to a project in a lab: changes, colleagues, old commits, experiments and kills."""

import csv
import json
import os
import re
import signal
import time

import boto3
import pytest
from moto.server import ThreadedMotoServer
from project import LEAN, REPOSITORY, Project, find_trained_stages, retrain_to_other_weights

import vote2cap

pytestmark = pytest.mark.xdist_group("lab")
MLE, SCST = (f"data/models/nr3d/{stage}/model.safetensors" for stage in ("mle", "scst"))
CLEAN = {"index": ["always changed"]}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Made by DVC alone, from nothing."""
    lean = LEAN | {"compute.checkpoint_minutes": 0}
    project = Project.create(tmp_path_factory.mktemp("recorded") / "project", **lean)
    assert find_trained_stages(project.run("dvc repro")) == {"pretrain", "mle_nr3d", "scst_nr3d"}
    project.commit()
    return project


@pytest.fixture
def project(recorded, tmp_path):
    return recorded.copy(tmp_path / "project")


def read_outputs(project):
    files = (
        f for f in project.directory.glob("data/**/*") if f.is_file() and "work" not in f.parts
    )
    return {str(file.relative_to(project.directory)): file.read_bytes() for file in files}


def test_snakemake_redoes_nothing_that_dvc_made(recorded):
    assert recorded.list_pending_stages() == set()
    assert "pretrain" in recorded.run("dvc dag --dot")


def test_a_change_is_tried_compared_undone_and_pruned(project):
    before = read_outputs(project)
    assert find_trained_stages(project.run("dvc exp run --name aside --temp -S scst.epochs=3")) == {
        "scst_nr3d"
    }
    project.run("dvc exp run --name queued --queue -S scst.epochs=3 -S compute.shards=2")
    project.run("dvc exp run --run-all")
    assert read_outputs(project) == before
    assert not find_trained_stages(project.run("dvc exp run --name here -S scst.epochs=3"))
    table = csv.DictReader(project.run("dvc exp show --csv").splitlines())
    rows = [row for row in table if row["Experiment"] in ("aside", "queued", "here")]
    assert [(row["scst.epochs"], row["nr3d scst C@0.5"] != "") for row in rows] == [("3", True)] * 3

    assert project.read(SCST) != before[SCST] and project.read(MLE) == before[MLE]
    assert "nr3d.scst.scan2cap.C@0.5" in project.run("dvc metrics diff --all")
    project.run("dvc plots diff")
    assert b"validation/C@0.5" in project.read("dvc_plots/index.html")
    differences = json.loads(project.run("vote2cap compare HEAD --json"))
    assert differences["nr3d.mle.strict.C@0.25"]["interval"] == [0, 0]
    project.commit()

    project.run("git checkout -q HEAD~ && dvc checkout")
    assert read_outputs(project) == before and project.list_pending_stages() == set()

    project.set(**{"scst.epochs": 3})
    assert not find_trained_stages(project.run("snakemake scst_nr3d"))
    assert project.read(SCST) != before[SCST]
    listed = [line.split() for line in project.run("vote2cap work").splitlines()]
    leftover = {words[-1].split("-")[0] for words in listed if words[0] == "leftover"}
    assert leftover == {"scst_nr3d"}
    assert "leftover " not in project.run("vote2cap work --prune").split("\n", 1)[1]
    assert len(list(project.directory.glob("data/work/scst_nr3d-*"))) == 1


@pytest.mark.parametrize("links", ["hardlink", "symlink"])
def test_reruns_leave_a_linked_cache_intact(project, links):
    def cached():
        return {f: f.read_bytes() for f in project.directory.glob(".dvc/cache/files/*/*/*")}

    project.run(f"dvc config --local cache.type {links} && dvc checkout --relink")
    weights, before = project.directory / SCST, cached()
    assert weights.is_symlink() or weights.stat().st_nlink > 1
    project.set(**{"scenes.seed": 1, "rooms.seed": 1})
    # Root may write to anything, which would hide Snakemake's dislike of read-only outputs.
    project.run("setpriv --bounding-set -dac_override " * (os.geteuid() == 0) + "snakemake scenes")
    project.set(**{"scenes.max_points": 999})
    project.run("dvc repro scenes")
    assert before and cached().items() >= before.items()


def test_a_colleague_pulls_from_a_directory_and_trains_only_what_she_changes(project, tmp_path):
    remote = f"dvc remote add --local --default lab {tmp_path / 'remote'}"
    project.run(f"{remote} && dvc push")
    colleague = project.clone(tmp_path / "colleague")
    colleague.run(f"{remote} && dvc pull")
    assert colleague.list_pending_stages() == set()
    assert json.loads(colleague.run("dvc status --json")) == CLEAN

    colleague.set(**{"mle.epochs": 3})
    assert find_trained_stages(colleague.run("snakemake scst_nr3d")) == {"mle_nr3d", "scst_nr3d"}
    colleague.run("git checkout params.yaml")
    assert not find_trained_stages(colleague.run("dvc repro"))
    assert read_outputs(colleague) == read_outputs(project)
    project.run(f"! git grep -F -e {tmp_path.parent} -e {REPOSITORY}")
    assert not any(str(tmp_path.parent).encode() in file for file in read_outputs(project).values())


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"aws_access_key_id": "lab", "aws_secret_access_key": "hush"}
    boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket="lab")
    yield url
    server.stop()


def test_a_colleague_takes_one_model_from_s3(project, tmp_path, s3):
    local = project.directory / ".dvc/config.local"
    local.write_text("['remote \"lab\"']\naccess_key_id = lab\nsecret_access_key = hush\n")
    project.run("dvc remote add --default lab s3://lab/runs")
    project.run(f"dvc remote modify lab endpointurl {s3} && dvc push")
    project.commit()
    project.run("! git grep hush")
    colleague = project.clone(tmp_path / "colleague")
    colleague.run(f"cp {local} .dvc && dvc pull data/models/nr3d/scst")
    assert colleague.read(SCST) == project.read(SCST)
    assert vote2cap.load(colleague.directory / "data/models/nr3d/scst").network.captioner
    assert [path.name for path in (colleague.directory / "data").iterdir()] == ["models"]


def interrupt_mle(project, command, signal_number):
    """Once MLE has written a checkpoint of its own."""

    def list_checkpoints():
        return {
            (f, f.stat().st_mtime_ns) for f in project.directory.glob("data/work/mle_*/last.pt")
        }

    before, process = list_checkpoints(), project.start(command)
    while list_checkpoints() == before:
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal_number)
    process.wait()


def test_a_killed_training_resumes_to_the_same_weights(project, tmp_path):
    weights = project.read(MLE)
    project.set(**{"mle.epochs": 30, "compute.loader_workers": 1})
    uninterrupted = project.copy(tmp_path / "unbroken")
    uninterrupted.set(**{"compute.loader_workers": 0, "compute.checkpoint_minutes": 5})
    uninterrupted.make("mle_nr3d")
    interrupt_mle(project, "dvc repro --single-item mle@nr3d", signal.SIGKILL)

    undone = project.copy(tmp_path / "undone")
    undone.run("git checkout params.yaml")
    assert undone.make() == [] and undone.read(MLE) == weights

    other = project.copy(tmp_path / "other")  # with other parameters, and in two processes
    other.set(**{"mle.epochs": 3, "compute.processes": 2})
    output = other.run("snakemake mle_nr3d")
    assert output.count("mle_nr3d: step 3/3") == 1 and "resuming" not in output
    assert vote2cap.load(other.directory / "data/models/nr3d/mle").network.captioner

    assert "mle_nr3d: resuming after step" in project.run("dvc repro --single-item mle@nr3d")
    assert project.read(MLE) == uninterrupted.read(MLE)


def test_dvc_too_restores_an_edited_model_and_follows_other_weights(project):
    weights = project.read(MLE)
    (project.directory / MLE).write_bytes(project.read(SCST))
    assert not find_trained_stages(
        project.run("dvc commit --force mle@nr3d && dvc repro -s index mle@nr3d")
    )
    assert project.read(MLE) == weights
    retrain_to_other_weights(project)
    assert project.list_pending_stages() >= {"detect", "mle_nr3d", "scst_nr3d", "score"}
    assert find_trained_stages(project.run("dvc repro -s index mle@nr3d")) == {"mle_nr3d"}


def test_scores_that_lack_meteor_are_stale_once_there_is_another_java(project):
    (project.directory.parent / "tools/java").write_text("#!/bin/sh\ntouch asked\nexit 1\n")
    assert project.list_pending_stages() == {"score", "report"}
    project.run("dvc repro")
    assert (project.directory / "asked").exists() and project.list_stale_stages() == set()


def test_the_data_directory_can_be_a_link_to_another_disk(project, tmp_path):
    project.run(f"mv data {tmp_path / 'disk'} && ln -s {tmp_path / 'disk'} data")
    project.set(**{"scst.epochs": 3})
    assert find_trained_stages(project.run("snakemake scst_nr3d")) == {"scst_nr3d"}
    project.make()
    project.run("dvc repro")
    project.commit()
    assert not project.run("git ls-files data") and (project.directory / "data").is_symlink()
    project.run(f"! git grep -F {tmp_path}")
    weights = project.read(SCST)
    project.run("rm -r data/models && dvc checkout")
    assert (tmp_path / SCST.replace("data", "disk")).read_bytes() == weights


def test_comparing_with_a_run_that_was_never_pushed_says_so(project, tmp_path):
    colleague = project.clone(tmp_path / "colleague")
    colleague.run(f"cp -r {project.directory / 'data'} .")
    output = colleague.run("vote2cap compare HEAD", succeeds=False)
    assert "dvc push" in output and "Traceback" not in output


def test_a_given_model_is_evaluated_with_no_training(project):
    models = {name: file for name, file in read_outputs(project).items() if "/models/" in name}
    before = json.loads(project.read("data/results/metrics.json"))
    given = {"model": "data/models/nr3d/scst", "repeats": 2, "each_layer": True}
    project.set(evaluation=given, **{"mle.epochs": 9})
    assert project.make() == ["detect", "describe_nr3d", "score", "report"]
    assert not find_trained_stages(
        project.run("snakemake all && dvc repro && vote2cap work --prune")
    )
    assert {name: project.read(name) for name in models} == models
    after = json.loads(project.read("data/results/metrics.json"))
    assert after["nr3d"].keys() == {"imported", "control"}
    assert after["nr3d"]["imported"]["strict"] == before["nr3d"]["scst"]["strict"]
    assert after["nr3d"]["imported"]["spread"]["strict"]["C@0.5"].keys() == {"mean", "deviation"}
    assert after["detection"]["mAP@0.5 by layer"].keys() == {"0", "1"}
    files = ("imported", "imported.repeat1", "layer0")
    assert len({project.read(f"data/predictions/detection/{name}.json") for name in files}) == 3


def test_ablations_share_their_stages_and_leave_the_project_alone(project):
    variants = {"longer": {"mle.epochs": 3}, "as long": {"mle.epochs": 3}}
    project.set(ablations={"seeds": [0], "shared": {"scst.epochs": 0}, "variants": variants})
    weights = project.read(MLE)
    assert re.findall(r"^(\w+): step 0/", project.run("snakemake ablations"), re.M) == ["mle_nr3d"]
    table = json.loads(project.read("data/ablations/metrics.json"))["variants"]
    assert table["longer"] == table["as long"] and "difference" in table["longer"]["mle C@0.5"]
    assert "on generated rooms" in project.run("vote2cap results data/ablations/metrics.json")
    assert project.read(MLE) == weights
    assert b"mle.epochs = 3" in project.read("data/ablations/report.html")
    project.set(**{"ablations.seeds": [1]})
    assert not find_trained_stages(project.run("snakemake all --omit-from ablations"))
    assert project.read_json("data/ablations/metrics.json")["variants"] == table
