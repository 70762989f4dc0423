"""Parameters and stage keys, without running any stage."""

import os
import re
import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest
from project import REPOSITORY, Project, read_documented_example
from ruamel.yaml import YAML
from snakemake_executor_plugin_slurm.submit_string import get_submit_command

from vote2cap import InputError
from vote2cap.model.config import ModelConfig
from vote2cap.pipeline import work
from vote2cap.pipeline.params import read_params
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.rules import VERSION, Rules


class Resources(dict):
    __getattr__ = dict.__getitem__


PARAMS = (REPOSITORY / "params.yaml").read_text()


@pytest.fixture
def project(tmp_path):
    made = Project.create(tmp_path / "project")
    with chdir(made.directory):
        yield made


def compute_keys():
    plan = Plan()
    return [plan.compute_key(name, "") for name in plan.stages]


def test_the_paper_preset_is_the_papers_model():
    assert read_params(REPOSITORY / "presets/paper.yaml").model == ModelConfig()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "  decoder_layers:",
            "  decoder_layer:",
            r"detector\.decoder_layer \(did you mean decoder_layers",
        ),
        ("\nevaluation:", "\nEvaluation:", "unknown key Evaluation"),
        ("\nevaluation:", "\nclasses: [a]\nevaluation:", "unknown key classes$"),
        ("\nevaluation:", "\nshards: 2\nevaluation:", r"did you mean compute\.shards"),
        ("  width: 64", "  width: -1", r"detector\.width: .*greater than or equal to 2"),
        ("  width: 64", "  width: 66", "detector: width must be even and a multiple of heads"),
        ("  width: 64", "  width: 64\n  width: 32", 'duplicate key "width"'),
        ("  width: 64", "\twidth: 64", "not valid YAML"),
        ("[scanrefer, nr3d]", "[sr3d]", "must be unique names from scanrefer, nr3d"),
        ("  scans: scans", "  scans: /home/me/scans", "scans must be relative"),
        ("  scans: scans", "  scans: mine", "set source to scannet"),
        ("source: generated", "source: scanet", "source must be generated, scannet, dataset.json"),
        ("  width: 64", "  width: 64\n  encoder: /home/me/a.py:B", "with a file in the project"),
    ],
)
def test_a_wrong_parameter_is_named(tmp_path, old, new, message):
    assert old in PARAMS
    (tmp_path / "params.yaml").write_text(PARAMS.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_params(tmp_path / "params.yaml")


def test_params_saved_on_windows(tmp_path):
    text = PARAMS.replace("1.0e-5", "1e-5")
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_params(tmp_path / "params.yaml") == read_params(REPOSITORY / "params.yaml")


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ({"compute.loader_workers": 3}, set()),
        (
            {"enet.steps": 3},
            {"enet", "multiview", "pretrain", "detect", "mle", "scst", "describe", "score"},
        ),
        ({"evaluation.beams": 2}, {"detect", "describe", "score"}),
        ({"scst.epochs": 9}, {"scst", "describe", "score"}),
        ({"captioner.layers": 3}, {"mle", "scst", "describe", "score"}),
        ({"seed": 1}, {"pretrain", "detect", "mle", "scst", "describe", "score"}),
    ],
)
def test_a_parameter_makes_stale_only_what_it_affects(project, change, stale):
    before = Plan()
    project.set(**change)
    after = Plan()
    changed = {n for n in after.stages if after.digest_settings(n) != before.digest_settings(n)}
    main = {name.split("_")[0] for name in changed if not after.get_stage(name).extra}
    assert main == (stale and stale | {"report"})


@pytest.mark.parametrize(
    ("setting", "unused"),
    [({}, "multiview.frame_step"), ({"raw.enet": "params.yaml"}, "enet.steps")],
)
def test_a_setting_that_is_not_in_use_reruns_nothing(project, monkeypatch, setting, unused):
    monkeypatch.setenv("VOTE2CAP_DATA", "weights")
    shutil.copytree("profiles", "weights")
    shutil.copy("params.yaml", "weights")
    project.set(**setting)
    before = compute_keys()
    project.set(**{unused: 7})
    assert compute_keys() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detector.widht": 8}, r"ablation odd: unknown key detector\.widht \(did you mean width"),
        ({"scenes.seed": 1}, "expected SECTION.KEY"),
    ],
)
def test_a_wrong_ablation_is_named(project, changes, message):
    project.set(**{"ablations.variants": {"odd": changes}})
    with pytest.raises(InputError, match=message):
        Plan().get_inputs("ablations")


