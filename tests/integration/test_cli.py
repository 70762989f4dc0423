"""The commands and the Python interface, as users call them."""

import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import tiny
import torch
from parity_vectors import PARITY, VOCABULARY, load_parity_batch, write_checkpoint
from project import REPOSITORY, Project

import vote2cap
from vote2cap.model.checkpoints.conversion import import_checkpoint
from vote2cap.model.checkpoints.storage import save_model
from vote2cap.model.network import Vote2Cap

SCORING = PARITY / "scoring"
TRUTH = "--scans", SCORING / "scans", "--labels", SCORING / "labels.tsv"


def run(*arguments, **environment):
    command = [sys.executable, "-m", "vote2cap", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def assert_rejected(result, *words):
    assert result.returncode != 0 and not result.stdout
    assert "Traceback" not in result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint("pp_rgb", tmp_path_factory.mktemp("authors"))


def test_imported_weights_describe_a_cloud_as_the_authors_do(checkpoint, tmp_path):
    arguments = "import-checkpoint", checkpoint[0], "--vocabulary", checkpoint[1], "--out", tmp_path
    assert run(*arguments).returncode == 0
    assert_rejected(run(*arguments), "already exists")

    model = vote2cap.load(tmp_path)
    objects = model.describe_cloud(load_parity_batch("pp_rgb").cloud[0].numpy())
    expected = np.load(PARITY / "model/pp_rgb/expected.npz")
    logits = torch.tensor(expected["logits"][0, expected["kept"][0]])
    objectness, order = (1 - logits.softmax(-1)[:, -1]).sort(descending=True)
    boxes = expected["boxes"][0, expected["kept"][0]][order]
    np.testing.assert_allclose([o.center + o.size for o in objects], boxes, atol=1e-3)
    np.testing.assert_allclose([o.score for o in objects], objectness, atol=1e-3)
    assert [o.label for o in objects] == [model.classes[c] for c in logits[order].argmax(1)]
    captions = map(VOCABULARY.decode, expected["beam_best"][order].tolist())
    assert np.mean([o.caption == caption for o, caption in zip(objects, captions)]) >= 0.95
    assert model.config.input.normals == "authors"


def test_detector_only_checkpoints_and_old_mask_buffers(checkpoint, tmp_path):
    content = torch.load(checkpoint[0], weights_only=False)
    for name in ("attn.bias", "crossattention.bias", "attn.masked_bias"):
        content["model"][f"captioner.transformer.transformer.h.0.{name}"] = torch.ones(1, 1, 8, 8)
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    old = (tmp_path / "old.pth").read_bytes()
    (tmp_path / "old.pth").write_bytes(old.replace(b"cnumpy._core.", b"cnumpy.core."))
    assert import_checkpoint(tmp_path / "old.pth", checkpoint[1]).captioner is not None

    weights = content["model"].items()
    content["model"] = {
        n: w for n, w in weights if "captioner" not in n and "interim_proj" not in n
    }
    torch.save(content, tmp_path / "detector.pth")
    save_model(import_checkpoint(tmp_path / "detector.pth", None), tmp_path / "model", {})
    objects = vote2cap.load(tmp_path / "model").describe_cloud(load_parity_batch("pp_rgb").cloud[0])
    assert len(objects) == np.load(PARITY / "model/pp_rgb/expected.npz")["kept"][0].sum()
    assert {o.caption for o in objects} == {""}


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pth")
    assert_rejected(
        run("import-checkpoint", tmp_path / "trap.pth", "--out", tmp_path / "m"), "mkdir"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["trap.pth"]


def test_import_errors_are_explained(checkpoint, tmp_path):
    tiny.VOCABULARY.save(tmp_path / "small.json")
    (tmp_path / "cut.pth").write_bytes(checkpoint[0].read_bytes()[:100_000])
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for arguments, message in [
        ((checkpoint[0], None), "require --vocabulary"),
        ((checkpoint[0], tmp_path / "small.json"), "has 10 tokens, but .* expects 3433"),
        ((tmp_path / "cut.pth", None), "truncated"),
        ((tmp_path / "other.pth", None), "not a Vote2Cap-DETR checkpoint"),
    ]:
        with pytest.raises(vote2cap.InputError, match=message):
            import_checkpoint(*arguments)
    with pytest.raises(vote2cap.InputError, match="import-checkpoint"):
        vote2cap.load(checkpoint[0])


def test_clouds_are_checked(tmp_path):
    save_model(Vote2Cap(tiny.CONFIG, tiny.VOCABULARY), tmp_path / "model", {})
    model = vote2cap.load(tmp_path / "model")
    with pytest.raises(vote2cap.InputError, match=r"\[N, 10\] clouds \(xyz 3, colour 3, normal 3"):
        model.describe_cloud(np.zeros((100, 3)))
    with pytest.raises(vote2cap.InputError, match="NaN"):
        model.describe_cloud(np.full((100, 10), np.nan))
    assert model.describe_cloud(np.zeros((1, 10))) == []
    scene = tiny.make_scene(0)
    assert model.describe_scene(scene) == model.describe_scene(scene) != []


def test_prepare(tmp_path):
    assert run("prepare", *TRUTH[1:], "--out", tmp_path).returncode == 0
    assert len(list(tmp_path.iterdir())) == 8
    assert len(vote2cap.read_scene(tmp_path / "scene0000_00.zarr").xyz) == 2215
    assert_rejected(run("prepare", tmp_path / "none", *TRUTH[2:], "--out", tmp_path), "none")


def test_score_prints_only_json_and_counts_missing_scenes_as_misses(tmp_path):
    predictions = json.loads((SCORING / "predictions.json").read_text())
    del predictions["scene0003_00"]
    (tmp_path / "p.json").write_text(json.dumps(predictions))
    arguments = (
        "score",
        tmp_path / "p.json",
        "--annotations",
        SCORING / "ScanRefer_filtered_val.json",
    )
    result = run(*arguments, *TRUTH, "--json", PATH=str(tmp_path))  # no Java either
    scores, full = json.loads(result.stdout), json.loads((SCORING / "expected.json").read_text())
    assert "scene0003_00" in result.stderr and scores["scan2cap"]["M@0.5"] is None
    assert scores["scan2cap"]["C@0.5"] < full["scan2cap"]["C@0.5"] - 10
    assert scores["detection"]["AR@0.5"] < full["detection"]["AR@0.5"]
    table = run(*arguments, *TRUTH, PATH=str(tmp_path)).stdout
    assert f"{scores['strict']['C@0.5']:.1f}" in table and "refrigerator" in table


def test_results_show_any_data_set(tmp_path):
    scores = {"mle": {"scan2cap": {"C@0.5": 61.24}, "strict": {"C@0.5": None}}}
    metrics = {"data": "ScanNet", "detection": {"mAP@0.5": 52.0}, "sr3d": scores}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    rows = [line.split() for line in run("results", tmp_path / "metrics.json").stdout.splitlines()]
    assert ["sr3d", "mle", "61.2"] in rows and ["sr3d", "mle", "n/a"] in rows


def test_results_mark_the_ablations_that_exceed_the_noise(tmp_path):
    def cell(change):
        difference = {"value": change, "interval": [change - 2, change + 2]}
        return {"C": {"value": 50 + change, "difference": difference}}

    variants = {"baseline": {"C": {"value": 50}}, "[a]": cell(-3), "b": cell(1), "c": {}}
    table = {"data": "generated rooms", "dataset": "nr3d", "seeds": [0, 1], "variants": variants}
    (tmp_path / "metrics.json").write_text(json.dumps(table))
    title, _, _, *rows, _ = run("results", tmp_path / "metrics.json").stdout.splitlines()
    assert title == "nr3d on generated rooms: the mean of 2 seeds"
    expected = ["baseline 50.0", "[a] 47.0 -3.0 ± 2.0 *", "b 51.0 +1.0 ± 2.0", "c n/a"]
    assert [" ".join(row.split()) for row in rows] == expected


def test_init_creates_a_project_that_plans(tmp_path):
    project = Project(tmp_path / "study")
    project.directory.mkdir()
    project.run("vote2cap init .")
    assert (
        project.run("git status --porcelain") == "" and "pretrain" in project.list_pending_stages()
    )
    assert "already contains" in project.run("vote2cap init . --preset paper", succeeds=False)
    assert project.read("params.yaml") == (REPOSITORY / "params.yaml").read_bytes()

    build = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    in_the_wheel = tuple(build["targets"]["wheel"]["force-include"])
    tracked = set(project.run("git ls-files").split()) - {".dvc/.gitignore"}
    assert all(name.startswith(in_the_wheel) for name in tracked - {"dvc.yaml"})
    assert project.read("data/README.md") == (REPOSITORY / "data/README.md").read_bytes()
    assert project.read("dvc.yaml") == (REPOSITORY / "dvc.yaml").read_bytes()


def test_a_process_that_used_triton_ends_quietly():
    pytest.importorskip("triton")
    script = (
        "from vote2cap.utils.gc_tuning import *; tune_garbage_collector(); import triton.language"
    )
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
