"""Run the pipeline on the fixed inputs in tests/golden/inputs, and summarise each stage's output.

Training takes a few float32 steps at a small learning rate. Prediction and scoring read a stored
model, so that rounding errors of training cannot reach NMS or decoding.
"""

import os
import shutil
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from furniture_library import write_library
from golden_summaries import summarise_directory, summarise_value, summarise_weight_deltas
from project import Project

import vote2cap
from vote2cap.pipeline.stage import load_stages

INPUT_DIRECTORY = Path(__file__).parent / "golden" / "inputs"
STORED_MODEL = "inputs/model"
BUILTIN_RECORD = "builtin"
CAPTION_SET = "scanrefer"


def create_project(directory, params_name):
    project = Project.create(directory)
    shutil.copytree(INPUT_DIRECTORY, directory / "inputs")
    shutil.copyfile(INPUT_DIRECTORY / f"{params_name}.yaml", directory / "params.yaml")
    return project


def get_output_directory(project, stage_name, caption_set=CAPTION_SET):
    (stage,) = (stage for stage in load_stages() if stage.name == stage_name)
    return project.directory / stage.directory.format(captions=caption_set)


def run_stages(project, *stage_names, caption_set=CAPTION_SET):
    """Run each stage, and yield its name with the summary of its output directory."""
    per_caption_set = {stage.name for stage in load_stages() if "{captions}" in stage.directory}
    targets = [f"{n}_{caption_set}" if n in per_caption_set else n for n in stage_names]
    project.make(*targets)
    for name in stage_names:
        yield name, summarise_directory(get_output_directory(project, name, caption_set))


def run_training(project, stage_names, initial_directory):
    """Like `run_stages`, with each stage's weight deltas from the model that precedes it."""
    for name, summary in run_stages(project, *stage_names):
        directory = get_output_directory(project, name)
        if initial_directory:
            summary |= summarise_weight_deltas(initial_directory, directory)
        initial_directory = directory
        yield name, summary


def run_enet(project):
    """Like `run_stages`, with the loss of each step, because this stage saves no curves."""
    backward = torch.Tensor.backward
    with patch.object(torch.Tensor, "backward", autospec=True, side_effect=backward) as spy:
        ((name, summary),) = run_stages(project, "enet")
    losses = [call.args[0].item() for call in spy.call_args_list]
    yield name, summary | summarise_value("losses", losses)


def run_simple_rooms(directory):
    """Yield (scenario, stage results) for the simple rooms and the paper's model."""
    project = create_project(directory, "simple_rooms")
    yield "simple rooms", run_stages(project, "rooms", "scenes", "annotations")
    yield "nr3d", run_stages(project, "annotations", caption_set="nr3d")

    project.set(**{"evaluation.model": STORED_MODEL})
    yield "stored model", run_stages(project, "detect", "describe", "score", "report", "submission")
    vlm_stages = "vlm_data", "vlm_train", "vlm_answers", "vlm_score", "vlm"
    yield "stored model", run_stages(project, *vlm_stages)
    project.set(datasets=[CAPTION_SET])
    project.set(**{"evaluation.samples": 3, "evaluation.grounding": False})
    yield "consensus", run_stages(project, "describe")
    project.set(**{"evaluation.samples": None, "evaluation.beams": 1})
    yield "stored model", run_stages(project, "ablations")

    project.set(evaluation={}, start=STORED_MODEL)
    yield "paper", run_training(project, ["pretrain", "mle", "scst"], directory / STORED_MODEL)
    project.set(**{"scst.samples": 0, "scst.beams": 2})
    yield "beams", run_training(project, ["scst"], get_output_directory(project, "mle"))

    project.set(start=None, **{"input.features": ["colour", "multiview"], "pretrain.epochs": 1})
    yield "multiview", run_enet(project)
    yield "multiview", run_stages(project, "frames", "multiview", "pretrain")


def run_furnished_rooms(directory):
    """Yield (scenario, stage results) for the furnished rooms and the models trained on them."""
    project = create_project(directory, "furnished_rooms")
    (directory / "data/raw").mkdir(parents=True)
    write_library(directory / "data/raw/furniture.sh3f")
    yield "furnished rooms", run_stages(project, "rooms", "scenes", "annotations")
    yield "voxels and objects", run_training(project, ["pretrain", "mle", "scst"], None)
    project.set(**{"evaluation.model": "builtin"})
    yield "built-in model", run_stages(project, "detect", "describe", "score")


def run_builtin_model():
    """Yield the results of the Python API on the packaged sample scan."""
    scan = Path(vote2cap.__file__).parent / "builtin" / "sample.ply"
    objects = vote2cap.load().find(scan, "the chair next to the table")
    fields = "center", "size", "heading", "label", "score", "caption", "match"
    rows = [{field: getattr(item, field) for field in fields} for item in objects]
    yield BUILTIN_RECORD, summarise_value("sample.ply", rows)


@contextmanager
def use_portable_numerics():
    """Disable bfloat16, and draw dropout masks with `torch.rand` instead of MKL's generator."""

    def apply_dropout2d(tensor, p=0.5, training=True, inplace=False):
        if not training:
            return tensor
        return tensor * (torch.rand(*tensor.shape[:2], 1, 1) >= p) / (1 - p)

    with (
        patch("torch.cpu._is_avx512_bf16_supported", return_value=False),
        patch("torch.nn.functional.dropout2d", apply_dropout2d),
    ):
        yield


def get_avx2_environment():
    """Return variables that make an AVX-512 processor use the kernels that the records are of.

    The furnished generator thresholds float32 values, so other rounding can add a vertex.
    """
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return {}
    available = np.show_config("dicts")["SIMD Extensions"]["found"]
    return {
        "NPY_DISABLE_CPU_FEATURES": " ".join(f for f in available if "512" in f or f == "X86_V4"),
        "OPENBLAS_CORETYPE": "Haswell",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
    }


def compute_outputs(directory):
    """Return {record name: {key: value}} for all scenarios, which run under `directory`."""
    with (
        patch.dict(os.environ, get_avx2_environment()),
        ProcessPoolExecutor(1, get_context("spawn")) as executor,
    ):
        return executor.submit(run_scenarios, directory).result()


def run_scenarios(directory):
    outputs = defaultdict(dict)
    with use_portable_numerics():
        for scenarios in (
            run_simple_rooms(directory / "simple"),
            run_furnished_rooms(directory / "furnished"),
            [("Python API", run_builtin_model())],
        ):
            for scenario, results in scenarios:
                for name, summary in results:
                    outputs[name] |= {f"{scenario}: {key}": value for key, value in summary.items()}
    return dict(outputs)
