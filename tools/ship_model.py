"""Install the model of a finished `--preset rooms` project as the built-in model.

Also writes one validation scene as the sample scan.

Usage: python tools/ship_model.py PROJECT
"""

import sys
from pathlib import Path

from vote2cap.data.store import read_points
from vote2cap.model.checkpoints.metadata import BUILT_IN_DIRECTORY, read_provenance
from vote2cap.model.checkpoints.storage import read_model, save_model
from vote2cap.synthetic.furnished.raw_files import write_points

SAMPLE_SCENE = "scene50000_00"  # a validation room

data_directory = Path(sys.argv[1]) / "data"
model_directory = data_directory / "models/scanrefer/mle"
save_model(read_model(model_directory).half(), BUILT_IN_DIRECTORY, read_provenance(model_directory))
scene = read_points(data_directory / f"scenes/{SAMPLE_SCENE}.zarr")
write_points(BUILT_IN_DIRECTORY / "sample.ply", scene.xyz, scene.rgb)
