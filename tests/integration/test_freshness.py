"""What reruns, what is restored and what is refused. Stages run in this process, for speed."""

import json
import shutil

import pytest
from project import LEAN, Project, retrain_to_other_weights
from safetensors.torch import load_file, save_file

import vote2cap
from vote2cap import InputError
from vote2cap.datasets.config import RoomsConfig
from vote2cap.pipeline import running, work
from vote2cap.pipeline.freshness import get_stale_reason
from vote2cap.pipeline.plan import RUN_SETTINGS, Plan
from vote2cap.stages import training
from vote2cap.synthetic.simple.raw_files import write_data_set

pytestmark = pytest.mark.xdist_group("freshness")
MLE, STORE = "data/models/nr3d/mle", "data/scenes/scene0001_00.zarr"
SCAN = "data/raw/scans/scene0001_00/scene0001_00"
AFTER_MLE = {"scst_nr3d", "describe_nr3d", "score", "report"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("fresh") / "project", source="scannet", **LEAN)
    write_data_set(RoomsConfig(3, 2), project.directory / "data/raw")
    project.make()
    return project


@pytest.fixture
def project(finished, tmp_path):
    copy = finished.copy(tmp_path / "project")
    with copy.enter():
        yield copy


def edit_weights(folder):
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: value + 1 for name, value in weights.items()}, file)


def test_other_weights_under_the_same_key_make_all_after_them_stale(project):
    assert project.list_stale_stages() == set()
    retrain_to_other_weights(project)
    assert project.list_stale_stages() == {"detect", "mle_nr3d", *AFTER_MLE}
    assert "mle_nr3d" in project.make("mle_nr3d")


def test_the_same_weights_again_cost_no_further_training(project):
    for folder in (*project.directory.glob("data/work/pretrain-*"), "data/models/pretrain"):
        shutil.rmtree(folder)
    project.commit()  # so that its origin differs
    assert project.make() == ["pretrain"] and project.list_stale_stages() == set()


CORRUPTIONS = {
    "edited": edit_weights,
    "truncated": lambda path: (path / "model.safetensors").write_bytes(b"x"),
    "half deleted": lambda path: (path / "vocabulary.json").unlink(),
    "swapped": lambda path: shutil.copytree(path.with_name("scst"), path, dirs_exist_ok=True),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_nothing_is_computed_from_a_corrupted_model_and_it_is_restored(project, corruption):
    weights = project.read(f"{MLE}/model.safetensors")
    CORRUPTIONS[corruption](project.directory / MLE)
    assert project.list_stale_stages() == {"mle_nr3d", *AFTER_MLE}
    with pytest.raises(InputError, match=f"{MLE} is out of date"):
        running.run_stage(Plan(), "describe_nr3d")
    assert project.make() == [] and project.read(f"{MLE}/model.safetensors") == weights


def test_an_edited_model_is_set_aside_and_the_only_copy_is_named(project):
    edit_weights(project.directory / MLE)
    edited = project.read(f"{MLE}/model.safetensors")
    project.make()
    assert (
        project.read(next(project.directory.glob("data/work/mle*aside*/*/*.safetensors"))) == edited
    )
    edit_weights(project.directory / MLE)
    shutil.rmtree("data/work")
    with pytest.raises(InputError, match=r"model.safetensors modified .* `dvc checkout"):
        project.make()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda store: (store / "rgb/c.0.0").write_bytes((store / "rgb/c.0.0").read_bytes()[:-9]),
        lambda store: (store / "zarr.json").write_text(
            (store / "zarr.json").read_text().replace('"classes": [', '"classes": [1, ')
        ),
        lambda store: shutil.copytree(store.with_stem("scene0000_00"), store, dirs_exist_ok=True),
    ],
    ids=["truncated", "edited", "swapped"],
)
def test_a_corrupted_store_is_rebuilt_and_nothing_is_trained(project, corrupt):
    before = {file: file.read_bytes() for file in (project.directory / STORE).rglob("*.*")}
    corrupt(project.directory / STORE)
    assert "pretrain" in project.list_stale_stages() and project.make() == ["scenes"]
    assert {file: file.read_bytes() for file in before} == before


def test_a_stray_file_among_the_scenes_changes_nothing(project):
    (project.directory / "data/scenes/notes.txt").write_text("mine")
    assert project.list_stale_stages() == set()


@pytest.mark.parametrize("ends", [[".aggregation.json", "_vh*.json"], ["_vh_clean_2.ply"], ["*"]])
def test_deleting_raw_files_leaves_every_result(project, ends):
    for file in [file for end in ends for file in project.directory.glob(SCAN + end)]:
        file.unlink()
    assert project.list_stale_stages() == set()
    project.set(**{"raw.exclude": ["scene0000_00"]})  # so that the stage runs
    project.make("scenes")
    assert len(vote2cap.read_scene(STORE).boxes) >= 4

    project.set(**{"scenes.max_points": 999})
    with pytest.raises(
        InputError, match=r"scene0001_00\.zarr: cannot rebuild this stale store: raw"
    ):
        project.make("scenes")
    shutil.rmtree(STORE)
    with pytest.raises(InputError, match=r"scene0001_00.*no such file"):
        project.make("scenes")


