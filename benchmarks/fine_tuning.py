"""Fine-tuning against training from scratch, on a dozen generated offices with new classes.

python benchmarks/fine_tuning.py data/models/scanrefer/scst
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from own_data import write_building
from project import Project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=Path)
    parser.add_argument("--buildings", type=int, nargs="+", default=[1, 2, 3], help="their seeds")
    parser.add_argument("--cores", default="all")
    options = parser.parse_args()
    for seed in options.buildings:
        with tempfile.TemporaryDirectory() as directory:
            write_building(data := Path(directory, "building"), train=12, val=24, seed=seed)
            for name, start in (("scratch", ""), ("tuned", f"--from {options.start.resolve()}")):
                (project := Project(Path(directory, name))).directory.mkdir()
                project.run(f"vote2cap init . --data {data} {start}")
                project.set(seed=seed)
                started = time.perf_counter()
                project.run(f"snakemake --cores {options.cores} all")
                scores = json.loads(project.read("data/results/summary.json"))
                print(
                    f"building {seed}, {name}: {scores}, {time.perf_counter() - started:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
