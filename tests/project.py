"""A copy of the project with a tiny configuration, driven by the real snakemake and dvc."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from unittest.mock import patch

import pytest
import tiny
import torch
from ruamel.yaml import YAML

from vote2cap.files import write_json
from vote2cap.pipeline import running
from vote2cap.pipeline.freshness import find_result
from vote2cap.pipeline.plan import Plan
from vote2cap.project.workflow_files import INSTALLED, compute_object_id, list_templates

REPOSITORY = Path(__file__).parents[1]
WORKFLOW = ("Snakefile", "dvc.yaml", "params.yaml", ".gitignore", ".dvcignore", ".dvc/config")
TINY = {
    "rooms": {"train": 3, "val": 2},
    "multiview.generated_frames": 2,
    "enet": {"frames": 3, "steps": 2, "batch_size": 2},
    "input.points": 256,
    "detector": asdict(tiny.CONFIG.detector),
    "captioner": asdict(tiny.CONFIG.captioner),
    **{f"{stage}.epochs": 2 for stage in ("pretrain", "mle", "scst")},
    "scst.samples": 2,
    "validation.decoders": [{"samples": 2}],
    "compute.device": "cpu",
    "compute.shards": 1,
}

LEAN = {"datasets": ["nr3d"], "input.features": ["colour"]}


class Project:
    def __init__(self, directory):
        self.directory = directory
        # METEOR has tests of its own; here Java would only add its start-up to every run.
        tools = directory.parent / "tools"
        tools.mkdir(exist_ok=True)
        (tools / "java").write_text("#!/bin/sh\nexit 1\n")
        (tools / "java").chmod(0o755)
        path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1"}
        self.environment["DVC_SITE_CACHE_DIR"] = str(tools / "dvc")
        for role in ("AUTHOR", "COMMITTER"):
            self.environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@invalid"}
        for name in ("VOTE2CAP_DATA", "DVC_ROOT"):
            self.environment.pop(name, None)

    @classmethod
    def create(cls, directory, **changes):
        (directory / ".dvc").mkdir(parents=True)
        for name in (*WORKFLOW, ".dvc/.gitignore"):
            shutil.copy(REPOSITORY / name, directory / name)
        for name in ("profiles", "workflow"):
            shutil.copytree(REPOSITORY / name, directory / name)
        object_ids = {n: compute_object_id((directory / n).read_bytes()) for n in list_templates()}
        write_json(directory / INSTALLED, object_ids)
        project = cls(directory)
        project.set(**TINY | changes)
        project.run("git init -q")
        project.commit()
        return project

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return Project(directory)

    def set(self, **changes):
        yaml, file = YAML(typ="safe"), self.directory / "params.yaml"
        params = yaml.load(file)
        for path, value in changes.items():
            *sections, key = path.split(".")
            reduce(lambda inner, name: inner.setdefault(name, {}), sections, params)[key] = value
        yaml.dump(params, file)

    def run(self, command, succeeds=True):
        """Run a shell command in the project, and return its output."""
        result = subprocess.run(
            command, shell=True, cwd=self.directory, env=self.environment, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def start(self, command):
        """Start a command in a new process group, so that all its processes can be signalled."""
        return subprocess.Popen(
            command.split(), cwd=self.directory, env=self.environment, start_new_session=True,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )  # fmt: skip

    def clone(self, directory):
        self.run(f"git clone -q . {directory}")
        return Project(directory)

    def commit(self):
        self.run("git add -A && git commit -q --allow-empty -m state")

    def list_pending_stages(self, targets="all"):
        """Return the stages for which Snakemake would start a job."""
        plan = self.run(f"snakemake {targets} --dry-run --printshellcmds")
        return set(re.findall(r"vote2cap stage (\w+)", plan))

    @contextmanager
    def enter(self):
        """Give this process the project's working directory and environment."""
        with chdir(self.directory), patch.dict(os.environ, self.environment, clear=True):
            yield

    def make(self, *targets):
        """Run the stale stages in this process, which is faster. Returns those that computed."""
        computed, call_stage = [], running.call_stage

        def record_call(plan, job):
            computed.append(job.name)
            call_stage(plan, job)

        with self.enter(), patch.object(running, "call_stage", record_call):
            for plan, name in Plan().iterate_jobs(targets or ["report"]):
                current = Plan().select_variant(name, plan.digest_settings(name))
                if not find_result(current, name):
                    running.run_stage(current, name)
        return computed

    def list_stale_stages(self):
        with self.enter():
            plan = Plan()
            return {name for name in plan.list_enabled(extras=False) if not find_result(plan, name)}

    def read_json(self, path):
        return json.loads(self.read(path))

    def read(self, path):
        return (self.directory / path).read_bytes()


def needs_history(commit):
    """Return a mark that skips a test in a clone without `commit`."""
    result = subprocess.run(["git", "cat-file", "-e", commit], cwd=REPOSITORY, capture_output=True)
    return pytest.mark.skipif(result.returncode != 0, reason="this clone lacks the history")


def extract_release(commit, directory):
    """Return a new project under `directory`, whose commands run the code of `commit`."""
    (directory / "source").mkdir()
    command = f"git archive {commit} | tar -xC {directory / 'source'}"
    subprocess.run(command, shell=True, cwd=REPOSITORY, check=True)
    project = Project(directory / "project")
    project.directory.mkdir()
    project.environment["PYTHONPATH"] = str(directory / "source/src")
    project.environment["NUMBA_OPT"] = "0"  # its kernels run for less time than they compile
    project.run("python -m compileall -q ../source/src && vote2cap init .")
    return project


def find_trained_stages(output):
    """Return the stages that took training steps, according to a run's output."""
    return set(re.findall(r"^(\w+): step ", output, re.MULTILINE))


def read_documented_example(page, text):
    """Return the one code block of a manual page that contains `text`."""
    blocks = re.findall(
        r"^```\w*\n(.*?)^```", (REPOSITORY / "docs" / page).read_text(), re.M | re.S
    )
    (example,) = (block for block in blocks if text in block)
    return example


def retrain_to_other_weights(project):
    """Repeat pretraining with the same key and other weights, as another processor would."""
    for directory in (*project.directory.glob("data/work/pretrain-*"), "data/models/pretrain"):
        shutil.rmtree(project.directory / directory)
    seed = torch.manual_seed
    with patch.object(torch, "manual_seed", lambda number: seed(number + 1)):
        assert project.make("pretrain") == ["pretrain"]
