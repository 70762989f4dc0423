import re
import subprocess
import sys
from pathlib import Path

from project import REPOSITORY

import vote2cap
from vote2cap.pipeline.stage import load_stages

LAYERS = """utils ops text geometry data scans multiview datasets synthetic model inference metrics
    train vlm report pipeline stages project cli""".split()  # noqa: SIM905


def test_every_package_is_a_layer():
    packages = {file.parent.name for file in Path(vote2cap.__file__).parent.glob("*/__init__.py")}
    assert packages == {*LAYERS, "migrations"}


def test_imports_run_one_way():
    for depth, layer in enumerate(LAYERS):
        for file in (Path(vote2cap.__file__).parent / layer).rglob("*.py"):
            imported = set(re.findall(r"(?:from|import) vote2cap\.(\w+)", file.read_text()))
            assert not imported & set(LAYERS[depth + 1 :]), file


def test_only_the_migration_of_whole_projects_imports_a_layer():
    for file in (Path(vote2cap.__file__).parent / "migrations").glob("*.py"):
        imported = set(re.findall(r"(?:from|import) vote2cap\.(\w+)", file.read_text()))
        assert bool(imported & set(LAYERS[1:])) == (file.name == "results.py"), file


def test_the_helpers_at_the_top_import_no_layer():
    for file in Path(vote2cap.__file__).parent.glob("[a-z]*.py"):
        imported = set(re.findall(r"from vote2cap(?:\.| import )(\w+)", file.read_text()))
        assert not imported & set(LAYERS), file


def test_planning_does_not_load_heavy_libraries():
    script = """
import sys, vote2cap.cli.main, vote2cap.pipeline.plan, vote2cap.project.checks
vote2cap.pipeline.plan.Plan()
print(sorted({"torch", "numba", "zarr", "scipy", "pyarrow"} & sys.modules.keys()))
import vote2cap.datasets.scenes, vote2cap.data.store, vote2cap.synthetic.furnished.raw_files
import vote2cap.metrics.run, vote2cap.metrics.scoring, vote2cap.report.run
print("torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True)
    assert printed.split() == ["[]", "False"]


def test_stage_files_share_code_only_through_inputs():
    for file in (Path(vote2cap.__file__).parent / "stages").glob("*.py"):
        assert set(re.findall(r"vote2cap\.stages\W+(\w+)", file.read_text())) <= {"inputs"}, file


def test_the_engine_names_no_stage():
    names = "|".join(stage.name for stage in load_stages())
    for file in (Path(vote2cap.__file__).parent / "pipeline").glob("*.py"):
        if file.name not in ("params.py", "ablations.py"):  # sections of params.yaml
            assert not re.findall(rf"[\"']({names})[\"'_]", file.read_text()), file
