"""A project that release 0.2.1 finished, by its own code out of this repository's history."""

import pytest
from project import TINY, extract_release, find_trained_stages, needs_history

import vote2cap
from vote2cap.data.scene import create_scene_rng
from vote2cap.datasets.config import RoomsConfig
from vote2cap.datasets.scannet.meshes import MeshScans
from vote2cap.synthetic.simple.raw_files import write_data_set
from vote2cap.synthetic.simple.rendering import write_sens

RELEASE = "30af7b5"
pytestmark = [pytest.mark.xdist_group("upgrade from 0.2"), needs_history(RELEASE)]
TRAININGS = {"enet", "pretrain", "mle_nr3d", "scst_nr3d"}
# By that release's own functions, but in one process, as each of its many took seconds to start.
EARLIER_STAGES = """
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.running import run_stage

for name in ["index", "rooms", "frames", *Plan().lineage("describe_nr3d")[1:], "detect"]:
    for shard in [0, None] if name in ("scenes", "multiview") else [None]:
        run_stage(Plan(), name, shard)
for variant in Plan().variants.values():
    for name in ("scst_nr3d", "describe_nr3d"):
        run_stage(variant, name, publish=False)
"""


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    project = extract_release(RELEASE, tmp_path_factory.mktemp("earlier"))
    later = ("encoder", "code", "objects", "voxels")
    sizes = {
        s: {k: v for k, v in TINY[s].items() if k not in later} for s in ("detector", "captioner")
    }
    ablations = {"seeds": [0], "variants": {"longer": {"scst.epochs": 3}}}
    then = {k: v for k, v in TINY.items() if k not in ("scst.samples", "validation.decoders")}
    project.set(**then | sizes, source="scannet", datasets=["nr3d"], ablations=ablations)
    write_data_set(RoomsConfig(2, 1), raw := project.directory / "data/raw")
    scans = MeshScans(raw / "scans", raw / "scannetv2-labels.combined.tsv")
    for name in scans.names():
        write_sens(
            raw / "scans" / name / f"{name}.sens",
            scans.read(name),
            2,
            create_scene_rng("", 0, name),
        )
    (script := project.directory.parent / "stages.py").write_text(EARLIER_STAGES)
    assert find_trained_stages(project.run(f"python {script}")) == TRAININGS
    assert not find_trained_stages(project.run("snakemake ablations"))
    project.commit()
    return project


@pytest.fixture
def project(earlier, tmp_path):
    return earlier.copy(tmp_path / "project")


def test_one_command_keeps_parameters_models_and_scores(earlier, project):
    for command in ("snakemake all", "dvc repro", "vote2cap work --prune"):
        message = project.run(command, succeeds=False)
        assert "vote2cap upgrade" in message and "Traceback" not in message
    output = project.run("vote2cap upgrade && vote2cap upgrade")
    kept, state = output.splitlines()[:2]
    assert set(kept[:-1].replace(",", "").split()) > TRAININGS and state.startswith("The project")
    computed = project.make("report", "ablations")
    assert set(computed) == {"detect", "describe_nr3d", "score", "report", "ablations"}
    assert "Nothing to be done" in project.run("snakemake all ablations")
    for file in ("params.yaml", "data/models/nr3d/scst/model.safetensors"):
        assert project.read(file) == earlier.read(file)
    metrics = project.read_json("data/results/metrics.json")
    assert all(scores.pop("grounding") for scores in metrics["nr3d"].values())
    assert metrics == earlier.read_json("data/results/metrics.json")
    scene = vote2cap.read_scene(project.directory / "data/scenes/scene0000_00.zarr")
    assert scene.multiview.any()
    assert len(vote2cap.load(project.directory / "data/models/nr3d/scst").classes) == 18


def test_raw_data_may_be_absent_and_are_restored(project, tmp_path):
    (project.directory / "data/raw").rename(tmp_path / "raw")
    project.run("vote2cap upgrade")
    assert project.make("scst_nr3d") == []
    (tmp_path / "raw").rename(project.directory / "data/raw")
    assert not {"multiview", *TRAININGS} & set(project.make("scst_nr3d"))


def test_results_of_other_parameters_or_weights_are_not_adopted(project):
    project.set(**{"mle.epochs": 3})
    assert "changed since: mle_nr3d, scst_nr3d." in project.run("vote2cap upgrade")
    project.set(**{"mle.epochs": 2})
    for weights in project.directory.glob("data/**/model.safetensors"):
        if "scst" in str(weights.relative_to(project.directory)):
            weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    assert "changed since: scst_nr3d." in project.run("vote2cap upgrade")
    assert project.make("scst_nr3d") == ["scst_nr3d"]


def test_the_snakefile_of_a_still_older_init_asks_for_an_upgrade(project):
    snakefile = project.read("Snakefile").replace(
        b"(workflow)", b"(workflow.cores, workflow.dryrun)"
    )
    (project.directory / "Snakefile").write_bytes(snakefile)
    assert "vote2cap upgrade" in project.run("snakemake all", succeeds=False)
