"""Everything that only a GPU can show, in a few minutes: python benchmarks/gpu_check.py

It needs torch, Triton, Numba and SciPy, and pytest with Hypothesis for its first part.
"""

import argparse
import gc
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from workload import (
    BATCH_SIZES,
    describe_clouds,
    iterate_loaded_steps,
    make_batches,
    make_scene,
    make_train_step,
    measure_seconds,
)

from vote2cap.data.config import InputConfig
from vote2cap.model.config import ModelConfig
from vote2cap.ops.points import ball_query, gather_points, sample_farthest_points
from vote2cap.utils.devices import tune_process

GPU = torch.device("cuda")
TESTS = ("unit/test_ops.py", "integration/test_model_parity.py", "integration/test_gpu.py")
WARM_UP = 40  # steps, in which every shape has been recorded
SCENES = [make_scene(seed) for seed in range(16)]


def run_tests() -> None:
    """Test the kernels, parity with the authors' code, and bfloat16 against float32."""
    files = [str(Path(__file__).parents[1] / "tests" / name) for name in TESTS]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "not cpu", *files]
    subprocess.run(command, check=True)


def time_kernels() -> None:
    batches = make_batches("mle", SCENES, ModelConfig(), gpu=True)
    cloud = batches[0].cloud.to(GPU)
    xyz = cloud[..., :3].contiguous()
    centres = gather_points(xyz, sample_farthest_points(xyz, 2048))
    model = make_train_step("mle", batches, ModelConfig(), GPU, "mixed").objective.model.eval()
    matrix = torch.randn(8192, 8192, device=GPU, dtype=torch.bfloat16)
    for name, work in {
        "farthest points, 8 x 40,000 to 2,048": partial(sample_farthest_points, xyz, 2048),
        "ball query of those": partial(ball_query, xyz, centres, 0.2, 64),
        "describing a scene, float32": partial(describe_clouds, model, cloud[:1]),
        "describing 8 scenes, float32": partial(describe_clouds, model, cloud),
        "8192^3 bfloat16 matrix product": partial(torch.mm, matrix, matrix),
    }.items():
        print(f"{name}: {1000 * measure_seconds(work, calls=3):.2f} ms")


def time_steps(profile: bool = False) -> None:
    """Time training steps through the loader, with CUDA graphs."""
    frames = np.random.default_rng(0).random((len(SCENES[0].xyz), 128)).astype(np.float16)
    scenes = [replace(scene, multiview=frames) for scene in SCENES]
    with_frames = ModelConfig(InputConfig(features=("normal", "multiview", "height")))
    cases = {stage: (stage, ModelConfig()) for stage in BATCH_SIZES}
    for name, (stage, config) in (cases | {"multiview": ("pretrain", with_frames)}).items():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        batches = make_batches(stage, scenes, config, gpu=True)
        train_step = make_train_step(stage, batches, config, GPU, "mixed")
        with closing(iterate_loaded_steps(train_step, batches)) as run:
            step = partial(next, run)
            time = measure_seconds(step, runs=5, calls=40, warm_up=WARM_UP)
            memory = torch.cuda.max_memory_reserved() / 2**30
            print(f"{name} step: {1000 * time:.1f} ms, {memory:.1f} GB, loss {step()['total']:.3f}")
            if profile:
                _print_profile(step)
        del train_step


def _print_profile(step: partial, calls: int = 4) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        measure_seconds(step, runs=1, calls=calls, warm_up=0)
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_device_time_total)
    for event in events[:30]:
        time, name = (
            event.self_device_time_total / calls / 1000,
            event.key.replace("at::native::", ""),
        )
        print(f"  {time:6.2f} ms {event.count // calls:5} x {name[:150]}")


if __name__ == "__main__":
    parts = {
        "tests": run_tests,
        "kernels": time_kernels,
        "steps": time_steps,
        "profile": partial(time_steps, True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    tune_process()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for part in parser.parse_args().parts or ["tests", "kernels", "profile"]:
        parts[part]()
