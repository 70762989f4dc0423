"""Time each part of vote2cap at the paper's size: python benchmarks/run.py [MEASURE ...]"""

import argparse
import json
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from measures import MEASURES, Setup

from vote2cap.utils.devices import resolve_device, tune_process

# The paper's steps, for 1,201 scenes of which 562 are annotated. It validates every 2,000.
RECIPE = {"pretraining_step": 162_135, "mle_step": 50_580, "scst_step": 50_580}


def run_measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    tune_process()
    device = resolve_device(options.device)
    with tempfile.TemporaryDirectory() as directory:
        sizes = options.points, options.scale, options.vertices, options.frames
        time, facts = MEASURES[name](Setup(device, Path(directory), *sizes))
    if device.type == "cuda":
        facts["GB on the GPU"] = torch.cuda.max_memory_reserved() / 2**30
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": time, "peak GB": peak, **facts}


def estimate_recipe_hours(results: dict[str, dict[str, float]]) -> float:
    """Estimate the recipe's hours for one data set, if loading is no bottleneck."""
    validation = results["validation"]["seconds"] / 2000
    return sum(n * (results[step]["seconds"] + validation) for step, n in RECIPE.items()) / 3600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--points", type=int, default=40_000, help="that the model reads")
    parser.add_argument("--scale", type=float, default=1, help="of the rooms' sides")
    parser.add_argument("--vertices", type=int, default=81_000, help="of a raw mesh, roughly")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no such measure: {', '.join(unknown)}")

    results = {}
    for name in options.measures or MEASURES:
        # A process each, so that each has its own peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results[name] = process.submit(run_measure, name, options).result()
        time, *facts = results[name].items()
        others = "".join(f"; {value:,.{0 if value >= 100 else 2}f} {fact}" for fact, value in facts)
        print(f"{name:24}{1000 * time[1]:12,.2f} ms{others}", flush=True)
    if results.keys() >= {*RECIPE, "validation"}:
        results["recipe"] = {"hours": estimate_recipe_hours(results)}
        print(f"The paper's recipe would take {results['recipe']['hours']:.1f} hours here.")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
