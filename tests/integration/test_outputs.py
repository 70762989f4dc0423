"""An output option may replace only a file that it wrote earlier."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trimesh
from raw_scans import write_ply, write_scan
from typer.testing import CliRunner

from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.parquet import write_rows
from vote2cap.datasets.prepare import prepare_scans
from vote2cap.vlm.questions import Question, write_questions

FILE_TYPES = ["ply", "obj", "glb"]
PREPARE_COMMANDS = ["prepare", "vlm prepare"]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chair = {"label": "chair", "center": [1, 0, 0.4], "size": [0.5, 0.5, 0.8]}
    (tmp_path / "objects.json").write_text(json.dumps([chair, chair | {"center": [3, 0, 0.4]}]))
    write_questions([Question("scanqa", "0", "room", "what?", ["chair"])], tmp_path / "qa.parquet")
    write_scan(tmp_path)


def run_command(command):
    CliRunner().invoke(app, command.split(), catch_exceptions=False)


def assert_rejected(command, option, path):
    """Assert that the error names `path` and `option`, and that no byte under `path` changes."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    before = [file.read_bytes() for file in files]
    with pytest.raises(InputError, match=f"{re.escape(path.name)}: {option} "):
        run_command(command)
    assert [file.read_bytes() for file in files] == before


def test_a_shell_glob_after_export_overwrites_no_scan(tmp_path):
    first, _ = (write_ply(tmp_path / name) for name in ("a.ply", "b.ply"))
    # The model is absent, so this also shows that the check precedes loading it.
    assert_rejected("describe --export a.ply b.ply --model absent", "--export", first)


@pytest.mark.parametrize("file_type", FILE_TYPES)
def test_export_rejects_a_scan_that_trimesh_wrote(tmp_path, file_type):
    trimesh.creation.icosphere().export(path := tmp_path / f"scan.{file_type}")
    assert_rejected(f"describe objects.json --export {path.name}", "--export", path)


@pytest.mark.parametrize("output", ["--html a.html", *(f"--export a.{t}" for t in FILE_TYPES)])
def test_describe_replaces_its_own_output(tmp_path, output):
    run_command(f"describe objects.json {output}")
    first_content = (path := tmp_path / output.split()[1]).read_bytes()
    run_command(f"describe objects.json --units ft --up y {output}")
    assert path.read_bytes() != first_content


@pytest.mark.parametrize("file_type", FILE_TYPES)
def test_export_rejects_boxes_that_another_tool_saved_again(tmp_path, file_type):
    run_command(command := f"describe objects.json --export boxes.{file_type}")
    trimesh.load(path := tmp_path / f"boxes.{file_type}", process=False).export(path)
    assert_rejected(command, "--export", path)


@pytest.mark.parametrize(("option", "name"), [("--export", "a.obj"), ("--html", "a.html")])
def test_an_edited_output_is_rejected_although_it_keeps_the_marker(tmp_path, option, name):
    run_command(command := f"describe objects.json {option} {name}")
    with (tmp_path / name).open("a") as stream:
        stream.write("# a note\n")
    assert_rejected(command, option, tmp_path / name)


@pytest.mark.parametrize("file_type", FILE_TYPES)
def test_export_replaces_boxes_of_release_0_6(tmp_path, file_type):
    scene = trimesh.Scene()
    for edges in np.random.default_rng(0).random((2, 12, 2, 3)):
        rods = [trimesh.creation.cylinder(0.01, segment=edge, sections=4) for edge in edges]
        scene.add_geometry(trimesh.util.concatenate(rods))
    scene.export(path := tmp_path / f"boxes.{file_type}")
    run_command(f"describe objects.json --export {path.name}")
    assert b"vote2cap" in path.read_bytes()


def test_html_replaces_a_viewer_of_release_0_6(tmp_path):
    run_command(command := "describe objects.json --html room.html")
    content = (path := tmp_path / "room.html").read_bytes()
    path.write_bytes(re.sub(rb'<meta name="generator".*?>', b"", content))
    run_command(command)
    assert path.read_bytes() == content


def test_html_rejects_another_page(tmp_path):
    (path := tmp_path / "index.html").write_text("<!doctype html><p>My thesis")
    assert_rejected("describe objects.json --html index.html", "--html", path)


def test_questions_replace_their_own_table(tmp_path):
    shutil.copy(tmp_path / "qa.parquet", tmp_path / "out.parquet")
    run_command("vlm questions scanqa --annotations qa.parquet --out out.parquet")


@pytest.mark.parametrize(
    "write_table", [write_rows, lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path)]
)
def test_questions_reject_another_table(tmp_path, write_table):
    write_table([{"caption": "a chair"}], path := tmp_path / "out.parquet")
    command = "vlm questions scanqa --annotations qa.parquet --out out.parquet"
    assert_rejected(command, "--out", path)


def test_run_rejects_another_file_before_loading_the_model(tmp_path):
    command = "vlm run scanqa --model absent --annotations qa.parquet --scenes . --out objects.json"
    assert_rejected(command, "--out", tmp_path / "objects.json")


@pytest.mark.parametrize("command", PREPARE_COMMANDS)
def test_prepare_replaces_its_own_stores(command):
    for _ in range(2):
        run_command(f"{command} scans --labels labels.tsv --out scenes")


@pytest.mark.parametrize("command", PREPARE_COMMANDS)
def test_prepare_rejects_another_zarr_store_before_writing_any(tmp_path, command):
    write_scan(tmp_path, "scene0002_00")
    (store := tmp_path / "scenes/scene0002_00.zarr").mkdir(parents=True)
    (store / "zarr.json").write_text('{"attributes": {}}')
    assert_rejected(f"{command} scans --labels labels.tsv --out scenes", "--out", store)
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("command", PREPARE_COMMANDS)
def test_prepare_rejects_a_file_as_its_output_directory(tmp_path, command):
    command = f"{command} scans --labels labels.tsv --out objects.json"
    assert_rejected(command, "--out", tmp_path / "objects.json")


def test_multiview_features_replace_no_scene_store(tmp_path):
    arguments = tmp_path / "scans", tmp_path / "labels.tsv"
    prepare_scans(*arguments, tmp_path / "scenes/multiview")
    with pytest.raises(InputError, match=r"multiview/scene0001_00\.zarr: --out"):
        prepare_scans(*arguments, tmp_path / "scenes", add_features=lambda scene: None)