def test_a_stage_that_is_disabled_keeps_its_model_through_pruning(project):
    weights = project.read("data/models/nr3d/scst/model.safetensors")
    project.set(**{"scst.epochs": 0})
    project.make()
    work.prune_work_directories()
    assert project.read("data/models/nr3d/scst/model.safetensors") == weights
    assert project.read_json("data/results/metrics.json")["nr3d"].keys() == {"mle", "control"}
    project.set(**{"scst.epochs": 2})
    assert project.make("scst_nr3d") == []


def test_training_does_not_overwrite_its_own_start(project):
    project.set(start=MLE)
    with pytest.raises(InputError, match=f"cp -rL {MLE} start"):
        project.make()
    shutil.copytree(MLE, "start")
    project.set(start="start")
    assert project.make("pretrain") == ["pretrain"]
    edit_weights(project.directory / "start")
    assert "pretrain" in project.list_stale_stages()


def test_the_origin_is_of_the_commit_that_a_training_began_on(project, monkeypatch):
    began, trainer = project.run("git rev-parse HEAD").strip(), training._build_trainer
    monkeypatch.setattr(
        training, "_build_trainer", lambda *a, **k: project.commit() or trainer(*a, **k)
    )
    project.set(**{"pretrain.epochs": 1})
    project.make("pretrain")
    origin = project.read_json("data/models/pretrain/origin.json")
    assert (origin["commit"], origin["uncommitted_changes"]) == (began, True)


@pytest.mark.parametrize(
    ("change", "stage", "expected"),
    [
        ({"pretrain.epochs": 30}, "pretrain", "pretrain.epochs: 2 → 30"),
        ({"mle.augment.max_stretch": 0.1}, "mle_nr3d", "mle.augment.max_stretch: default → 0.1"),
        ({"pretrain.epochs": 30}, "mle_nr3d", "it depends on the out-of-date pretrain"),
    ],
)
def test_the_reason_names_what_changed(project, change, stage, expected):
    project.set(**change)
    assert get_stale_reason(Plan(), stage) == expected


def test_a_job_rejects_settings_that_changed_during_its_run(project, monkeypatch):
    settings = {name: Plan().digest_settings(name) for name in ("pretrain", "mle_nr3d")}
    monkeypatch.setenv(RUN_SETTINGS, json.dumps({str(project.directory): settings}))
    project.set(**{"mle.epochs": 3})
    Plan().check_run_settings("pretrain")
    with pytest.raises(InputError, match="changed since the run began"):
        Plan().check_run_settings("mle_nr3d")


def test_a_stamp_may_have_unknown_fields(project):
    stamp = project.read_json(f"{MLE}/stamp.json")
    (project.directory / MLE / "stamp.json").write_text(json.dumps(stamp | {"added_later": 1}))
    assert project.list_stale_stages() == set()


def test_a_stamp_of_a_newer_format_is_rejected(project):
    stamp = project.read_json(f"{MLE}/stamp.json")
    (project.directory / MLE / "stamp.json").write_text(json.dumps(stamp | {"format": 99}))
    with pytest.raises(InputError, match="format version 99"):
        project.make()


def test_an_excluded_scene_without_raw_files_returns(project):
    before = {file: file.read_bytes() for file in (project.directory / STORE).rglob("*.*")}
    shutil.rmtree((project.directory / SCAN).parent)
    for excluded in (["scene0001_00"], ["scene0001_00", "scene0000_00"]):
        project.set(**{"raw.exclude": excluded})
        project.make("scenes")
        assert not (project.directory / STORE).exists()
    work.prune_work_directories()
    project.set(**{"raw.exclude": []})
    project.make("scenes")
    assert {file: file.read_bytes() for file in before} == before
    assert "pretrain" not in project.list_stale_stages()


def test_a_scan_exported_again_with_fewer_files_is_prepared_again(project):
    before = vote2cap.read_scene(STORE)
    (project.directory / f"{SCAN}.txt").unlink()
    assert project.list_stale_stages() == set()
    groups = project.read_json(f"{SCAN}.aggregation.json")
    del groups["segGroups"][-1]
    (project.directory / f"{SCAN}.aggregation.json").write_text(json.dumps(groups))
    assert get_stale_reason(Plan(), "scenes") == "raw files have changed: scene0001_00.zarr"
    project.make("scenes")
    after = vote2cap.read_scene(STORE)
    assert (after.alignment != before.alignment).any() and after.alignment.trace() == 4