def test_parameters_of_the_first_release_still_plan(project):
    sections = YAML(typ="safe").load(project.read("params.yaml"))
    first = {name: values for name, values in sections.items() if name not in ("vlm", "ablations")}
    YAML(typ="safe").dump(first | {"evaluation": {"beams": 5}}, project.directory / "params.yaml")
    stages = YAML(typ="safe").load(project.read("dvc.yaml"))["stages"].values()
    assert {key for stage in stages for key in stage.get("do", stage).get("params", ())} < {*first}
    assert all(compute_keys())


def test_a_cluster_job_asks_for_the_gpus_that_its_batch_can_use(project):
    project.set(**{"scst.batch_size": 2})
    project.set(**{"compute.device": "auto", "compute.processes": 2, "compute.nodes": 4})
    plan = project.run("snakemake all --dry-run --profile profiles/slurm")
    requested = {
        name: dict(re.findall(r"(\w+)=([\w:]+)", resources))
        for name, resources in re.findall(r"^rule (\w+):.*?resources: ([^\n]*)", plan, re.M | re.S)
    }
    expected = {"gres": "gpu:2", "nodes": "2", "cpus_per_task": "12"}
    assert requested["pretrain"].items() >= expected.items()  # a batch of 4
    assert "nodes" not in requested["scst"] and "gres" not in requested["score"]
    assert requested["detect"]["gres"] == "gpu:1" and requested["scenes_shard"]["mem_mb"] == "4000"

    resources = Resources(
        {k: int(v) if v.isdecimal() else v for k, v in requested["pretrain"].items()}
    )
    options = dict.fromkeys(
        ("run_uuid", "slurm_logfile", "comment_str", "account", "partition", "workdir"), "x"
    )
    command = get_submit_command(SimpleNamespace(threads=1, resources=resources), options)
    assert "--nodes=2 --ntasks=2" in command and "ntasks-per-gpu" not in command


@pytest.mark.parametrize("cores", [1, 2, 3, 8])
@pytest.mark.parametrize("cpus", [1, 2, 3, 4, 16])
def test_jobs_never_outnumber_the_cpus(project, monkeypatch, cores, cpus):
    monkeypatch.setattr("vote2cap.pipeline.rules.available_cpu_count", lambda: cpus)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)  # as on macOS
    monkeypatch.setenv("PATH", os.environ["PATH"])
    rules = Rules(cores, {}, version=VERSION)
    job_cpus = {
        s.rule: rules.get_resources(s.rule)["cpus_per_task"] for s in Plan().stages.values()
    }
    for rule, count in job_cpus.items():
        assert 1 <= cores // rules.get_threads(rule) <= cpus // count
    assert job_cpus["pretrain"] == min(cores, cpus) and job_cpus["score"] == 1


def read_rule_graph(project, targets):
    """Return Snakemake's edges between rules, without those that only collect or name others."""
    text = project.run(f"snakemake {targets} --rulegraph mermaid-js --quiet all")
    names = dict(re.findall(r"(id\d+)\[(\w+)\]", text))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(id\d+) --> (id\d+)", text)}
    edges = {(source, target.removesuffix("_shard")) for source, target in edges}
    return {(s, t) for s, t in edges if t != "all" and not s.endswith("_shard")}


def test_snakemakes_graph_is_dvcs(project):
    dot = re.sub(r"@\w+", "", project.run("dvc dag --dot"))
    expected = {edge for edge in re.findall(r'"(\w+)" -> "(\w+)"', dot) if edge[0] != "index"}
    assert read_rule_graph(project, "all") == expected != set()


