"""Evaluate the detection of units and the up axis, on rooms known to be upright and in metres.

python benchmarks/framing.py SCENE.zarr...
"""

import logging
import sys
from collections import Counter
from itertools import cycle

import numpy as np
from scipy.spatial.transform import Rotation

import vote2cap
from vote2cap.scans.alignment import estimate_alignment
from vote2cap.scans.paths import METRES_PER_UNIT

UPS = [*np.eye(3), *-np.eye(3), np.array([0, 0.5, 0.866])]
MIN_UP_COSINE = np.cos(np.radians(20))  # one of ScanNet's rooms really leans by 15 degrees

warnings, outcomes, units = list[logging.LogRecord](), Counter[str](), cycle(METRES_PER_UNIT)
loggers = logging.getLogger("vote2cap.scans.alignment"), logging.getLogger("vote2cap.scans.units")
for logger in loggers:
    logger.addFilter(warnings.append)
for scene in map(vote2cap.read_scene, sys.argv[1:]):
    cases = [(up, "m") for up in UPS] + [(UPS[2], unit) for unit in METRES_PER_UNIT if unit != "m"]
    for up, unit in cases + [(up, next(units)) for up in UPS]:
        warnings.clear()
        rotation = Rotation.align_vectors(up, [0, 0, 1])[0].as_matrix()
        try:
            transform = estimate_alignment(
                scene.xyz @ rotation.T / METRES_PER_UNIT[unit], scene.name, None, None
            )
            is_correct = (
                transform.rotation[2] @ up > MIN_UP_COSINE
                and transform.metres_per_unit == METRES_PER_UNIT[unit]
            )
            outcome = (
                "right" if is_correct else "wrong, with a warning" if warnings else "silently wrong"
            )
        except vote2cap.InputError:
            outcome = "asked"
        outcomes[outcome] += 1
        if outcome != "right":
            print(scene.name, up, unit, outcome)
print(dict(outcomes))
