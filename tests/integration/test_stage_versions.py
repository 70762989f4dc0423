"""What a change in the package does to results: nothing retrains or passes as valid unasked."""

import shutil
from dataclasses import replace

import pytest
from project import LEAN, REPOSITORY, Project

import vote2cap
from vote2cap import InputError
from vote2cap.pipeline import sources, work
from vote2cap.project.decisions import keep_results, request_retraining
from vote2cap.stages import scenes, scores, training
from vote2cap.train.step import TrainStep

pytestmark = pytest.mark.xdist_group("stage versions")
TRAININGS = ["pretrain", "mle_nr3d", "scst_nr3d"]
LOSSES = "vote2cap/train/losses.py"
MLE = "data/models/nr3d/mle/model.safetensors"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    changes = LEAN | {"compute.checkpoint_minutes": 0}
    project = Project.create(tmp_path_factory.mktemp("versions") / "project", **changes)
    project.make()
    return project


@pytest.fixture
def project(finished, tmp_path):
    copy = finished.copy(tmp_path / "project")
    with copy.enter():
        yield copy


@pytest.fixture
def edit_package(monkeypatch):
    def edit(file, release=None):
        digests = sources.digest_package()
        edited = digests | {file: f"{digests[file]}x"}
        monkeypatch.setattr(sources, "digest_package", lambda: edited)
        if release:
            monkeypatch.setattr(vote2cap, "__version__", release)

    return edit


@pytest.fixture
def raise_version(monkeypatch):
    def set_version(module, name, **changes):
        stage = getattr(module, name)
        monkeypatch.setattr(module, name, replace(stage, version=stage.version + 1, **changes))

    return set_version


def interrupt_mle(project, monkeypatch):
    """Leave a checkpoint after the second step of three."""
    take_step = TrainStep.__call__

    def fail_halfway(stepper, inputs, progress):
        if progress >= 0.5:
            raise KeyboardInterrupt
        return take_step(stepper, inputs, progress)

    project.set(**{"mle.epochs": 4})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainStep, "__call__", fail_halfway)
        project.make("mle_nr3d")


def test_a_release_with_the_same_versions_reruns_nothing(project, edit_package):
    edit_package(LOSSES, release="99.0")
    assert project.list_stale_stages() == set()


def test_an_interrupted_training_resumes_under_a_new_release(
    project, edit_package, monkeypatch, capsys
):
    interrupt_mle(project, monkeypatch)
    edit_package(LOSSES, release="99.0")
    project.make("mle_nr3d")
    assert "mle_nr3d: resuming after step 2" in capsys.readouterr().err


def test_an_edit_after_an_upgrade_counts(project, edit_package):
    edit_package(LOSSES, release="99.0")
    project.list_stale_stages()
    edit_package(LOSSES)
    with pytest.raises(InputError, match=f"pretrain: {LOSSES} was edited"):
        project.make("pretrain")


def test_a_new_version_reruns_a_cheap_stage(project, raise_version):
    raise_version(scores, "SCORE")
    assert project.make() == ["score"]


def test_an_edited_template_makes_the_report_stale(project, edit_package):
    edit_package("vote2cap/report/templates/report.html")
    assert "report" in project.list_stale_stages()


def test_a_new_version_stops_a_training_until_it_is_kept(project, raise_version):
    raise_version(training, "MLE")
    commands = "(?s)stage version 1 → 2.*retrain mle_nr3d.*keep-results mle_nr3d"
    with pytest.raises(InputError, match=commands):
        project.make()
    assert keep_results([]) == {"mle_nr3d": []}
    assert project.list_stale_stages() == set()


def test_a_requested_retraining_runs_once(project, raise_version):
    raise_version(training, "PRETRAIN")
    raise_version(training, "MLE")
    assert request_retraining(["pretrain"]) == ["pretrain", "mle_nr3d"]
    assert project.make() == ["pretrain", "mle_nr3d"]  # the same weights, so nothing follows
    assert project.list_stale_stages() == set()


def test_an_edit_is_kept_only_for_the_stages_that_are_named(project, edit_package):
    edit_package(LOSSES)
    assert keep_results([])["pretrain"] == [f"{LOSSES} was edited"]
    assert not (project.directory / "same-code.json").exists()
    outcomes = keep_results(["pretrain"])
    assert not outcomes["pretrain"] and outcomes["mle_nr3d"]
    assert project.read_json("same-code.json").keys() == {"pretrain"}


def test_a_further_edit_needs_another_decision(project, edit_package):
    edit_package(LOSSES)
    keep_results(sorted(project.list_stale_stages()))
    assert project.list_stale_stages() == set()
    edit_package(LOSSES)
    assert set(TRAININGS) <= project.list_stale_stages()


def test_a_checkpoint_of_edited_code_waits_for_a_decision(
    project, edit_package, monkeypatch, capsys
):
    interrupt_mle(project, monkeypatch)
    edit_package(LOSSES)
    keep_results(["rooms", "scenes", "annotations_nr3d", "pretrain"])
    work.prune_work_directories()
    with pytest.raises(InputError, match="keep-results mle_nr3d"):
        project.make("mle_nr3d")
    keep_results(["mle_nr3d"])
    project.make("mle_nr3d")
    assert "mle_nr3d: resuming after step 2" in capsys.readouterr().err


def test_other_settings_train_without_a_decision(project, raise_version):
    raise_version(training, "MLE")
    project.set(**{"mle.epochs": 3})
    assert project.make("mle_nr3d") == ["mle_nr3d"]


def test_a_data_stage_with_the_same_output_costs_no_training(project, raise_version):
    raise_version(scenes, "SCENES")
    assert project.make() == ["scenes"]


def test_an_upgrade_that_changes_the_scenes_asks_before_training(project, raise_version):
    def prepare_fewer_points(job, data, scenes, prepare=scenes.prepare_scenes):
        prepare(job, data, replace(scenes, max_points=999))

    weights = project.read(MLE)
    raise_version(scenes, "SCENES", run=prepare_fewer_points)
    with pytest.raises(InputError, match="pretrain: a new stage version has changed its input"):
        project.make()
    assert list(keep_results([])) == TRAININGS
    assert set(TRAININGS).isdisjoint(project.make()) and project.read(MLE) == weights


def test_both_tools_stop_only_for_files_that_a_training_imported(tmp_path):
    package = shutil.copytree(REPOSITORY / "src/vote2cap", tmp_path / "src/vote2cap")
    project = Project.create(tmp_path / "project", **LEAN)
    project.run("snakemake pretrain")  # in processes of its own, which import only what they need
    project.environment["PYTHONPATH"] = str(package.parent)

    def edit(file):
        (package / file).write_text(f"{(package / file).read_text()}UNUSED = 1\n")

    for file in ("report/run.py", "stages/report.py", "cli/scoring.py"):
        edit(file)
    assert project.list_pending_stages("pretrain") == set()
    edit("train/losses.py")
    for command in ("snakemake all", "dvc repro"):
        output = project.run(command, succeeds=False)
        assert f"pretrain: {LOSSES} was edited" in output and "Traceback" not in output
    assert not (project.directory / "data/annotations/nr3d").exists()
    project.run("vote2cap retrain pretrain")
    assert project.list_pending_stages("pretrain") == {"pretrain"}