@pytest.mark.parametrize(
    "changes",
    [{}, {"scst.epochs": 0, "input.features": ["colour"]}, {"evaluation.model": "builtin"}],
    ids=["default", "without SCST and frames", "without training"],
)
def test_every_rule_reads_and_writes_what_its_stage_declares(project, changes):
    project.set(**changes | {"ablations.variants": {}, "ablations.seeds": [0]})
    text = project.run("snakemake all vlm submission --dry-run --printshellcmds")
    jobs = re.findall(r"input: (.*)\n +output: (.*)\n(?: .*\n)*.*vote2cap stage (\w+) --cpus", text)
    plan = Plan()
    assert {name for _, _, name in jobs} == set(plan.list_enabled()) - {"ablations"}
    for inputs, outputs, name in jobs:
        assert set(re.findall(r"data/[^ ,]+", outputs)) <= set(plan.list_output_files(name))
        directories = {os.path.dirname(f) for f in re.findall(r"data/[^ ,]+", inputs)}  # noqa: PTH120
        assert directories == {plan.get_stage(n).directory for n in plan.list_dependencies(name)}


def test_a_dry_run_shows_real_files_lists_no_extra_and_writes_nothing(project):
    plan = project.run("snakemake all --dry-run --printshellcmds --omit-from ablations")
    mle = next(job for job in plan.split("\n[") if "vote2cap stage mle_nr3d" in job)
    assert re.search(r"input: .*data/models/pretrain/model.safetensors", mle)
    assert "output: data/models/nr3d/mle/model.safetensors" in mle
    assert not re.search("rule (ablations|variant|submission|vlm)", plan)
    assert not (project.directory / "data").exists()


def test_a_new_stage_needs_only_its_file(project, tmp_path):
    package = shutil.copytree(REPOSITORY / "src/vote2cap", tmp_path / "src/vote2cap")
    (package / "stages/census.py").write_text(
        read_documented_example("architecture.md", "def count_objects")
    )
    shutil.copytree(project.directory, package / "template")
    (package / "template/data").mkdir()
    shutil.copy(REPOSITORY / "data/README.md", package / "template/data")
    project.environment["PYTHONPATH"] = str(package.parent)
    assert "vote2cap upgrade" in project.run("snakemake census", succeeds=False)
    project.run("vote2cap upgrade && dvc repro census")
    assert len(project.read_json("data/census/counts.json")) == 3


def test_only_evaluated_tasks_need_no_training_files(project):
    shutil.copy(REPOSITORY / "presets/paper.yaml", "params.yaml")
    (splits := project.directory / "data/raw/scannetpp/splits").mkdir(parents=True)
    for split in ("train", "val"):
        (splits / f"nvs_sem_{split}.txt").write_text(f"{split}room")
    groups = Plan().list_raw_files("vlm_data")
    assert [name for name in groups if name.startswith("scannetpp")] == ["scannetpp valroom"]


def test_the_paper_preset_plans_1513_scenes_and_declares_its_gpu(project):
    shutil.copy(REPOSITORY / "presets/paper.yaml", "params.yaml")
    project.set(**{"compute.device": "cuda"})
    message = project.run("snakemake all --dry-run", succeeds=False)
    assert "VOTE2CAP_DATA" in message and "Traceback" not in message

    raw = project.directory / "data/raw"
    (raw / "scans").mkdir(parents=True)
    for split, numbers in {"train": range(1201), "val": range(1201, 1513)}.items():
        (raw / f"scannetv2_{split}.txt").write_text("".join(f"scene{n:04}_00\n" for n in numbers))
        (raw / f"ScanRefer_filtered_{split}.json").touch()
    (raw / "nr3d.csv").touch()
    (raw / "scannetv2-labels.combined.tsv").touch()
    plan = project.run("snakemake all --dry-run")
    assert plan.count("rule scenes_shard:") == 16
    assert "gpu=1" in plan.split("rule scst:")[1].split("\n\n")[0]


def test_an_interrupted_pruning_leaves_no_half_of_a_result(project, monkeypatch):
    (result := project.directory / "data/work/pretrain-old-key/result").mkdir(parents=True)
    (result / "model.safetensors").write_text("weights")

    def killed(folder):
        next(folder.rglob("model.safetensors")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(work, "remove_path", killed)
        work.prune_work_directories()
    assert [folder.finished for folder in work.list_work_directories()] == [False]
    assert len(work.prune_work_directories()) == 1 and not result.parent.exists()
