"""Time the workflow's own overhead on many small scenes: python benchmarks/scale.py 1613 16130"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from workload import measure_seconds

from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.datasets.config import RoomsConfig
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.raw_files import write_data_set, write_scan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from project import Project

COMMANDS = ("snakemake all", "dvc status", "dvc repro")


def write_scenes(raw: Path, count: int) -> None:
    """Write a few annotated rooms, and one small mesh under many names."""
    write_data_set(RoomsConfig(2, 1), raw)
    rng = np.random.default_rng(0)
    write_scan(generate_room(rng), small := raw / "small", rng, detail=0.1)
    names = [f"copy{number}" for number in range(count - 3)]
    for name in names:
        (raw / "scans" / name).mkdir()
        for source, target in zip(
            ScanFiles.from_directory(small), ScanFiles.from_directory(raw / "scans" / name)
        ):
            os.link(source, target)
    with (raw / "scannetv2_train.txt").open("a") as listing:
        listing.write("\n".join(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=int, nargs="+")
    for count in parser.parse_args().scenes:
        with tempfile.TemporaryDirectory() as directory:
            lean = {"input.features": ["colour"], "pretrain.epochs": 1, "pretrain.batch_size": 64}
            project = Project.create(
                Path(directory) / "project", source="scannet", **lean, **{"compute.shards": 2}
            )
            write_scenes(project.directory / "data/raw", count)
            start = time.perf_counter()
            project.run("snakemake all && dvc repro")
            print(f"{count:,} scenes: first run {time.perf_counter() - start:.0f} s", flush=True)
            for command in COMMANDS:
                print(
                    f"  no-op {command}: {measure_seconds(partial(project.run, command)):.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
