"""Write tests/stored_formats/COMMIT with the code of each commit that introduced a format version.

python tools/make_stored_formats.py [COMMIT ...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURE_DIRECTORY = REPOSITORY / "tests/stored_formats"
WRITERS = REPOSITORY / "tools/stored_format_writers.py"
# For each commit, the fixtures of the format versions that it introduced.
FIXTURES = {
    "291167b": ["scene"],  # format 1, with a directory for each chunk axis
    "30af7b5": ["scene", "tables", "paper_model", "answering_model"],
    "70dcf12": ["scene", "paper_model"],
    "10c3622": ["scene", "scene_without_points", "object_model", "answering_model"],
    "1985e9e": ["voxel_model"],
}


def write_inputs() -> None:
    """Write the point cloud and the language model that all commits share, unless they exist."""
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    if not (path := FIXTURE_DIRECTORY / "cloud.npy").exists():
        rng = np.random.default_rng(0)
        xyz, colour = rng.uniform(0, (4, 3, 1.5), (256, 3)), rng.uniform(-0.3, 0.3, (256, 3))
        np.save(path, np.c_[xyz, colour, xyz[:, 2]].astype(np.float32))
    if not (path := FIXTURE_DIRECTORY / "language_model").exists():
        shutil.copytree(REPOSITORY / "tests/golden/inputs/language_model", path)


def write_fixtures(commit: str) -> None:
    output_directory = FIXTURE_DIRECTORY / commit
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        subprocess.run(
            [sys.executable, WRITERS, commit, *FIXTURES[commit]],
            cwd=FIXTURE_DIRECTORY,
            env=os.environ | {"PYTHONPATH": f"{scratch}/src"},
            check=True,
        )


if __name__ == "__main__":
    write_inputs()
    for commit in sys.argv[1:] or FIXTURES:
        write_fixtures(commit)
